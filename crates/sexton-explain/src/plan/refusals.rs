//! Targets that the API server would refuse to delete.

use serde::Serialize;
use sexton_core::explain::Item;

use crate::ObjectRef;
use crate::guard::REFUSAL_WORDS;
use crate::kinds::{MUTATING_WEBHOOKS, VALIDATING_BINDINGS, VALIDATING_WEBHOOKS};
use crate::reader::Reader;
use crate::source::{DryRun, Write};
use crate::why::is_same_for_everyone;

/// Only this many targets get a dry run. The others count as deleted.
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
    let mut has_admission = false;
    for kind in [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, VALIDATING_BINDINGS] {
        let list = reader.list_json(kind, "").await;
        has_admission |= !list.objects.is_empty() || !list.is_complete();
    }
    let source = reader.source;
    let tried =
        targets.iter().enumerate().filter(|(_, item)| has_admission && !item.is_undeletable()).take(MAX_DRY_RUNS);
    let dry_runs = tried.map(|(position, item)| async move { (position, source.dry_run(item, &Write::Delete).await) });
    let mut denials = vec![None; targets.len()];
    for (position, outcome) in reader.concurrently(dry_runs.collect(), "dry runs").await {
        // A webhook that is down may be back in time. What the guard refuses is what a plan is there to show.
        if let DryRun::Refused(failure) = outcome
            && failure.is_from_admission()
            && !is_same_for_everyone(&failure)
            && !failure.message.contains(REFUSAL_WORDS)
        {
            denials[position] = Some(failure.message);
        }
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
