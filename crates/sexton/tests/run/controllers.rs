//! Which controllers work, with and without an election.

use serde_json::json;

use crate::support::{Canary, Home, Shared, wait_until};

const NAMES: [&str; 3] = ["garbagecollector", "namespace", "resourcequota"];

/// One task for each controller.
struct Chores<'a> {
    shared: &'a Shared,
    canary: Canary,
    namespace: String,
    quota: String,
}

impl<'a> Chores<'a> {
    async fn set(shared: &'a Shared) -> Self {
        let namespace = async || {
            let created = shared.post("/api/v1/namespaces", json!({"metadata": {"generateName": "chore-"}})).await;
            let path = format!("/api/v1/namespaces/{}", created["metadata"]["name"].as_str().unwrap());
            shared.post(&format!("{path}/configmaps"), json!({"metadata": {"name": "content"}})).await;
            path
        };
        let (namespace, quotas) = (namespace().await, format!("{}/resourcequotas", namespace().await));
        shared.delete(&namespace).await;
        shared.post(&quotas, json!({"metadata": {"name": "limit"}, "spec": {"hard": {"configmaps": "5"}}})).await;
        Self { shared, canary: Canary::release(&shared.client).await, namespace, quota: format!("{quotas}/limit") }
    }

    /// In the order of `NAMES`.
    async fn done(&self) -> [bool; 3] {
        [
            self.canary.current().await.is_none(),
            self.shared.get(&self.namespace).await.is_none(),
            self.shared.get(&self.quota).await.unwrap()["status"]["used"]["configmaps"] == "1",
        ]
    }
}

#[tokio::test]
async fn all_work_with_and_without_an_election_and_only_an_election_takes_the_lease() {
    let (shared, home) = (Shared::turn().await, Home::new());
    for elect in [false, true] {
        let mut sexton = home.run(&shared.kubeconfig(), &[&format!("--leader-elect={elect}")]).watching().await;
        let chores = Chores::set(&shared).await;
        wait_until("every chore is done", async || chores.done().await == [true; 3]).await;
        let lease = shared.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/sexton").await;
        assert_eq!(lease.map(|lease| lease["spec"]["leaseDurationSeconds"].clone()), elect.then(|| json!(15)));
        sexton.stop().await;
    }
}

#[tokio::test]
async fn only_the_named_controller_works() {
    let (shared, home) = (Shared::turn().await, Home::new());
    for name in NAMES {
        let (chores, expected) = (Chores::set(&shared).await, NAMES.map(|each| each == name));
        let flags = ["--controllers", name, "--namespace-settle-time=0"];
        let mut sexton = home.run(&shared.kubeconfig(), &flags).watching().await;
        wait_until("its chore is done", async || chores.done().await == expected).await;
        assert_eq!(sexton.page("/metrics").await.1.matches("sexton_queue_depth{").count(), 1);
        sexton.stop().await;
        assert_eq!(chores.done().await, expected, "{name}");
    }
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_takes_no_lease() {
    let (shared, home) = (Shared::turn().await, Home::new());
    let chores = Chores::set(&shared).await;
    let flags = ["--dry-run", "--leader-elect", "--leader-elect-resource-name=rehearsal"];
    let mut sexton = home.run(&shared.kubeconfig(), &flags);
    for object in [&chores.canary.name(), "/content", "/limit"] {
        assert!(sexton.logged(object).await.contains("would "));
    }
    assert_eq!(sexton.metric(r#"sexton_requests_total{verb="POST""#).await, 0.0);
    assert_eq!(sexton.metric("sexton_deletions_total").await, 0.0);
    sexton.stop().await;
    assert_eq!(chores.done().await, [false; 3]);
    assert_eq!(shared.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/rehearsal").await, None);
    // Later tests count requests and read logs, so nothing is left for them.
    let _sexton = home.run(&shared.kubeconfig(), &[]);
    wait_until("every chore is done", async || chores.done().await == [true; 3]).await;
}
