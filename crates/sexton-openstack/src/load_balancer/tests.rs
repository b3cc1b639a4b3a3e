use serde_json::{Value, json};
use sexton_cloud::decide::from_json;

use super::*;

fn spec(provider: Option<&str>, changes: Value) -> Result<LoadBalancerSpec, String> {
    let planner = OctaviaPlanner {
        floating_network: provider.is_none().then(|| "public".into()),
        provider: provider.map(Into::into),
        ..OctaviaPlanner::default()
    };
    planner.spec(&from_json(json!({"metadata": {}, "spec": {"ports": [{"port": 80, "nodePort": 30080}]}}), changes))
}

fn public() -> Value {
    json!({"metadata": {"annotations": {"sexton/scheme": "internet-facing"}}})
}

fn ranges(ranges: Value) -> Value {
    json!({"spec": {"loadBalancerSourceRanges": ranges}})
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let table = [
        (None, ranges(json!(["::/0"])), "all IPv6"),
        (Some("ovn"), ranges(json!(["10.0.0.0/8"])), "cannot enforce source ranges"),
        (Some("ovn"), json!({"spec": {"healthCheckNodePort": 1}}), "policy Local"),
        (Some("amphora"), public(), "--floating-network"),
        (
            None,
            json!({"metadata": {"annotations": {"loadbalancer.openstack.org/keep-floatingip": ""}}}),
            "keep-floatingip",
        ),
    ];
    for (provider, changes, words) in table {
        let outcome = spec(provider, changes);
        assert!(outcome.as_ref().is_err_and(|reason| reason.contains(words)), "{words}: {outcome:?}");
    }
}

/// The resources of a default Service once it is reconciled.
fn reconciled() -> Stack {
    let (LoadBalancerSpec { backends, source_ranges, .. }, targets) =
        (spec(None, json!({})).unwrap(), ["node".into()].into());
    let listener =
        Listener { id: "listener".into(), protocol: "TCP".into(), port: 80, pool: Some("pool".into()), source_ranges };
    let pool = Pool {
        id: "pool".into(),
        name: "tcp-80-checked-by-tcp".into(),
        has_monitor: true,
        members: backends[0].members(&targets),
    };
    let load_balancer = LoadBalancer {
        id: "balancer".into(),
        ip: "ip".into(),
        port: "port".into(),
        listeners: vec![listener],
        pools: vec![pool],
        ..Default::default()
    };
    Stack { load_balancers: vec![load_balancer], addresses: Vec::new() }
}

fn on(port: Option<&str>) -> Address {
    Address { id: "address".into(), ip: "floating".into(), port: port.map(Into::into), revision: None }
}

fn twin(status: Status) -> LoadBalancer {
    LoadBalancer { id: "a-twin".into(), status, port: "twin".into(), ..LoadBalancer::default() }
}

fn summary(plan: Plan<Step>) -> String {
    let word = |step: &Step| match step {
        Step::DeleteLoadBalancer(id) => format!("-{id}"),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    };
    let rest = [plan.publish, plan.failure.map(|_| "fail".into()), plan.is_pending.then(|| "wait".into())];
    plan.writes.iter().map(word).chain(rest.into_iter().flatten()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_step_waits_for_what_it_needs() {
    let (plain, local) = (|| json!({}), json!({"spec": {"healthCheckNodePort": 1}}));
    type Row = (Value, fn(&mut Stack), &'static str);
    let table: [Row; 21] = [
        (plain(), |_| {}, ""),
        (public(), |stack| *stack = Stack::default(), "CreateLoadBalancer wait"),
        (public(), |stack| stack.load_balancers[0].status = Status::Pending, "wait"),
        (plain(), |stack| stack.load_balancers[0].status = Status::Deleting, "wait"),
        (plain(), |stack| stack.load_balancers[0].status = Status::Failed, "fail"),
        (plain(), |stack| stack.load_balancers = vec![twin(Status::Failed)], "-a-twin fail wait"),
        (plain(), |stack| stack.load_balancers.push(twin(Status::Active)), "-a-twin wait"),
        (plain(), |stack| stack.load_balancers.push(twin(Status::Pending)), "wait"),
        (public(), |_| {}, "CreateAddress"),
        (public(), |stack| stack.addresses.push(on(Some("port"))), "floating"),
        (public(), |stack| stack.addresses.push(on(None)), "MoveAddress"),
        (public(), |stack| stack.addresses.push(on(Some("a server's"))), "CreateAddress"),
        (public(), |stack| stack.load_balancers[0].listeners[0].source_ranges.clear(), "UpdateListener wait"),
        (plain(), |stack| stack.addresses.push(on(Some("port"))), "DeleteAddress"),
        (ranges(json!(["10.0.0.0/8"])), |stack| stack.load_balancers[0].pools.clear(), "UpdateListener wait"),
        (local, |_| {}, "CreatePool wait"),
        (plain(), |stack| stack.load_balancers[0].pools[0].members.clear(), "SetMembers wait"),
        (plain(), |stack| stack.load_balancers[0].pools[0].has_monitor = false, "AddMonitor wait"),
        (plain(), |stack| stack.load_balancers[0].listeners.clear(), "CreateListener wait"),
        (plain(), |stack| stack.load_balancers[0].listeners[0].protocol = "UDP".into(), "DeleteListener wait"),
        (
            plain(),
            |stack| {
                let pools = &mut stack.load_balancers[0].pools;
                pools.push(Pool { id: "a-twin".into(), ..pools[0].clone() });
            },
            "DeletePool wait",
        ),
    ];
    for (row, (changes, change, expected)) in table.into_iter().enumerate() {
        let mut stack = reconciled();
        change(&mut stack);
        let (spec, targets) = (&spec(None, changes).unwrap(), &["node".into()].into());
        let plan = steps::plan_ensure(&Desired { name: "", spec, targets, published: Some("ip") }, &stack);
        assert_eq!(summary(plan), expected, "row {row}");
    }
}

#[test]
fn the_address_goes_first_unless_someone_has_taken_it() {
    let table = [(Some("port"), "DeleteAddress"), (None, "DeleteAddress"), (Some("a server's"), "-balancer wait")];
    for (port, expected) in table {
        assert_eq!(summary(steps::plan_delete(&Stack { addresses: vec![on(port)], ..reconciled() })), expected);
    }
}

#[test]
fn a_load_balancer_that_another_service_has_joined_stays_with_its_address() {
    let mut stack = Stack { addresses: vec![on(Some("port"))], ..reconciled() };
    stack.load_balancers[0].is_shared = true;
    let plan = steps::plan_delete(&stack);
    assert!(plan.writes.is_empty() && plan.failure.is_some_and(|why| why.contains("another Service shares it")));
}
