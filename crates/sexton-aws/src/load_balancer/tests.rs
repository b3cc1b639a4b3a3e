use serde_json::{Value, json};
use sexton_cloud::decide::from_json;
use sexton_cloud::decide::service::name_for;

use super::steps::{plan_delete, plan_ensure};
use super::*;
use crate::profile::LOAD_BALANCER;

fn spec(changes: Value) -> Result<LoadBalancerSpec, String> {
    LoadBalancerSpec::from_service(
        &from_json(json!({"metadata": {}, "spec": {"ports": [{"port": 80, "nodePort": 30080}]}}), changes),
        2,
    )
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn tcp_and_udp_ports(udp_node_port: i32) -> Value {
    let udp = json!({"port": 53, "nodePort": udp_node_port, "protocol": "UDP"});
    json!({"spec": {"ports": [{"port": 53, "nodePort": 30053}, udp]}})
}

#[test]
fn names_never_change() {
    let name = name_for("6f0c1d0e-0000-4000-8000-000000000001");
    let backend = Backend { protocol: Protocol::Tcp, node_port: 30080, health_port: None };
    assert_eq!(backend.target_group_name(&name), "sexton-9ada160055dc1999-5d4c9142");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let both = json!({"sexton/scheme": "internal", "sexton/elastic-ips": "allocate"});
    let many: Vec<Value> = (1..=51).map(|port| json!({"port": port, "nodePort": 30000 + port})).collect();
    let table = [
        (annotated("sexton/scheme", "public"), "must be internal or internet-facing"),
        (annotated("sexton/schema", "internal"), "sexton/schema is not supported"),
        (annotated("service.beta.kubernetes.io/aws-load-balancer-ssl-cert", "x"), "ssl-cert is not supported"),
        (annotated("sexton/elastic-ips", ""), "list of allocation ids"),
        (annotated("sexton/elastic-ips", "eipalloc-*,eipalloc-2"), "list of allocation ids"),
        (annotated("sexton/elastic-ips", "eipalloc-1"), "each of the 2 subnets"),
        (annotated("sexton/elastic-ips", "eipalloc-1,eipalloc-1"), "each of the 2 subnets"),
        (json!({"metadata": {"annotations": both}}), "internal load balancer cannot"),
        (json!({"spec": {"loadBalancerIP": "10.0.0.1"}}), "loadBalancerIP"),
        (json!({"spec": {"ipFamilies": ["IPv4", "IPv6"]}}), "only IPv4"),
        (json!({"spec": {"sessionAffinity": "ClientIP"}}), "sessionAffinity"),
        (json!({"spec": {"loadBalancerSourceRanges": ["10.0.0.0/33"]}}), "not a CIDR"),
        (json!({"spec": {"ports": [{"port": 80}]}}), "no node port"),
        (json!({"spec": {"ports": [{"port": 80, "nodePort": 1, "protocol": "SCTP"}]}}), "SCTP"),
        (json!({"spec": {"ports": many}}), "51 ports"),
        (tcp_and_udp_ports(30054), "share one node port"),
    ];
    for (changes, words) in table {
        let outcome = spec(changes);
        assert!(outcome.as_ref().is_err_and(|reason| reason.contains(words)), "{words}: {outcome:?}");
    }
}

#[test]
fn source_ranges_become_ingress_rules() {
    let listed = |ranges: Value| json!({"spec": {"loadBalancerSourceRanges": ranges}});
    let table = [
        (json!({}), &["tcp 0.0.0.0/0"][..]),
        (listed(json!([" 10.1.2.3/16 ", "::/0"])), &["tcp 10.1.0.0/16"]),
        (listed(json!(["::/0"])), &[]),
        (
            annotated("service.beta.kubernetes.io/load-balancer-source-ranges", "1.1.1.1/32, 2.0.0.0/8"),
            &["tcp 1.1.1.1/32", "tcp 2.0.0.0/8"],
        ),
        (tcp_and_udp_ports(30053), &["tcp 0.0.0.0/0", "udp 0.0.0.0/0"]),
    ];
    for (changes, expected) in table {
        let ingress_rules = spec(changes).unwrap().ingress_rules;
        assert_eq!(
            ingress_rules.iter().map(|each| format!("{} {}", each.ip_protocol, each.cidr)).collect::<Vec<_>>(),
            expected
        );
    }
}

/// The resources of a default Service once it is reconciled.
fn reconciled() -> Stack {
    let spec = spec(json!({})).unwrap();
    let listener = Listener { id: "listener".into(), port: 80, protocol: "TCP".into(), target_group: "group".into() };
    let load_balancer = LoadBalancer {
        id: "balancer".into(),
        hostname: "host".into(),
        security_groups: vec!["security-group".into()],
        listeners: vec![listener],
        ..LoadBalancer::default()
    };
    Stack {
        load_balancers: vec![load_balancer],
        target_groups: vec![TargetGroup {
            id: "group".into(),
            name: spec.backends[&80].target_group_name("n"),
            instances: ["node".into()].into(),
            has_slow_checks: false,
        }],
        security_groups: vec![SecurityGroup { id: "security-group".into(), ingress_rules: spec.ingress_rules }],
        ..Stack::default()
    }
}

fn summary(plan: Plan<Step>) -> String {
    let word = |step: &Step| match step {
        Step::Delete(_, id) => format!("-{id}"),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    };
    let rest = [plan.publish.map(|_| "UpdateStatus".into()), plan.failure.map(|_| "Fail".into())];
    plan.writes.iter().map(word).chain(rest.into_iter().flatten()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_step_waits_for_what_it_needs() {
    let (plain, allocate) = (|| json!({}), || annotated("sexton/elastic-ips", "allocate"));
    let supplied = || annotated("sexton/elastic-ips", "eipalloc-1,eipalloc-2");
    let ports = |ports: Value| json!({"spec": {"ports": ports}});
    type Row = (Value, fn(&mut Stack), &'static str);
    let table: [Row; 21] = [
        (plain(), |_| {}, ""),
        (plain(), |stack| stack.target_groups[0].has_slow_checks = true, "SpeedUpHealthChecks"),
        (plain(), |stack| *stack = Stack::default(), "CreateSecurityGroup CreateTargetGroup"),
        (plain(), |stack| stack.load_balancers.clear(), "CreateLoadBalancer"),
        (plain(), |stack| stack.load_balancers[0].listeners.clear(), "CreateListener"),
        (plain(), |stack| stack.load_balancers[0].hostname = "new".into(), "UpdateStatus"),
        (plain(), |stack| stack.load_balancers[0].security_groups.push("wide".into()), "SetSecurityGroups"),
        (plain(), |stack| stack.load_balancers[0].has_failed = true, "-balancer"),
        (
            plain(),
            |stack| stack.target_groups[0].instances = ["old".into()].into(),
            "RegisterTargets DeregisterTargets",
        ),
        (
            plain(),
            |stack| {
                (stack.load_balancers[0].listeners[0].target_group, stack.target_groups[0].instances) =
                    ("old".into(), [].into())
            },
            "RegisterTargets",
        ),
        (plain(), |stack| stack.addresses.push("spare".into()), "-spare"),
        (
            plain(),
            |stack| stack.load_balancers.push(LoadBalancer { id: "a-twin".into(), ..LoadBalancer::default() }),
            "-a-twin",
        ),
        (
            json!({"spec": {"loadBalancerSourceRanges": ["10.0.0.0/8"]}}),
            |stack| stack.load_balancers[0].listeners.clear(),
            "AuthorizeIngress RevokeIngress",
        ),
        (ports(json!([{"port": 80, "nodePort": 30081}])), |_| {}, "CreateTargetGroup"),
        (plain(), |stack| stack.load_balancers[0].listeners[0].target_group = "old".into(), "ModifyListener"),
        (plain(), |stack| stack.load_balancers[0].listeners[0].port = 81, "DeleteListener CreateListener"),
        (plain(), |stack| stack.load_balancers[0].listeners[0].protocol = "UDP".into(), "DeleteListener"),
        (allocate(), |stack| stack.addresses.push("one".into()), "AllocateAddress"),
        (allocate(), |stack| stack.addresses = vec!["one".into(), "two".into()], "-balancer"),
        // The addresses are not visible yet, which is no reason to replace their balancer.
        (
            allocate(),
            |stack| (stack.load_balancers[0].allocated, stack.load_balancers[0].internet_facing) = (true, true),
            "",
        ),
        (supplied(), |stack| stack.supplied = ["eipalloc-1".into()].into(), "Fail"),
    ];
    for (row, (changes, change, expected)) in table.into_iter().enumerate() {
        let mut stack = reconciled();
        change(&mut stack);
        let (spec, nodes) = (&spec(changes).unwrap(), &["node".into()].into());
        let desired = Desired { name: "n", spec, targets: nodes, published: Some("host") };
        assert_eq!(summary(plan_ensure(&desired, &stack, 2)), expected, "row {row}");
    }
}

#[test]
fn parts_go_after_their_balancer_and_without_it() {
    let mut stack = reconciled();
    stack.addresses.push("address".into());
    assert_eq!(plan_delete(&stack), [Step::Delete(LOAD_BALANCER, "balancer".into())]);
    stack.load_balancers.clear();
    assert_eq!(summary(plan_delete(&stack).into()), "-group -security-group -address");
}
