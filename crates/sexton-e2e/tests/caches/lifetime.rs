//! Whatever a handle starts, stops.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use sexton_e2e::wait_until;
use sexton_runtime::{Call, Clusters, SyncState};
use tokio::time::Instant;

use crate::fixture::{Fixture, watches};

#[tokio::test]
async fn the_last_handle_takes_the_task_the_records_and_the_connections_along() {
    let (fixture, clusters) = (Fixture::new().await, Clusters::with_linger(Duration::from_millis(50)));
    fixture.create("map").await;
    let caches = clusters.connect("leaf", fixture.config()).await.unwrap();
    let (first, second) = (caches.metadata(fixture.collection()), caches.dynamic(fixture.collection()));
    assert_eq!((first.listed().await, second.listed().await), (SyncState::Synced, SyncState::Synced));
    caches.client().send(Call::new("GET", "/version")).await.unwrap();
    let (record, stream) = (Arc::downgrade(&first.all()[0]), second.changes());

    drop((first, second));
    wait_until("one watch is left, for the stream", async || watches(&clusters) == 1).await;
    assert!(record.upgrade().is_none() && fixture.connections() > 0);
    drop(stream);
    wait_until("nothing is left", async || clusters.tasks().running().is_empty() && fixture.connections() == 0).await;
    assert_eq!(caches.metadata(fixture.collection()).listed().await, SyncState::Synced);
}

#[tokio::test]
async fn a_request_within_the_linger_gets_the_same_watch() {
    let (fixture, clusters) = (Fixture::new().await, Clusters::with_linger(Duration::from_secs(3600)));
    assert_eq!(
        clusters.connect("leaf", fixture.config()).await.unwrap().dynamic(fixture.collection()).listed().await,
        SyncState::Synced
    );
    let again = clusters.connect("leaf", fixture.config()).await.unwrap().dynamic(fixture.collection());
    assert_eq!((again.state(), watches(&clusters)), (SyncState::Synced, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_request_that_races_with_the_last_drop_gets_a_working_watch() {
    let fixture = Fixture::new().await;
    for linger in [Duration::ZERO, Duration::from_millis(1)] {
        let clusters = Clusters::with_linger(linger);
        let caches = clusters.connect("leaf", fixture.config()).await.unwrap();
        let mut held = caches.metadata(fixture.collection());
        for round in 0..60 {
            let dropping = tokio::spawn(async move { drop(held) });
            // These pauses move the request across the drop and the end of the linger.
            std::thread::sleep(Duration::from_micros(round * 50));
            held = caches.metadata(fixture.collection());
            dropping.await.unwrap();
            let name = format!("map-{}-{round}", linger.as_millis());
            fixture.create(&name).await;
            wait_until("the watch sees a new object", async || held.get(&fixture.namespace, &name).is_some()).await;
        }
        drop(held);
        wait_until("nothing is left", async || clusters.tasks().running().is_empty() && fixture.connections() == 0)
            .await;
    }
}

#[tokio::test]
async fn shutdown_ends_every_task_and_connection_under_live_handles() {
    let (fixtures, clusters) = ([Fixture::new().await, Fixture::new().await], Clusters::new());
    let sockets_to = |fixture: &Fixture| {
        let port = format!(":{:04X}", fixture.config().cluster_url.port_u16().unwrap());
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        // The remote address, and the state "established".
        table
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()))
            .filter(|row| row[2].ends_with(&port) && row[3] == "01")
            .count()
    };
    let mut handles = Vec::new();
    for fixture in &fixtures {
        let caches = clusters.connect(&fixture.namespace, fixture.config()).await.unwrap();
        handles.push(caches.dynamic(fixture.collection()));
        assert!(caches.dynamic(fixture.collection()).listed().await == SyncState::Synced && sockets_to(fixture) > 0);
    }
    let changes = handles[0].changes();

    clusters.shut_down(Instant::now() + Duration::from_secs(60)).await.unwrap();
    assert_eq!((clusters.tasks().running().len(), fixtures.each_ref().map(sockets_to)), (0, [0, 0]));
    assert!(handles.iter().all(|handle| handle.state() == SyncState::Stopped));
    assert_eq!(changes.count().await, 0);
    let late = clusters.connect("late", fixtures[0].config()).await.unwrap();
    assert_eq!(late.dynamic(fixtures[0].collection()).listed().await, SyncState::Stopped);
}
