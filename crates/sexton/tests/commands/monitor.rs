//! `sexton monitor`.

use serde_json::json;
use sexton_e2e::{HOLD, Home, Process, bare_cluster, kubeconfig_of, wait_for};

use crate::SEXTON;
use crate::fixes::pod;
use crate::fixture::{Fixture, kind_named};

fn start(home: &Home, flags: &[&str]) -> Process {
    Process::spawn(home.command(SEXTON).args(["monitor", "--http-address=127.0.0.1:0", "--older-than=0s"]).args(flags))
}

/// Each series of a metric as its labels' values and its count.
async fn series(monitor: &mut Process, name: &str) -> Vec<String> {
    let (_, page) = monitor.page("/metrics").await;
    let samples = page.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.split_once("} "));
    samples
        .map(|(labels, count)| format!("{} {count}", Vec::from_iter(labels.split('"').skip(1).step_by(2)).join(" ")))
        .collect()
}

async fn expect(monitor: &mut Process, name: &str, expected: &[&str]) {
    wait_for(Vec::from_iter(expected.iter().map(ToString::to_string)), async || series(monitor, name).await).await;
}

#[tokio::test]
async fn it_counts_what_is_wrong_sends_no_list_at_rest_and_knows_when_it_is_blind() {
    let (cluster, home) = (bare_cluster().await, Home::new(SEXTON));
    let fixture = Fixture::on(&cluster, "shop").await;
    home.write("config", kubeconfig_of(&cluster).to_string());
    let mut monitor = start(&home, &["--kubeconfig=config", "--cluster-name=c", "--ignore=finalizer=slow.test/*"]);
    monitor.until_readyz_is(200).await;

    fixture.define("Widget").await;
    fixture.stuck("Secret", "ignored", "slow.test/a", json!({})).await;
    fixture.add("Widget", "held", json!({"metadata": {"finalizers": ["slow.test/a", HOLD]}})).await;
    fixture.delete("Widget", "held", "Background").await;
    fixture.add("Pod", "web", pod("lost")).await;
    fixture.delete("Pod", "web", "Background").await;
    fixture
        .owned("Secret", "dangling", &[&json!({"apiVersion": "v1", "kind": "Secret", "name": "ignored", "uid": "1"})])
        .await;
    let hard = json!({"services.nodeports": "9"});
    fixture
        .add(
            "ResourceQuota",
            "limit",
            json!({"spec": {"hard": hard}, "status": {"hard": hard, "used": {"services.nodeports": "1"}}}),
        )
        .await;
    let stuck = ["c shop pods LostNode  1", &format!("c shop widgets.example.test Finalizer {HOLD} 1")];
    expect(&mut monitor, "sexton_stuck_objects", &stuck).await;
    expect(
        &mut monitor,
        "sexton_findings",
        &["c shop resourcequotas QuotaDrift 1", "c shop secrets DanglingReference 1"],
    )
    .await;

    // Discovery answers 304, so each 200 is a list, a watch or a read of one object.
    let (reads, discoveries) = (monitor.replies("200").await, monitor.replies("304").await);
    sexton_e2e::wait_until("three more passes", async || monitor.replies("304").await >= discoveries + 6.0).await;
    assert_eq!(monitor.replies("200").await, reads);
    let verbs = series(&mut monitor, "sexton_requests_total").await;
    assert!(verbs.iter().all(|each| each.starts_with("c GET") || each.starts_with("c WATCH")), "{verbs:?}");

    fixture.api.remove_finalizers(&fixture.path("Widget", "held")).await;
    sexton_e2e::Api::without_retries(&cluster).make_unavailable(&kind_named("Widget")).await;
    fixture.delete("Namespace", "shop", "Background").await;
    expect(&mut monitor, "sexton_stuck_objects", &["c shop namespaces UnavailableAPI kubernetes 1", stuck[0]]).await;
    cluster.api_server().stop();
    expect(&mut monitor, "sexton_cluster_up", &["c 0"]).await;
    expect(&mut monitor, "sexton_stuck_objects", &[]).await;
    monitor.stop().await;
}

#[tokio::test]
async fn a_fleets_clusters_come_and_go_and_their_series_are_bounded() {
    let (cluster, home) = (bare_cluster().await, Home::new(SEXTON));
    let fixture = Fixture::on(&cluster, "shop").await;
    for (name, finalizer) in [("a", HOLD), ("b", HOLD), ("c", "a.test/c"), ("d", "a.test/d")] {
        fixture.stuck("Secret", name, finalizer, json!({})).await;
    }
    home.write("clusters/broken", "not a kubeconfig");
    let mut monitor = start(&home, &["--clusters-from-dir=clusters", "--max-series=2"]);
    expect(&mut monitor, "sexton_cluster_up", &["broken 0"]).await;
    let tasks = monitor.metric("sexton_tasks").await;
    home.add_cluster("leaf", &cluster);
    let stuck = ["leaf (other) (other) (other) (other) 2", &format!("leaf shop secrets Finalizer {HOLD} 2")];
    expect(&mut monitor, "sexton_stuck_objects", &stuck).await;
    expect(&mut monitor, "sexton_cluster_up", &["broken 0", "leaf 1"]).await;

    home.remove_cluster("leaf");
    expect(&mut monitor, "sexton_cluster_up", &["broken 0"]).await;
    wait_for(0, async || monitor.connections_to(&cluster)).await;
    monitor.until_metric("sexton_tasks", |now| now <= tasks).await;
    monitor.stop().await;
}
