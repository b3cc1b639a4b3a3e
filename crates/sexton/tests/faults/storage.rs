//! etcd forgets its history, or goes back in it.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use sexton_e2e::Api;
use sexton_e2e::fault_proxy::Fault;
use sexton_testenv::Cluster;

use crate::fixture::{Fixture, ROUND, START};
use crate::workload::Workload;

#[tokio::test]
async fn changes_that_were_compacted_away_are_found_by_a_list() {
    // The watch cache would keep the history that etcd drops, and a streamed list leaves no watch to resume.
    let flags = ["--watch-cache=false", "--feature-gates=WatchList=false", "--etcd-compaction-interval=500ms"];
    let builder =
        flags.into_iter().fold(Cluster::builder().without_controllers(), |all, flag| all.api_server_flag(flag));
    let mut fixture = Fixture::on(builder.start().await.unwrap()).await;
    let mut workload = Workload::cascade(&fixture.api).await;
    workload.add("configmaps/namesake", &[]).await;
    workload.add("secrets/of-the-first", &["configmaps/namesake"]).await;
    workload.must_go("secrets/of-the-first");
    fixture.injector.hold("/configmaps");
    fixture.start().await;

    workload.act().await;
    fixture.api.delete(&workload.path("configmaps/namesake")).await;
    let last = workload.add("configmaps/namesake", &[]).await;
    workload.add("secrets/of-the-second", &["configmaps/namesake"]).await;
    let version = last["metadata"]["resourceVersion"].as_str().unwrap();
    let past = workload.path(&format!("configmaps?resourceVersionMatch=Exact&resourceVersion={version}"));
    fixture.api.wait_for_status(&past, 410).await;

    fixture.injector.release();
    fixture
        .wait_for_request("the watch expires", |seen| seen.is("WATCH", "/configmaps") && seen.status == Some(410))
        .await;
    fixture.converge(&[&workload], START + 8 * ROUND).await;
}

/// Restores etcd to before some deletions, while Sexton is halfway through them. Every object then has the uid and
/// resourceVersion that its deletion was decided on, so no precondition protects it.
#[tokio::test]
async fn what_a_restore_brings_back_stays() {
    let fixture = Fixture::running().await;
    let mut workloads = [Workload::cascade(&fixture.api).await, Workload::namespace_deletion(&fixture.api).await];
    fixture.flush().await;
    let snapshot = fixture.cluster.snapshot().await.unwrap();

    let stalled = [
        ("DELETE", "/back-grandchild"),
        ("DELETE", "/fore-child"),
        ("PATCH", "/secrets/orphan"),
        ("DELETE", "/secrets/content"),
    ];
    fixture
        .injector
        .inject(move |seen, _| stalled.iter().any(|(verb, end)| seen.is(verb, end)).then_some(Fault::LoseRequest));
    for workload in &mut workloads {
        workload.act().await;
        workload.must_be_untouched();
    }
    for (verb, end) in stalled {
        fixture.wait_for_request(&format!("{verb} {end} is sent"), |seen| seen.is(verb, end)).await;
    }
    assert!(!workloads[0].exists("secrets/back-child").await);

    // The owners' kinds are the last to be listed again, which leaves time to act on what was known before.
    fixture.cluster.api_server().stop();
    fixture.injector.inject(|seen, _| {
        let is_late = ["/api/v1/configmaps", "/api/v1/namespaces"].contains(&&*seen.path);
        is_late.then_some(Fault::Delay(Duration::from_secs(2)))
    });
    fixture.cluster.restore(&snapshot).await.unwrap();
    fixture.cluster.api_server().restart().await.unwrap();
    fixture.flush().await;
    fixture.injector.heal();
    fixture.converge(&workloads.each_ref(), 4 * START).await;
}

/// Sexton is frozen meanwhile, so that it wakes to a server that answers, at a revision beyond all that it has seen.
/// The last write before the restore and the writes after it are to one object, which gets the same resourceVersion twice.
async fn restore_and_catch_up(noise_object: Value) {
    let mut fixture = Fixture::running().await;
    let mut workload = Workload::empty(&fixture.api).await;
    workload.add("configmaps/owner", &[]).await;
    workload.add("secrets/dependent", &["configmaps/owner"]).await;
    let noise = Workload::empty(&fixture.api).await;
    fixture.api.create(&noise.path("configmaps"), noise_object).await;
    let touch = async |api: &Api, n: u64| {
        let touched = api.patch(&noise.path("configmaps/noise"), json!({"data": {"n": n.to_string()}})).await;
        touched["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
    };
    fixture.flush().await;
    let snapshot = fixture.cluster.snapshot().await.unwrap();

    fixture.injector.inject(|seen, _| seen.is("DELETE", "/dependent").then_some(Fault::LoseRequest));
    fixture.api.delete(&workload.path("configmaps/owner")).await;
    fixture.wait_for_request("the owner's absence is acted on", |seen| seen.fault.is_some()).await;
    let mut lost = 0;
    for n in 0..100 {
        lost = touch(&fixture.api, n).await;
    }
    fixture.sexton().signal(Signal::STOP);
    fixture.cluster.api_server().stop();
    fixture.cluster.restore(&snapshot).await.unwrap();
    fixture.cluster.api_server().restart().await.unwrap();
    let mut n = 1000;
    while touch(&fixture.api, n).await <= lost {
        n += 1;
    }
    fixture.injector.heal();
    fixture.sexton().signal(Signal::CONT);

    fixture.sexton().logged("etcd may have been restored").await;
    fixture.converge(&[&workload], 2 * START).await;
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
    let mut fixture = Fixture::running().await;
    let (mut workload, mut other) = (Workload::empty(&fixture.api).await, Workload::empty(&fixture.api).await);
    workload.add("configmaps/owner", &[]).await;
    workload.add("secrets/dependent", &["configmaps/owner"]).await;
    other.add("configmaps/owner", &[]).await;
    other.add("secrets/other", &["configmaps/owner"]).await;
    other.will_delete("configmaps/owner", "Background");
    other.must_go("secrets/other");
    fixture.flush().await;
    let snapshot = fixture.cluster.snapshot().await.unwrap();

    fixture.injector.inject(|seen, _| (seen.verb == "DELETE").then_some(Fault::LoseRequest));
    fixture.api.delete(&workload.path("configmaps/owner")).await;
    other.act().await;
    for name in ["/dependent", "/other"] {
        fixture.wait_for_request("the owner's absence is acted on", |seen| seen.is("DELETE", name)).await;
    }
    fixture.sexton().signal(Signal::STOP);
    fixture.cluster.api_server().stop();
    fixture.cluster.restore(&snapshot).await.unwrap();
    fixture.cluster.api_server().restart().await.unwrap();
    // Its writes take the revision past the lost ones.
    let _noise = Workload::cascade(&fixture.api).await;
    other.act().await;
    fixture.injector.heal();
    fixture.sexton().signal(Signal::CONT);

    fixture.converge(&[&workload, &other], 2 * START).await;
}
