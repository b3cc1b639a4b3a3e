//! What may be written to `status.used`.
//!
//! Admission raises `used` before the object exists, so for a moment no list shows what was charged. Writing back a
//! plain count would then let another object past the limit. So `used` falls at once only by what objects were seen
//! to give back, and never below a live list. Any further surplus is taken back once admission has been quiet.

use std::time::Duration;

use super::usage::Amounts;
use crate::{Name, Quantity, Time};

/// How long a create may take from its charge to being stored. Only a write to etcd lies between the two.
pub(super) const ADMISSION_TIME: Duration = Duration::from_secs(1);

pub(super) struct Ledger {
    /// When somebody else was last seen to change `used`.
    charged_at: Time,
    /// What objects have given back, and `used` still includes.
    released: Amounts,
    /// Our last write, to know it when the watch brings it back.
    written: Option<Amounts>,
}

impl Ledger {
    pub(super) fn new(now: Time) -> Self {
        Self { charged_at: now, released: Amounts::new(), written: None }
    }

    /// From when a list shows every object that was charged.
    pub(super) fn quiet_from(&self) -> Time {
        self.charged_at + ADMISSION_TIME
    }

    pub(super) fn release(&mut self, name: &Name, amount: Quantity) {
        if !amount.is_zero() {
            *self.released.entry(name.clone()).or_default() += amount;
        }
    }

    pub(super) fn observe(&mut self, now: Time, before: &Amounts, after: &Amounts) {
        if before == after || self.written.take().is_some_and(|written| written == *after) {
            return;
        }
        self.charged_at = now;
        // Whoever lowered an entry may have allowed for the same releases.
        self.released.retain(|name, _| after.get(name).is_some_and(|used| Some(used) >= before.get(name)));
    }

    /// The value for an entry, given the index's count and that of a live list that was sent at `listed_at`.
    pub(super) fn settle(
        &self,
        name: &Name,
        used: Option<Quantity>,
        indexed: Quantity,
        (live, listed_at): (Quantity, Time),
    ) -> Quantity {
        let counted = indexed.max(live);
        // While the two differ, the watch has releases still to bring, which must not be allowed for twice.
        let trusted = listed_at >= self.quiet_from() && indexed == live;
        match used.filter(|_| !trusted) {
            Some(used) => used.less(self.released.get(name).copied().unwrap_or_default()).max(counted),
            None => counted,
        }
    }

    /// Books a write, and returns the releases that it uses up: all of them where it leaves no surplus.
    pub(super) fn spend(&mut self, before: &Amounts, after: &Amounts, indexed: &Amounts) -> Amounts {
        self.written = Some(after.clone());
        let mut spent = Amounts::new();
        self.released.retain(|name, released| {
            let (Some(before), Some(after)) = (before.get(name), after.get(name)) else { return false };
            let part = if indexed.get(name) >= Some(after) { *released } else { before.less(*after).min(*released) };
            spent.insert(name.clone(), part);
            *released = released.less(part);
            !released.is_zero()
        });
        spent
    }

    /// The write certainly had no effect.
    pub(super) fn refund(&mut self, spent: Amounts) {
        self.written = None;
        spent.into_iter().for_each(|(name, amount)| self.release(&name, amount));
    }

    /// Nothing seen so far can be relied on.
    pub(super) fn doubt(&mut self, now: Time) {
        *self = Self::new(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn used_never_falls_below_what_may_have_been_charged() {
        let (name, start) = (Name::from("pods"), Time::default());
        // used, released, indexed, live, whether admission was quiet, and what is written
        let table = [
            (None, 0, 2, 3, false, 3),
            (Some(5), 1, 4, 4, false, 4),
            (Some(5), 1, 3, 3, false, 4),
            (Some(5), 0, 4, 4, false, 5),
            (Some(5), 0, 3, 3, true, 3),
            (Some(5), 0, 4, 3, true, 5),
            (Some(5), 2, 3, 4, true, 4),
            (Some(1), 1, 0, 1, true, 1),
            (Some(1), 0, 3, 2, false, 3),
        ];
        for row @ (used, released, indexed, live, quiet, expected) in table {
            let mut ledger = Ledger::new(start);
            ledger.release(&name, released.into());
            let listed_at = if quiet { ledger.quiet_from() } else { start };
            let written = ledger.settle(&name, used.map(Quantity::from), indexed.into(), (live.into(), listed_at));
            assert_eq!(written, expected.into(), "{row:?}");
        }
    }
}
