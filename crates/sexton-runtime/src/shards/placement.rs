//! Which member should hold which key. Each replica computes this itself, and the same Leases give the same result.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// The keys that `me` should hold or claim. `holders` has each key that is taken, even if its holder is not live.
pub(super) fn desired_keys<'a>(
    me: &str,
    members: &BTreeSet<&str>,
    keys: &'a BTreeSet<String>,
    holders: &BTreeMap<&str, &str>,
) -> BTreeSet<&'a str> {
    let held_by = |member: &str| Vec::from_iter(keys.iter().filter(|key| holders.get(key.as_str()) == Some(&member)));
    let mut ranks: Vec<(&str, Vec<&String>)> = members.iter().map(|member| (*member, held_by(member))).collect();
    // The remainder goes to the members that hold the most keys, so that the fewest keys move.
    ranks.sort_by_key(|(member, held)| (Reverse(held.len()), *member));
    let mut free = keys.iter().filter(|key| !holders.contains_key(key.as_str()));
    for (rank, (member, held)) in ranks.into_iter().enumerate() {
        let quota = keys.len() / members.len() + usize::from(rank < keys.len() % members.len());
        let desired: BTreeSet<&str> = held.into_iter().chain(&mut free).take(quota).map(String::as_str).collect();
        if member == me {
            return desired;
        }
    }
    BTreeSet::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets members act one key at a time in a random order, and gives the number of releases until none wants to.
    fn settle<'a>(
        random: &mut fastrand::Rng,
        members: &BTreeSet<&'a str>,
        keys: &'a BTreeSet<String>,
        holders: &mut BTreeMap<&'a str, &'a str>,
    ) -> usize {
        let mut releases = 0;
        loop {
            let mut moves = Vec::new();
            for member in members {
                let desired = desired_keys(member, members, keys, holders);
                assert!(desired.iter().all(|key| holders.get(key).is_none_or(|holder| holder == member)));
                let differs = |key: &&str| desired.contains(key) != (holders.get(key) == Some(member));
                moves.extend(keys.iter().map(String::as_str).filter(differs).map(|key| (key, *member)));
            }
            let Some((key, member)) = random.choice(moves) else { return releases };
            match holders.remove(key) {
                Some(_) => releases += 1,
                None => drop(holders.insert(key, member)),
            }
            assert!(releases <= keys.len(), "it does not settle");
        }
    }

    #[test]
    fn every_key_gets_one_holder_evenly_and_few_move() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let keys: BTreeSet<String> = (0..random.usize(..20)).map(|key| key.to_string()).collect();
            let (mut members, mut holders) = (BTreeSet::from(["m"]), BTreeMap::new());
            for member in ["m", "z", "a", "k", "a", "b", "z"] {
                let left = members.len() > 1 && members.remove(member);
                members.extend((!left).then_some(member));
                holders.retain(|_, holder| members.contains(holder));
                let releases = settle(&mut random, &members, &keys, &mut holders);
                let counts = members.iter().map(|member| holders.values().filter(|holder| *holder == member).count());
                assert!(holders.len() == keys.len() && counts.clone().max() <= counts.min().map(|least| least + 1));
                assert!(releases <= if left { 0 } else { keys.len() / members.len() }, "seed {seed}: {releases}");
            }
        }
    }
}
