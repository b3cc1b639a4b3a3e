//! The settings of an election.

use std::time::Duration;

use super::leadership::FOREVER;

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
    /// How long other candidates wait after the last renewal that they saw.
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
            identity: format!("{}_{random:016x}", crate::os::host_name()),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }

    pub(crate) fn lease_seconds(&self) -> u64 {
        self.lease_duration.as_secs() + u64::from(self.lease_duration.subsec_nanos() > 0)
    }

    /// The limit on one attempt to acquire or renew. It is short enough that one which hangs leaves time for another.
    pub(crate) fn attempt_timeout(&self) -> Duration {
        self.retry_period.max(self.renew_deadline / 2)
    }

    /// Sharding also uses the name as a label's value, which is shorter than an object's name.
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
            (self.lease_duration < FOREVER, "the lease duration is too long"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(InvalidElection(rule)))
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
        for (seconds, setting) in table {
            let [lease_duration, renew_deadline, retry_period] = <[u64; 3]>::from(seconds).map(Duration::from_secs);
            let outcome =
                Election { lease_duration, renew_deadline, retry_period, ..Election::new("kube-system", "sexton") }
                    .check();
            assert_eq!(
                outcome.err().map(|error| error.0.starts_with(&format!("the {}", setting.unwrap_or("")))),
                setting.map(|_| true)
            );
        }
        assert!(Election::new("kube-system", "../x").check().is_err());
    }
}
