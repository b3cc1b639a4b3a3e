//! Stores, states and streams.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use sexton_runtime::{Change, Clusters, SyncState};
use sexton_testenv::Cluster;

use crate::support::{Site, wait_until, watches};

#[tokio::test]
async fn each_shape_of_a_kind_has_one_watch_however_many_ask() {
    let (site, clusters) = (Site::new().await, Clusters::new());
    site.create("first").await;
    let (one, other) = tokio::join!(clusters.connect("leaf", site.config()), clusters.connect("leaf", site.config()));
    let (caches, space) = (one.unwrap(), &*site.namespace);
    let (typed, again) = (caches.typed::<ConfigMap>(), other.unwrap().typed::<ConfigMap>());
    let (dynamic, metadata) =
        (caches.dynamic(site.collection()), caches.metadata(site.collection().with_labels("name in (second)")));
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
    site.create("second").await;
    assert!(
        matches!(changes.next().await, Some(Change::Applied(map)) if map.metadata.name.as_deref() == Some("second"))
    );
    site.maps.delete("second", &Default::default()).await.unwrap();
    assert!(matches!(changes.next().await, Some(Change::Deleted(_))));
    assert!(metadata.get(space, "second").is_none());
}

#[tokio::test]
async fn a_cache_says_when_it_is_stale_and_recovers() {
    let (cluster, clusters) = (Cluster::builder().without_controllers().start().await.unwrap(), Clusters::new());
    let maps = clusters.connect("leaf", cluster.config()).await.unwrap().typed::<ConfigMap>();
    assert_eq!(maps.listed().await, SyncState::Synced);
    cluster.api_server().stop();
    wait_until("it is stale", || matches!(maps.state(), SyncState::Failed(_))).await;
    cluster.api_server().restart().await.unwrap();
    wait_until("it is synced again", || maps.state() == SyncState::Synced).await;
}
