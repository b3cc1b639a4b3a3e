//! One kind's watch falls behind the others.

use serde_json::json;

use crate::support::{ROUND, Rig, Scene, reference};

#[tokio::test]
async fn a_dependent_that_no_watch_has_shown_is_orphaned() {
    let rig = Rig::running().await;
    rig.relay.hold("/secrets");
    let scene = Scene::cascade(&rig.api).await;
    scene.act().await;
    scene.until_gone("configmaps/parent").await;
    rig.relay.release();
    rig.converge(&[&scene], 5 * ROUND).await;
}

#[tokio::test]
async fn a_dependent_that_has_a_new_owner_outlives_the_old_one() {
    let rig = Rig::running().await;
    for policy in ["Background", "Foreground"] {
        let mut scene = Scene::empty(&rig.api).await;
        scene.add("configmaps/old", &[]).await;
        scene.add("secrets/moved", &["configmaps/old"]).await;
        let new = scene.add("configmaps/new", &[]).await;
        scene.will_delete("configmaps/old", policy);
        scene.must_belong_to("secrets/moved", &["configmaps/new"]);
        rig.flush().await;

        rig.relay.recount();
        rig.relay.hold("/secrets");
        let moved = json!({"metadata": {"ownerReferences": [reference(&new)]}});
        rig.api.write("PATCH", &scene.path("secrets/moved"), moved).await;
        scene.act().await;
        rig.until_seen("the stale view is acted on", |seen| seen.is("DELETE", "/moved") && seen.status.is_some()).await;
        rig.relay.release();
        rig.converge(&[&scene], 20).await;
    }
}

#[tokio::test]
async fn a_namespace_of_the_same_name_keeps_its_content() {
    let rig = Rig::running().await;
    let mut old = Scene::empty(&rig.api).await;
    old.add_with("secrets/stuck", json!({"metadata": {"finalizers": ["example.test/hold"]}})).await;
    old.will_delete("", "Background");
    old.act().await;
    rig.until_seen("the namespace says what it waits for", |seen| {
        seen.path == old.path("status") && seen.status.is_some()
    })
    .await;

    // An impatient user forces it out, and makes it again.
    rig.relay.hold("/namespaces");
    let finalized = json!({"metadata": {"name": old.namespace}, "spec": {"finalizers": []}});
    rig.api.write("PUT", &old.path("finalize"), finalized).await;
    old.until_gone("").await;
    let mut new = Scene::named(&rig.api, &old.namespace).await;
    rig.relay.recount();
    new.add("configmaps/content", &[]).await;
    new.add("secrets/content", &[]).await;
    rig.api.write("PATCH", &old.path("secrets/stuck"), json!({"metadata": {"finalizers": null}})).await;

    let own = old.path("");
    rig.until_seen("the stale view is acted on", |seen| {
        (seen.path == own || seen.is("DELETE", "/content")) && seen.status.is_some()
    })
    .await;
    rig.converge(&[&new], 3 * ROUND).await;
    rig.relay.release();
    rig.converge(&[&new], 3 * ROUND).await;
}
