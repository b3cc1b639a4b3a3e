//! Connections that break, fall silent or lose their server.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sexton_testenv::Cluster;

use crate::support::{Fault, ROUND, Rig, START, Scene, Seen, reference, wait_until};

/// Sets every controller to work, and returns once a write has met `fault`, as all do until the relay is healed.
async fn interrupted_work(rig: &Rig, fault: Fault) -> [Scene; 3] {
    let api = &rig.api;
    let scenes = [Scene::cascade(api).await, Scene::namespace_deletion(api).await, Scene::new_quota(api).await];
    rig.relay.inject(move |seen, _| seen.is_write().then_some(fault));
    for scene in &scenes {
        scene.act().await;
    }
    rig.until_seen("a write is carried out", |seen| seen.fault.is_some() && seen.status.is_some()).await;
    scenes
}

#[tokio::test]
async fn work_goes_on_after_connections_are_cut() {
    let rig = Rig::running().await;
    for _ in 0..3 {
        let (scenes, before) = (interrupted_work(&rig, Fault::LoseReply).await, rig.proxy.connections());
        rig.relay.heal();
        rig.proxy.cut();
        rig.converge(&scenes.each_ref(), START + 12 * ROUND).await;
        assert!((1..=10).contains(&(rig.proxy.connections() - before)), "{before}, then {}", rig.proxy.connections());
    }
}

#[tokio::test]
async fn pings_find_connections_that_fell_silent() {
    let rig = Rig::running().await;
    let scenes = interrupted_work(&rig, Fault::LoseReply).await;
    rig.relay.heal();
    rig.proxy.black_hole();
    let began = Instant::now();
    let unseen = Scene::cascade(&rig.api).await;
    unseen.act().await;

    rig.until_seen("secrets are watched anew", |seen| seen.is("WATCH", "/secrets")).await;
    // Timeouts alone would take over a minute.
    assert!(began.elapsed() < Duration::from_secs(40), "{:?}", began.elapsed());
    rig.converge(&[&scenes[0], &scenes[1], &scenes[2], &unseen], START + 12 * ROUND).await;
}

#[tokio::test]
async fn work_moves_to_the_api_server_that_is_left() {
    let mut rig = Rig::shared().await;
    // Connections go to the servers in turn, so the first has the requests and the second the watches.
    for (doomed_place, verb) in [(0, "GET"), (1, "WATCH")] {
        let doomed = rig.cluster().add_api_server().await.unwrap();
        let mut servers = [rig.cluster().config(), rig.cluster().config()];
        servers[doomed_place] = doomed.config();
        rig.kill();
        rig.relay.recount();
        rig.balance(&servers).await;
        rig.start().await;
        rig.flush().await;
        assert!(rig.relay.count(|seen| seen.verb == verb && seen.server == doomed_place) > 0);
        let scenes = interrupted_work(&rig, Fault::Delay(Duration::from_millis(300))).await;
        rig.relay.heal();
        doomed.stop();
        rig.converge(&scenes.each_ref(), START + 12 * ROUND).await;
    }
}

#[tokio::test]
async fn watches_resume_after_a_reset_and_miss_nothing() {
    let mut rig = Rig::running().await;
    for _ in 0..2 {
        let mut scene = Scene::empty(&rig.api).await;
        scene.add("configmaps/owner", &[]).await;
        scene.add("secrets/dependent", &["configmaps/owner"]).await;
        scene.will_delete("configmaps/owner", "Background");
        scene.must_go("secrets/dependent");
        rig.flush().await;
        rig.relay.recount();
        rig.relay.hold("/configmaps");
        scene.act().await;
        rig.proxy.cut();
        rig.relay.release();
        rig.converge(&[&scene], 2 * ROUND).await;
        let lists: Vec<_> = rig.relay.seen().into_iter().filter(|seen| seen.is_list()).collect();
        assert!(lists.is_empty(), "{lists:?}");
    }
    assert_eq!(rig.sexton().lines_with("restored"), [""; 0]);
}

/// A deletion vouches for nothing, so those that came last are asked for again.
#[tokio::test]
async fn a_reset_right_after_deletions_costs_a_replay_and_no_list() {
    let mut rig = Rig::running().await;
    // A write of the API server's own can follow the deletions, and then makes the replay needless.
    wait_until("the deletions are replayed", async || {
        let scene = Scene::cascade(&rig.api).await;
        scene.act().await;
        scene.until_settled().await;
        rig.flush().await;
        rig.relay.recount();
        rig.proxy.cut();
        rig.until_seen("secrets are watched anew", |seen| seen.is("WATCH", "/secrets")).await;
        rig.converge(&[&scene], 2 * ROUND).await;
        assert_eq!(rig.relay.count(Seen::is_list), 0, "{:?}", rig.relay.seen());
        rig.relay.count(|seen| seen.verb == "WATCH" && seen.query.contains("timeoutSeconds=2&")) > 0
    })
    .await;
    assert_eq!(rig.sexton().lines_with("restored"), [""; 0]);
}

/// The owners' kind goes with them, so their DELETED events are the only proof that there will ever be.
#[tokio::test]
async fn goaway_costs_no_proof_and_no_request() {
    let cluster =
        Cluster::builder().without_controllers().api_server_flag("--goaway-chance=0.02").start().await.unwrap();
    let mut rig = Rig::on(cluster).await;
    let (scene, definition) = (Scene::empty(&rig.api).await, rig.api.define("goaway.example.test").await);
    let widgets = format!("/apis/goaway.example.test/v1/namespaces/{}/widgets", scene.namespace);
    let widget = json!({"apiVersion": "goaway.example.test/v1", "kind": "Widget", "metadata": {"name": "owner"}});
    let owner = rig.api.write("POST", &widgets, widget).await;
    for n in 0..400 {
        let metadata = json!({"name": format!("dependent-{n}"), "ownerReferences": [reference(&owner)]});
        rig.api.write("POST", &scene.path("configmaps"), json!({"metadata": metadata})).await;
    }
    rig.start_without_proxy().await;
    rig.flush().await;
    rig.sexton().until_metric(r#"sexton_kind_unsynced"#, |kinds| kinds == 0.0).await;

    rig.api.write("DELETE", &definition, Value::Null).await;
    let is_empty = async || rig.api.get(&scene.path("configmaps?limit=1")).await.unwrap()["items"] == json!([]);
    wait_until("every dependent is collected", is_empty).await;
    assert_eq!(rig.sexton().replies("none").await, 0.0);
}
