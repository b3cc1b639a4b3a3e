//! What the Leases say of the members, and the writes that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::division;
use super::leases::Lease;

#[derive(Debug)]
pub(super) enum Write {
    Expel(Arc<Lease>),
    Delete(Arc<Lease>),
    Claim(String),
}

/// What one member is to do now.
#[derive(Debug, Default)]
pub(super) struct Duties {
    /// The keys that it holds and is to keep.
    pub(super) keys: BTreeSet<String>,
    pub(super) writes: Vec<Write>,
}

/// One member's memory of the others. Silence is timed by its own clock, so clocks need not agree.
#[derive(Default)]
pub(super) struct Roll {
    /// For each member, the version of its Lease, or none if it is missing, and since when that has been so.
    heard: BTreeMap<String, (Option<String>, Instant)>,
    /// The uids of its own keys' Leases that it has begun to delete. The watch may still show them.
    surrendered: BTreeSet<String>,
    /// Since when each offered key has had no holder.
    vacant: BTreeMap<String, Instant>,
    /// Keys beyond its portion that nobody else took, and the members and the offer under which that happened.
    strays: (BTreeSet<String>, BTreeSet<String>, BTreeSet<String>),
}

/// One member's circumstances.
pub(super) struct Outlook<'a> {
    pub(super) me: &'a str,
    pub(super) offered: &'a BTreeSet<String>,
    /// The keys whose shares have not come back.
    pub(super) in_use: &'a BTreeSet<String>,
    pub(super) lease_duration: Duration,
    pub(super) now: Instant,
}

impl Roll {
    /// After a gap in the watch, nobody's silence is known.
    pub(super) fn forget_silences(&mut self) {
        self.heard.clear();
        self.vacant.clear();
    }

    /// A member whose offer differs, or who cannot read the Leases, leaves keys that the others think are its own.
    fn strays(
        &mut self,
        live: &BTreeSet<&str>,
        holders: &BTreeMap<&str, &str>,
        outlook: &Outlook<'_>,
    ) -> &BTreeSet<String> {
        let (Outlook { offered, now, lease_duration, .. }, (strays, members, offer)) = (outlook, &mut self.strays);
        if !members.iter().eq(live) || offer != *offered {
            (*strays, *members, *offer) =
                (BTreeSet::new(), live.iter().map(ToString::to_string).collect(), (*offered).clone());
        }
        let vacant = offered.iter().filter(|key| !holders.contains_key(key.as_str()));
        self.vacant = vacant.map(|key| (key.clone(), self.vacant.get(key).copied().unwrap_or(*now))).collect();
        strays.retain(|key| holders.get(key.as_str()).is_none_or(|holder| *holder == outlook.me));
        let overdue =
            self.vacant.iter().filter(|(_, since)| live.contains(outlook.me) && *now - **since >= *lease_duration);
        strays.extend(overdue.map(|(key, _)| key.clone()));
        strays
    }

    pub(super) fn duties(&mut self, leases: &[Arc<Lease>], outlook: &Outlook<'_>) -> Duties {
        let Outlook { me, offered, in_use, now, .. } = *outlook;
        let (claims, members): (Vec<_>, Vec<_>) =
            leases.iter().partition(|each| each.metadata.annotations.key.is_some());
        let members: BTreeMap<&str, &Arc<Lease>> =
            members.into_iter().map(|each| (&*each.metadata.name, each)).collect();
        let holding: BTreeSet<&str> = claims.iter().map(|claim| &*claim.spec.holder_identity).collect();
        self.heard.retain(|name, _| members.contains_key(&**name) || holding.contains(&**name));
        self.surrendered.retain(|uid| claims.iter().any(|claim| claim.metadata.uid == *uid));

        let (mut duties, mut live, mut gone) = (Duties::default(), BTreeSet::new(), BTreeSet::new());
        for name in members.keys().copied().chain(holding.iter().copied()).collect::<BTreeSet<_>>() {
            let lease = members.get(name).copied();
            let version = lease.map(|lease| lease.metadata.resource_version.clone());
            let heard = self.heard.entry(name.into()).or_insert((version.clone(), now));
            if heard.0 != version {
                *heard = (version, now);
            }
            let promised = lease.map_or(0, |lease| lease.spec.lease_duration_seconds.into());
            let is_silent = now - heard.1 >= outlook.lease_duration.max(Duration::from_secs(promised));
            match lease {
                Some(lease) if lease.spec.holder_identity.is_empty() => {
                    gone.insert(name);
                    // It stays for as long as it tells of keys that they are free.
                    duties.writes.extend((!holding.contains(name)).then(|| Write::Delete(lease.clone())));
                }
                Some(lease) => {
                    live.insert(name);
                    duties.writes.extend((is_silent && name != me).then(|| Write::Expel(lease.clone())));
                }
                // Someone has removed its Lease. Its last term must run out.
                None => gone.extend(is_silent.then_some(name)),
            }
        }

        let key_of = |claim: &'_ Lease| claim.metadata.annotations.key.clone().unwrap_or_default();
        let claims: BTreeMap<String, &Arc<Lease>> = claims.into_iter().map(|claim| (key_of(claim), claim)).collect();
        let holders = claims.iter().map(|(key, claim)| (&**key, &*claim.spec.holder_identity));
        let holders = holders.filter(|(_, holder)| !gone.contains(holder)).collect();
        let mut portion = division::portion(me, &live, offered, &holders);
        portion.extend(
            self.strays(&live, &holders, outlook).iter().filter_map(|key| offered.get(key)).map(String::as_str),
        );
        for (key, &claim) in &claims {
            let (holder, is_due) = (&*claim.spec.holder_identity, portion.contains(&**key));
            if holder == me && is_due && !self.surrendered.contains(&claim.metadata.uid) {
                duties.keys.insert(key.clone());
            } else if holder == me && !in_use.contains(key) {
                self.surrendered.insert(claim.metadata.uid.clone());
                duties.writes.push(Write::Delete(claim.clone()));
            } else if holder != me && gone.contains(holder) && (is_due || !offered.contains(key)) {
                duties.writes.push(Write::Delete(claim.clone()));
            }
        }
        duties
            .writes
            .extend(portion.into_iter().filter(|key| !claims.contains_key(*key)).map(|key| Write::Claim(key.into())));
        duties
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
            let metadata = json!({"name": word.trim_end_matches('!'), "uid": word, "annotations": {"sexton/key": key}});
            Arc::new(serde_json::from_value(json!({"metadata": metadata, "spec": {"holderIdentity": holder}})).unwrap())
        };
        text.split(' ').map(lease).collect()
    }

    fn duties_of_a(roll: &mut Roll, text: &str, in_use: &[&str], now: Instant) -> String {
        let (offered, in_use) = (&["1".into(), "2".into()].into(), &in_use.iter().map(ToString::to_string).collect());
        let Duties { keys, writes } = roll
            .duties(&leases(text), &Outlook { me: "a", offered, in_use, lease_duration: Duration::from_secs(15), now });
        let writes = writes.iter().map(|write| match write {
            Write::Expel(lease) => format!("expel({})", lease.metadata.name),
            Write::Delete(lease) => format!("delete({})", lease.metadata.name),
            Write::Claim(key) => format!("claim({key})"),
        });
        keys.into_iter().chain(writes).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_key_is_taken_only_from_a_member_that_can_no_longer_write() {
        // The Leases, the shares that are out, and the duties at once and after the lease's duration.
        let table: [(&str, &[&str], &str, &str); 9] = [
            ("a", &[], "claim(1) claim(2)", "claim(1) claim(2)"),
            ("b", &[], "", "expel(b)"),
            ("a b 1:a 2:b", &["1"], "1", "1 expel(b)"),
            ("a b! 1:a 2:b", &["1"], "1 delete(2:b)", "1 delete(2:b)"),
            ("a b! 1:a", &["1"], "1 delete(b) claim(2)", "1 delete(b) claim(2)"),
            ("a 1:a 2:b", &["1"], "1", "1 delete(2:b)"),
            ("a b 1:a 2:a", &["1", "2"], "1", "1 expel(b)"),
            ("a b 1:a 2:a", &["1"], "1 delete(2:a)", "1 expel(b) delete(2:a)"),
            ("a b! 1:a 2:a 3:a 4:b", &[], "1 2 delete(3:a) delete(4:b)", "1 2 delete(3:a) delete(4:b)"),
        ];
        for (text, in_use, at_once, later) in table {
            let (mut roll, now) = (Roll::default(), Instant::now());
            assert_eq!(duties_of_a(&mut roll, text, in_use, now), at_once, "{text}");
            assert_eq!(duties_of_a(&mut roll, text, in_use, now + Duration::from_secs(15)), later, "{text}");
        }
    }

    #[test]
    fn a_key_that_nobody_takes_is_adopted_and_kept() {
        let (mut roll, now) = (Roll::default(), Instant::now());
        let later = now + Duration::from_secs(15);
        assert_eq!(duties_of_a(&mut roll, "a b 1:a", &["1"], now), "1");
        assert_eq!(duties_of_a(&mut roll, "a b 1:a", &["1"], later), "1 expel(b) claim(2)");
        assert_eq!(duties_of_a(&mut roll, "a b 1:a 2:a", &["1"], later), "1 2 expel(b)");
        assert_eq!(duties_of_a(&mut roll, "a b c 1:a 2:a", &["1", "2"], later), "1 expel(b)");
    }

    #[test]
    fn a_key_that_was_given_up_is_not_taken_back_from_a_stale_watch() {
        let (mut roll, now) = (Roll::default(), Instant::now());
        assert_eq!(duties_of_a(&mut roll, "a b 1:a 2:a", &["1"], now), "1 delete(2:a)");
        assert_eq!(duties_of_a(&mut roll, "a 1:a 2:a", &["1"], now), "1 delete(2:a)");
    }
}
