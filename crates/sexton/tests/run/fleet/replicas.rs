//! Replicas divide the clusters, and each cluster has one writer.

use std::collections::BTreeSet;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::ListParams;
use rustix::process::Signal;
use sexton_e2e::{Canary, Home, Process, wait_until};
use sexton_testenv::Cluster;

use super::leaves::{self, cascade, dependents, owner_with_dependents};
use crate::SEXTON;

const QUICK: [&str; 3] =
    ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=500ms"];

fn replica(home: &Home, leases: &Cluster, flags: &[&str]) -> Process {
    home.run_on_folder(
        &[&["--leader-elect", &format!("--kubeconfig={}", leases.kubeconfig().display())], flags].concat(),
    )
}

/// Waits until the replicas have these numbers of clusters, in any order, and each has connections to just those.
async fn until_divided(replicas: &mut [Process], leaves: &[Cluster], counts: &[usize]) -> Vec<BTreeSet<String>> {
    let mut held = Vec::new();
    wait_until(&format!("the clusters are divided as {counts:?}"), async || {
        held.clear();
        let mut is_tidy = true;
        for replica in replicas.iter_mut() {
            let names = replica.ready_clusters().await;
            is_tidy &= leaves
                .iter()
                .enumerate()
                .all(|(name, leaf)| names.contains(&name.to_string()) == (replica.connections_to(leaf) > 0));
            held.push(names);
        }
        let mut found: Vec<usize> = held.iter().map(BTreeSet::len).collect();
        found.sort_unstable();
        is_tidy && found == counts && held.iter().flatten().collect::<BTreeSet<_>>().len() == leaves.len()
    })
    .await;
    held
}

async fn lease_count(cluster: &Cluster) -> usize {
    let leases = Api::<Lease>::namespaced(cluster.client(), "kube-system");
    leases.list(&ListParams::default().labels("sexton/shards")).await.unwrap().items.len()
}

#[tokio::test]
async fn three_replicas_finish_a_cascade_though_its_writer_is_killed() {
    let (clusters, home) = (leaves::start::<4>().await, Home::new(SEXTON));
    let (leases, leaves) = clusters.split_first().unwrap();
    leaves.iter().enumerate().for_each(|(name, leaf)| home.add_cluster(&name.to_string(), leaf));
    // Slow enough to be caught in the middle.
    let flags = [&QUICK[..], &["--kube-api-qps=30", "--kube-api-burst=1"]].concat();
    let mut replicas = Vec::new();
    let mut held = Vec::new();
    for counts in [&[3][..], &[1, 2], &[1, 1, 1]] {
        replicas.push(replica(&home, leases, &flags));
        held = until_divided(&mut replicas, leaves, counts).await;
    }

    let maps = owner_with_dependents(&leaves[0], 150).await;
    maps.delete("owner", &Default::default()).await.unwrap();
    wait_until("the cascade is under way", async || dependents(&maps).await < 140).await;
    let writer = replicas.remove(held.iter().position(|names| names.contains("0")).unwrap());
    writer.signal(Signal::KILL);
    assert!(dependents(&maps).await > 0 && replicas.iter().all(|other| other.lines_with("deleted").is_empty()));
    cascade(&leaves[1]).await;
    wait_until("another finishes it", async || dependents(&maps).await == 0).await;
    until_divided(&mut replicas, leaves, &[1, 2]).await;
    assert_eq!(replicas.iter().filter(|each| !each.lines_with("dependent-").is_empty()).count(), 1);

    home.remove_cluster("2");
    until_divided(&mut replicas, &leaves[..2], &[1, 1]).await;
    wait_until("only two members and two clusters have Leases", async || lease_count(leases).await == 4).await;
}

#[tokio::test]
async fn a_replica_that_stops_hands_over_without_waiting_for_its_lease() {
    let (clusters, home) = (leaves::start::<3>().await, Home::new(SEXTON));
    let (leases, leaves) = clusters.split_first().unwrap();
    leaves.iter().enumerate().for_each(|(name, leaf)| home.add_cluster(&name.to_string(), leaf));
    let mut replicas = [(); 2].map(|()| replica(&home, leases, &["--leader-elect-lease-duration=1h"]));
    until_divided(&mut replicas, leaves, &[1, 1]).await;
    replicas[0].stop().await;
    until_divided(&mut replicas[1..], leaves, &[2]).await;
}

#[tokio::test]
async fn a_replica_that_was_frozen_writes_nothing_and_joins_again() {
    let (clusters, home) = (leaves::start::<2>().await, Home::new(SEXTON));
    let (leases, leaves) = clusters.split_first().unwrap();
    home.add_cluster("0", &leaves[0]);
    let mut replicas = vec![replica(&home, leases, &QUICK)];
    until_divided(&mut replicas, leaves, &[1]).await;
    replicas[0].signal(Signal::STOP);
    // Its watch has this waiting for it when it thaws.
    let canary = Canary::create(&leaves[0]).await;
    replicas.push(replica(&home, leases, &QUICK));
    canary.collected().await;
    replicas[0].signal(Signal::CONT);

    wait_until("it has joined again", async || replicas[0].lines_with("joined the replicas").len() == 2).await;
    assert!(until_divided(&mut replicas, leaves, &[0, 1]).await[0].is_empty());
    cascade(&leaves[0]).await;
    assert_eq!(replicas[0].lines_with("canary-"), [""; 0]);
}
