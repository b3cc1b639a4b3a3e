//! Kinds and APIs that cannot be read, or that only seem to be there.

use serde_json::json;
use sexton_testenv::Cluster;

use crate::support::{Damage, Fault, ROUND, Rig, Scene, wait_until};

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// What these tests leave behind would hold up any other.
async fn own_rig() -> Rig {
    Rig::on(Cluster::builder().without_controllers().start().await.unwrap()).await
}

async fn deletions(rig: &Rig) -> [Scene; 2] {
    let scenes = [Scene::cascade(&rig.api).await, Scene::namespace_deletion(&rig.api).await];
    for scene in &scenes {
        scene.act().await;
    }
    scenes
}

async fn records(rig: &Rig) -> usize {
    let leases = rig.api.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases").await.unwrap();
    leases["items"].to_string().matches(r#""name":"sexton-orphaned.v1."#).count()
}

#[tokio::test]
async fn a_crd_that_a_built_in_api_hides_holds_nothing() {
    let mut rig = own_rig().await;
    rig.api.define("networking.k8s.io").await;
    rig.start().await;
    rig.relay.recount();
    rig.converge(&deletions(&rig).await.each_ref(), 4 * ROUND).await;
    assert_eq!(records(&rig).await, 0);
}

#[tokio::test]
async fn a_built_in_api_that_this_server_lacks_holds_deletions_but_not_for_ever() {
    let mut rig = own_rig().await;
    let metadata =
        json!({"name": "v1.next.k8s.io", "labels": {"kube-aggregator.kubernetes.io/automanaged": "onstart"}});
    let spec = json!({"group": "next.k8s.io", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1});
    rig.api.write("POST", API_SERVICES, json!({"metadata": metadata, "spec": spec})).await;
    rig.start().await;
    rig.relay.recount();
    let scenes = deletions(&rig).await;
    assert!(rig.event("parent", "OrphanWaiting").await.contains("v1.next.k8s.io"));
    assert!(rig.event(&scenes[1].namespace, "NamespaceDeletionWaiting").await.contains("v1.next.k8s.io"));
    assert!(scenes[0].exists("configmaps/parent").await && scenes[1].exists("").await);

    rig.converge(&scenes.each_ref(), 8 * ROUND).await;
    assert_eq!(records(&rig).await, 1);
}

#[tokio::test]
async fn waiting_for_an_unavailable_api_lists_nothing_and_is_shown() {
    let mut rig = own_rig().await;
    // No such Service exists, so the server dials nothing.
    let service = json!({"namespace": "default", "name": "missing"});
    let spec = json!({"group": "down.example.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": service});
    rig.api.write("POST", API_SERVICES, json!({"metadata": {"name": "v1.down.example.test"}, "spec": spec})).await;
    rig.start().await;
    rig.sexton().until_metric("sexton_api_unavailable", |apis| apis == 1.0).await;
    rig.relay.recount();
    for _ in 0..5 {
        let mut scene = Scene::empty(&rig.api).await;
        scene.add_orphaning().await;
        scene.act().await;
    }
    let waiting = r#"sexton_waiting_objects{controller="garbage-collector-controller",reason="OrphanWaiting"}"#;
    rig.sexton().until_metric(waiting, |owners| owners == 5.0).await;
    rig.sexton().until_metric("sexton_oldest_wait_seconds", |seconds| seconds >= 2.0).await;
    assert_eq!(rig.relay.count(|seen| seen.is_list()), 0);
    let (_, page) = rig.sexton().page("/readyz?verbose").await;
    assert!(page.contains("configmaps: 5 waiting with the Event OrphanWaiting") && !page.contains("parent"), "{page}");
}

#[tokio::test]
async fn one_kind_that_is_cut_off_or_hangs_holds_no_owner_for_ever() {
    for fault in [Fault::Damage(Damage::Reset), Fault::LoseRequest] {
        let mut rig = Rig::shared().await;
        rig.start_with(&["--orphan-wait=1s"]).await;
        rig.relay.inject(move |seen, _| seen.path.ends_with("/podtemplates").then_some(fault));
        let scene = Scene::cascade(&rig.api).await;
        scene.act().await;
        rig.converge(&[&scene], 4 * ROUND).await;
        assert!(rig.event("parent", "OrphanWaiting").await.contains("podtemplates"));
        assert_eq!(records(&rig).await, 1);
        rig.relay.heal();
        wait_until("the record is removed", async || records(&rig).await == 0).await;
    }
}
