//! How far `status.used` may be lowered.
//!
//! Admission raises `used` before the object exists, so for a moment no list shows what was charged. Writing back a
//! plain count would then let another object past the limit. So `used` is lowered to a live list's count plus every
//! raise whose object may have been stored after that list was sent.

use std::collections::VecDeque;
use std::time::Duration;

use super::usage::Amounts;
use crate::{Name, Quantity, Time};

/// How long a create may take from its charge to being stored. Only a write to etcd lies between the two.
const ADMISSION_TIME: Duration = Duration::from_secs(1);

pub(super) struct Ledger {
    /// Every raise since this time has been seen on its own.
    complete_since: Time,
    /// By when they were seen, which is no earlier than they were made.
    raises: VecDeque<(Time, Name, Quantity)>,
}

impl Ledger {
    pub(super) fn new(now: Time) -> Self {
        Self { complete_since: now, raises: VecDeque::new() }
    }

    /// From when a list shows every object that has been charged so far.
    pub(super) fn quiet_from(&self) -> Time {
        self.raises.back().map_or(self.complete_since, |(at, ..)| *at) + ADMISSION_TIME
    }

    /// Notes a change of `used`. `oldest_list` is when the earliest list that may still be used was sent.
    pub(super) fn observe(&mut self, now: Time, oldest_list: Time, before: &Amounts, after: &Amounts) {
        let landed = self.raises.partition_point(|(at, ..)| *at + ADMISSION_TIME <= oldest_list);
        self.raises.drain(..landed);
        let rises = after.iter().filter_map(|(name, used)| Some((now, name.clone(), used.less(*before.get(name)?))));
        self.raises.extend(rises.filter(|(.., rise)| !rise.is_zero()));
    }

    /// The least that an entry may be lowered to, given the count of a live list that was sent at `listed_at`.
    pub(super) fn floor(&self, name: &Name, used: Quantity, (live, listed_at): (Quantity, Time)) -> Quantity {
        if listed_at < self.complete_since + ADMISSION_TIME {
            return used;
        }
        let unlanded = self.raises.iter().filter(|(at, each, _)| each == name && listed_at < *at + ADMISSION_TIME);
        unlanded.fold(live, |total, (.., rise)| total + *rise).min(used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn used_never_falls_below_what_may_be_on_its_way() {
        let name = Name::from("pods");
        let at = |millis| Time::from_epoch(Duration::from_millis(millis));
        let used = |count: i64| Amounts::from([(name.clone(), count.into())]);
        // When `used` was raised by one on its way to 9, when a list that counted 3 was sent, and the floor.
        let table: [(&[u64], u64, i64); 6] = [
            (&[], 999, 9),
            (&[], 1000, 3),
            (&[4000], 5000, 3),
            (&[4000, 4001], 5000, 4),
            (&[4500, 6000, 9000], 5000, 6),
            (&[5000; 8], 5000, 9),
        ];
        for row @ (raises, listed_at, expected) in table {
            let mut ledger = Ledger::new(at(0));
            raises.iter().for_each(|time| ledger.observe(at(*time), at(listed_at.min(*time)), &used(1), &used(2)));
            assert_eq!(ledger.floor(&name, 9.into(), (3.into(), at(listed_at))), expected.into(), "{row:?}");
        }
    }
}
