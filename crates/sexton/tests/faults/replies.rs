//! Replies that are cut short, make no sense or are too large. None may pass for proof that something is absent.

use sexton_e2e::fault_proxy::{Damage, Fault, Recorded};
use sexton_e2e::wait_until;

use crate::fixture::{Fixture, ROUND, START};
use crate::workload::Workload;

/// Damages the first two of each request that `matches`, at a start and then at an orphaning deletion. The watch of
/// secrets is held, so only live reads can find the orphan.
async fn orphan_despite_damage(matches: fn(&Recorded) -> bool) {
    let mut fixture = Fixture::shared().await;
    for damage in Damage::UNREADABLE {
        let rule = move |seen: &Recorded, earlier| (matches(seen) && earlier < 2).then_some(Fault::Damage(damage));
        let waiting = Workload::cascade(&fixture.api).await;
        fixture.kill();
        waiting.act().await;
        fixture.injector.inject(rule);
        fixture.start().await;
        fixture.converge(&[&waiting], START + 8 * ROUND).await;
        assert!(fixture.injector.count(|seen| seen.fault.is_some()) >= 2, "{damage:?}");

        fixture.injector.hold("/secrets");
        let mut workload = Workload::empty(&fixture.api).await;
        workload.add_orphaning().await;
        fixture.injector.inject(rule);
        workload.act().await;
        workload.until_gone("configmaps/parent").await;
        fixture.injector.release();
        fixture.converge(&[&workload], 6 * ROUND).await;
        assert!(fixture.injector.count(|seen| seen.fault.is_some()) >= 2, "{damage:?}");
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
async fn a_kind_whose_protobuf_is_refused_or_unreadable_is_read_as_json() {
    let mut fixture = Fixture::shared().await;
    for fault in [Fault::Refuse(406), Fault::Damage(Damage::Replaced("{\"kind\":\"List\"}\n"))] {
        fixture.kill();
        let is_read = |seen: &Recorded| seen.path.ends_with("/configmaps") && !seen.is_write();
        fixture.injector.inject(move |seen, _| (is_read(seen) && seen.prefers_protobuf).then_some(fault));
        fixture.start().await;
        let workload = Workload::cascade(&fixture.api).await;
        workload.act().await;
        fixture.converge(&[&workload], 2 * START + 8 * ROUND).await;
        assert!(fixture.injector.count(|seen| seen.fault.is_some()) > 0, "{fault:?}");
        assert_eq!(fixture.injector.count(|seen| seen.is("WATCH", "/secrets") && !seen.prefers_protobuf), 0);
    }
}

#[tokio::test]
async fn an_event_that_was_damaged_is_made_up_for() {
    let mut fixture = Fixture::shared().await;
    for damage in Damage::UNREADABLE {
        let workload = Workload::cascade(&fixture.api).await;
        let is_target = |seen: &Recorded| seen.is("WATCH", "/configmaps") || seen.is("WATCH", "/secrets");
        fixture.kill();
        fixture.injector.inject(move |seen, earlier| (is_target(seen) && earlier < 2).then_some(Fault::Damage(damage)));
        fixture.start().await;
        workload.act().await;
        fixture.converge(&[&workload], START + 8 * ROUND).await;
        assert!(fixture.injector.count(|seen| is_target(seen) && seen.fault.is_some()) >= 2, "{damage:?}");
    }
}

#[tokio::test]
async fn an_owner_is_not_absent_for_a_damaged_reply_or_a_bare_404() {
    let fixture = Fixture::running().await;
    for fault in Damage::UNREADABLE.map(Fault::Damage).into_iter().chain([Fault::Refuse(404)]) {
        // Without its event, the owner has to be asked for.
        fixture.injector.hold("/configmaps");
        fixture.injector.inject(move |seen, _| seen.is("GET", "/unseen").then_some(fault));
        let mut workload = Workload::empty(&fixture.api).await;
        workload.add("configmaps/unseen", &[]).await;
        workload.add("secrets/dependent", &["configmaps/unseen"]).await;
        wait_until(&format!("the owner is asked for again after {fault:?}"), async || {
            workload.assert_no_loss().await;
            fixture.injector.count(|seen| seen.fault.is_some()) >= 2
        })
        .await;
        fixture.injector.release();
        fixture.converge(&[&workload], 30).await;
    }
}

#[tokio::test]
async fn an_oversized_reply_stops_only_its_own_kind() {
    let mut fixture = Fixture::shared().await;
    let mut workload = Workload::empty(&fixture.api).await;
    workload.add("configmaps/owner", &[]).await;
    for dependent in ["configmaps/dependent", "secrets/dependent"] {
        workload.add(dependent, &["configmaps/owner"]).await;
        workload.must_go(dependent);
    }
    workload.will_delete("configmaps/owner", "Background");
    fixture.injector.inject(|seen, _| seen.path.ends_with("/secrets").then_some(Fault::Damage(Damage::Oversized)));
    fixture.start().await;
    assert!(fixture.sexton().logged("larger than 32 MiB").await.contains("secrets"));

    workload.act().await;
    workload.until_gone("configmaps/dependent").await;
    assert!(workload.exists("secrets/dependent").await, "the oversized list was read");
    assert_eq!(fixture.proxy.connections(), 2, "a connection that other kinds use was given up");
    fixture.injector.heal();
    fixture.converge(&[&workload], 2 * START).await;
}
