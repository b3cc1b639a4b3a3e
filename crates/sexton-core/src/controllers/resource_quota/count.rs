//! Counts one entry of a quota in the index.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::evaluator::{DEVICE_CLASS_SUFFIX, DEVICE_GROUP, Evaluator};
use crate::engine::Context;
use crate::model::{Detail, Name, Object, Quantity, Quota, ScopeFacts, Shape, Time, Usage, earliest};
use crate::store::{Kind, KindId, ObjectKey, SyncState};

pub(super) struct Count {
    pub(super) total: Quantity,
    /// The kinds that add to it.
    pub(super) kinds: Vec<KindId>,
    pub(super) objects: usize,
    /// When a pod that it includes outlives its grace.
    pub(super) expires_at: Option<Time>,
}

/// Why an entry is not counted.
pub(super) enum CountError {
    /// Nothing is served that it measures, so it gets no usage.
    Unserved,
    Unsynced(String),
}

fn synced(kind: &Kind, shape: Shape) -> Result<(), CountError> {
    let is_detailed = kind.watch.as_ref().is_some_and(|watch| watch.shape.includes(shape));
    match kind.state() {
        Some(SyncState::Synced) if is_detailed => Ok(()),
        Some(SyncState::Failed(failure)) => {
            Err(CountError::Unsynced(format!("{} cannot be read: {failure}", kind.resource)))
        }
        _ => Err(CountError::Unsynced(format!("{} is being listed", kind.resource))),
    }
}

pub(super) fn count(
    cx: &Context,
    namespace: &str,
    quota: &Quota,
    entry: &Name,
    evaluator: &Evaluator,
) -> Result<Count, CountError> {
    let served =
        cx.kinds.find(&evaluator.group, &evaluator.plural).filter(|(_, kind)| evaluator.measures(&kind.resource));
    let (id, kind) = served.ok_or(CountError::Unserved)?;
    synced(kind, evaluator.shape)?;
    let mut count = Count { total: Quantity::default(), kinds: vec![id], objects: 0, expires_at: None };
    for object in cx.index.of_kind_in(namespace, id) {
        count.total += quota.charge(cx.now, evaluator, &object);
        count.objects += 1;
        let expires_at = Usage::of(&object).and_then(|usage| usage.expires_at).filter(|at| *at > cx.now);
        count.expires_at = earliest([count.expires_at, expires_at]);
    }
    let find = |plural: &str| cx.kinds.find(&DEVICE_GROUP.into(), &plural.into());
    if let Some((resource, named_class)) = evaluator.extended_resource().filter(|_| quota.also_counts_claims(entry))
        && let (Some((claims, claims_kind)), Some((classes, classes_kind))) =
            (find("resourceclaims"), find("deviceclasses"))
    {
        if named_class.is_none() {
            synced(classes_kind, Shape::DeviceClass)?;
        }
        let stands_for = |class: &Object| {
            class.details().any(|detail| matches!(detail, Detail::DeviceClass(Some(name)) if name == resource))
        };
        let mapped = cx.index.of_kind(classes).filter(|class| stands_for(class)).map(|class| class.name.clone());
        let amounts: Vec<Name> = named_class
            .map(Name::from)
            .into_iter()
            .chain(mapped)
            .map(|class| format_smolstr!("{class}{DEVICE_CLASS_SUFFIX}"))
            .collect();
        if !amounts.is_empty() {
            synced(claims_kind, Shape::DeviceClaim)?;
            count.kinds.push(claims);
        }
        for claim in cx.index.of_kind_in(namespace, claims) {
            let Some(usage) = Usage::of(&claim) else { continue };
            let devices = amounts.iter().fold(Quantity::default(), |total, name| total + usage.amount(name));
            let paid = backed_pod(cx, id, claims, &claim).map(|pod| quota.charge(cx.now, evaluator, &pod));
            count.total += devices.less(paid.unwrap_or_default());
        }
    }
    Ok(count)
}

/// The pod whose extended resources a claim stands for, and which is charged for them already. Until the pod names
/// its claim, only the first that it controls counts as that.
fn backed_pod(cx: &Context, pods: KindId, claims: KindId, claim: &Object) -> Option<Arc<Object>> {
    let backs_pod = |claim: &Object| {
        Usage::of(claim).is_some_and(|usage| usage.scope_facts == ScopeFacts::DeviceClaim { backs_pod: true })
    };
    let owner = claim.owners.iter().find(|owner| owner.controller == Some(true)).filter(|_| backs_pod(claim))?;
    let pod = cx
        .index
        .get(&ObjectKey { uid: owner.uid.clone(), kind: pods })
        .filter(|pod| pod.namespace == claim.namespace)?;
    let chosen = match &Usage::of(&pod)?.scope_facts {
        ScopeFacts::Pod { device_claim: Some(name), .. } => Name::clone(name),
        _ => {
            let siblings =
                cx.index.dependents(&pod.uid).filter(|key| key.kind == claims).filter_map(|key| cx.index.get(key));
            siblings.filter(|each| backs_pod(each)).map(|each| (each.written_at, each.name.clone())).min()?.1
        }
    };
    (chosen == claim.name).then_some(pod)
}
