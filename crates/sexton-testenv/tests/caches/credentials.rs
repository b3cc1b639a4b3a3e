//! A cluster's credentials change under its handles, and its server does not.

use futures::StreamExt;
use sexton_runtime::{Change, Clusters, SyncState};

use crate::support::{Site, wait_until, watches};

#[tokio::test]
async fn new_credentials_take_effect_at_once_and_keep_the_store() {
    let (site, clusters) = (Site::new().await, Clusters::new());
    let user = async |name, groups| site.relayed(site.cluster.user(name, groups).await.unwrap().config());
    let maps = clusters.connect("leaf", user("nobody", &[]).await).await.unwrap().dynamic(site.collection());
    assert!(matches!(maps.listed().await, SyncState::Failed(error) if error.code() == Some(403)));
    let _caches = clusters.connect("leaf", site.config()).await.unwrap();
    wait_until("it is let in", || maps.state() == SyncState::Synced).await;

    let mut changes = maps.changes();
    assert!(matches!(changes.next().await, Some(Change::Listed(_))));
    clusters.connect("leaf", user("successor", &["system:masters"]).await).await.unwrap();
    site.create("map").await;
    assert!(matches!(changes.next().await, Some(Change::Applied(_))), "there is no second list");
    wait_until("the old connections are closed", || site.connections() == 1).await;

    // An open watch would go on under the old credentials.
    clusters.connect("leaf", user("nobody", &[]).await).await.unwrap();
    assert!(matches!(changes.next().await, Some(Change::Failed(error)) if error.code() == Some(403)));
}

#[tokio::test]
async fn another_server_under_a_known_name_shares_nothing() {
    let (sites, clusters) = ([Site::new().await, Site::new().await], Clusters::new());
    let mut handles = Vec::new();
    for site in &sites {
        handles.push(clusters.connect("leaf", site.config()).await.unwrap().dynamic(sites[0].collection()));
        assert_eq!(handles.last().unwrap().listed().await, SyncState::Synced);
    }
    assert!(watches(&clusters) == 2 && sites.iter().all(|site| site.connections() > 0));
}
