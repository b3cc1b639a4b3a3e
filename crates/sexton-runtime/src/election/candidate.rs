//! The loop that acquires and renews the Lease.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::config::Election;
use super::lock::LeaseLock;
use crate::client::error::RequestError;
use crate::client::response::Response;
use crate::client::timeout::with_timeout;
use crate::lease::{FullLease, LeaseSpec};
use crate::text::printable;

pub(super) struct Candidate {
    lock: Arc<LeaseLock>,
    held_until: watch::Sender<Option<Instant>>,
    /// The result of this candidate's last write, which lets a renewal be one request.
    held: Option<FullLease>,
    observed: Option<ObservedLeader>,
    watch: Option<Response>,
}

/// Another candidate's record in the Lease.
struct ObservedLeader {
    spec: LeaseSpec,
    /// When the record was first seen. Expiry is counted from then, so clocks need not agree.
    at: Instant,
}

impl Candidate {
    pub(super) fn new(lock: Arc<LeaseLock>, held_until: watch::Sender<Option<Instant>>) -> Self {
        Self { lock, held_until, held: None, observed: None, watch: None }
    }

    pub(super) async fn run(mut self) {
        let Election { namespace, name, identity, renew_deadline, retry_period, .. } = self.lock.election.clone();
        let lease = format!("{namespace}/{name}");
        let mut last_error = None;
        loop {
            let began = Instant::now();
            let was_leading = self.held_until.borrow().is_some();
            let outcome = with_timeout(self.lock.election.attempt_timeout(), self.try_acquire_or_renew()).await;
            let held_until = match &outcome {
                // Counted from before the request: other candidates count from after it.
                Ok(leads) => leads.then(|| began + renew_deadline),
                Err(_) => self.held_until.borrow().filter(|until| Instant::now() < *until),
            };
            self.held_until.send_if_modified(|current| std::mem::replace(current, held_until) != held_until);
            match (was_leading, held_until.is_some()) {
                (false, true) => tracing::info!(%lease, %identity, "leading"),
                (true, false) => tracing::warn!(%lease, "lost the Lease, and standing by"),
                _ => {}
            }
            let error = outcome.err().filter(|error| !error.is_conflict());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!(%lease, %error, "cannot take or renew the Lease");
            }
            last_error = error;
            self.wait(began + retry_period, held_until.is_none() && last_error.is_none()).await;
        }
    }

    /// Returns whether this candidate holds the Lease.
    async fn try_acquire_or_renew(&mut self) -> Result<bool, RequestError> {
        if let Some(held) = self.held.take() {
            match self.lock.acquire_or_renew(Some(held)).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                outcome => return outcome.map(|record| self.held = Some(record)).map(|()| true),
            }
        }
        let record = self.lock.get().await?;
        // If the Lease was deleted, its last holder may still be working, so the observed record must expire first.
        if let Some(spec) = record.as_ref().map(|record| &record.spec) {
            if spec.holder_identity.is_empty() || spec.holder_identity == self.lock.election.identity {
                self.observed = None;
            } else if self.observed.as_ref().is_none_or(|observed| observed.spec != *spec) {
                if self.observed.as_ref().is_none_or(|observed| observed.spec.holder_identity != spec.holder_identity) {
                    tracing::info!(leader = %printable(&spec.holder_identity), "standing by");
                }
                self.observed = Some(ObservedLeader { spec: spec.clone(), at: Instant::now() });
            }
        }
        if self.leader_expires_at().is_some_and(|expiry| Instant::now() < expiry) {
            return Ok(false);
        }
        (self.held, self.observed) = (Some(self.lock.acquire_or_renew(record).await?), None);
        Ok(true)
    }

    fn leader_expires_at(&self) -> Option<Instant> {
        self.observed
            .as_ref()
            .map(|ObservedLeader { spec, at }| *at + Duration::from_secs(spec.lease_duration_seconds.into()))
    }

    /// Waits until `until`. A standby also wakes when the Lease changes or expires, to take over at once.
    async fn wait(&mut self, until: Instant, standing_by: bool) {
        if !standing_by {
            self.watch = None;
            return sleep_until(until).await;
        }
        let until = self
            .leader_expires_at()
            .filter(|expiry| *expiry > Instant::now())
            .map_or(until, |expiry| expiry.min(until));
        let change = async {
            if self.watch.is_none() {
                self.watch = self.lock.watch().await.ok();
            }
            // A new watch's first event counts too: the Lease may have been released since it was read.
            self.watch.as_mut()?.chunk().await.ok().flatten()
        };
        // Waiting out the period keeps a watch that always ends from becoming a busy loop.
        if matches!(timeout_at(until, change).await, Ok(None)) {
            self.watch = None;
            sleep_until(until).await;
        }
    }
}
