//! The reconciler.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::finalizer::{self, Event, finalizer};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::note::Note;

/// The ConfigMap that lists a namespace's notes, if someone has made it. No note owns it, hence the finalizer.
pub const BOARD: &str = "board";
const FINALIZER: &str = "example.test/unpin";

/// Reconciles the notes in the client's default namespace, until it is dropped.
pub async fn run(client: Client) {
    Controller::new(Api::<Note>::default_namespaced(client.clone()), Default::default())
        .owns(Api::<ConfigMap>::default_namespaced(client.clone()), Default::default())
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(client))
        .filter_map(async |outcome| outcome.err())
        .for_each(async |error| eprintln!("{error}"))
        .await;
}

async fn reconcile(note: Arc<Note>, client: Arc<Client>) -> Result<Action, finalizer::Error<kube::Error>> {
    let notes = Api::default_namespaced(Client::clone(&client));
    let maps = Api::default_namespaced(Client::clone(&client));
    finalizer(&notes, FINALIZER, note, |event| async move {
        match event {
            Event::Apply(note) => {
                pin(&maps, &note, Some(&note.spec.text)).await?;
                copy(&maps, &note).await?;
            }
            // The copy is left to the garbage collector.
            Event::Cleanup(note) => pin(&maps, &note, None).await?,
        }
        Ok(Action::await_change())
    })
    .await
}

/// Creates the note's ConfigMap, or adopts the one that is there.
async fn copy(maps: &Api<ConfigMap>, note: &Note) -> kube::Result<()> {
    let mut map = ConfigMap { data: Some([("text".into(), note.spec.text.clone())].into()), ..Default::default() };
    map.metadata.owner_references = Some(note.controller_owner_ref(&()).into_iter().collect());
    let name = format!("note-{}", note.name_any());
    maps.patch(&name, &PatchParams::apply("note-operator").force(), &Patch::Apply(map)).await.map(drop)
}

async fn pin(maps: &Api<ConfigMap>, note: &Note, text: Option<&str>) -> kube::Result<()> {
    let entry = Patch::Merge(json!({ "data": { note.name_any(): text } }));
    match maps.patch(BOARD, &PatchParams::default(), &entry).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => outcome.map(drop),
    }
}
