//! Kinds that come, go and change while the collector runs.

use futures::future::join_all;
use serde_json::json;
use sexton_e2e::{Api, AuditedCluster, Kind, Scene, shared, wait_until};

async fn shared_with(kind: &str) -> (Api, Kind) {
    let (api, kind) = (shared().await, Kind::named(kind));
    api.define(&kind).await;
    (api, kind)
}

async fn serve_only(api: &Api, kind: &Kind, version: &str, retired: &str) {
    api.patch(&kind.crd_path(), json!({"spec": {"versions": Kind::versions(&[version])}})).await;
    api.wait_for_status(&format!("/apis/{}/{retired}/{}", kind.group, kind.plural()), 404).await;
}

#[tokio::test]
async fn a_new_kind_is_collected_and_thaws_references_to_it() {
    let api = shared().await;
    let mut scene = Scene::new(&api, "a; frozen -> Sprout:gone").await;
    scene.expect("a; frozen -> Sprout:gone").await;
    api.define(&Kind::named("Sprout")).await;
    scene.step("create Sprout:b -> a; create c -> Sprout:b", "a; Sprout:b -> a; c -> Sprout:b").await;
    scene.step("delete a", "").await;
}

#[tokio::test]
async fn orphaning_finds_dependents_of_a_kind_defined_just_before() {
    let api = shared().await;
    let mut scene = Scene::new(&api, "a").await;
    api.define(&Kind::named("Newborn")).await;
    scene.step("create Newborn:b -> a; orphan a", "Newborn:b").await;
}

#[tokio::test]
async fn a_removed_kind_takes_its_dependents_and_can_return() {
    let (api, kind) = shared_with("Relic").await;
    let mut scene = Scene::new(&api, "Relic:a; Relic:b; c -> Relic:a; x; y -> x Relic:b").await;
    api.delete_with(&kind.crd_path(), "Background").await;
    api.wait_for_status(&kind.crd_path(), 404).await;
    scene.unreadable = Some(kind.clone());
    scene.expect("x; y -> x").await;

    api.define(&kind).await;
    scene.unreadable = None;
    scene.step("create Relic:d -> x; delete x", "").await;
}

#[tokio::test]
async fn a_reference_outlives_the_version_that_it_names() {
    let (api, kind) = shared_with("Elder").await;
    let owner = "Elder:a~apiVersion=elder.example.test/v1beta1";
    let mut scene = Scene::new(&api, &format!("Elder:a; b -> {owner}")).await;
    serve_only(&api, &kind, "v1", "v1beta1").await;
    scene.step(&format!("create c -> {owner}"), &format!("Elder:a; b -> {owner}; c -> {owner}")).await;
    scene.step("delete Elder:a", "").await;
}

#[tokio::test]
async fn the_watched_version_can_be_retired() {
    let (api, kind) = shared_with("Shifter").await;
    let mut scene = Scene::new(&api, "Shifter:a; b -> Shifter:a").await;
    serve_only(&api, &kind, "v1beta1", "v1").await;
    // Scenes speak only v1.
    scene.unreadable = Some(kind.clone());
    scene.step("create c -> Shifter:a; create d -> Shifter:gone", "b -> Shifter:a; c -> Shifter:a").await;
    api.delete_with(&kind.path(&scene.namespace, "a").replace("/v1/", "/v1beta1/"), "Background").await;
    scene.expect("").await;
}

/// The server allows 100 streams on one HTTP/2 connection, and each watch keeps one.
#[tokio::test]
async fn requests_get_through_beside_more_than_a_hundred_watches() {
    let cluster = AuditedCluster::start().await;
    let kinds: Vec<Kind> = (0..60).map(|number| Kind::named(&format!("Many{number}"))).collect();
    join_all(kinds.iter().map(|kind| cluster.api.define(kind))).await;
    let controllers = cluster.run(|_| {}).await;
    wait_until("more than 100 watched kinds", async || {
        let watches = cluster.requests().into_iter().filter(|request| request["verb"] == "watch");
        let watched: std::collections::BTreeSet<_> = watches.map(|request| request["objectRef"].to_string()).collect();
        (watched.len() > 100).then_some(()).ok_or_else(|| watched.len().to_string())
    })
    .await;

    let graph = "a; Many0:b -> a; Many59:c -> Many0:b; x; Many30:y -> x";
    Scene::new(&cluster.api, graph).await.step("delete a; orphan x", "Many30:y").await;
    controllers.stop().await.unwrap();
}
