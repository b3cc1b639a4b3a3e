//! etcd forgets its history, or goes back in it.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use sexton_testenv::Cluster;

use crate::support::{Api, Fault, ROUND, Rig, START, Scene, wait_until};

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

/// Sexton is frozen meanwhile, so that it wakes to a server that answers, at a revision beyond all that it has seen.
/// The last write before the restore and the writes after it are to one object, which gets the same resourceVersion twice.
async fn restore_and_catch_up(noise_object: Value) {
    let mut rig = Rig::running().await;
    let mut scene = Scene::empty(&rig.api).await;
    scene.add("configmaps/owner", &[]).await;
    scene.add("secrets/dependent", &["configmaps/owner"]).await;
    let noise = Scene::empty(&rig.api).await;
    rig.api.write("POST", &noise.path("configmaps"), noise_object).await;
    let touch = async |api: &Api, n: u64| {
        let touched = api.write("PATCH", &noise.path("configmaps/noise"), json!({"data": {"n": n.to_string()}})).await;
        touched["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
    };
    rig.flush().await;
    let snapshot = rig.cluster().snapshot().await.unwrap();

    rig.relay.inject(|seen, _| seen.is("DELETE", "/dependent").then_some(Fault::LoseRequest));
    rig.api.write("DELETE", &scene.path("configmaps/owner"), Value::Null).await;
    rig.until_seen("the owner's absence is acted on", |seen| seen.fault.is_some()).await;
    let mut lost = 0;
    for n in 0..100 {
        lost = touch(&rig.api, n).await;
    }
    rig.sexton().signal(Signal::STOP);
    rig.cluster().api_server().stop();
    rig.cluster().restore(&snapshot).await.unwrap();
    rig.cluster().api_server().restart().await.unwrap();
    let mut n = 1000;
    while touch(&rig.api, n).await <= lost {
        n += 1;
    }
    rig.relay.heal();
    rig.sexton().signal(Signal::CONT);

    rig.sexton().logged("etcd may have been restored").await;
    rig.converge(&[&scene], 2 * START).await;
}

#[tokio::test]
async fn a_restore_is_found_when_its_revision_has_caught_up() {
    restore_and_catch_up(json!({"metadata": {"name": "noise"}, "data": {"n": ""}})).await;
}

/// An object that is created empty never gets `managedFields`, so nothing dates its writes.
#[tokio::test]
async fn a_restore_is_found_when_an_undated_object_has_caught_up() {
    restore_and_catch_up(json!({"metadata": {"name": "noise"}})).await;
}

/// The newest change that Sexton saw is a deletion, and it happens again on the restored etcd. The one before does not.
#[tokio::test]
async fn a_repeated_deletion_does_not_vouch_for_an_earlier_one() {
    let mut rig = Rig::running().await;
    let (mut scene, mut other) = (Scene::empty(&rig.api).await, Scene::empty(&rig.api).await);
    scene.add("configmaps/owner", &[]).await;
    scene.add("secrets/dependent", &["configmaps/owner"]).await;
    other.add("configmaps/owner", &[]).await;
    other.add("secrets/other", &["configmaps/owner"]).await;
    other.will_delete("configmaps/owner", "Background");
    other.must_go("secrets/other");
    rig.flush().await;
    let snapshot = rig.cluster().snapshot().await.unwrap();

    rig.relay.inject(|seen, _| (seen.verb == "DELETE").then_some(Fault::LoseRequest));
    rig.api.write("DELETE", &scene.path("configmaps/owner"), Value::Null).await;
    other.act().await;
    for name in ["/dependent", "/other"] {
        rig.until_seen("the owner's absence is acted on", |seen| seen.is("DELETE", name)).await;
    }
    rig.sexton().signal(Signal::STOP);
    rig.cluster().api_server().stop();
    rig.cluster().restore(&snapshot).await.unwrap();
    rig.cluster().api_server().restart().await.unwrap();
    // Its writes take the revision past the lost ones.
    let _noise = Scene::cascade(&rig.api).await;
    other.act().await;
    rig.relay.heal();
    rig.sexton().signal(Signal::CONT);

    rig.converge(&[&scene, &other], 2 * START).await;
}
