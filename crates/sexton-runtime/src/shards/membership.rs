//! Which members are alive, and the writes that move each key to the member that should hold it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::leases::key_of;
use super::placement::desired_keys;
use crate::lease::Lease;

#[derive(Debug)]
pub(super) enum LeaseWrite {
    Evict(Arc<Lease>),
    Delete(Arc<Lease>),
    Claim(String),
}

/// What one member should do now.
#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The keys that it holds and should keep.
    pub(super) keys: BTreeSet<String>,
    pub(super) writes: Vec<LeaseWrite>,
}

/// What one member has observed of the group. Expiry is timed by its own clock, so clocks need not agree.
#[derive(Default)]
pub(super) struct Membership {
    /// By member.
    observed: BTreeMap<String, Observation>,
    /// The uids of this member's key Leases that it has begun to delete. The watch may still show them.
    releasing: BTreeSet<String>,
    /// Since when each offered key has had no holder.
    unclaimed_since: BTreeMap<String, Instant>,
    adopted: AdoptedKeys,
}

/// The last change of a member Lease.
struct Observation {
    /// `None` if the Lease is missing.
    resource_version: Option<String>,
    since: Instant,
}

/// Keys that this member takes because no other did. They are kept for as long as the members and the offer stay.
#[derive(Default)]
struct AdoptedKeys {
    keys: BTreeSet<String>,
    members: BTreeSet<String>,
    offered: BTreeSet<String>,
}

/// What a member knows apart from the Leases.
pub(super) struct LocalState<'a> {
    pub(super) identity: &'a str,
    pub(super) offered: &'a BTreeSet<String>,
    /// The keys whose shares have not been dropped.
    pub(super) in_use: &'a BTreeSet<String>,
    pub(super) lease_duration: Duration,
    pub(super) now: Instant,
}

impl Membership {
    /// Call this after a gap in the watch, in which renewals and claims may have been missed.
    pub(super) fn reset_timers(&mut self) {
        self.observed.clear();
        self.unclaimed_since.clear();
    }

    /// Adopts the keys that have stayed unclaimed for a lease duration. That happens when the member which should hold
    /// them has another offer, or cannot read the Leases.
    fn adopt_unclaimed(&mut self, live: &BTreeSet<&str>, holders: &BTreeMap<&str, &str>, local: &LocalState<'_>) {
        let LocalState { identity, offered, lease_duration, now, .. } = *local;
        if !self.adopted.members.iter().eq(live) || self.adopted.offered != *offered {
            let members = live.iter().map(ToString::to_string).collect();
            self.adopted = AdoptedKeys { keys: BTreeSet::new(), members, offered: offered.clone() };
        }
        let unclaimed = offered.iter().filter(|key| !holders.contains_key(key.as_str()));
        self.unclaimed_since =
            unclaimed.map(|key| (key.clone(), self.unclaimed_since.get(key).copied().unwrap_or(now))).collect();
        self.adopted.keys.retain(|key| holders.get(key.as_str()).is_none_or(|holder| *holder == identity));
        let overdue =
            self.unclaimed_since.iter().filter(|(_, since)| live.contains(identity) && now - **since >= lease_duration);
        self.adopted.keys.extend(overdue.map(|(key, _)| key.clone()));
    }

    pub(super) fn plan(&mut self, leases: &[Arc<Lease>], local: &LocalState<'_>) -> Plan {
        let LocalState { identity, offered, in_use, now, .. } = *local;
        let (claims, members): (Vec<_>, Vec<_>) = leases.iter().partition(|each| key_of(each).is_some());
        let members: BTreeMap<&str, &Arc<Lease>> =
            members.into_iter().map(|each| (&*each.metadata.name, each)).collect();
        let holding: BTreeSet<&str> = claims.iter().map(|claim| &*claim.spec.holder_identity).collect();
        self.observed.retain(|name, _| members.contains_key(&**name) || holding.contains(&**name));
        self.releasing.retain(|uid| claims.iter().any(|claim| claim.metadata.uid == *uid));

        let (mut plan, mut live, mut gone) = (Plan::default(), BTreeSet::new(), BTreeSet::new());
        for name in members.keys().copied().chain(holding.iter().copied()).collect::<BTreeSet<_>>() {
            let lease = members.get(name).copied();
            let resource_version = lease.map(|lease| lease.metadata.resource_version.clone());
            let fresh = Observation { resource_version: resource_version.clone(), since: now };
            let observed = self.observed.entry(name.into()).or_insert(fresh);
            if observed.resource_version != resource_version {
                *observed = Observation { resource_version, since: now };
            }
            let own_duration = lease.map_or(0, |lease| lease.spec.lease_duration_seconds.into());
            let has_expired = now - observed.since >= local.lease_duration.max(Duration::from_secs(own_duration));
            match lease {
                Some(lease) if lease.spec.holder_identity.is_empty() => {
                    gone.insert(name);
                    // A released member Lease shows that its keys are free, so it is deleted after them.
                    plan.writes.extend((!holding.contains(name)).then(|| LeaseWrite::Delete(lease.clone())));
                }
                Some(lease) => {
                    live.insert(name);
                    plan.writes.extend((has_expired && name != identity).then(|| LeaseWrite::Evict(lease.clone())));
                }
                // Someone has deleted its member Lease. It may work until its last renewal expires.
                None => gone.extend(has_expired.then_some(name)),
            }
        }

        let claims: BTreeMap<&str, &Arc<Lease>> =
            claims.into_iter().filter_map(|claim| Some((key_of(claim)?.as_str(), claim))).collect();
        let holders = claims.iter().map(|(key, claim)| (&**key, &*claim.spec.holder_identity));
        let holders = holders.filter(|(_, holder)| !gone.contains(holder)).collect();
        let mut desired = desired_keys(identity, &live, offered, &holders);
        self.adopt_unclaimed(&live, &holders, local);
        desired.extend(self.adopted.keys.iter().filter_map(|key| offered.get(key)).map(String::as_str));
        for (&key, &claim) in &claims {
            let (holder, is_desired) = (&*claim.spec.holder_identity, desired.contains(key));
            if holder == identity && is_desired && !self.releasing.contains(&claim.metadata.uid) {
                plan.keys.insert(key.into());
            } else if holder == identity && !in_use.contains(key) {
                self.releasing.insert(claim.metadata.uid.clone());
                plan.writes.push(LeaseWrite::Delete(claim.clone()));
            } else if holder != identity && gone.contains(holder) && (is_desired || !offered.contains(key)) {
                plan.writes.push(LeaseWrite::Delete(claim.clone()));
            }
        }
        plan.writes.extend(
            desired.into_iter().filter(|key| !claims.contains_key(*key)).map(|key| LeaseWrite::Claim(key.into())),
        );
        plan
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `a` is a member and `a!` one that is released; `1:a` is the key 1, held by `a`.
    fn leases(text: &str) -> Vec<Arc<Lease>> {
        let lease = |word: &str| {
            let (key, holder) = word.split_once(':').unzip();
            let holder = holder.unwrap_or(if word.ends_with('!') { "" } else { word });
            let annotations = key.map_or(json!({}), |key| json!({"sexton/key": key}));
            let metadata = json!({"name": word.trim_end_matches('!'), "uid": word, "annotations": annotations});
            Arc::new(serde_json::from_value(json!({"metadata": metadata, "spec": {"holderIdentity": holder}})).unwrap())
        };
        text.split(' ').map(lease).collect()
    }

    fn plan_of_a(membership: &mut Membership, text: &str, in_use: &[&str], now: Instant) -> String {
        let (offered, in_use) = (&["1".into(), "2".into()].into(), &in_use.iter().map(ToString::to_string).collect());
        let Plan { keys, writes } = membership.plan(
            &leases(text),
            &LocalState { identity: "a", offered, in_use, lease_duration: Duration::from_secs(15), now },
        );
        let writes = writes.iter().map(|write| match write {
            LeaseWrite::Evict(lease) => format!("evict({})", lease.metadata.name),
            LeaseWrite::Delete(lease) => format!("delete({})", lease.metadata.name),
            LeaseWrite::Claim(key) => format!("claim({key})"),
        });
        keys.into_iter().chain(writes).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_key_is_taken_only_from_a_member_that_can_no_longer_write() {
        // The Leases, the shares that are out, and the plan at once and after the lease's duration.
        let table: [(&str, &[&str], &str, &str); 9] = [
            ("a", &[], "claim(1) claim(2)", "claim(1) claim(2)"),
            ("b", &[], "", "evict(b)"),
            ("a b 1:a 2:b", &["1"], "1", "1 evict(b)"),
            ("a b! 1:a 2:b", &["1"], "1 delete(2:b)", "1 delete(2:b)"),
            ("a b! 1:a", &["1"], "1 delete(b) claim(2)", "1 delete(b) claim(2)"),
            ("a 1:a 2:b", &["1"], "1", "1 delete(2:b)"),
            ("a b 1:a 2:a", &["1", "2"], "1", "1 evict(b)"),
            ("a b 1:a 2:a", &["1"], "1 delete(2:a)", "1 evict(b) delete(2:a)"),
            ("a b! 1:a 2:a 3:a 4:b", &[], "1 2 delete(3:a) delete(4:b)", "1 2 delete(3:a) delete(4:b)"),
        ];
        for (text, in_use, at_once, later) in table {
            let (mut membership, now) = (Membership::default(), Instant::now());
            assert_eq!(plan_of_a(&mut membership, text, in_use, now), at_once, "{text}");
            assert_eq!(plan_of_a(&mut membership, text, in_use, now + Duration::from_secs(15)), later, "{text}");
        }
    }

    #[test]
    fn a_key_that_nobody_takes_is_adopted_and_kept() {
        let (mut membership, now) = (Membership::default(), Instant::now());
        let later = now + Duration::from_secs(15);
        assert_eq!(plan_of_a(&mut membership, "a b 1:a", &["1"], now), "1");
        assert_eq!(plan_of_a(&mut membership, "a b 1:a", &["1"], later), "1 evict(b) claim(2)");
        assert_eq!(plan_of_a(&mut membership, "a b 1:a 2:a", &["1"], later), "1 2 evict(b)");
        assert_eq!(plan_of_a(&mut membership, "a b c 1:a 2:a", &["1", "2"], later), "1 evict(b)");
    }

    #[test]
    fn a_key_that_was_given_up_is_not_taken_back_from_a_stale_watch() {
        let (mut membership, now) = (Membership::default(), Instant::now());
        assert_eq!(plan_of_a(&mut membership, "a b 1:a 2:a", &["1"], now), "1 delete(2:a)");
        assert_eq!(plan_of_a(&mut membership, "a 1:a 2:a", &["1"], now), "1 delete(2:a)");
    }
}
