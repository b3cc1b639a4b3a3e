//! Connections that break, fall silent or lose their server.

use std::time::{Duration, Instant};

use crate::support::{Fault, ROUND, Rig, START, Scene};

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
