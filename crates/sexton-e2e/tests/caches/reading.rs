//! Stores, states and streams.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use sexton_e2e::{bare_cluster, wait_until};
use sexton_runtime::{Change, Clusters, SyncState};

use crate::fixture::{Fixture, watches};

#[tokio::test]
async fn each_shape_of_a_kind_has_one_watch_however_many_ask() {
    let (fixture, clusters) = (Fixture::new().await, Clusters::new());
    fixture.create("first").await;
    let (one, other) =
        tokio::join!(clusters.connect("leaf", fixture.config()), clusters.connect("leaf", fixture.config()));
    let (caches, space) = (one.unwrap(), &*fixture.namespace);
    let (typed, again) = (caches.typed::<ConfigMap>(), other.unwrap().typed::<ConfigMap>());
    let (dynamic, metadata) =
        (caches.dynamic(fixture.collection()), caches.metadata(fixture.collection().with_labels("name in (second)")));
    assert_eq!(typed.state(), SyncState::Listing);
    assert_eq!(
        [typed.listed().await, dynamic.listed().await, metadata.listed().await],
        [const { SyncState::Synced }; 3]
    );
    assert_eq!(watches(&clusters), 3);
    assert_eq!(again.get(space, "first").unwrap().data.as_ref().unwrap()["key"], "value");
    assert_eq!((&dynamic.all()[0].data["data"]["key"], metadata.all().len()), (&"value".into(), 0));

    // This one is never read, and holds up no other.
    let (_stalled, mut changes) = (metadata.changes(), metadata.changes());
    assert!(matches!(changes.next().await, Some(Change::Listed(all)) if all.is_empty()));
    let second = fixture.create("second").await;
    assert!(
        matches!(changes.next().await, Some(Change::Applied(map)) if map.metadata.name.as_deref() == Some("second"))
    );
    fixture.api.delete(&second).await;
    assert!(matches!(changes.next().await, Some(Change::Deleted(_))));
    assert!(metadata.get(space, "second").is_none());
}

#[tokio::test]
async fn a_cache_says_when_it_is_stale_and_recovers() {
    let (cluster, clusters) = (bare_cluster().await, Clusters::new());
    let maps = clusters.connect("leaf", cluster.config()).await.unwrap().typed::<ConfigMap>();
    assert_eq!(maps.listed().await, SyncState::Synced);
    cluster.api_server().stop();
    wait_until("it is stale", async || matches!(maps.state(), SyncState::Failed(_))).await;
    cluster.api_server().restart().await.unwrap();
    wait_until("it is synced again", async || maps.state() == SyncState::Synced).await;
}
