//! Objects that the API server would refuse to delete.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use sexton_core::explain::{Fate, Item, Outcome};
use sexton_core::{Failure, Uid};

use crate::ObjectRef;
use crate::guard::REFUSAL_WORDS;
use crate::kinds::{MUTATING_WEBHOOKS, VALIDATING_BINDINGS, VALIDATING_WEBHOOKS};
use crate::reader::Reader;
use crate::source::{DryRun, Write};
use crate::why::{is_same_for_everyone, try_deletions};

/// Only this many targets get a dry run, and this many dependents of each kind. The others count as deleted.
const MAX_DRY_RUNS: usize = 64;

/// An object that stays because its deletion would be refused.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Refusal {
    /// The object.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// The reason, in words.
    pub message: String,
}

impl Refusal {
    pub(super) fn of_undeletable(object: ObjectRef) -> Self {
        Self { object, message: "the API server lets nobody delete it".into() }
    }
}

/// The targets that can be deleted, and the refusals of the others.
pub(super) async fn split(reader: &mut Reader<'_>, targets: &[Item]) -> (Vec<Item>, Vec<Refusal>) {
    let has_admission = has_admission(reader).await != Some(false);
    let source = reader.source;
    let tried =
        targets.iter().enumerate().filter(|(_, item)| has_admission && !item.is_undeletable()).take(MAX_DRY_RUNS);
    let dry_runs = tried.map(|(position, item)| async move { (position, source.dry_run(item, &Write::Delete).await) });
    let mut denials = vec![None; targets.len()];
    for (position, outcome) in reader.concurrently(dry_runs.collect(), "dry runs").await {
        denials[position] = denial(outcome).map(|failure| failure.message);
    }
    let (mut deletable, mut refused) = (Vec::new(), Vec::new());
    for (item, denial) in targets.iter().zip(denials) {
        match denial {
            Some(message) => refused.push(Refusal { object: reader.names.of(item), message }),
            None if item.is_undeletable() => refused.push(Refusal::of_undeletable(reader.names.of(item))),
            None => deletable.push(item.clone()),
        }
    }
    (deletable, refused)
}

/// The objects that a plan deletes beside its targets, but that a webhook or a policy would keep.
pub(super) async fn of_dependents(
    reader: &mut Reader<'_>,
    outcomes: &[Outcome],
    targets: &[Item],
) -> BTreeMap<Uid, (Item, Refusal)> {
    let (named, mut counts) = (BTreeSet::from_iter(targets.iter().map(|item| &item.object.uid)), BTreeMap::new());
    let deleted = outcomes.iter().filter(|each| matches!(each.fate, Fate::Deleted(_))).map(|each| &each.item);
    let dependents = deleted.filter(|item| !named.contains(&item.object.uid) && item.object.deleted_at.is_none());
    let tried = Vec::from_iter(dependents.filter(|Item { resource, .. }| {
        *counts.entry((&resource.group, &resource.plural)).and_modify(|count| *count += 1).or_insert(1) <= MAX_DRY_RUNS
    }));
    if tried.is_empty() || has_admission(reader).await != Some(true) {
        return BTreeMap::new();
    }
    let outcomes = try_deletions(reader, tried).await;
    let refusal = |(item, outcome): (Item, DryRun)| {
        let refusal = Refusal { object: reader.names.of(&item), message: denial(outcome)?.message };
        Some((item.object.uid.clone(), (item, refusal)))
    };
    outcomes.into_iter().filter_map(refusal).collect()
}

/// Whether the cluster has any webhook or policy, if they can be read.
async fn has_admission(reader: &mut Reader<'_>) -> Option<bool> {
    let mut has_any = false;
    for kind in [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, VALIDATING_BINDINGS] {
        let list = reader.list_json(kind, "").await;
        has_any |= list.is_complete().then_some(!list.objects.is_empty())?;
    }
    Some(has_any)
}

/// A webhook that is down may be back in time. What the guard refuses is what a plan is there to show.
fn denial(outcome: DryRun) -> Option<Failure> {
    let DryRun::Refused(failure) = outcome else { return None };
    (failure.is_from_admission() && !is_same_for_everyone(&failure) && !failure.message.contains(REFUSAL_WORDS))
        .then_some(failure)
}
