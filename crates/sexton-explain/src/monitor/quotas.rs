//! ResourceQuotas whose `status.used` differs from a count of the caches.

use std::collections::BTreeMap;
use std::sync::Arc;

use sexton_core::explain::Item;
use sexton_core::internal::Record;
use sexton_core::{Detail, Name, Object, Quota, Resource, Shape, Time};

use super::watches::Watches;
use crate::kinds::QUOTAS;
use crate::scan::Problem;
use crate::scan::quotas::difference;

fn quota_of(object: &Object) -> Option<&Quota> {
    if let Detail::Quota(quota) = object.detail.as_deref()? { Some(quota) } else { None }
}

/// One quota for each set of entries. Most clusters have many quotas, and few such sets.
pub(super) struct Shapes<'a>(Vec<&'a Quota>);

impl<'a> Shapes<'a> {
    pub(super) fn new(quotas: &'a [Arc<Object>]) -> Self {
        // A scope can raise the shape, and it does not show in the entries' names.
        let by_entries = quotas
            .iter()
            .filter_map(|object| quota_of(object))
            .map(|quota| ((Vec::from_iter(quota.hard.keys()), quota.has_scopes()), quota));
        Self(BTreeMap::from_iter(by_entries).into_values().collect())
    }

    /// How much must be read of a kind to count it.
    pub(super) fn of(&self, resource: &Resource) -> Shape {
        self.0
            .iter()
            .flat_map(|quota| quota.entries_counting(resource))
            .map(|(_, shape)| shape)
            .max()
            .unwrap_or(Shape::Metadata)
    }

    fn counts(&self, resource: &Resource) -> bool {
        self.0.iter().any(|quota| !quota.entries_counting(resource).is_empty())
    }
}

pub(super) fn check(now: Time, watches: &Watches) -> Vec<(Item, Problem)> {
    let Some(quota_watch) = watches.of(QUOTAS) else { return Vec::new() };
    let (quotas, mut drifted) = (Vec::from_iter(quota_watch.objects()), Vec::new());
    let shapes = Shapes::new(&quotas);
    for watch in watches.synced().filter(|watch| shapes.counts(&watch.resource)) {
        let mut by_namespace: BTreeMap<&Name, Vec<Arc<Record>>> =
            quotas.iter().map(|quota| (&quota.namespace, Vec::new())).collect();
        for record in watch.cache.all() {
            by_namespace.get_mut(record.namespace()).into_iter().for_each(|records| records.push(record.clone()));
        }
        for (object, quota) in quotas.iter().filter_map(|object| Some((object, quota_of(object)?))) {
            let counted = Vec::from_iter(by_namespace[&object.namespace].iter().map(|record| record.unpack()));
            let mut entries =
                quota.entries_counting(&watch.resource).into_iter().filter(|(_, shape)| *shape <= watch.shape);
            if entries.any(|(entry, _)| difference(quota, now, &entry, &counted).is_some()) {
                drifted.push((Item::new(quota_watch.resource.clone(), object.clone()), Problem::QuotaDrift));
            }
        }
    }
    drifted
}
