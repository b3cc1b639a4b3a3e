//! Replies that are cut short, make no sense or are too large. None may pass for proof that something is absent.

use crate::support::{Damage, Fault, ROUND, Rig, START, Scene, Seen, wait_until};

/// Damages the first two of each request that `matches`, at a start and then at an orphaning deletion. The watch of
/// secrets is held, so only live reads can find the orphan.
async fn orphan_despite_damage(matches: fn(&Seen) -> bool) {
    let mut rig = Rig::shared().await;
    for damage in Damage::UNREADABLE {
        let rule = move |seen: &Seen, earlier| (matches(seen) && earlier < 2).then_some(Fault::Damage(damage));
        let waiting = Scene::cascade(&rig.api).await;
        rig.kill();
        waiting.act().await;
        rig.relay.inject(rule);
        rig.start().await;
        rig.converge(&[&waiting], START + 8 * ROUND).await;
        assert!(rig.relay.count(|seen| seen.fault.is_some()) >= 2, "{damage:?}");

        rig.relay.hold("/secrets");
        let mut scene = Scene::empty(&rig.api).await;
        scene.add_orphaning().await;
        rig.relay.inject(rule);
        scene.act().await;
        scene.until_gone("configmaps/parent").await;
        rig.relay.release();
        rig.converge(&[&scene], 6 * ROUND).await;
        assert!(rig.relay.count(|seen| seen.fault.is_some()) >= 2, "{damage:?}");
    }
}

#[tokio::test]
async fn a_damaged_list_is_not_an_empty_one() {
    orphan_despite_damage(|seen| seen.is("GET", "/secrets")).await;
}

#[tokio::test]
async fn damaged_discovery_is_not_a_server_without_kinds() {
    orphan_despite_damage(|seen| seen.verb == "GET" && matches!(&*seen.path, "/api" | "/apis")).await;
}

#[tokio::test]
async fn an_event_that_was_damaged_is_made_up_for() {
    let mut rig = Rig::shared().await;
    for damage in Damage::UNREADABLE {
        let scene = Scene::cascade(&rig.api).await;
        let is_target = |seen: &Seen| seen.is("WATCH", "/configmaps") || seen.is("WATCH", "/secrets");
        rig.kill();
        rig.relay.inject(move |seen, earlier| (is_target(seen) && earlier < 2).then_some(Fault::Damage(damage)));
        rig.start().await;
        scene.act().await;
        rig.converge(&[&scene], START + 8 * ROUND).await;
        assert!(rig.relay.count(|seen| is_target(seen) && seen.fault.is_some()) >= 2, "{damage:?}");
    }
}

#[tokio::test]
async fn an_owner_is_not_absent_for_a_damaged_reply_or_a_bare_404() {
    let rig = Rig::running().await;
    for fault in Damage::UNREADABLE.map(Fault::Damage).into_iter().chain([Fault::Refuse(404)]) {
        // Without its event, the owner has to be asked for.
        rig.relay.hold("/configmaps");
        rig.relay.inject(move |seen, _| seen.is("GET", "/unseen").then_some(fault));
        let mut scene = Scene::empty(&rig.api).await;
        scene.add("configmaps/unseen", &[]).await;
        scene.add("secrets/dependent", &["configmaps/unseen"]).await;
        wait_until(&format!("the owner is asked for again after {fault:?}"), async || {
            scene.assert_no_loss().await;
            rig.relay.count(|seen| seen.fault.is_some()) >= 2
        })
        .await;
        rig.relay.release();
        rig.converge(&[&scene], 30).await;
    }
}

#[tokio::test]
async fn an_oversized_reply_stops_only_its_own_kind() {
    let mut rig = Rig::shared().await;
    let mut scene = Scene::empty(&rig.api).await;
    scene.add("configmaps/owner", &[]).await;
    for dependent in ["configmaps/dependent", "secrets/dependent"] {
        scene.add(dependent, &["configmaps/owner"]).await;
        scene.must_go(dependent);
    }
    scene.will_delete("configmaps/owner", "Background");
    rig.relay.inject(|seen, _| seen.path.ends_with("/secrets").then_some(Fault::Damage(Damage::Oversized)));
    rig.start().await;
    assert!(rig.sexton().logged("larger than 32 MiB").await.contains("secrets"));

    scene.act().await;
    scene.until_gone("configmaps/dependent").await;
    assert!(scene.exists("secrets/dependent").await, "the oversized list was read");
    assert_eq!(rig.proxy.connections(), 2, "a connection that other kinds use was given up");
    rig.relay.heal();
    rig.converge(&[&scene], 2 * START).await;
}
