//! `/healthz`, `/readyz` and `/metrics`.

use serde_json::json;
use sexton_e2e::{Home, PooledCluster, wait_until};

use crate::SEXTON;

/// No other test uses this kind, so its counts are exact.
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

#[tokio::test]
async fn an_unsynced_kind_is_explained_without_names_unless_asked() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let config = cluster.restricted_config("alice", &["configmaps"]).await;
    for show_names in [false, true] {
        let mut sexton = home.run(&config, &[&format!("--http-show-names={show_names}")]).watching().await;
        sexton.until_readyz_is(200).await;
        assert_eq!(sexton.page("/healthz").await, (200, "ok\n".into()));
        assert_eq!(sexton.page("/readyz").await.1, "ok\n");
        assert_eq!(sexton.page("/other").await.0, 404);

        let (_, text) = sexton.page("/readyz?verbose").await;
        assert!(text.lines().any(|line| line.starts_with("secrets: ") && line.contains("forbidden")), "{text}");
        assert!(!text.contains("configmaps"), "{text}");
        assert_eq!(text.contains("alice"), show_names, "{text}");

        assert_eq!(sexton.metric(r#"sexton_kinds{state="synced"}"#).await, 1.0);
        assert_eq!(sexton.metric(r#"sexton_kinds{state="failed"}"#).await, text.matches("forbidden").count() as f64);
        assert_eq!(sexton.metric(r#"sexton_kind_unsynced{kind="secrets"}"#).await, 1.0);
        assert!(sexton.replies("403").await > 0.0);
        assert!(!sexton.page("/metrics").await.1.contains("alice"));
    }
}

#[tokio::test]
async fn metrics_follow_a_cascade_that_a_rate_limit_slows() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let flags = ["--controllers=garbagecollector", "--kube-api-qps=10", "--kube-api-burst=1"];
    let mut sexton = home.run(&cluster.admin_config(), &flags).watching().await;
    cluster.cascade().await;
    assert_eq!(sexton.metric("sexton_leader").await, 1.0);

    // Tried again if something else in the cluster changes meanwhile.
    wait_until("one more object is counted as one", async || {
        let before = sexton.metric("sexton_objects_indexed").await;
        cluster.api.create(SECRETS, json!({"metadata": {"generateName": "private-"}})).await;
        sexton.until_metric("sexton_objects_indexed", |count| count != before).await;
        sexton.metric("sexton_objects_indexed").await == before + 1.0
    })
    .await;

    let owner = cluster.api.create(SECRETS, json!({"metadata": {"name": "private-owner"}})).await;
    let owners =
        json!([{"apiVersion": "v1", "kind": "Secret", "name": "private-owner", "uid": owner["metadata"]["uid"]}]);
    for _ in 0..20 {
        cluster.api.create(SECRETS, json!({"metadata": {"generateName": "private-", "ownerReferences": owners}})).await;
    }
    cluster.api.delete(&format!("{SECRETS}/private-owner")).await;
    sexton.until_metric("sexton_queue_depth", |depth| (1.0..=20.0).contains(&depth)).await;
    sexton.until_metric("sexton_queue_age_seconds", |age| age > 0.0).await;
    let deletions = r#"sexton_deletions_total{kind="secrets",reason="owners_gone"}"#;
    sexton.until_metric(deletions, |count| count == 20.0).await;
    sexton.until_metric("sexton_queue_", |depth_and_age| depth_and_age == 0.0).await;
    let accepted = sexton.metric(r#"sexton_requests_total{verb="DELETE",code="200"}"#).await;
    assert_eq!(accepted, sexton.metric("sexton_deletions_total").await);
    let left = cluster.api.get(SECRETS).await.unwrap().to_string();
    assert!(!left.contains("private-owner"), "{left}");
    assert!(!sexton.page("/metrics").await.1.contains("private"));
}

#[tokio::test]
async fn a_stuck_deletion_shows_until_it_ends() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut sexton = home.run(&cluster.admin_config(), &[]).watching().await;
    let (oldest, stuck) = ("sexton_oldest_deletion_seconds", format!("{SECRETS}/private-stuck"));
    sexton.until_metric(oldest, |age| age == 0.0).await;
    cluster
        .api
        .create(SECRETS, json!({"metadata": {"name": "private-stuck", "finalizers": ["example.com/hold"]}}))
        .await;
    cluster.api.delete(&stuck).await;
    sexton.until_metric(oldest, |age| (1.0..60.0).contains(&age)).await;
    for page in ["/metrics", "/readyz?verbose"] {
        assert!(!sexton.page(page).await.1.contains("private"));
    }
    cluster.api.patch(&stuck, json!({"metadata": {"finalizers": null}})).await;
    sexton.until_metric(oldest, |age| age == 0.0).await;
}
