//! The charges of one quota entry whose objects have not shown yet.
//!
//! Admission raises `status.used` before the object exists, so writing back a plain count would let another object
//! past the limit. Each raise is therefore kept as a charge until the watch shows its object. Which object a charge
//! was for cannot be known, so an object pays off the oldest charge that can be its own. That leaves the newest ones,
//! which are the last to be refunded.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::{Quantity, Time};

/// How long a create takes from its charge to being stored, unless something is wrong. Only a conversion and a write
/// to etcd lie between the two.
pub(super) const ADMISSION_TIME: Duration = Duration::from_secs(1);

/// How long a charge is kept for a create that is slower than that. It leaves time for a refund within a minute.
const SLOW_ADMISSION_TIME: Duration = Duration::from_secs(20);

/// For this long after objects could not pay, a charge that is left is most likely one of theirs.
const CATCH_UP_TIME: Duration = Duration::from_secs(5);

/// How long an object that showed first waits for the watch on quotas to show its charge.
const CREDIT_TTL: Duration = Duration::from_secs(3);

struct LedgerItem {
    /// When a watch showed it, which is no earlier than it happened.
    seen_at: Time,
    /// When it was written, on the server's clock. An object is dated before admission, so its charge is no earlier.
    /// That keeps a failed create's charge from being passed on from one later object to the next for ever.
    written_at: u32,
    amount: Quantity,
}

#[derive(Default)]
pub(super) struct Ledger {
    charges: VecDeque<LedgerItem>,
    credits: VecDeque<LedgerItem>,
    last_charged_at: u32,
    /// Charges that were seen before this are kept only for the usual time of admission.
    is_exact_from: Time,
}

fn due(charge: &LedgerItem, is_exact_from: Time) -> Time {
    charge.seen_at + if charge.seen_at < is_exact_from { ADMISSION_TIME } else { SLOW_ADMISSION_TIME }
}

/// Sets `amount` off against the oldest of the chosen items, and gives what is left of it.
fn set_off(items: &mut VecDeque<LedgerItem>, mut amount: Quantity, chosen: impl Fn(&LedgerItem) -> bool) -> Quantity {
    items.retain_mut(|item| {
        if chosen(item) {
            (item.amount, amount) = (item.amount.less(amount), amount.less(item.amount));
        }
        !item.amount.is_zero()
    });
    amount
}

impl Ledger {
    /// `used` has risen. A quota without a time of writing gives zero, and any object can then be the charge's.
    pub(super) fn charge(&mut self, now: Time, written_at: u32, amount: Quantity) {
        self.credits.retain(|credit| now < credit.seen_at + CREDIT_TTL);
        // The clocks of several API servers need not agree.
        self.last_charged_at = self.last_charged_at.max(written_at);
        let written_at = if written_at == 0 { u32::MAX } else { self.last_charged_at };
        let amount = set_off(&mut self.credits, amount, |credit| credit.written_at <= written_at);
        self.charges.extend((!amount.is_zero()).then_some(LedgerItem { seen_at: now, written_at, amount }));
    }

    /// A new object has shown, whose charge the ledger has had or is about to get.
    pub(super) fn pay(&mut self, now: Time, written_at: u32, amount: Quantity) {
        self.credits.retain(|credit| now < credit.seen_at + CREDIT_TTL);
        let amount = set_off(&mut self.charges, amount, |charge| written_at <= charge.written_at);
        self.credits.extend((!amount.is_zero()).then_some(LedgerItem { seen_at: now, written_at, amount }));
    }

    /// The index holds all that existed at `as_of`, so an older charge was paid off already or never will be.
    pub(super) fn refund(&mut self, as_of: Time) {
        let due = |charge: &LedgerItem| due(charge, self.is_exact_from);
        self.charges.retain(|charge| as_of < due(charge));
    }

    /// The ledger may hold charges that no object will pay off: objects came in a list, or a raise was no charge.
    pub(super) fn lose_track(&mut self, now: Time) {
        self.is_exact_from = now + CATCH_UP_TIME;
    }

    /// Whether a proof from this time could ever refund something.
    pub(super) fn may_refund(&self, as_of: Time) -> bool {
        self.charges.front().is_some_and(|charge| charge.seen_at + ADMISSION_TIME <= as_of)
    }

    pub(super) fn outstanding(&self) -> Quantity {
        self.charges.iter().fold(Quantity::default(), |total, charge| total + charge.amount)
    }

    /// From when a proof would refund something.
    pub(super) fn refundable_from(&self) -> Option<Time> {
        self.charges.front().map(|charge| due(charge, self.is_exact_from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_is_kept_until_its_object_shows_or_is_proved_not_to_come() {
        // At a time in tenths of a second: `c` a charge of one, `o` a new object, `p` a proof, `l` a loss of
        // track; then what is outstanding.
        let table = [
            ("c10", 1),
            ("c10 o10", 0),
            ("o10 c10", 0),
            ("o10 c45", 1),
            ("c10 c11 o12", 1),
            ("c10 p209", 1),
            ("c10 p210", 0),
            ("l0 c10 p19", 1),
            ("c10 l15 p20", 0),
            ("l0 c50 p60", 1),
            // The object may be the first charge's, so the second must outlast the proof.
            ("l0 c10 c19 o19 p25", 1),
            // Later objects are too young for the first charge, which is refunded although creates never pause.
            ("l0 c18 c19 o19 c20 o20 c25 o25 c29 o29 p30", 0),
        ];
        for (events, expected) in table {
            let mut ledger = Ledger::default();
            for event in events.split(' ') {
                let tenths: u32 = event[1..].parse().unwrap();
                let now = Time::from_epoch(Duration::from_millis(100) * tenths);
                match &event[..1] {
                    "c" => ledger.charge(now, tenths / 10, 1.into()),
                    "o" => ledger.pay(now, tenths / 10, 1.into()),
                    "l" => ledger.lose_track(now),
                    _ => ledger.refund(now),
                }
            }
            assert_eq!(ledger.outstanding(), expected.into(), "{events}");
        }
    }
}
