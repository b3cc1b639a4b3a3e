//! Which kinds the quotas need watched, and in how much detail.

use std::collections::BTreeMap;
use std::time::Duration;

use super::QUOTAS;
use super::evaluator::{DEVICE_GROUP, Evaluator};
use crate::engine::{Timers, WatchSelector};
use crate::model::{Name, Quota, Resource, Shape, Time};
use crate::store::Delta;

/// A change of watch lists the whole kind again, so one that no quota needs is kept in case another soon does.
const WATCH_LINGER: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct WatchedKind {
    group: Name,
    plural: Name,
    shape: Shape,
}

#[derive(Default)]
pub(super) struct WatchDemand {
    counts: BTreeMap<WatchedKind, usize>,
    /// Each count that is still to be taken off.
    expiries: Timers<(WatchedKind, u64)>,
    issued: u64,
}

impl WatchSelector for WatchDemand {
    fn handle_delta(&mut self, now: Time, delta: &Delta) -> bool {
        let [old, new] = [&delta.old, &delta.new].map(|object| object.as_deref().and_then(Quota::of));
        if old.map(|quota| (&quota.hard, &quota.scopes)) == new.map(|quota| (&quota.hard, &quota.scopes)) {
            return false;
        }
        let mut changed = false;
        for need in needs(new) {
            changed |= !self.counts.contains_key(&need);
            *self.counts.entry(need).or_default() += 1;
        }
        for need in needs(old) {
            self.issued += 1;
            self.expiries.set(now + WATCH_LINGER, (need, self.issued));
        }
        changed
    }

    fn handle_time(&mut self, now: Time) -> bool {
        let mut changed = false;
        while let Some((need, _)) = self.expiries.pop_due(now) {
            match self.counts.get_mut(&need) {
                Some(count) if *count > 1 => *count -= 1,
                _ => changed |= self.counts.remove(&need).is_some(),
            }
        }
        changed
    }

    fn shape_for(&self, resource: &Resource) -> Option<Shape> {
        if QUOTAS.matches(resource) {
            return Some(Shape::Quota);
        }
        let first =
            WatchedKind { group: resource.group.clone(), plural: resource.plural.clone(), shape: Shape::Metadata };
        let needs = self.counts.range(first..).take_while(|(need, _)| resource.is(&need.group, &need.plural));
        let shape = needs.map(|(need, _)| need.shape).reduce(Shape::union)?;
        ((resource.namespaced || shape == Shape::DeviceClass) && resource.is_collectable()).then_some(shape)
    }

    fn entries(&self) -> usize {
        self.counts.len() + self.expiries.len()
    }
}

fn needs(quota: Option<&Quota>) -> impl Iterator<Item = WatchedKind> {
    let counts_claims = quota.is_some_and(|quota| quota.hard.keys().any(|entry| quota.also_counts_claims(entry)));
    let devices = [("resourceclaims", Shape::DeviceClaim), ("deviceclasses", Shape::DeviceClass)]
        .map(|(plural, shape)| WatchedKind { group: DEVICE_GROUP.into(), plural: plural.into(), shape });
    let evaluated = quota
        .into_iter()
        .flat_map(Quota::evaluators)
        .map(|(_, Evaluator { group, plural, shape, .. })| WatchedKind { group, plural, shape });
    evaluated.chain(devices.into_iter().filter(move |_| counts_claims))
}
