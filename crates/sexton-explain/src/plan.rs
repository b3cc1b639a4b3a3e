//! The report of [`Explainer::plan`](crate::Explainer::plan): what a deletion would take with it.

use std::sync::Arc;

use serde::Serialize;
use sexton_core::explain::{Fate, Item, Outcome};
use sexton_core::{Name, OwnerRef, Propagation};

use crate::json::text;
use crate::kinds::{PVCS, PVS};
use crate::reader::{ObjectPath, Reader};
use crate::{Error, ObjectRef, Target, Unreadable};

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
    /// The object to delete.
    pub target: ObjectRef,
    /// The policy to delete it with.
    pub cascade: Cascade,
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
    /// What would happen to the data of each deleted claim and volume.
    pub storage: Vec<Storage>,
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

/// What deleting a PersistentVolumeClaim or a PersistentVolume does to the data.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Storage {
    /// The claim or the volume.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// Whether the data is deleted too. `None` if the reclaim policy could not be read.
    pub data_goes: Option<bool>,
    /// The reason, in words.
    pub message: String,
}

pub(crate) async fn run(mut reader: Reader<'_>, target: &Target, cascade: Cascade) -> Result<Report, Error> {
    let target = target.find(&mut reader).await?;
    reader.load_all(&target.object.namespace).await;
    reader.resolve_owners(&reader.graph.reach(&target)).await;
    let policy = match cascade {
        Cascade::Background => Propagation::Background,
        Cascade::Foreground => Propagation::Foreground,
        Cascade::Orphan => Propagation::Orphan,
    };

    let (mut deleted, mut orphaned, mut surviving) = (Vec::new(), Vec::new(), Vec::new());
    let (mut undecided, mut stuck, mut deleted_items) = (Vec::new(), Vec::new(), Vec::new());
    for Outcome { item, fate, .. } in reader.graph.plan(&target, policy) {
        let entry = Entry { object: reader.names.of(&item), finalizers: Vec::new(), owners: Vec::new() };
        let named = |owners: Vec<OwnerRef>| owners.iter().map(|owner| reader.names.owner(owner)).collect();
        match fate {
            Fate::Deleted(finalizers) => {
                deleted.push(Entry { finalizers: finalizers.iter().map(Name::to_string).collect(), ..entry });
                deleted_items.push(item);
            }
            Fate::Orphaned => orphaned.push(entry),
            Fate::Survives(owners) => surviving.push(Entry { owners: named(owners), ..entry }),
            Fate::Undecided(owners) => undecided.push(Entry { owners: named(owners), ..entry }),
            _ => stuck.push(entry),
        }
    }
    let storage = storage_of(&mut reader, &deleted_items).await;
    let (target, unreadable) = (reader.names.of(&target), reader.unreadable());
    Ok(Report { target, cascade, deleted, orphaned, surviving, undecided, stuck, storage, unreadable })
}

/// What deleting these objects does to the data of the claims and volumes among them.
pub(crate) async fn storage_of(reader: &mut Reader<'_>, deleted: &[Item]) -> Vec<Storage> {
    let stores: Vec<&Item> = deleted.iter().filter(|item| PVS.contains(item) || PVCS.contains(item)).collect();
    reader.prefetch(Vec::from_iter(stores.iter().copied().map(ObjectPath::of))).await;
    let mut volumes = Vec::new();
    for item in &stores {
        let json = reader.json_of(item).await;
        let name = if PVS.contains(item) { &item.object.name } else { text(&json["spec"]["volumeName"]) };
        volumes.push((!json.is_null()).then(|| name.to_owned()));
    }
    if let Some(resource) = reader.resource(PVS) {
        let names = volumes.iter().flatten().filter(|name| !name.is_empty());
        reader.prefetch(Vec::from_iter(names.map(|name| ObjectPath::new(&resource, "", name)))).await;
    }
    let mut storage = Vec::new();
    for (item, volume) in stores.into_iter().zip(volumes) {
        let (data_goes, message) = fate_of_data(reader, volume).await;
        storage.push(Storage { object: reader.names.of(item), data_goes, message });
    }
    storage
}

/// `volume` is `None` if it is unknown, and empty for a claim that has none.
async fn fate_of_data(reader: &mut Reader<'_>, volume: Option<String>) -> (Option<bool>, String) {
    let json = match volume.as_deref() {
        Some("") => return (Some(false), "it is bound to no volume".into()),
        Some(name) => reader.get_json(PVS, "", name).await.or_null(),
        None => Arc::default(),
    };
    let Some((name, policy)) = volume.zip(json["spec"]["persistentVolumeReclaimPolicy"].as_str()) else {
        return (None, "its data may go: the volume's reclaim policy could not be read".into());
    };
    let verb = if policy == "Retain" { "stays" } else { "goes" };
    (Some(policy != "Retain"), format!("the data of the volume {name} {verb}, since its reclaim policy is {policy}"))
}
