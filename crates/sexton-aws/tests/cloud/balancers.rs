//! Services get what they ask for, follow changes, and leave nothing.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{Fate, OWNED, SERVICES, World};

#[tokio::test]
async fn a_balancer_follows_ports_and_nodes_and_goes_with_its_service() {
    let mut world = World::start().await;
    world.run(&[]);
    let twins =
        json!([{"name": "t", "port": 53}, {"name": "u", "port": 53, "protocol": "UDP"}, {"name": "w", "port": 80}]);
    let service = world.service("web", json!({}), json!({"ports": twins})).await;
    world.until_served("web").await;
    world.told("web", "EnsuredLoadBalancer", "amazonaws.com").await;
    let stamp = [
        OWNED.to_owned(),
        "kubernetes.io/service-name=default/web".into(),
        format!("sexton/cluster-uid={}", world.cluster_uid().await),
        format!("sexton/owner-uid={}", service["metadata"]["uid"].as_str().unwrap()),
    ];
    world
        .aws
        .all()
        .iter()
        .for_each(|id| assert_eq!(BTreeSet::from_iter(world.aws.tags(id)), stamp.clone().into(), "{id}"));
    assert_eq!(world.proxy.count("CreateTags") + world.proxy.count("AddTags"), 0, "tags come with the create");

    let (stopped, new) = (world.add_node("us-east-1a").await, world.add_node("us-east-1b").await);
    let excluded = json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": ""}}});
    world.patch("/api/v1/nodes", &world.nodes[0], excluded).await;
    world.delete("/api/v1/nodes", &world.nodes[1]).await;
    world.aws.ask("ec2:StopInstances", &[("InstanceId.1", &stopped)], "");
    let changes = json!({"ports": [{"port": 80}, ], "externalTrafficPolicy": "Local"});
    let changed = world.patch(SERVICES, "web", json!({"spec": changes})).await;
    let health = [changed["spec"]["healthCheckNodePort"].to_string()];
    world
        .until("it has followed", async |world| {
            world.serves("web", std::slice::from_ref(&new)).await
                && world.aws.ask("elb:DescribeTargetGroups", &[], "HealthCheckPort") == health
        })
        .await;

    // Its name does not tell, so only its tags lead to it.
    world.aws.target_group(&stamp.join(" "), None, None);
    world.delete(SERVICES, "web").await;
    world.until_gone(SERVICES, "web").await;
    assert_eq!(world.aws.all(), [].into());
    assert_eq!(world.proxy.count("CreateLoadBalancer"), 1);
    world.controller().stop().await;
}

#[tokio::test]
async fn source_ranges_are_in_force_before_any_listener_and_follow_changes() {
    let mut world = World::start().await;
    world.run(&[]);
    world.service("web", json!({}), json!({"loadBalancerSourceRanges": ["10.2.3.4/16"]})).await;
    world.until_served("web").await;
    let group = world.aws.those("sg-").remove(0);
    assert_eq!(
        world.aws.ask("elb:DescribeLoadBalancers", &[], "member").iter().filter(|each| **each == group).count(),
        1
    );
    let writes = world.proxy.writes();
    let place = |action| writes.iter().position(|each| each == action).unwrap();
    assert!(place("AuthorizeSecurityGroupIngress") < place("CreateLoadBalancer"), "{writes:?}");

    // The first range is that of the rule for outgoing traffic.
    let ranges = |world: &World| world.aws.ask("ec2:DescribeSecurityGroups", &[("GroupId.1", &group)], "cidrIp");
    assert_eq!(ranges(&world), ["0.0.0.0/0", "10.2.0.0/16"]);
    world.patch(SERVICES, "web", json!({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}})).await;
    world.until("the ranges have changed", async |world| ranges(world) == ["0.0.0.0/0", "192.0.2.0/24"]).await;
}

#[tokio::test]
async fn addresses_are_allocated_or_borrowed_and_a_typo_replaces_nothing() {
    let mut world = World::start().await;
    let theirs = [world.aws.address(""), world.aws.address("")];
    world.run(&[]);
    world.service("web", json!({"sexton/elastic-ips": "allocate"}), json!({})).await;
    world.until_served("web").await;
    assert_eq!(world.aws.those("eipalloc-").len(), 4);
    assert_eq!(world.aws.ask("elb:DescribeLoadBalancers", &[], "Scheme"), ["internet-facing"]);

    let naming = |ids: &str| json!({"metadata": {"annotations": {"sexton/elastic-ips": ids}}});
    world.patch(SERVICES, "web", naming(&format!("{},eipalloc-0", theirs[0]))).await;
    world.told("web", "SyncLoadBalancerFailed", "eipalloc-0 does not exist").await;
    let taken = [("AllocationId", &*theirs[1]), ("InstanceId", &world.nodes[0])];
    let association = world.aws.ask("ec2:AssociateAddress", &taken, "associationId").remove(0);
    world.patch(SERVICES, "web", naming(&theirs.join(","))).await;
    world.told("web", "SyncLoadBalancerFailed", &format!("{} does not exist, is in use", theirs[1])).await;
    assert_eq!(world.proxy.count("DeleteLoadBalancer"), 0);
    world.aws.ask("ec2:DisassociateAddress", &[("AssociationId", &association)], "");
    world.until("ours are released", async |world| world.aws.those("eipalloc-").len() == 2).await;
    world.until_served("web").await;
    world.delete(SERVICES, "web").await;
    world.until_gone(SERVICES, "web").await;
    assert_eq!(world.aws.all(), theirs.clone().into());
    assert!(theirs.iter().all(|id| world.aws.tags(id).is_empty()));
}

#[tokio::test]
async fn a_refusal_or_a_failure_is_an_event_and_holds_up_no_other_service() {
    let mut world = World::start().await;
    world.proxy.script(|call| match () {
        () if call.mentions("default/denied") => Fate::Refuse("UnauthorizedOperation"),
        () if call.mentions("default/clash") => Fate::Refuse("InvalidGroup.Duplicate"),
        () => Fate::Pass,
    });
    world.run(&[]);
    world.service("sticky", json!({}), json!({"sessionAffinity": "ClientIP"})).await;
    world.service("classless", json!({}), json!({"loadBalancerClass": null})).await;
    world.service("clash", json!({}), json!({})).await;
    world.service("denied", json!({}), json!({})).await;
    world.service("web", json!({}), json!({})).await;
    world.told("clash", "SyncLoadBalancerFailed", "InvalidGroup.Duplicate").await;
    world.told("sticky", "Refused", "sessionAffinity").await;
    world.told("denied", "SyncLoadBalancerFailed", "UnauthorizedOperation").await;
    world.until_served("web").await;
    world.controller().until_metric("sexton_aws_failing_objects{controller=\"service\"", |count| count == 2.0).await;
    for name in ["sticky", "classless"] {
        assert!(world.get(SERVICES, name).await["metadata"]["finalizers"].is_null(), "{name}");
    }
}

#[tokio::test]
async fn a_service_stays_while_its_balancer_is_protected_or_a_part_is_in_use() {
    let mut world = World::start().await;
    world.run(&[]);
    world.service("web", json!({}), json!({})).await;
    world.until_served("web").await;
    let (all, balancer) = (world.aws.all(), world.aws.those(":loadbalancer/").remove(0));
    let (group, nodes) = (world.aws.those("sg-").remove(0), world.aws.security_group(OWNED, "nodes", "-"));
    world.aws.admit("Ingress", &nodes, &group);
    world.aws.protect(&balancer, true);
    world.delete(SERVICES, "web").await;
    world.told("web", "SyncLoadBalancerFailed", "deletion protection").await;
    assert!(world.aws.all().is_superset(&all));

    world
        .proxy
        .script(|call| if call.action() == "DeleteTargetGroup" { Fate::Refuse("ResourceInUse") } else { Fate::Pass });
    world.aws.protect(&balancer, false);
    world.told("web", "Waiting", "ResourceInUse").await;
    assert_eq!(world.aws.those("sg-"), std::slice::from_ref(&nodes));
    assert!(!world.get(SERVICES, "web").await.is_null());
    world.proxy.script(|_| Fate::Pass);
    world.until_gone(SERVICES, "web").await;
    assert_eq!(world.aws.all(), [nodes].into());
}

#[tokio::test]
async fn what_changed_while_it_was_down_is_cleaned_up_and_nothing_else() {
    let mut world = World::start().await;
    world.run(&[]);
    for name in ["deleted", "demoted", "forced"] {
        world.service(name, json!({"sexton/elastic-ips": "allocate"}), json!({})).await;
        world.told(name, "EnsuredLoadBalancer", "amazonaws.com").await;
    }
    world.kill();
    world.patch(SERVICES, "demoted", json!({"spec": {"type": "ClusterIP"}})).await;
    world.patch(SERVICES, "forced", json!({"metadata": {"finalizers": null}})).await;
    world.delete(SERVICES, "forced").await;
    world.delete(SERVICES, "deleted").await;
    let stamp = |cluster: &str| format!("{OWNED} sexton/cluster-uid={cluster} sexton/owner-uid=gone");
    let ours = stamp(&world.cluster_uid().await);
    let kept = [
        world.aws.volume(&ours),
        world.aws.address(&stamp("namesake")),
        world.aws.balancer(&crate::support::provider("gone"), None),
    ];

    world.run(&["--sweep-period=1s"]);
    world.until("only the rest is left", async |world| world.aws.all() == kept.clone().into()).await;
    world.until_gone(SERVICES, "deleted").await;
    world.told("demoted", "DeletedLoadBalancer", "Nothing").await;
    world
        .controller()
        .until_metric("sexton_aws_swept_resources{kind=\"volume\",verdict=\"leaked\"", |count| count == 1.0)
        .await;
    world.aws.address(&ours);
    world
        .until("the next sweep has found what showed late", async |world| world.aws.all() == kept.clone().into())
        .await;
}

#[tokio::test]
async fn unusable_flags_are_named() {
    let world = World::start().await;
    let subnets =
        |list: &[&String]| format!("--subnets={}", list.iter().map(|id| &***id).collect::<Vec<_>>().join(","));
    let (far, near) = (world.aws.in_new_network().subnets, &world.aws.subnets);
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
            world.command("run").args(["run", "--cluster-name=lab", "--http-address=", &flag]).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && log.contains(words), "{flag}: {log}");
    }
}
