//! Connections that break, fall silent or lose their server.

use std::time::Duration;

use serde_json::json;
use sexton_e2e::fault_proxy::{Fault, Recorded};
use sexton_e2e::{Api, owner_reference, wait_until};
use sexton_testenv::Cluster;

use crate::fixture::{Fixture, ROUND, START};
use crate::workload::Workload;

/// Sets every controller to work, and returns once a write has met `fault`, as all do until the injector is healed.
async fn interrupted_work(fixture: &Fixture, fault: Fault) -> [Workload; 3] {
    let api = &fixture.api;
    let workloads =
        [Workload::cascade(api).await, Workload::namespace_deletion(api).await, Workload::new_quota(api).await];
    fixture.injector.inject(move |seen, _| seen.is_write().then_some(fault));
    for workload in &workloads {
        workload.act().await;
    }
    fixture.wait_for_request("a write is carried out", |seen| seen.fault.is_some() && seen.status.is_some()).await;
    workloads
}

#[tokio::test]
async fn work_goes_on_after_connections_are_cut() {
    let fixture = Fixture::running().await;
    for _ in 0..3 {
        let (workloads, before) = (interrupted_work(&fixture, Fault::LoseReply).await, fixture.proxy.connections());
        fixture.injector.heal();
        fixture.proxy.cut();
        fixture.converge(&workloads.each_ref(), START + 12 * ROUND).await;
        assert!(
            (1..=10).contains(&(fixture.proxy.connections() - before)),
            "{before}, then {}",
            fixture.proxy.connections()
        );
    }
}

#[tokio::test]
async fn pings_find_connections_that_fell_silent() {
    let mut fixture = Fixture::running().await;
    let workloads = interrupted_work(&fixture, Fault::LoseReply).await;
    fixture.injector.heal();
    fixture.proxy.black_hole();
    let unseen = Workload::cascade(&fixture.api).await;
    unseen.act().await;

    fixture.wait_for_request("secrets are watched anew", |seen| seen.is("WATCH", "/secrets")).await;
    // That was a ping's doing, and not the timeout of a request.
    fixture.sexton().logged("keep-alive timed out").await;
    fixture.converge(&[&workloads[0], &workloads[1], &workloads[2], &unseen], START + 12 * ROUND).await;
}

#[tokio::test]
async fn work_moves_to_the_api_server_that_is_left() {
    let mut fixture = Fixture::shared().await;
    // Connections go to the servers in turn, so the first has the requests and the second the watches.
    for (doomed_place, verb) in [(0, "GET"), (1, "WATCH")] {
        let doomed = fixture.cluster.add_api_server().await.unwrap();
        let mut servers = [fixture.cluster.config(), fixture.cluster.config()];
        servers[doomed_place] = doomed.config();
        fixture.kill();
        fixture.injector.reset_log();
        fixture.balance(&servers).await;
        fixture.start().await;
        fixture.flush().await;
        assert!(fixture.injector.count(|seen| seen.verb == verb && seen.server == doomed_place) > 0);
        let workloads = interrupted_work(&fixture, Fault::Delay(Duration::from_millis(300))).await;
        fixture.injector.heal();
        doomed.stop();
        fixture.converge(&workloads.each_ref(), START + 12 * ROUND).await;
    }
}

#[tokio::test]
async fn watches_resume_after_a_reset_and_miss_nothing() {
    let mut fixture = Fixture::running().await;
    for _ in 0..2 {
        let mut workload = Workload::empty(&fixture.api).await;
        workload.add("configmaps/owner", &[]).await;
        workload.add("secrets/dependent", &["configmaps/owner"]).await;
        workload.will_delete("configmaps/owner", "Background");
        workload.must_go("secrets/dependent");
        fixture.flush().await;
        fixture.injector.reset_log();
        fixture.injector.hold("/configmaps");
        workload.act().await;
        fixture.proxy.cut();
        fixture.injector.release();
        fixture.converge(&[&workload], 2 * ROUND).await;
        let lists: Vec<_> = fixture.injector.requests().into_iter().filter(|seen| seen.is_list()).collect();
        assert!(lists.is_empty(), "{lists:?}");
    }
    assert_eq!(fixture.sexton().lines_with("restored"), [""; 0]);
}

/// A deletion vouches for nothing, so those that came last are asked for again.
#[tokio::test]
async fn a_reset_right_after_deletions_costs_a_replay_and_no_list() {
    let mut fixture = Fixture::running().await;
    // A write of the API server's own can follow the deletions, and then makes the replay needless.
    wait_until("the deletions are replayed", async || {
        let workload = Workload::cascade(&fixture.api).await;
        workload.act().await;
        workload.until_settled().await;
        fixture.flush().await;
        fixture.injector.reset_log();
        fixture.proxy.cut();
        fixture.wait_for_request("secrets are watched anew", |seen| seen.is("WATCH", "/secrets")).await;
        fixture.converge(&[&workload], 2 * ROUND).await;
        assert_eq!(fixture.injector.count(Recorded::is_list), 0, "{:?}", fixture.injector.requests());
        fixture.injector.count(|seen| seen.verb == "WATCH" && seen.query.contains("timeoutSeconds=2&")) > 0
    })
    .await;
    assert_eq!(fixture.sexton().lines_with("restored"), [""; 0]);
}

/// The lists are then newer than any change that could vouch for them.
#[tokio::test]
async fn a_reset_after_a_start_that_followed_a_deletion_costs_no_list() {
    let mut fixture = Fixture::shared().await;
    let namespace = fixture.api.new_namespace().await;
    // Without a field, it would have no time in `managedFields` to make it a unique write.
    let add = async |api: &Api, name: &str| api.add(&namespace, "ConfigMap", name, json!({"data": {"a": ""}})).await;
    for number in 0..30 {
        add(&fixture.api, &format!("filler-{number}")).await;
    }
    // A write of the API server's own can come between, and then the lists are confirmed or repeated in another way.
    let mut round = 0;
    wait_until("the deletion is replayed, and nothing is listed", async || {
        round += 1;
        fixture.kill();
        let doomed = add(&fixture.api, &format!("doomed-{round}")).await;
        let newest = fixture.api.get(&add(&fixture.api, &format!("newest-{round}")).await).await.unwrap();
        fixture.api.delete(&doomed).await;
        fixture.start().await;
        fixture.injector.reset_log();
        fixture.proxy.cut();
        fixture.wait_for_request("secrets are watched anew", |seen| seen.is("WATCH", "/secrets")).await;
        fixture.flush().await;
        let replay =
            format!("timeoutSeconds=2&resourceVersion={}", newest["metadata"]["resourceVersion"].as_str().unwrap());
        fixture.injector.count(|seen| seen.query.ends_with(&replay)) > 0
            && fixture.injector.count(Recorded::is_list) == 0
    })
    .await;
}

/// The owners' kind goes with them, so their DELETED events are the only proof that there will ever be.
#[tokio::test]
async fn goaway_costs_no_proof_and_no_request() {
    let cluster =
        Cluster::builder().without_controllers().api_server_flag("--goaway-chance=0.02").start().await.unwrap();
    let mut fixture = Fixture::on(cluster).await;
    let (workload, definition) =
        (Workload::empty(&fixture.api).await, fixture.define_widget("goaway.example.test").await);
    let widgets = format!("/apis/goaway.example.test/v1/namespaces/{}/widgets", workload.namespace);
    let widget = json!({"apiVersion": "goaway.example.test/v1", "kind": "Widget", "metadata": {"name": "owner"}});
    let owner = fixture.api.create(&widgets, widget).await;
    for n in 0..400 {
        let metadata = json!({"name": format!("dependent-{n}"), "ownerReferences": [owner_reference(&owner)]});
        fixture.api.create(&workload.path("configmaps"), json!({"metadata": metadata})).await;
    }
    fixture.start_without_proxy().await;
    fixture.flush().await;
    fixture.sexton().until_metric(r#"sexton_kind_unsynced"#, |kinds| kinds == 0.0).await;

    fixture.api.delete(&definition).await;
    let is_empty = async || fixture.api.get(&workload.path("configmaps?limit=1")).await.unwrap()["items"] == json!([]);
    wait_until("every dependent is collected", is_empty).await;
    assert_eq!(fixture.sexton().replies("none").await, 0.0);
}
