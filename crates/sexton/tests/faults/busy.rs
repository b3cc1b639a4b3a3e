//! A cluster that never rests: work still ends, and costs what changed and not what exists.

use std::time::Duration;

use serde_json::json;
use sexton_e2e::fault_proxy::Fault;
use sexton_e2e::{Api, wait_until};

use crate::fixture::{Fixture, ROUND};
use crate::workload::Workload;

/// Changes these objects without a pause, for as long as it is polled.
async fn keep_changing(api: &Api, paths: &[String]) -> ! {
    for n in 0_u64.. {
        let patch = json!({"metadata": {"annotations": {"turn": n.to_string()}}});
        futures::future::join_all(paths.iter().map(|path| api.send("PATCH", path, &patch))).await;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    unreachable!("the test ends long before")
}

async fn fill(workload: &mut Workload, count: usize) {
    for n in 0..count {
        workload.add(&format!("secrets/bystander-{n}"), &[]).await;
    }
}

#[tokio::test]
async fn objects_that_change_faster_than_a_round_trip_are_deleted_and_orphaned() {
    let fixture = Fixture::running().await;
    let workloads = [Workload::cascade(&fixture.api).await, Workload::namespace_deletion(&fixture.api).await];
    let in_cascade = [
        "secrets/back-child",
        "secrets/fore-child",
        "configmaps/fore",
        "configmaps/parent",
        "secrets/orphan",
        "secrets/shared",
    ];
    let busy: Vec<_> = in_cascade
        .map(|name| workloads[0].path(name))
        .into_iter()
        .chain([workloads[1].path("secrets/content")])
        .collect();
    fixture.injector.inject(|seen, _| seen.is_write().then_some(Fault::Delay(Duration::from_millis(300))));
    let work = async {
        for workload in &workloads {
            workload.act().await;
        }
        fixture.converge(&workloads.each_ref(), 6 * ROUND).await;
    };
    tokio::select! { () = work => {}, _ = keep_changing(&fixture.api, &busy) => {} }
    assert!(fixture.injector.count(|seen| seen.status == Some(409)) >= busy.len());
}

#[tokio::test]
async fn orphaning_does_not_list_a_large_kind_whose_watch_is_current() {
    let fixture = Fixture::running().await;
    let (mut workload, mut noise) = (Workload::empty(&fixture.api).await, Workload::empty(&fixture.api).await);
    fill(&mut workload, 30).await;
    workload.add_orphaning().await;
    noise.add("secrets/noise", &[]).await;
    fixture.flush().await;
    fixture.injector.reset_log();
    let work = async {
        workload.act().await;
        fixture.converge(&[&workload], ROUND).await;
    };
    let noise = [noise.path("secrets/noise")];
    tokio::select! { () = work => {}, _ = keep_changing(&fixture.api, &noise) => {} }
    assert_eq!(fixture.injector.count(|seen| seen.is_list() && seen.path.ends_with("/secrets")), 0);
}

#[tokio::test]
async fn a_large_kind_whose_watch_is_behind_is_listed() {
    let fixture = Fixture::running().await;
    let mut workload = Workload::empty(&fixture.api).await;
    fill(&mut workload, 30).await;
    fixture.flush().await;
    fixture.injector.hold("/secrets");
    workload.add_orphaning().await;
    workload.act().await;
    workload.until_gone("configmaps/parent").await;
    fixture.injector.release();
    fixture.converge(&[&workload], 4 * ROUND).await;
}

#[tokio::test]
async fn a_quota_is_lowered_without_a_read() {
    let fixture = Fixture::running().await;
    let mut workload = Workload::empty(&fixture.api).await;
    fill(&mut workload, 30).await;
    workload.add_with("resourcequotas/q", json!({"spec": {"hard": {"secrets": "31"}}})).await;
    let used = async || {
        fixture.api.get(&workload.path("resourcequotas/q")).await.unwrap()["status"]["used"]["secrets"].clone()
    };
    let come_and_go = async || {
        wait_until("the quota has room", async || used().await == "30").await;
        fixture.api.create(&workload.path("secrets"), json!({"metadata": {"name": "brief"}})).await;
        fixture.api.delete(&workload.path("secrets/brief")).await;
    };
    // The first charges come before Sexton knows that it has seen them all.
    for _ in 0..3 {
        come_and_go().await;
    }
    fixture.injector.reset_log();
    for _ in 0..20 {
        come_and_go().await;
    }
    assert_eq!(fixture.injector.count(|seen| seen.is_list() && seen.path.ends_with("/secrets")), 0);
    assert!(fixture.injector.count(|seen| seen.path.ends_with("/secrets")) <= 4);
}

#[tokio::test]
async fn a_kind_that_hangs_stays_within_the_limit_and_leaves_room() {
    let mut fixture = Fixture::shared().await;
    fixture.start_with(&["--concurrent-gc-syncs=5"]).await;
    let mut workload = Workload::empty(&fixture.api).await;
    workload.add("configmaps/owner", &[]).await;
    for n in 0..12 {
        workload.add(&format!("serviceaccounts/slow-{n}"), &["configmaps/owner"]).await;
        workload.must_go(&format!("serviceaccounts/slow-{n}"));
    }
    workload.will_delete("configmaps/owner", "Background");
    fixture.injector.inject(|seen, _| seen.path.contains("/slow-").then_some(Fault::LoseRequest));
    workload.act().await;
    wait_until("the kind has its share", async || fixture.injector.count(|seen| seen.fault.is_some()) >= 4).await;
    fixture.flush().await;
    assert_eq!(fixture.injector.count(|seen| seen.fault.is_some()), 4);

    fixture.injector.heal();
    fixture.proxy.cut();
    fixture.converge(&[&workload], 3 * ROUND).await;
}
