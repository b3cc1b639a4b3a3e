//! Which controllers work, with and without an election.

use serde_json::json;
use sexton_e2e::{Canary, Home, PooledCluster, wait_until};

use crate::SEXTON;

const NAMES: [&str; 3] = ["garbagecollector", "namespace", "resourcequota"];

/// One task for each controller.
struct PendingWork<'a> {
    cluster: &'a PooledCluster,
    canary: Canary,
    namespace: String,
    quota: String,
}

impl<'a> PendingWork<'a> {
    async fn create(cluster: &'a PooledCluster) -> Self {
        let namespace = async || {
            let created =
                cluster.api.create("/api/v1/namespaces", json!({"metadata": {"generateName": "work-"}})).await;
            let path = format!("/api/v1/namespaces/{}", created["metadata"]["name"].as_str().unwrap());
            cluster.api.create(&format!("{path}/configmaps"), json!({"metadata": {"name": "content"}})).await;
            path
        };
        let (namespace, quotas) = (namespace().await, format!("{}/resourcequotas", namespace().await));
        cluster.api.delete(&namespace).await;
        cluster
            .api
            .create(&quotas, json!({"metadata": {"name": "limit"}, "spec": {"hard": {"configmaps": "5"}}}))
            .await;
        Self { cluster, canary: Canary::create(cluster).await, namespace, quota: format!("{quotas}/limit") }
    }

    /// In the order of `NAMES`.
    async fn done(&self) -> [bool; 3] {
        [
            self.canary.current().await.is_none(),
            self.cluster.api.get(&self.namespace).await.is_none(),
            self.cluster.api.get(&self.quota).await.unwrap()["status"]["used"]["configmaps"] == "1",
        ]
    }
}

#[tokio::test]
async fn all_work_with_and_without_an_election_and_only_an_election_takes_the_lease() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    for elect in [false, true] {
        let mut sexton = home.run(&cluster.admin_config(), &[&format!("--leader-elect={elect}")]).watching().await;
        let work = PendingWork::create(&cluster).await;
        wait_until("all work is done", async || work.done().await == [true; 3]).await;
        let lease = cluster.api.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/sexton").await;
        assert_eq!(lease.map(|lease| lease["spec"]["leaseDurationSeconds"].clone()), elect.then(|| json!(15)));
        sexton.stop().await;
    }
}

#[tokio::test]
async fn only_the_named_controller_works() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    for name in NAMES {
        let (work, expected) = (PendingWork::create(&cluster).await, NAMES.map(|each| each == name));
        let flags = ["--controllers", name, "--namespace-settle-time=0"];
        let mut sexton = home.run(&cluster.admin_config(), &flags).watching().await;
        wait_until("its work is done", async || work.done().await == expected).await;
        assert_eq!(sexton.page("/metrics").await.1.matches("sexton_queue_depth{").count(), 1);
        sexton.stop().await;
        assert_eq!(work.done().await, expected, "{name}");
    }
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_takes_no_lease() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let work = PendingWork::create(&cluster).await;
    let flags = ["--dry-run", "--leader-elect", "--leader-elect-resource-name=rehearsal"];
    let mut sexton = home.run(&cluster.admin_config(), &flags);
    for object in [&work.canary.name(), "/content", "/limit"] {
        assert!(sexton.logged(object).await.contains("would "));
    }
    assert_eq!(sexton.metric(r#"sexton_requests_total{verb="POST""#).await, 0.0);
    assert_eq!(sexton.metric("sexton_deletions_total").await, 0.0);
    sexton.stop().await;
    assert_eq!(work.done().await, [false; 3]);
    assert_eq!(cluster.api.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/rehearsal").await, None);
    // Later tests count requests and read logs, so nothing is left for them.
    let _sexton = home.run(&cluster.admin_config(), &[]);
    wait_until("all work is done", async || work.done().await == [true; 3]).await;
}
