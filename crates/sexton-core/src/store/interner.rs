//! One copy of each value that repeats.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

/// A small table is not worth sweeping more often.
const MIN_CALLS_PER_SWEEP: usize = 64;

pub(super) struct Interner<T> {
    values: HashSet<Arc<T>>,
    calls_until_sweep: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), calls_until_sweep: MIN_CALLS_PER_SWEEP }
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub(super) fn intern(&mut self, value: T) -> Arc<T> {
        self.values.get(&value).cloned().unwrap_or_else(|| {
            let value = Arc::new(value);
            self.values.insert(value.clone());
            value
        })
    }

    /// Now and then, drops the values that nothing else holds. The calls between two sweeps pay for one.
    pub(super) fn sweep_if_due(&mut self) {
        self.calls_until_sweep -= 1;
        if self.calls_until_sweep > 0 {
            return;
        }
        self.values.retain(|value| Arc::strong_count(value) > 1);
        self.values.shrink_to(2 * self.values.len());
        self.calls_until_sweep = (self.values.len() / 2).max(MIN_CALLS_PER_SWEEP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_one_and_those_that_nothing_holds_go() {
        let mut interner = Interner::default();
        let kept = interner.intern(0);
        let many = Vec::from_iter((1..10_000).map(|value| interner.intern(value)));
        drop(many);
        (0..10_000).for_each(|_| interner.sweep_if_due());
        assert!(Arc::ptr_eq(&interner.intern(0), &kept));
        assert!(interner.values.capacity() <= 4 * MIN_CALLS_PER_SWEEP, "{}", interner.values.capacity());
    }
}
