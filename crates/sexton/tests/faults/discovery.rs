//! Kinds and APIs that cannot be read, or that only seem to be there.

use serde_json::json;
use sexton_e2e::fault_proxy::{Damage, Fault};
use sexton_e2e::{bare_cluster, wait_until};

use crate::fixture::{Fixture, ROUND};
use crate::workload::Workload;

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// What these tests leave behind would hold up any other.
async fn dedicated_fixture() -> Fixture {
    Fixture::on(bare_cluster().await).await
}

async fn deletions(fixture: &Fixture) -> [Workload; 2] {
    let workloads = [Workload::cascade(&fixture.api).await, Workload::namespace_deletion(&fixture.api).await];
    for workload in &workloads {
        workload.act().await;
    }
    workloads
}

#[tokio::test]
async fn a_crd_that_a_built_in_api_hides_holds_nothing() {
    let mut fixture = dedicated_fixture().await;
    fixture.define_widget("networking.k8s.io").await;
    fixture.start().await;
    fixture.injector.reset_log();
    fixture.converge(&deletions(&fixture).await.each_ref(), 4 * ROUND).await;
    assert_eq!(fixture.api.orphan_records().await, 0);
}

#[tokio::test]
async fn a_built_in_api_that_this_server_lacks_holds_deletions_but_not_for_ever() {
    let mut fixture = dedicated_fixture().await;
    let metadata =
        json!({"name": "v1.next.k8s.io", "labels": {"kube-aggregator.kubernetes.io/automanaged": "onstart"}});
    let spec = json!({"group": "next.k8s.io", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1});
    fixture.api.create(API_SERVICES, json!({"metadata": metadata, "spec": spec})).await;
    fixture.start().await;
    fixture.injector.reset_log();
    let workloads = deletions(&fixture).await;
    assert!(fixture.event("parent", "OrphanWaiting").await.contains("v1.next.k8s.io"));
    assert!(fixture.event(&workloads[1].namespace, "NamespaceDeletionWaiting").await.contains("v1.next.k8s.io"));
    assert!(workloads[0].exists("configmaps/parent").await && workloads[1].exists("").await);

    fixture.converge(&workloads.each_ref(), 8 * ROUND).await;
    assert_eq!(fixture.api.orphan_records().await, 1);
}

#[tokio::test]
async fn waiting_for_an_unavailable_api_lists_nothing_and_is_shown() {
    let mut fixture = dedicated_fixture().await;
    // No such Service exists, so the server dials nothing.
    let service = json!({"namespace": "default", "name": "missing"});
    let spec = json!({"group": "down.example.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": service});
    fixture.api.create(API_SERVICES, json!({"metadata": {"name": "v1.down.example.test"}, "spec": spec})).await;
    fixture.start().await;
    fixture.sexton().until_metric("sexton_api_unavailable", |apis| apis == 1.0).await;
    fixture.injector.reset_log();
    for _ in 0..5 {
        let mut workload = Workload::empty(&fixture.api).await;
        workload.add_orphaning().await;
        workload.act().await;
    }
    let waiting = r#"sexton_waiting_objects{controller="garbage-collector-controller",reason="OrphanWaiting"}"#;
    fixture.sexton().until_metric(waiting, |owners| owners == 5.0).await;
    fixture.sexton().until_metric("sexton_oldest_wait_seconds", |seconds| seconds >= 2.0).await;
    assert_eq!(fixture.injector.count(|seen| seen.is_list()), 0);
    let (_, page) = fixture.sexton().page("/readyz?verbose").await;
    assert!(page.contains("configmaps: 5 waiting with the Event OrphanWaiting") && !page.contains("parent"), "{page}");
}

#[tokio::test]
async fn one_kind_that_is_cut_off_or_hangs_holds_no_owner_for_ever() {
    for fault in [Fault::Damage(Damage::Reset), Fault::LoseRequest] {
        let mut fixture = Fixture::shared().await;
        fixture.start_with(&["--orphan-wait=1s"]).await;
        fixture.injector.inject(move |seen, _| seen.path.ends_with("/podtemplates").then_some(fault));
        let workload = Workload::cascade(&fixture.api).await;
        workload.act().await;
        fixture.converge(&[&workload], 4 * ROUND).await;
        assert!(fixture.event("parent", "OrphanWaiting").await.contains("podtemplates"));
        assert_eq!(fixture.api.orphan_records().await, 1);
        fixture.injector.heal();
        wait_until("the record is removed", async || fixture.api.orphan_records().await == 0).await;
    }
}
