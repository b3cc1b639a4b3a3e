//! `sweep` deletes leaks, and holds whatever it has a doubt about.

use std::collections::BTreeSet;

use serde_json::json;
use sexton_cloud_e2e::Call;
use sexton_e2e::{LONG_TIMEOUT, wait_within};

use crate::support::{Fault, Fixture, OWNED, SERVICES, provider};

const DELETE: &str = "sweep --delete --min-age=0s";
const MANAGED: &str = "[k8s] Managed SecurityGroup for LoadBalancer";

#[tokio::test]
async fn leaks_go_in_order_and_everything_else_stays() {
    let fixture = Fixture::start().await;
    let (aws, gone) = (&fixture.aws, &provider("gone"));
    fixture.service("live", json!({}), json!({"loadBalancerClass": null})).await;
    let stack = |name: &str| format!("elbv2.k8s.aws/cluster=lab service.k8s.aws/stack=default/{name}");
    let managed = |name| aws.security_group(OWNED, name, MANAGED);
    let (nodes, stranger, stopped) = (aws.security_group(OWNED, "nodes", "-"), aws.instance(""), aws.instance(""));

    let (guard, [classic, classic_guard]) = (managed("leaked"), aws.classic("gone"));
    let balancer = aws.balancer(gone, Some(&guard));
    let stale = [("LoadBalancerName", &*classic), ("Instances.member.1.InstanceId", &stopped)];
    aws.ask("classic:RegisterInstancesWithLoadBalancer", &stale, "");
    aws.admit("Ingress", &nodes, &guard);
    aws.admit("Egress", &nodes, &classic_guard);
    let leaks = BTreeSet::from([
        aws.target_group(gone, Some(&balancer), Some(&fixture.nodes[0])),
        aws.target_group(gone, None, Some(&stopped)),
        aws.target_group(&stack("gone"), None, None),
        managed("unused"),
        balancer,
        guard,
        classic,
        classic_guard,
    ]);

    aws.ask("ec2:StopInstances", &[("InstanceId.1", &stopped)], "");

    let in_use = managed("in-use");
    aws.admit("Ingress", &nodes, &in_use);
    let live = BTreeSet::from([
        aws.balancer(&stack("live"), Some(&in_use)),
        aws.target_group(&provider("live"), None, None),
        in_use.clone(),
    ]);

    let (foreign, locked, borrowed) = (aws.balancer(gone, None), aws.balancer(gone, None), managed("borrowed"));
    aws.protect(&locked, true);
    aws.ask("ec2:CreateNetworkInterface", &[("SubnetId", &aws.subnets[0]), ("SecurityGroupId.1", &borrowed)], "");
    let held = BTreeSet::from([
        aws.target_group(gone, Some(&foreign), Some(&stranger)),
        aws.target_group(gone, Some(&locked), None),
        aws.target_group(gone, Some(&aws.balancer("", None)), None),
        aws.target_group(&stack("gone"), None, Some("10.1.0.9")),
        aws.in_new_network().balancer(gone, None),
        aws.address(&format!("{OWNED} sexton/cluster-uid=namesake sexton/owner-uid=gone")),
        foreign,
        locked,
        borrowed,
    ]);
    let (volume, before) = (aws.volume(&format!("{OWNED} CSIVolumeName=pvc-gone")), aws.all());

    fixture.proxy.state().is_paging = true;
    let report = fixture.report("sweep --min-age=0s --fail-on-leak");
    assert_eq!((report.those("live"), report.those("held")), (live, held));
    assert_eq!((report.status, report.those("leaked")), (3, &leaks | &[volume.clone()].into()));
    assert_eq!(fixture.proxy.writes(), [""; 0]);

    fixture.proxy.state().is_paging = false;
    let report = fixture.report(DELETE);
    assert_eq!((report.status, report.those("deleted"), report.those("leaked")), (0, leaks.clone(), [volume].into()));
    assert_eq!(&before - &aws.all(), leaks);
    assert_eq!(aws.ask("ec2:DescribeSecurityGroups", &[("GroupId.1", &nodes)], "groupId"), [nodes.clone(), in_use]);
    let mut order = fixture.proxy.writes();
    order.retain(|action| action.starts_with("Delete"));
    order.dedup();
    assert_eq!(order, ["DeleteLoadBalancer", "DeleteTargetGroup", "DeleteSecurityGroup"]);
}

#[tokio::test]
async fn what_has_no_creation_time_ages_from_when_it_was_first_seen() {
    let fixture = Fixture::start().await;
    let ours = format!("{OWNED} sexton/cluster-uid={} sexton/owner-uid=gone", fixture.cluster_uid);
    let aws = &fixture.aws;
    let undated = BTreeSet::from([
        aws.target_group(&provider("gone"), None, None),
        aws.security_group(OWNED, "a", MANAGED),
        aws.address(&ours),
    ]);
    let report = fixture.report("sweep --fail-on-leak");
    assert_eq!((report.status, report.those("leaked")), (3, undated.clone()));
    assert_eq!(fixture.proxy.writes(), [""; 0]);

    let report = fixture.report("sweep --delete");
    assert_eq!((report.those("held"), report.those("deleted")), (undated.clone(), [].into()));
    let tags = || {
        undated
            .iter()
            .flat_map(|id| aws.tags(id))
            .filter(|tag| tag.starts_with("sexton/first-seen=20"))
            .collect::<Vec<_>>()
    };
    let first = tags();
    assert_eq!(fixture.report("sweep --delete").those("held"), undated);
    assert_eq!((first.len(), tags()), (3, first));
    assert_eq!(fixture.report("sweep --delete --min-age=1ms").those("deleted"), undated);
}

#[tokio::test]
async fn a_date_is_erased_when_the_owner_returns_and_a_new_cluster_waits_for_its_owners() {
    let fixture = Fixture::start().await;
    let dated = format!("{} sexton/first-seen=2020-01-01T00:00:00Z", provider("web"));
    let group = fixture.aws.target_group(&dated, None, None);
    fixture.report("sweep --delete").assert_has(&[(&group, "held", "the cluster is younger than --min-age")]);
    fixture.service("web", json!({}), json!({"loadBalancerClass": null})).await;
    fixture.report("sweep --delete").assert_has(&[(&group, "live", "")]);
    assert!(!fixture.aws.tags(&group).concat().contains("2020"));
}

#[tokio::test]
async fn a_failed_read_or_a_wrong_cluster_deletes_nothing() {
    let fixture = Fixture::start().await;
    fixture.aws.target_group(
        &provider("gone"),
        Some(&fixture.aws.balancer(&provider("gone"), None)),
        Some(&fixture.nodes[0]),
    );
    fixture.aws.classic("gone");
    assert_eq!(fixture.report("sweep --min-age=0s").those("leaked").len(), 4);
    let reads = fixture.proxy.state().calls.len();
    for failing in 1..=reads {
        let mut calls = 0;
        fixture.proxy.script(move |_| {
            if (calls += 1, calls).1 == failing { Fault::Refuse("AccessDenied") } else { Fault::Pass }
        });
        fixture.report(DELETE).assert_refused("AccessDenied");
    }
    fixture.proxy.script(|_| Fault::Pass);

    let kinds = ["services", "nodes", "persistentvolumes", "persistentvolumeclaims", "ingresses"];
    for kind in kinds {
        let readable: Vec<_> = kinds.into_iter().filter(|each| *each != kind).chain(["namespaces"]).collect();
        let (metadata, rbac) = (json!({"name": kind}), "/apis/rbac.authorization.k8s.io/v1");
        let rule = json!({"apiGroups": ["*"], "resources": readable, "verbs": ["get", "list"]});
        fixture.api.create(&format!("{rbac}/clusterroles"), json!({"metadata": metadata, "rules": [rule]})).await;
        let binding = json!({"metadata": metadata, "roleRef": {"kind": "ClusterRole", "name": kind}, "subjects": [{"kind": "User", "name": kind}]});
        fixture.api.create(&format!("{rbac}/clusterrolebindings"), binding).await;
        let user = fixture.cluster.user(kind, &[]).await.unwrap();
        let sweep = format!("{DELETE} --kubeconfig={}", user.kubeconfig().display());
        wait_within(LONG_TIMEOUT, "the list is refused", async || {
            fixture.report(&sweep).log.contains(&format!("cannot list {kind}"))
        })
        .await;
    }
    for node in &fixture.nodes {
        fixture.aws.ask("ec2:DeleteTags", &[("ResourceId.1", node), ("Tag.1.Key", "kubernetes.io/cluster/lab")], "");
    }
    fixture.report(DELETE).assert_refused("no node of this cluster");
    fixture.cluster.api_server().stop();
    fixture.report(DELETE).assert_refused("cannot read");
    assert_eq!(fixture.proxy.writes(), [""; 0]);
}

#[tokio::test]
async fn an_owner_that_appears_at_the_last_moment_keeps_its_resources() {
    let fixture = Fixture::start().await;
    let tags = "elbv2.k8s.aws/cluster=lab service.k8s.aws/stack=default/back";
    let balancer = fixture.aws.balancer(tags, None);
    let group = fixture.aws.target_group(&provider("gone"), Some(&balancer), None);
    let mut kubectl = std::process::Command::new(fixture.cluster.kubectl());
    kubectl.env_clear().env("HOME", fixture.cluster.folder()).env("KUBECONFIG", fixture.cluster.kubeconfig());
    kubectl.args(["create", "service", "loadbalancer", "back", "--tcp=80"]);
    // By this call the cluster has been listed.
    fixture.proxy.script(move |call| {
        assert!(call.action() != "DescribeLoadBalancerAttributes" || kubectl.output().unwrap().status.success());
        Fault::Pass
    });
    assert_eq!(fixture.report(DELETE).verdicts(), [(balancer, "live".into()), (group, "held".into())].into());
    assert!(!fixture.get(SERVICES, "back").await.is_null() && fixture.proxy.writes().is_empty());
}
