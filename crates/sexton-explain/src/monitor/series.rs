//! Counts by their labels, with a bound on how many there are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use sexton_core::Name;

/// Each label of the series that stands for all that did not fit. No name in Kubernetes looks like it.
const OTHER: &str = "(other)";

#[derive(Default)]
pub(super) struct Series<const LABELS: usize> {
    pub(super) counts: BTreeMap<[Name; LABELS], usize>,
    /// How many series were merged into one.
    pub(super) merged: usize,
}

impl<const LABELS: usize> Series<LABELS> {
    pub(super) fn count(&mut self, labels: [&str; LABELS]) {
        *self.counts.entry(labels.map(Name::from)).or_default() += 1;
    }

    /// Keeps the largest and merges the rest, so that the sum stays right.
    pub(super) fn limit(&mut self, max: usize) {
        if self.counts.len() > max {
            let mut largest = Vec::from_iter(std::mem::take(&mut self.counts));
            largest.sort_by_key(|(_, count)| Reverse(*count));
            let rest = largest.split_off(max.saturating_sub(1));
            largest.push(([OTHER; LABELS].map(Name::from), rest.iter().map(|(_, count)| count).sum()));
            (self.counts, self.merged) = (BTreeMap::from_iter(largest), rest.len());
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bound_keeps_the_largest_and_the_sum() {
        let mut series = super::Series::default();
        ["a", "b", "b", "c", "d"].into_iter().for_each(|label| series.count([label]));
        series.limit(4);
        assert_eq!(series.counts.len(), 4);
        series.limit(2);
        let counts = Vec::from_iter(series.counts.iter().map(|([label], count)| (label.as_str(), *count)));
        assert_eq!((counts, series.merged), (vec![("(other)", 3), ("b", 2)], 3));
    }
}
