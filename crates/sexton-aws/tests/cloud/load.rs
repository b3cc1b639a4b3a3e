//! The calls to AWS grow with pages, and with what has changed.

use serde_json::json;
use sexton_cloud_e2e::Call;

use crate::support::{Fault, Fixture, OWNED};

#[tokio::test]
async fn a_sweep_reads_in_pages_and_batches() {
    let fixture = Fixture::start().await;
    fixture.service("live", json!({}), json!({"loadBalancerClass": null})).await;
    let (tags, mut balancers) = ("elbv2.k8s.aws/cluster=lab service.k8s.aws/stack=default/live", Vec::new());
    for count in [100, 1000] {
        while balancers.len() < count / 4 {
            let group = fixture.aws.security_group(tags, &format!("group-{}", balancers.len()), "-");
            balancers.push(fixture.aws.balancer(tags, Some(&group)));
            fixture.aws.target_group(tags, None, None);
            fixture.aws.volume(&format!("{OWNED} CSIVolumeName=pvc-gone"));
        }
        assert_eq!(fixture.report("sweep").verdicts().len(), count);
        let calls = fixture.proxy.take_calls().len();
        println!("{count} resources take {calls} calls");
        // Half are ELB's, whose tags come by twenties. moto has fifty balancers on a page.
        assert!(calls <= 9 + (count / 2).div_ceil(20) + (count / 4).div_ceil(50), "{count}: {calls}");
    }

    // One that has just gone fails its batch, and must not hide the other nineteen.
    let gone = balancers[7].clone();
    fixture
        .proxy
        .script(move |call| if call.mentions(&gone) { Fault::Refuse("LoadBalancerNotFound") } else { Fault::Pass });
    assert_eq!(fixture.report("sweep").verdicts().len(), 999);
}

#[tokio::test]
async fn a_new_node_is_registered_without_a_listing() {
    const SERVICES: usize = 40;
    let mut fixture = Fixture::start().await;
    fixture.run(&["--controllers=service"]);
    let ports = json!({"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 443}]});
    for number in 0..SERVICES {
        fixture.service(&format!("web-{number}"), json!({}), ports.clone()).await;
    }
    for number in 0..SERVICES {
        fixture.wait_for_event(&format!("web-{number}"), "EnsuredLoadBalancer", "amazonaws.com").await;
    }
    // The first change waits for every Service to settle.
    let mut calls = Vec::new();
    for _ in 0..2 {
        fixture.proxy.take_calls();
        fixture.add_node("us-east-1a").await;
        fixture.until("it is registered", async |fixture| fixture.proxy.count("RegisterTargets") == 2 * SERVICES).await;
        calls = fixture.proxy.take_calls();
    }
    println!("a new node takes {} calls", calls.len());
    let is_needed = |action: &str| ["RegisterTargets", "DescribeInstances"].contains(&action);
    assert!(calls.len() <= 3 * SERVICES && calls.iter().all(|call| is_needed(call.action())), "{calls:?}");
}
