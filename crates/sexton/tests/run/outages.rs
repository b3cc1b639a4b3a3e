//! A server that is away or overloaded.

use std::time::Instant;

use serde_json::json;
use sexton_e2e::{Canary, Home, PooledCluster, Process, TcpProxy, wait_until, with_user};

use crate::SEXTON;

const FAILED_KINDS: &str = r#"sexton_kinds{state="failed"}"#;

/// Lets the outage last for `attempts` connections, then ends it and sees the work of that time done.
async fn ride_out(cluster: &PooledCluster, proxy: &TcpProxy, sexton: &mut Process, attempts: usize) {
    let (began, earlier) = (Instant::now(), proxy.connections());
    let canary = Canary::create(cluster).await;
    sexton.until_readyz_is(503).await;
    wait_until("it keeps trying", async || proxy.connections() >= earlier + attempts).await;
    assert_eq!((sexton.page("/healthz").await.0, sexton.page("/readyz").await.0), (200, 503));
    sexton.until_metric("sexton_cluster_up", |up| up == 0.0).await;
    // The allowance grows with the outage, so a slow machine cannot fail this.
    let made = proxy.connections() - earlier;
    assert!(made as f64 <= 14.0 + 6.0 * began.elapsed().as_secs_f64(), "{made} connections");

    let before = sexton.replies("200").await;
    proxy.restore();
    canary.collected().await;
    sexton.until_readyz_is(200).await;
    assert_eq!(sexton.metric("sexton_cluster_up").await, 1.0);
    sexton.until_metric(FAILED_KINDS, |count| count == 0.0).await;
    let (requests, kinds) = (sexton.replies("200").await - before, sexton.metric("sexton_kinds").await);
    assert!(requests <= 4.0 * kinds, "{requests} requests for {kinds} kinds");
}

#[tokio::test]
async fn a_server_that_is_away_at_the_start_and_again_later_is_waited_for() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let proxy = TcpProxy::to(&cluster.config().cluster_url).await;
    proxy.cut();
    let flags = ["--leader-elect", "--leader-elect-resource-name=outage"];
    let mut sexton = home.run(&proxy.in_front_of(cluster.admin_config()), &flags);
    ride_out(&cluster, &proxy, &mut sexton, 5).await;
    proxy.cut();
    ride_out(&cluster, &proxy, &mut sexton, 16).await;
    assert!(sexton.replies("none").await > 0.0);
    sexton.stop().await;
}

#[tokio::test]
async fn a_cluster_that_rejects_the_credentials_is_down_and_has_no_oldest_deletion() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut sexton = home.run(&with_user(cluster.admin_config(), json!({"token": "wrong"})), &[]);
    sexton.logged("cannot use the API server").await;
    let (metrics, readiness) = (sexton.page("/metrics").await.1, sexton.page("/readyz?verbose").await.1);
    assert!(metrics.contains("\nsexton_cluster_up 0\n") && !metrics.contains("sexton_oldest_deletion"), "{metrics}");
    assert!(readiness.contains("cluster: the credentials are rejected"), "{readiness}");
}

#[tokio::test]
async fn a_request_that_times_out_is_counted() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let proxy = TcpProxy::to(&cluster.config().cluster_url).await;
    proxy.admit_only(0);
    let flags = ["--leader-elect", "--leader-elect-renew-deadline=200ms", "--leader-elect-retry-period=100ms"];
    let mut sexton = home.run(&proxy.in_front_of(cluster.admin_config()), &flags);
    sexton.logged("cannot take or renew the Lease").await;
    assert!(sexton.replies("none").await > 0.0);
    assert_eq!(sexton.metric("sexton_leader").await, 0.0);
}

#[tokio::test]
async fn a_burst_of_429s_is_waited_out() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let (config, flow) =
        (cluster.restricted_config("throttled", &["*"]).await, "/apis/flowcontrol.apiserver.k8s.io/v1");
    let limited =
        json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"metadata": {"name": "tiny"}, "spec": {"type": "Limited", "limited": limited}});
    cluster.api.create(&format!("{flow}/prioritylevelconfigurations"), level).await;
    let all =
        json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    let rule = json!({"subjects": [{"kind": "User", "user": {"name": "throttled"}}], "resourceRules": [all]});
    let spec = json!({"priorityLevelConfiguration": {"name": "tiny"}, "matchingPrecedence": 2, "rules": [rule]});
    cluster.api.create(&format!("{flow}/flowschemas"), json!({"metadata": {"name": "tiny"}, "spec": spec})).await;
    let schema = format!("{flow}/flowschemas/tiny");
    let in_force = async || cluster.api.get(&schema).await.unwrap()["status"]["conditions"][0]["status"] == "False";
    wait_until("the schema is not dangling", in_force).await;

    let (began, canary) = (Instant::now(), Canary::create(&cluster).await);
    let mut sexton = home.run(&config, &[]).watching().await;
    let first = sexton.replies("429").await;
    assert!(first > 0.0);
    wait_until("retries are rejected too", async || sexton.replies("429").await > first).await;
    cluster.api.delete(&schema).await;
    canary.collected().await;
    sexton.until_metric(FAILED_KINDS, |count| count == 0.0).await;
    // The server asks for a pause of at least a second each time.
    let (rejected, kinds) = (sexton.replies("429").await, sexton.metric("sexton_kinds").await);
    assert!(rejected <= kinds * (2.0 + began.elapsed().as_secs_f64()), "{rejected} rejections for {kinds} kinds");
    sexton.stop().await;
}
