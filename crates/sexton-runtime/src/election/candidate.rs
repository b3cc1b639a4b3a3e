//! The loop that takes and renews the Lease.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::lease::{Lease, Record, Spec};
use crate::client::Response;
use crate::watch::escape;
use crate::{Call, Election, RequestError, printable};

pub(super) struct Candidate {
    lease: Arc<Lease>,
    term: watch::Sender<Option<Instant>>,
    /// Our last write, which lets a renewal be one request.
    held: Option<Record>,
    /// A rival's claim and when it was first seen. Expiry is counted from then, so clocks need not agree.
    seen: Option<(Spec, Instant)>,
    watch: Option<Response>,
}

impl Candidate {
    pub(super) fn new(lease: Arc<Lease>, term: watch::Sender<Option<Instant>>) -> Self {
        Self { lease, term, held: None, seen: None, watch: None }
    }

    pub(super) async fn run(mut self) {
        let Election { namespace, name, identity, renew_deadline, retry_period, .. } = self.lease.election.clone();
        let lease = format!("{namespace}/{name}");
        let mut last_error = None;
        loop {
            let began = Instant::now();
            let led = self.term.borrow().is_some();
            // Short enough that a renewal which hangs leaves time for another.
            let patience = retry_period.max(renew_deadline / 2);
            let outcome =
                timeout_at(began + patience, self.attempt()).await.unwrap_or(Err(RequestError::TimedOut(patience)));
            let term = match &outcome {
                // Counted from before the request: rivals count from after it.
                Ok(leads) => leads.then(|| began + renew_deadline),
                Err(_) => self.term.borrow().filter(|until| Instant::now() < *until),
            };
            self.term.send_if_modified(|current| std::mem::replace(current, term) != term);
            match (led, term.is_some()) {
                (false, true) => tracing::info!(%lease, %identity, "leading"),
                (true, false) => tracing::warn!(%lease, "lost the Lease, and standing by"),
                _ => {}
            }
            let error = outcome.err().filter(|error| error.code() != Some(409));
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!(%lease, %error, "cannot take or renew the Lease");
            }
            last_error = error;
            self.wait(began + retry_period, term.is_none() && last_error.is_none()).await;
        }
    }

    /// Says whether we hold the Lease.
    async fn attempt(&mut self) -> Result<bool, RequestError> {
        if let Some(held) = self.held.take() {
            match self.lease.claim(Some(held)).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                outcome => return outcome.map(|record| self.held = Some(record)).map(|()| true),
            }
        }
        let record = self.lease.read().await?;
        // A Lease that was deleted under its holder is still waited out.
        if let Some(spec) = record.as_ref().map(|record| &record.spec) {
            if spec.holder_identity.is_empty() || spec.holder_identity == self.lease.election.identity {
                self.seen = None;
            } else if self.seen.as_ref().is_none_or(|(seen, _)| seen != spec) {
                if self.seen.as_ref().is_none_or(|(seen, _)| seen.holder_identity != spec.holder_identity) {
                    tracing::info!(leader = %printable(&spec.holder_identity), "standing by");
                }
                self.seen = Some((spec.clone(), Instant::now()));
            }
        }
        if self.rival_expires().is_some_and(|expiry| Instant::now() < expiry) {
            return Ok(false);
        }
        (self.held, self.seen) = (Some(self.lease.claim(record).await?), None);
        Ok(true)
    }

    fn rival_expires(&self) -> Option<Instant> {
        self.seen.as_ref().map(|(spec, at)| *at + Duration::from_secs(spec.lease_duration_seconds.into()))
    }

    /// Waits until `until`. A standby also wakes when the Lease changes or expires, to take over at once.
    async fn wait(&mut self, until: Instant, standing_by: bool) {
        if !standing_by {
            self.watch = None;
            return sleep_until(until).await;
        }
        let until =
            self.rival_expires().filter(|expiry| *expiry > Instant::now()).map_or(until, |expiry| expiry.min(until));
        let change = async {
            let name = escape(&self.lease.election.name);
            let call = Call::new(
                "GET",
                format!(
                    "{}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D{name}",
                    self.lease.collection()
                ),
            );
            if self.watch.is_none() {
                self.watch = self.lease.client.watch(call).await.ok();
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
