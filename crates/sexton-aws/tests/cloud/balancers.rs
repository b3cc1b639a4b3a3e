//! Services get what they ask for, follow changes, and leave nothing.

use std::collections::BTreeSet;

use serde_json::json;
use sexton_cloud_e2e::Call;

use crate::support::{Fault, Fixture, OWNED, SERVICES};

#[tokio::test]
async fn a_balancer_follows_ports_and_nodes_and_goes_with_its_service() {
    let mut fixture = Fixture::start().await;
    fixture.run(&[]);
    let twins =
        json!([{"name": "t", "port": 53}, {"name": "u", "port": 53, "protocol": "UDP"}, {"name": "w", "port": 80}]);
    let service = fixture.service("web", json!({}), json!({"ports": twins})).await;
    fixture.until_served("web").await;
    fixture.wait_for_event("web", "EnsuredLoadBalancer", "amazonaws.com").await;
    let stamp = [
        OWNED.to_owned(),
        "kubernetes.io/service-name=default/web".into(),
        format!("sexton/cluster-uid={}", fixture.cluster_uid),
        format!("sexton/owner-uid={}", service["metadata"]["uid"].as_str().unwrap()),
    ];
    fixture
        .aws
        .all()
        .iter()
        .for_each(|id| assert_eq!(BTreeSet::from_iter(fixture.aws.tags(id)), stamp.clone().into(), "{id}"));
    assert_eq!(fixture.proxy.count("CreateTags") + fixture.proxy.count("AddTags"), 0, "tags come with the create");

    let (stopped, new) = (fixture.add_node("us-east-1a").await, fixture.add_node("us-east-1b").await);
    let excluded = json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": ""}}});
    fixture.patch("/api/v1/nodes", &fixture.nodes[0], excluded).await;
    fixture.delete("/api/v1/nodes", &fixture.nodes[1]).await;
    fixture.aws.ask("ec2:StopInstances", &[("InstanceId.1", &stopped)], "");
    let changes = json!({"ports": [{"port": 80}, ], "externalTrafficPolicy": "Local"});
    let changed = fixture.patch(SERVICES, "web", json!({"spec": changes})).await;
    let health = [changed["spec"]["healthCheckNodePort"].to_string()];
    fixture
        .until("it has followed", async |fixture| {
            fixture.serves("web", std::slice::from_ref(&new)).await
                && fixture.aws.ask("elb:DescribeTargetGroups", &[], "HealthCheckPort") == health
        })
        .await;

    // Its name does not tell, so only its tags lead to it.
    fixture.aws.target_group(&stamp.join(" "), None, None);
    fixture.delete(SERVICES, "web").await;
    fixture.until_gone(SERVICES, "web").await;
    assert_eq!(fixture.aws.all(), [].into());
    assert_eq!(fixture.proxy.count("CreateLoadBalancer"), 1);
    fixture.controller().stop().await;
}

#[tokio::test]
async fn source_ranges_are_in_force_before_any_listener_and_follow_changes() {
    let mut fixture = Fixture::start().await;
    fixture.run(&[]);
    fixture.service("web", json!({}), json!({"loadBalancerSourceRanges": ["10.2.3.4/16"]})).await;
    fixture.until_served("web").await;
    let group = fixture.aws.those("sg-").remove(0);
    assert_eq!(
        fixture.aws.ask("elb:DescribeLoadBalancers", &[], "member").iter().filter(|each| **each == group).count(),
        1
    );
    let writes = fixture.proxy.writes();
    let place = |action| writes.iter().position(|each| each == action).unwrap();
    assert!(place("AuthorizeSecurityGroupIngress") < place("CreateLoadBalancer"), "{writes:?}");

    // The first range is that of the rule for outgoing traffic.
    let ranges = |fixture: &Fixture| fixture.aws.ask("ec2:DescribeSecurityGroups", &[("GroupId.1", &group)], "cidrIp");
    assert_eq!(ranges(&fixture), ["0.0.0.0/0", "10.2.0.0/16"]);
    fixture.patch(SERVICES, "web", json!({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}})).await;
    fixture.until("the ranges have changed", async |fixture| ranges(fixture) == ["0.0.0.0/0", "192.0.2.0/24"]).await;
}

#[tokio::test]
async fn addresses_are_allocated_or_borrowed_and_a_typo_replaces_nothing() {
    let mut fixture = Fixture::start().await;
    let theirs = [fixture.aws.address(""), fixture.aws.address("")];
    fixture.run(&[]);
    fixture.service("web", json!({"sexton/elastic-ips": "allocate"}), json!({})).await;
    fixture.until_served("web").await;
    assert_eq!(fixture.aws.those("eipalloc-").len(), 4);
    assert_eq!(fixture.aws.ask("elb:DescribeLoadBalancers", &[], "Scheme"), ["internet-facing"]);

    let naming = |ids: &str| json!({"metadata": {"annotations": {"sexton/elastic-ips": ids}}});
    fixture.patch(SERVICES, "web", naming(&format!("{},eipalloc-0", theirs[0]))).await;
    fixture.wait_for_event("web", "SyncLoadBalancerFailed", "eipalloc-0 does not exist").await;
    let taken = [("AllocationId", &*theirs[1]), ("InstanceId", &fixture.nodes[0])];
    let association = fixture.aws.ask("ec2:AssociateAddress", &taken, "associationId").remove(0);
    fixture.patch(SERVICES, "web", naming(&theirs.join(","))).await;
    fixture.wait_for_event("web", "SyncLoadBalancerFailed", &format!("{} does not exist, is in use", theirs[1])).await;
    assert_eq!(fixture.proxy.count("DeleteLoadBalancer"), 0);
    fixture.aws.ask("ec2:DisassociateAddress", &[("AssociationId", &association)], "");
    fixture.until("ours are released", async |fixture| fixture.aws.those("eipalloc-").len() == 2).await;
    fixture.until_served("web").await;
    fixture.delete(SERVICES, "web").await;
    fixture.until_gone(SERVICES, "web").await;
    assert_eq!(fixture.aws.all(), theirs.clone().into());
    assert!(theirs.iter().all(|id| fixture.aws.tags(id).is_empty()));
}

#[tokio::test]
async fn a_refusal_or_a_failure_is_an_event_and_holds_up_no_other_service() {
    let mut fixture = Fixture::start().await;
    fixture.proxy.script(|call| match () {
        () if call.mentions("default/denied") => Fault::Refuse("UnauthorizedOperation"),
        () if call.mentions("default/clash") => Fault::Refuse("InvalidGroup.Duplicate"),
        () => Fault::Pass,
    });
    fixture.run(&[]);
    fixture.service("sticky", json!({}), json!({"sessionAffinity": "ClientIP"})).await;
    fixture.service("classless", json!({}), json!({"loadBalancerClass": null})).await;
    fixture.service("clash", json!({}), json!({})).await;
    fixture.service("denied", json!({}), json!({})).await;
    fixture.service("web", json!({}), json!({})).await;
    fixture.wait_for_event("clash", "SyncLoadBalancerFailed", "InvalidGroup.Duplicate").await;
    fixture.wait_for_event("sticky", "Refused", "sessionAffinity").await;
    fixture.wait_for_event("denied", "SyncLoadBalancerFailed", "UnauthorizedOperation").await;
    fixture.until_served("web").await;
    fixture.controller().until_metric("sexton_aws_failing_objects{controller=\"service\"", |count| count == 2.0).await;
    for name in ["sticky", "classless"] {
        assert!(fixture.get(SERVICES, name).await["metadata"]["finalizers"].is_null(), "{name}");
    }
}

#[tokio::test]
async fn a_service_stays_while_its_balancer_is_protected_or_a_part_is_in_use() {
    let mut fixture = Fixture::start().await;
    fixture.run(&[]);
    fixture.service("web", json!({}), json!({})).await;
    fixture.until_served("web").await;
    let (all, balancer) = (fixture.aws.all(), fixture.aws.those(":loadbalancer/").remove(0));
    let (group, nodes) = (fixture.aws.those("sg-").remove(0), fixture.aws.security_group(OWNED, "nodes", "-"));
    fixture.aws.admit("Ingress", &nodes, &group);
    fixture.aws.protect(&balancer, true);
    fixture.delete(SERVICES, "web").await;
    fixture.wait_for_event("web", "SyncLoadBalancerFailed", "deletion protection").await;
    assert!(fixture.aws.all().is_superset(&all));

    fixture
        .proxy
        .script(|call| if call.action() == "DeleteTargetGroup" { Fault::Refuse("ResourceInUse") } else { Fault::Pass });
    fixture.aws.protect(&balancer, false);
    fixture.wait_for_event("web", "Waiting", "ResourceInUse").await;
    assert_eq!(fixture.aws.those("sg-"), std::slice::from_ref(&nodes));
    assert!(!fixture.get(SERVICES, "web").await.is_null());
    fixture.proxy.script(|_| Fault::Pass);
    fixture.until_gone(SERVICES, "web").await;
    assert_eq!(fixture.aws.all(), [nodes].into());
}

#[tokio::test]
async fn what_changed_while_it_was_down_is_cleaned_up_and_nothing_else() {
    let mut fixture = Fixture::start().await;
    fixture.run(&[]);
    for name in ["deleted", "demoted", "forced"] {
        fixture.service(name, json!({"sexton/elastic-ips": "allocate"}), json!({})).await;
        fixture.wait_for_event(name, "EnsuredLoadBalancer", "amazonaws.com").await;
    }
    fixture.kill();
    fixture.patch(SERVICES, "demoted", json!({"spec": {"type": "ClusterIP"}})).await;
    fixture.patch(SERVICES, "forced", json!({"metadata": {"finalizers": null}})).await;
    fixture.delete(SERVICES, "forced").await;
    fixture.delete(SERVICES, "deleted").await;
    let stamp = |cluster: &str| format!("{OWNED} sexton/cluster-uid={cluster} sexton/owner-uid=gone");
    let ours = stamp(&fixture.cluster_uid);
    let kept = [
        fixture.aws.volume(&ours),
        fixture.aws.address(&stamp("namesake")),
        fixture.aws.balancer(&crate::support::provider("gone"), None),
    ];

    fixture.run(&["--sweep-period=1s"]);
    fixture.until("only the rest is left", async |fixture| fixture.aws.all() == kept.clone().into()).await;
    fixture.until_gone(SERVICES, "deleted").await;
    fixture.wait_for_event("demoted", "DeletedLoadBalancer", "Nothing").await;
    fixture
        .controller()
        .until_metric("sexton_aws_swept_resources{kind=\"volume\",verdict=\"leaked\"", |count| count == 1.0)
        .await;
    fixture.aws.address(&ours);
    fixture
        .until("the next sweep has found what showed late", async |fixture| fixture.aws.all() == kept.clone().into())
        .await;
}

#[tokio::test]
async fn unusable_flags_are_named() {
    let fixture = Fixture::start().await;
    let subnets =
        |list: &[&String]| format!("--subnets={}", list.iter().map(|id| &***id).collect::<Vec<_>>().join(","));
    let (far, near) = (fixture.aws.in_new_network().subnets, &fixture.aws.subnets);
    let table = [
        ("--controllers=*".into(), 1, "need --subnets"),
        ("--controllers=route".into(), 1, "unknown controller"),
        ("--cluster-name=*".into(), 2, "letters, digits"),
        ("--subnets=subnet-0".into(), 1, "InvalidSubnetID.NotFound"),
        (subnets(&[&near[0], &far[0]]), 1, "a zone of their own"),
        (subnets(&[&near[0], &far[1]]), 1, "one VPC"),
    ];
    for (flag, status, words) in table {
        let output =
            fixture.command("run").args(["run", "--cluster-name=lab", "--http-address=", &flag]).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && log.contains(words), "{flag}: {log}");
    }
}
