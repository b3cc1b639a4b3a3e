//! A cluster that never rests: work still ends, and costs what changed and not what exists.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Api, Fault, ROUND, Rig, Scene, wait_until};

/// Changes these objects without a pause, for as long as it is polled.
async fn keep_changing(api: &Api, paths: &[String]) -> ! {
    for n in 0_u64.. {
        let patch = json!({"metadata": {"annotations": {"turn": n.to_string()}}});
        futures::future::join_all(paths.iter().map(|path| api.send("PATCH", path, &patch))).await;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    unreachable!("the test ends long before")
}

async fn fill(scene: &mut Scene, count: usize) {
    for n in 0..count {
        scene.add(&format!("secrets/bystander-{n}"), &[]).await;
    }
}

#[tokio::test]
async fn objects_that_change_faster_than_a_round_trip_are_deleted_and_orphaned() {
    let rig = Rig::running().await;
    let scenes = [Scene::cascade(&rig.api).await, Scene::namespace_deletion(&rig.api).await];
    let in_cascade = [
        "secrets/back-child",
        "secrets/fore-child",
        "configmaps/fore",
        "configmaps/parent",
        "secrets/orphan",
        "secrets/shared",
    ];
    let busy: Vec<_> =
        in_cascade.map(|name| scenes[0].path(name)).into_iter().chain([scenes[1].path("secrets/content")]).collect();
    rig.relay.inject(|seen, _| seen.is_write().then_some(Fault::Delay(Duration::from_millis(300))));
    let work = async {
        for scene in &scenes {
            scene.act().await;
        }
        rig.converge(&scenes.each_ref(), 6 * ROUND).await;
    };
    tokio::select! { () = work => {}, _ = keep_changing(&rig.api, &busy) => {} }
    assert!(rig.relay.count(|seen| seen.status == Some(409)) >= busy.len());
}

#[tokio::test]
async fn orphaning_does_not_list_a_large_kind_whose_watch_is_current() {
    let rig = Rig::running().await;
    let (mut scene, mut noise) = (Scene::empty(&rig.api).await, Scene::empty(&rig.api).await);
    fill(&mut scene, 30).await;
    scene.add_orphaning().await;
    noise.add("secrets/noise", &[]).await;
    rig.flush().await;
    rig.relay.recount();
    let work = async {
        scene.act().await;
        rig.converge(&[&scene], ROUND).await;
    };
    let noise = [noise.path("secrets/noise")];
    tokio::select! { () = work => {}, _ = keep_changing(&rig.api, &noise) => {} }
    assert_eq!(rig.relay.count(|seen| seen.is_list() && seen.path.ends_with("/secrets")), 0);
}

#[tokio::test]
async fn a_large_kind_whose_watch_is_behind_is_listed() {
    let rig = Rig::running().await;
    let mut scene = Scene::empty(&rig.api).await;
    fill(&mut scene, 30).await;
    rig.flush().await;
    rig.relay.hold("/secrets");
    scene.add_orphaning().await;
    scene.act().await;
    scene.until_gone("configmaps/parent").await;
    rig.relay.release();
    rig.converge(&[&scene], 4 * ROUND).await;
}

#[tokio::test]
async fn a_quota_is_lowered_without_a_read() {
    let rig = Rig::running().await;
    let mut scene = Scene::empty(&rig.api).await;
    fill(&mut scene, 30).await;
    scene.add_with("resourcequotas/q", json!({"spec": {"hard": {"secrets": "31"}}})).await;
    let used =
        async || rig.api.get(&scene.path("resourcequotas/q")).await.unwrap()["status"]["used"]["secrets"].clone();
    let come_and_go = async || {
        wait_until("the quota has room", async || used().await == "30").await;
        rig.api.write("POST", &scene.path("secrets"), json!({"metadata": {"name": "brief"}})).await;
        rig.api.write("DELETE", &scene.path("secrets/brief"), Value::Null).await;
    };
    // The first charges come before Sexton knows that it has seen them all.
    for _ in 0..3 {
        come_and_go().await;
    }
    rig.relay.recount();
    for _ in 0..20 {
        come_and_go().await;
    }
    assert_eq!(rig.relay.count(|seen| seen.is_list() && seen.path.ends_with("/secrets")), 0);
    assert!(rig.relay.count(|seen| seen.path.ends_with("/secrets")) <= 4);
}

#[tokio::test]
async fn a_kind_that_hangs_stays_within_the_limit_and_leaves_room() {
    let mut rig = Rig::shared().await;
    rig.start_with(&["--concurrent-gc-syncs=5"]).await;
    let mut scene = Scene::empty(&rig.api).await;
    scene.add("configmaps/owner", &[]).await;
    for n in 0..12 {
        scene.add(&format!("serviceaccounts/slow-{n}"), &["configmaps/owner"]).await;
        scene.must_go(&format!("serviceaccounts/slow-{n}"));
    }
    scene.will_delete("configmaps/owner", "Background");
    rig.relay.inject(|seen, _| seen.path.contains("/slow-").then_some(Fault::LoseRequest));
    scene.act().await;
    wait_until("the kind has its share", async || rig.relay.count(|seen| seen.fault.is_some()) >= 4).await;
    rig.flush().await;
    assert_eq!(rig.relay.count(|seen| seen.fault.is_some()), 4);

    rig.relay.heal();
    rig.proxy.cut();
    rig.converge(&[&scene], 3 * ROUND).await;
}
