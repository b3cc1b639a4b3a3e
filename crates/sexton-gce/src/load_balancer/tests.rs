use serde_json::{Value, json};
use sexton_cloud::decide::from_json;

use super::*;

fn planner() -> PassthroughPlanner {
    PassthroughPlanner {
        project: "p".into(),
        network: Link::new("host", "global", "networks", "vpc"),
        subnet: Link::new("host", "regions/r", "subnetworks", "nodes"),
        node_tags: vec!["node".into()],
    }
}

/// Carries out plans until none is left, and returns the steps of each, as a verb and a collection.
fn settle(stack: &mut Stack, service: Value, targets: &[&str]) -> Vec<String> {
    let service = from_json(json!({"spec": {"ports": [{"port": 80, "nodePort": 30080}]}}), service);
    let (spec, targets) = (&planner().spec(&service).unwrap(), &targets.iter().map(ToString::to_string).collect());
    let mut rounds = Vec::new();
    loop {
        let plan = planner().plan_ensure(&Desired { name: "lb", spec, targets, published: Some("10.0.0.1") }, stack);
        if plan.writes.is_empty() {
            return rounds;
        }
        let mut steps = Vec::from_iter(plan.writes.into_iter().map(|step| carry_out(stack, step)));
        steps.dedup();
        rounds.push(steps.join(" "));
    }
}

fn carry_out(stack: &mut Stack, step: Step) -> String {
    let (verb, link) = match &step {
        Step::Insert(item) => ("+", &item.link),
        Step::Patch(item) => ("~", &item.link),
        Step::Delete(item) => ("-", &item.link),
        Step::Attach { group, .. } | Step::Detach { group, .. } => ("=", group),
    };
    let (said, position) =
        (format!("{verb}{}", kind_of(link)), stack.parts.iter().position(|part| part.item.link == *link));
    match (step, position) {
        (Step::Insert(mut item), None) => {
            item.fields["address"] = "10.0.0.1".into();
            stack.parts.push(item.into());
        }
        (Step::Patch(item), Some(at)) => stack.parts[at].item = item,
        (Step::Delete(_), Some(at)) => drop(stack.parts.remove(at)),
        (Step::Attach { servers, .. }, Some(at)) => stack.parts[at].servers.extend(servers),
        (Step::Detach { servers, .. }, Some(at)) => stack.parts[at].servers.retain(|server| !servers.contains(server)),
        impossible => panic!("{impossible:?}"),
    }
    said
}

#[test]
fn each_change_is_made_in_an_order_that_opens_nothing_early() {
    let first =
        ["+address +endpoint-group +health-check", "+firewall +backend-service =endpoint-group", "+forwarding-rule"];
    let public = json!({"metadata": {"annotations": {"sexton/scheme": "internet-facing"}}});
    let table: [(Value, &[&str], &[&str]); 6] = [
        (json!({}), &["p/a/one"], &[]),
        (json!({"spec": {"loadBalancerSourceRanges": ["10.0.0.0/8"]}}), &["p/a/one"], &["~firewall"]),
        (
            json!({"spec": {"ports": [{"port": 81, "nodePort": 30080}]}}),
            &["p/a/one"],
            &["-forwarding-rule", "~firewall", "+forwarding-rule"],
        ),
        (
            json!({"spec": {"healthCheckNodePort": 31000}}),
            &["p/a/one"],
            &["~firewall +health-check", "~backend-service", "-health-check"],
        ),
        (json!({}), &["p/b/two"], &["+endpoint-group", "~backend-service =endpoint-group", "-endpoint-group"]),
        (
            public,
            &["p/a/one"],
            &["-forwarding-rule", "-backend-service", "+address +backend-service", "+forwarding-rule", "-address"],
        ),
    ];
    for (change, targets, expected) in table {
        let mut stack = Stack::default();
        assert_eq!(settle(&mut stack, json!({}), &["p/a/one"]), first);
        assert_eq!(settle(&mut stack, change.clone(), targets), expected, "{change}");
    }
}

#[test]
fn more_than_five_ports_take_a_range_and_the_firewall_admits_only_those() {
    let ports = Vec::from_iter((1..=6).map(|number| json!({"port": number * 10, "nodePort": 30000})));
    for (scheme, field, value) in
        [("internal", "allPorts", json!(true)), ("internet-facing", "portRange", json!("10-60"))]
    {
        let mut stack = Stack::default();
        settle(
            &mut stack,
            json!({"metadata": {"annotations": {"sexton/scheme": scheme}}, "spec": {"ports": ports}}),
            &[],
        );
        assert_eq!(stack.parts.last().unwrap().item.fields[field], value);
        let firewall =
            &stack.parts.iter().find(|part| part.id == "projects/host/global/firewalls/lb-clients").unwrap().item;
        assert_eq!(firewall.texts("/allowed/0/ports").count(), 6);
    }
}

#[test]
fn nothing_is_finished_while_an_operation_is_and_a_borrowed_address_stays() {
    assert!(!PassthroughPlanner::plan_delete(&Stack { parts: Vec::new(), is_busy: true }).is_done());
    let address =
        json!({"selfLink": "projects/p/regions/r/addresses/lb", "users": ["projects/p/zones/a/instances/theirs"]});
    let stack = Stack { parts: vec![Item::new(address).unwrap().into()], is_busy: false };
    assert!(PassthroughPlanner::plan_delete(&stack).is_done());
}
