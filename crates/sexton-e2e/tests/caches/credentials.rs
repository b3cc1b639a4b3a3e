//! A cluster's credentials change under its handles, and its server does not.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use sexton_e2e::wait_until;
use sexton_runtime::{Change, Clusters, SyncState};

use crate::fixture::{Fixture, watches};

#[tokio::test]
async fn new_credentials_take_effect_at_once_and_keep_the_store() {
    let (fixture, clusters) = (Fixture::new().await, Clusters::new());
    let user = async |name, groups| fixture.proxied(fixture.cluster.user(name, groups).await.unwrap().config());
    let maps = clusters.connect("leaf", user("nobody", &[]).await).await.unwrap().dynamic(fixture.collection());
    assert!(matches!(maps.listed().await, SyncState::Failed(error) if error.code() == Some(403)));
    let _caches = clusters.connect("leaf", fixture.config()).await.unwrap();
    wait_until("it is let in", async || maps.state() == SyncState::Synced).await;

    let mut changes = maps.changes();
    assert!(matches!(changes.next().await, Some(Change::Listed(_))));
    clusters.connect("leaf", user("successor", &["system:masters"]).await).await.unwrap();
    fixture.create("map").await;
    assert!(matches!(changes.next().await, Some(Change::Applied(_))), "there is no second list");
    wait_until("the old connections are closed", async || fixture.connections() == 1).await;

    let mut rebuilt = fixture.config();
    rebuilt.accept_invalid_certs = true;
    clusters.connect("leaf", rebuilt).await.unwrap();
    assert!(matches!([changes.next().await, changes.next().await], [Some(Change::Failed(_)), Some(Change::Listed(_))]));
    clusters.connect("leaf", fixture.config()).await.unwrap();
    assert!(matches!([changes.next().await, changes.next().await], [Some(Change::Failed(_)), Some(Change::Listed(_))]));

    // An open watch would go on under the old credentials.
    clusters.connect("leaf", user("nobody", &[]).await).await.unwrap();
    assert!(matches!(changes.next().await, Some(Change::Failed(error)) if error.code() == Some(403)));
}

#[tokio::test]
async fn another_server_under_a_known_name_shares_nothing() {
    let (fixtures, clusters) = ([Fixture::new().await, Fixture::new().await], Clusters::new());
    let mut handles = Vec::new();
    for fixture in &fixtures {
        handles.push(clusters.connect("leaf", fixture.config()).await.unwrap().dynamic(fixtures[0].collection()));
        assert_eq!(handles.last().unwrap().listed().await, SyncState::Synced);
    }
    let mut by_name = fixtures[1].config();
    by_name.tls_server_name = Some("localhost".into());
    assert!(clusters.connect("leaf", by_name).await.unwrap().dynamic(fixtures[0].collection()) != handles[1]);
    assert!(watches(&clusters) >= 2 && fixtures.iter().all(|fixture| fixture.connections() > 0));
}

#[tokio::test]
async fn a_broken_key_is_not_quoted_and_an_endless_url_is_refused() {
    let (fixture, clusters) = (Fixture::new().await, Clusters::new());
    let (mut one_line, mut endless) = (fixture.config(), fixture.config());
    one_line.auth_info.client_key_data = Some(BASE64_STANDARD.encode("-----BEGIN PRIVATE KEY----- secret").into());
    endless.cluster_url = format!("{}{}", endless.cluster_url, "a".repeat(65_000)).parse().unwrap();
    for (config, ending) in [(one_line, "is not valid PEM"), (endless, "too long a URL")] {
        let error = clusters.connect("leaf", config).await.err().unwrap().to_string();
        assert!(error.ends_with(ending), "{error}");
    }
}
