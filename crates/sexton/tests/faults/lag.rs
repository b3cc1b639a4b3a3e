//! One kind's watch falls behind the others.

use serde_json::json;
use sexton_e2e::owner_reference;

use crate::fixture::{Fixture, ROUND};
use crate::workload::Workload;

#[tokio::test]
async fn a_dependent_that_no_watch_has_shown_is_orphaned() {
    let fixture = Fixture::running().await;
    fixture.injector.hold("/secrets");
    let workload = Workload::cascade(&fixture.api).await;
    workload.act().await;
    workload.until_gone("configmaps/parent").await;
    fixture.injector.release();
    fixture.converge(&[&workload], 5 * ROUND).await;
}

#[tokio::test]
async fn a_dependent_that_has_a_new_owner_outlives_the_old_one() {
    let fixture = Fixture::running().await;
    for policy in ["Background", "Foreground"] {
        let mut workload = Workload::empty(&fixture.api).await;
        workload.add("configmaps/old", &[]).await;
        workload.add("secrets/moved", &["configmaps/old"]).await;
        let new = workload.add("configmaps/new", &[]).await;
        workload.will_delete("configmaps/old", policy);
        workload.must_belong_to("secrets/moved", &["configmaps/new"]);
        fixture.flush().await;

        fixture.injector.reset_log();
        fixture.injector.hold("/secrets");
        let moved = json!({"metadata": {"ownerReferences": [owner_reference(&new)]}});
        fixture.api.patch(&workload.path("secrets/moved"), moved).await;
        workload.act().await;
        fixture
            .wait_for_request("the stale view is acted on", |seen| seen.is("DELETE", "/moved") && seen.status.is_some())
            .await;
        fixture.injector.release();
        fixture.converge(&[&workload], 20).await;
    }
}

#[tokio::test]
async fn a_namespace_of_the_same_name_keeps_its_content() {
    let fixture = Fixture::running().await;
    let mut old = Workload::empty(&fixture.api).await;
    old.add_with("secrets/stuck", json!({"metadata": {"finalizers": ["example.test/hold"]}})).await;
    old.will_delete("", "Background");
    old.act().await;
    fixture
        .wait_for_request("the namespace says what it waits for", |seen| {
            seen.path == old.path("status") && seen.status.is_some()
        })
        .await;

    // An impatient user forces it out, and makes it again.
    fixture.injector.hold("/namespaces");
    let finalized = json!({"metadata": {"name": old.namespace}, "spec": {"finalizers": []}});
    fixture.api.send_ok("PUT", &old.path("finalize"), finalized).await;
    old.until_gone("").await;
    let mut new = Workload::named(&fixture.api, &old.namespace).await;
    fixture.injector.reset_log();
    new.add("configmaps/content", &[]).await;
    new.add("secrets/content", &[]).await;
    fixture.api.patch(&old.path("secrets/stuck"), json!({"metadata": {"finalizers": null}})).await;

    let own = old.path("");
    fixture
        .wait_for_request("the stale view is acted on", |seen| {
            (seen.path == own || seen.is("DELETE", "/content")) && seen.status.is_some()
        })
        .await;
    fixture.converge(&[&new], 3 * ROUND).await;
    fixture.injector.release();
    fixture.converge(&[&new], 3 * ROUND).await;
}
