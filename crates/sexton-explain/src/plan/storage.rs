//! What happens to the data of the claims and volumes that go.

use std::sync::Arc;

use serde::Serialize;
use sexton_core::explain::Item;

use crate::ObjectRef;
use crate::json::text;
use crate::kinds::{PVCS, PVS};
use crate::reader::{ObjectPath, Reader};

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
