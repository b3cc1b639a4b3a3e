//! What admission does before a create is stored.

use sexton_core::{Name, Quantity, Uid};

use crate::store::{Body, Store};
use crate::{Kind, Place};

/// What one create was charged: the quota, the entry and the amount.
pub(crate) type Charges = Vec<(Uid, Name, i64)>;

/// The kind that a quota's entry measures, and what an object that requests `cpu` adds to it.
pub(crate) fn measure(entry: &str, cpu: i64) -> (Kind, i64) {
    match entry {
        "configmaps" => (Kind::ConfigMap, 1),
        "cpu" => (Kind::Pod, cpu),
        "count/pods" => (Kind::Pod, 1),
        _ => (Kind::Widget, 1),
    }
}

pub(crate) fn namespace_admits(store: &Store, place: &Place) -> bool {
    place.namespace.is_empty()
        || store.get(&Place::of_namespace(&place.namespace)).is_some_and(|each| !each.is_deleting())
}

/// Raises `status.used`, or refuses the create.
pub(crate) fn charge(store: &mut Store, place: &Place, cpu: i64) -> Option<Charges> {
    let quota_place = Place::new(Kind::ResourceQuota, &place.namespace, "quota");
    let Some((uid, Body::Quota(quota))) =
        store.get(&quota_place).map(|stored| (stored.object.uid.clone(), &stored.body))
    else {
        return Some(Vec::new());
    };
    let (mut quota, mut charges) = (quota.clone(), Vec::new());
    for (entry, limit) in &quota.enforced {
        let (kind, amount) = measure(entry, cpu);
        if kind == place.kind {
            let used = quota.used.get_mut(entry)?;
            *used += amount.into();
            limit.parse::<Quantity>().ok().filter(|limit| *used <= *limit)?;
            charges.push((uid.clone(), entry.clone(), amount));
        }
    }
    store.update(&quota_place, |stored| stored.body = Body::Quota(quota));
    Some(charges)
}
