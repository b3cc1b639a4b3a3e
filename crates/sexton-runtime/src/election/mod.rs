//! Leader election on a Lease, compatible with client-go's.

mod candidate;
mod lease;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use self::candidate::Candidate;
use self::lease::Lease;
use crate::{Client, TaskError, Tasks};

/// The term of an elector that has no rivals.
pub(crate) const FOR_EVER: Duration = Duration::from_secs(20 * 365 * 86_400);

/// Which Lease to compete for, and how. The default timings are kube-controller-manager's.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Election {
    /// The Lease's namespace.
    pub namespace: String,
    /// The Lease's name.
    pub name: String,
    /// Who this candidate is. No two may share it.
    pub identity: String,
    /// How long rivals wait after the last renewal that they saw.
    pub lease_duration: Duration,
    /// How long a leader goes on working after its last renewal.
    pub renew_deadline: Duration,
    /// The time between renewals.
    pub retry_period: Duration,
}

/// An [`Election`] under which two candidates could lead at once, or none.
#[derive(Clone, Debug, thiserror::Error)]
#[error("leader election: {0}")]
pub struct InvalidElection(&'static str);

impl Election {
    /// An election on the Lease `namespace/name`, under an identity made of the host's name and a random number.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        Self {
            namespace: namespace.into(),
            name: name.into(),
            identity: format!("{}_{random:016x}", rustix::system::uname().nodename().to_string_lossy()),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }

    pub(crate) fn lease_seconds(&self) -> u64 {
        self.lease_duration.as_secs() + u64::from(self.lease_duration.subsec_nanos() > 0)
    }

    /// The name is then a label's value.
    pub(crate) fn check_for_shards(&self) -> Result<(), InvalidElection> {
        if self.name.len() > 63 {
            Err(InvalidElection("the Lease's name may have at most 63 characters"))
        } else {
            self.check()
        }
    }

    /// Says why these settings are unusable, if they are.
    pub fn check(&self) -> Result<(), InvalidElection> {
        let is_name = |name: &str| {
            let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
            name.starts_with(char::is_alphanumeric)
                && name.ends_with(char::is_alphanumeric)
                && name.bytes().all(allowed)
        };
        let rules = [
            (
                is_name(&self.namespace) && is_name(&self.name),
                "the Lease's name and namespace may hold only a-z, 0-9, '-' and '.'",
            ),
            (!self.identity.is_empty(), "the identity is empty"),
            (!self.retry_period.is_zero(), "the retry period must be above zero"),
            (self.renew_deadline > self.retry_period, "the renew deadline must be longer than the retry period"),
            (self.lease_duration > self.renew_deadline, "the lease duration must be longer than the renew deadline"),
            (self.lease_duration < FOR_EVER, "the lease duration is too long"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(InvalidElection(rule)))
    }
}

/// Whether this process may write, and until when.
#[derive(Clone)]
pub struct Leadership(watch::Receiver<Option<Instant>>);

impl Leadership {
    pub(crate) fn new(term: watch::Receiver<Option<Instant>>) -> Self {
        Self(term)
    }

    /// The deadline for sending writes, if it has not passed. It is read from the clock, so it lapses even in a
    /// process that was frozen or cut off. Pass it to [`Call::not_after`](crate::Call::not_after).
    pub fn held_until(&self) -> Option<Instant> {
        self.0.borrow().filter(|until| Instant::now() < *until)
    }

    /// Resolves when the Lease is won, renewed or lost. It does not resolve when a deadline passes. Cancel safe.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// Competes for a Lease until it resigns. A leader that loses the Lease becomes a candidate again.
#[must_use = "dropping the elector stops the renewals without releasing the Lease"]
pub struct Elector {
    tasks: Tasks,
    term: watch::Sender<Option<Instant>>,
    lease: Option<Arc<Lease>>,
}

impl Elector {
    /// Without an election it always leads, so that running alone is no second mode.
    pub fn start(client: &Client, election: Option<Election>) -> Result<Self, InvalidElection> {
        election.as_ref().map(Election::check).transpose()?;
        let (tasks, term) = (Tasks::new(), watch::Sender::new(election.is_none().then(|| Instant::now() + FOR_EVER)));
        let lease = election
            .map(|election| Arc::new(Lease { client: client.clone(), election, ever_claimed: AtomicBool::new(false) }));
        if let Some(lease) = lease.clone() {
            tasks.spawn("leader election", Candidate::new(lease, term.clone()).run());
        }
        Ok(Self { tasks, term, lease })
    }

    /// A view of the outcome.
    pub fn leadership(&self) -> Leadership {
        Leadership(self.term.subscribe())
    }

    /// Resolves only if the election's task has panicked. Cancel safe.
    pub async fn failure(&self) -> TaskError {
        self.tasks.failure().await
    }

    /// Stops competing and releases the Lease, so that a standby need not wait for it to expire. Stop all work first.
    /// A release that fails is logged, since the Lease then expires by itself.
    pub async fn resign(self, deadline: Instant) -> Result<(), TaskError> {
        let stopped = self.tasks.stop(deadline).await;
        self.term.send_replace(None);
        if let Some(lease) = self.lease.filter(|lease| lease.ever_claimed.load(Ordering::Relaxed)) {
            match timeout_at(deadline, lease.release()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::warn!(%error, "cannot release the Lease"),
                Err(_) => tracing::warn!("cannot release the Lease in time"),
            }
        }
        stopped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timings_that_could_give_two_leaders_are_refused() {
        let table = [
            ((15, 10, 2), None),
            ((10, 10, 2), Some("lease duration")),
            ((15, 2, 2), Some("renew deadline")),
            ((15, 10, 0), Some("retry period")),
        ];
        for (seconds, complaint) in table {
            let [lease_duration, renew_deadline, retry_period] = <[u64; 3]>::from(seconds).map(Duration::from_secs);
            let outcome =
                Election { lease_duration, renew_deadline, retry_period, ..Election::new("kube-system", "sexton") }
                    .check();
            assert_eq!(
                outcome.err().map(|error| error.0.starts_with(&format!("the {}", complaint.unwrap_or("")))),
                complaint.map(|_| true)
            );
        }
        assert!(Election::new("kube-system", "../x").check().is_err());
    }
}
