//! etcd forgets its history, or goes back in it.

use std::time::Duration;

use serde_json::Value;
use sexton_testenv::Cluster;

use crate::support::{Fault, ROUND, Rig, START, Scene, wait_until};

#[tokio::test]
async fn changes_that_were_compacted_away_are_found_by_a_list() {
    // The watch cache would keep the history that etcd drops, and a streamed list leaves no watch to resume.
    let flags = ["--watch-cache=false", "--feature-gates=WatchList=false", "--etcd-compaction-interval=500ms"];
    let builder =
        flags.into_iter().fold(Cluster::builder().without_controllers(), |all, flag| all.api_server_flag(flag));
    let mut rig = Rig::on(builder.start().await.unwrap()).await;
    let mut scene = Scene::cascade(&rig.api).await;
    scene.add("configmaps/namesake", &[]).await;
    scene.add("secrets/of-the-first", &["configmaps/namesake"]).await;
    scene.must_go("secrets/of-the-first");
    rig.relay.hold("/configmaps");
    rig.start().await;

    scene.act().await;
    rig.api.write("DELETE", &scene.path("configmaps/namesake"), Value::Null).await;
    let last = scene.add("configmaps/namesake", &[]).await;
    scene.add("secrets/of-the-second", &["configmaps/namesake"]).await;
    let version = last["metadata"]["resourceVersion"].as_str().unwrap();
    let past = scene.path(&format!("configmaps?resourceVersionMatch=Exact&resourceVersion={version}"));
    wait_until("etcd is compacted", async || {
        matches!(rig.api.send("GET", &past, &Value::Null).await, Err(kube::Error::Api(status)) if status.code == 410)
    })
    .await;

    rig.relay.release();
    rig.until_seen("the watch expires", |seen| seen.is("WATCH", "/configmaps") && seen.status == Some(410)).await;
    rig.converge(&[&scene], START + 8 * ROUND).await;
}

/// Restores etcd to before some deletions, while Sexton is halfway through them. Every object then has the uid and
/// resourceVersion that its deletion was decided on, so no precondition protects it.
#[tokio::test]
async fn what_a_restore_brings_back_stays() {
    let rig = Rig::running().await;
    let mut scenes = [Scene::cascade(&rig.api).await, Scene::namespace_deletion(&rig.api).await];
    rig.flush().await;
    let snapshot = rig.cluster().snapshot().await.unwrap();

    let stalled = [
        ("DELETE", "/back-grandchild"),
        ("DELETE", "/fore-child"),
        ("PATCH", "/secrets/orphan"),
        ("DELETE", "/secrets/content"),
    ];
    rig.relay.inject(move |seen, _| stalled.iter().any(|(verb, end)| seen.is(verb, end)).then_some(Fault::LoseRequest));
    for scene in &mut scenes {
        scene.act().await;
        scene.must_be_untouched();
    }
    for (verb, end) in stalled {
        rig.until_seen(&format!("{verb} {end} is sent"), |seen| seen.is(verb, end)).await;
    }
    assert!(!scenes[0].exists("secrets/back-child").await);

    // The owners' kinds are the last to be listed again, which leaves time to act on what was known before.
    rig.cluster().api_server().stop();
    rig.relay.inject(|seen, _| {
        let is_late = ["/api/v1/configmaps", "/api/v1/namespaces"].contains(&&*seen.path);
        is_late.then_some(Fault::Delay(Duration::from_secs(2)))
    });
    rig.cluster().restore(&snapshot).await.unwrap();
    rig.cluster().api_server().restart().await.unwrap();
    rig.flush().await;
    rig.relay.heal();
    rig.converge(&scenes.each_ref(), 4 * START).await;
}
