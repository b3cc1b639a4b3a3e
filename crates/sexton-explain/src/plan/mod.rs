//! The report of [`Explainer::plan`](crate::Explainer::plan): what a deletion would take with it.

// `targets` and `helm` find what is to be deleted, and `refusals` what of that cannot be. The core then simulates the
// deletion. `storage`, `breakage` and `violations` say what its outcome means.
mod breakage;
mod helm;
mod refusals;
mod storage;
mod targets;
mod violations;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use sexton_core::explain::{Fate, Item, Outcome};
use sexton_core::{Name, OwnerRef, Propagation};
pub use sexton_core::{Policy, Rule};

pub use self::breakage::{Breakage, BreakageKind};
pub use self::refusals::Refusal;
pub use self::storage::Storage;
pub(crate) use self::storage::storage_of;
pub use self::targets::Deletion;
pub use self::violations::Violation;
use crate::kinds::NAMESPACES;
use crate::reader::Reader;
use crate::{Error, ObjectRef, Unreadable};

/// For targets in more namespaces than this, one list of each kind is cheaper than one for each namespace.
const MAX_SEPARATE_NAMESPACES: usize = 4;

/// The propagation policy, as for `kubectl delete --cascade`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Cascade {
    /// The target goes first, and its dependents follow.
    Background,
    /// The target waits for its blocking dependents.
    Foreground,
    /// Its dependents stay.
    Orphan,
}

/// How things would end, once other controllers have removed their finalizers.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The first of the targets. All its fields are empty if there is none.
    pub target: ObjectRef,
    /// The objects to delete.
    pub targets: Vec<ObjectRef>,
    /// The policy to delete them with.
    pub cascade: Cascade,
    /// How many objects of each kind would be deleted, with the most first.
    pub summary: Vec<KindCount>,
    /// Objects that would be deleted.
    pub deleted: Vec<Entry>,
    /// Objects that would lose their last owner and stay.
    pub orphaned: Vec<Entry>,
    /// Objects that another owner would keep.
    pub surviving: Vec<Entry>,
    /// Objects that would stay because one of their owners cannot be looked up.
    pub undecided: Vec<Entry>,
    /// Objects whose deletion would wait for the undecided ones.
    pub stuck: Vec<Entry>,
    /// Objects that the API server would refuse to delete.
    pub refused: Vec<Refusal>,
    /// What would happen to the data of each deleted claim and volume.
    pub storage: Vec<Storage>,
    /// What would stop working, or would not finish.
    pub breaks: Vec<Breakage>,
    /// Each rule of the deletion policy that would be broken, whichever of them you enforce.
    pub violations: Vec<Violation>,
    /// What could not be read, and may hold further dependents.
    pub unreadable: Vec<Unreadable>,
}

/// An object that the deletion affects.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// The object.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// For a deleted object: the finalizers of other controllers that it would wait for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    /// For a surviving object: the owners that keep it. For an undecided one: those that cannot be looked up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<ObjectRef>,
}

/// How many objects of one kind go.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KindCount {
    /// As [`ObjectRef::kind_name`] gives it.
    pub kind: String,
    /// How many.
    pub count: usize,
}

pub(crate) async fn run(mut reader: Reader<'_>, deletion: &Deletion) -> Result<Report, Error> {
    let named = targets::find(&mut reader, deletion).await?;
    load(&mut reader, &named, deletion).await;
    let (targets, mut refused) = refusals::split(&mut reader, &named).await;
    let reach = reader.graph.reach_of_all(&targets);
    reader.resolve_owners_above(&reach, targets.len()).await;
    let propagation = match deletion.cascade {
        Cascade::Background => Propagation::Background,
        Cascade::Foreground => Propagation::Foreground,
        Cascade::Orphan => Propagation::Orphan,
    };

    let mut outcomes = reader.graph.plan_all(&targets, propagation);
    let mut denials = refusals::of_dependents(&mut reader, &outcomes, &targets).await;
    if !denials.is_empty() {
        let kept = Vec::from_iter(denials.values().map(|(item, _)| item.clone()));
        outcomes = reader.graph.plan_with_refusals(&targets, propagation, &kept);
        // The API server deletes a CRD's objects without asking admission.
        for outcome in outcomes.iter().filter(|each| matches!(each.fate, Fate::Deleted(_))) {
            denials.remove(&outcome.item.object.uid);
        }
        outcomes.retain(|each| !denials.contains_key(&each.item.object.uid));
        refused.extend(denials.into_values().map(|(_, refusal)| refusal));
    }

    let (mut deleted, mut orphaned, mut surviving) = (Vec::new(), Vec::new(), Vec::new());
    let (mut undecided, mut stuck, mut going) = (Vec::new(), Vec::new(), Vec::new());
    for Outcome { item, fate, .. } in outcomes {
        let entry = Entry { object: reader.names.of(&item), finalizers: Vec::new(), owners: Vec::new() };
        let named = |owners: Vec<OwnerRef>| owners.iter().map(|owner| reader.names.owner(owner)).collect();
        match fate {
            Fate::Deleted(finalizers) => {
                deleted.push(Entry { finalizers: finalizers.iter().map(Name::to_string).collect(), ..entry });
                going.push(item);
            }
            Fate::Orphaned => orphaned.push(entry),
            Fate::Survives(owners) => surviving.push(Entry { owners: named(owners), ..entry }),
            Fate::Undecided(_) if item.is_undeletable() => refused.push(Refusal::of_undeletable(entry.object)),
            Fate::Undecided(owners) => undecided.push(Entry { owners: named(owners), ..entry }),
            _ => stuck.push(entry),
        }
    }
    let storage = storage_of(&mut reader, &going).await;
    let breaks = breakage::find(&mut reader, &going, &reach, propagation).await;
    let blocked = breaks.iter().filter(|each| each.problem.blocks()).map(|each| &each.object);
    let unfinished =
        stuck.iter().map(|each| &each.object).chain(refused.iter().map(|each| &each.object)).chain(blocked);
    let violations = violations::find(
        &mut reader,
        &going,
        &storage,
        Vec::from_iter(unfinished).first().copied(),
        deletion.max_deleted,
    )
    .await;

    let mut counts = BTreeMap::<String, usize>::new();
    deleted.iter().for_each(|entry| *counts.entry(entry.object.kind_name()).or_default() += 1);
    let mut summary = Vec::from_iter(counts.into_iter().map(|(kind, count)| KindCount { kind, count }));
    summary.sort_by_key(|each| Reverse(each.count));
    let targets = Vec::from_iter(named.iter().map(|item| reader.names.of(item)));
    let target = targets.first().cloned().unwrap_or_else(|| reader.names.object("", "", "", "", ""));
    let (cascade, unreadable) = (deletion.cascade, reader.unreadable());
    Ok(Report {
        target,
        targets,
        cascade,
        summary,
        deleted,
        orphaned,
        surviving,
        undecided,
        stuck,
        refused,
        storage,
        breaks,
        violations,
        unreadable,
    })
}

/// Reads all that the deletion can reach.
async fn load(reader: &mut Reader<'_>, targets: &[Item], deletion: &Deletion) {
    let namespaces = BTreeSet::from_iter(targets.iter().map(|item| item.object.namespace.clone()));
    let deleted = targets.iter().filter(|item| NAMESPACES.contains(item)).map(|item| item.object.name.clone());
    let mut nearby = BTreeSet::from_iter(deleted.chain(namespaces.iter().cloned()));
    nearby.insert(deletion.namespace.clone().unwrap_or_else(|| reader.source.default_namespace()).into());
    nearby.remove("");
    if namespaces.contains("") {
        return reader.load_all_or("", &nearby).await;
    }
    if namespaces.len() > MAX_SEPARATE_NAMESPACES && deletion.all_namespaces {
        reader.load_all("").await;
    }
    for namespace in &namespaces {
        reader.load_all(namespace).await;
    }
}
