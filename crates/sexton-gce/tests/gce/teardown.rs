//! `teardown` removes a dead cluster's resources with the flags that `sweep` printed.

use serde_json::json;
use sexton_cloud_e2e::TestCloud;

use crate::support::{Fixture, Maker};

#[tokio::test]
async fn the_flags_that_a_sweep_prints_remove_one_cluster_once_it_is_gone() {
    let fixture = Fixture::start().await;
    let (lab, neighbour) = (Maker::of_lab(&fixture).await, Maker::of_neighbour(&fixture));
    let mut kept = &neighbour.one_of_each("web", "b") | &neighbour.shared;
    kept.insert(neighbour.disk("1", neighbour.labels()));
    lab.one_of_each("web", "d");
    lab.disk(&fixture.claim("data", "other").await["pvc-".len()..], lab.labels());
    let lone = lab.address("web", "f");
    let flags = fixture.report("sweep").log.split_once("this cluster: ").unwrap().1.trim().to_owned();
    fixture.report(&format!("sweep {flags}")).assert_refused("takes no flag for them");
    fixture.cluster.api_server().stop();

    let teardown = format!("teardown --delete --delete-volumes {flags}");
    fixture.report(&teardown).assert_refused("is marked lab-node");
    fixture.report(&format!("teardown --delete --cluster-id={}", lab.id)).assert_refused("has the instance");
    fixture.nodes.iter().for_each(|node| fixture.remove_server(node));
    let running = fixture.instance("east-a", "lab-node", json!({}));
    fixture.report(&format!("teardown --delete --cluster-id={}", lab.id)).assert_refused("among its targets");
    fixture.remove_server(running["metadata"]["name"].as_str().unwrap());
    let stopped = fixture.instance("east-a", "lab-node", json!({"status": "TERMINATED"}));
    fixture.report(&teardown).assert_refused("seems to exist");
    fixture.remove_server(stopped["metadata"]["name"].as_str().unwrap());
    assert!(fixture.report("teardown").log.contains("cannot be proved"));
    assert_eq!(fixture.proxy.writes(), [""; 0]);

    let report = fixture.report(&teardown);
    report.assert_has(&[(&lone, "held", "nothing proves")]);
    kept.insert(lone);
    assert_eq!((report.status, fixture.all()), (0, kept), "{report:?}");
}

#[tokio::test]
async fn an_attached_disk_shows_that_the_only_cluster_lives() {
    let fixture = Fixture::start().await;
    let lab = Maker::of_lab(&fixture).await;
    lab.disk("1", json!({}));
    fixture.instance("east-a", "other", json!({"disks": [{"source": lab.disk("2", json!({}))}]}));
    fixture.report("teardown --only-cluster --delete --delete-volumes").assert_refused("is attached");
    assert_eq!(fixture.proxy.writes(), [""; 0]);
}
