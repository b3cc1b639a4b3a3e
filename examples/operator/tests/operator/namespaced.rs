//! Tests that need only a namespace each.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DeleteParams;
use kube::runtime::wait::await_condition;
use kube::{Api, ResourceExt};
use note_operator::controller::{self, BOARD};
use note_operator::note::Note;
use sexton_testenv::{Cluster, TestNamespace};
use tokio::time::timeout;

use crate::{Outcome, note};

const PATIENCE: Duration = Duration::from_secs(60);

/// The controller ends with the test's runtime.
async fn operated_namespace() -> Outcome<(TestNamespace, Api<Note>, Api<ConfigMap>)> {
    let namespace = Cluster::builder().crd_of::<Note>().namespace().await?;
    let client = namespace.client();
    tokio::spawn(controller::run(client.clone()));
    Ok((namespace, Api::default_namespaced(client.clone()), Api::default_namespaced(client)))
}

async fn create_map(maps: &Api<ConfigMap>, name: &str) -> Outcome<ConfigMap> {
    let mut map = ConfigMap::default();
    map.metadata.name = Some(name.into());
    Ok(maps.create(&Default::default(), &map).await?)
}

async fn wait_for_entry(maps: &Api<ConfigMap>, name: &str, key: &str, wanted: Option<&str>) -> Outcome<ConfigMap> {
    let holds = |map: Option<&ConfigMap>| {
        map.is_some_and(|map| map.data.as_ref().and_then(|data| data.get(key)).map(String::as_str) == wanted)
    };
    Ok(timeout(PATIENCE, await_condition(maps.clone(), name, holds)).await??.ok_or("the map is gone")?)
}

#[tokio::test]
async fn a_note_takes_its_adopted_child_along() -> Outcome {
    let (namespace, notes, maps) = operated_namespace().await?;
    let stray = create_map(&maps, "note-milk").await?;
    let owner = notes.create(&Default::default(), &note("milk", "Buy milk")).await?;
    let child = wait_for_entry(&maps, "note-milk", "text", Some("Buy milk")).await?;
    assert_eq!(child.uid(), stray.uid());
    assert_eq!(Some(&child.owner_references()[0].uid), owner.metadata.uid.as_ref());

    notes.delete("milk", &DeleteParams::background()).await?;
    namespace.assert_empty(PATIENCE).await;
    Ok(())
}

#[tokio::test]
async fn the_finalizer_unpins_a_note() -> Outcome {
    let (namespace, notes, maps) = operated_namespace().await?;
    create_map(&maps, BOARD).await?;
    notes.create(&Default::default(), &note("milk", "Buy milk")).await?;
    wait_for_entry(&maps, BOARD, "milk", Some("Buy milk")).await?;

    notes.delete("milk", &DeleteParams::foreground()).await?;
    wait_for_entry(&maps, BOARD, "milk", None).await?;
    maps.delete(BOARD, &Default::default()).await?;
    namespace.assert_empty(PATIENCE).await;
    Ok(())
}
