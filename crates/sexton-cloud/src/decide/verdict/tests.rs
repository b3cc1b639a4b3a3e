use serde_json::json;

use super::Verdict::{Held, Leaked, Live};
use super::*;
use crate::decide::from_json;
use crate::decide::owner::ServiceMaker;
use crate::decide::resource::Kind;

pub(crate) const BALANCER: Kind = Kind { order: 0, name: "load-balancer", role: Role::LoadBalancer };
pub(crate) const BACKEND: Kind = Kind { order: 1, name: "target-group", role: Role::Backend };
pub(crate) const OTHER: Kind = Kind { order: 2, name: "security-group", role: Role::Other };
pub(crate) const PROVIDER: ServiceMaker = ServiceMaker { finalizers: &["provider"], annotations: &[] };
pub(crate) const CONTROLLER: ServiceMaker =
    ServiceMaker { finalizers: &["controller"], annotations: &[("type", "external")] };

const HOUR: Duration = Duration::from_secs(3600);

fn now() -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap()
}

fn service(path: &str) -> Vec<Owner> {
    vec![Owner::Service { maker: &CONTROLLER, path: Some(path.into()), short_uid: None }]
}

/// A load balancer that is two hours old and whose Service is gone, and its target group.
fn leak() -> [Resource; 2] {
    let made = |kind, id| Resource { owners: service("ns/gone"), ..Resource::new(kind, id) };
    let created = Created::At(now() - 2 * HOUR);
    [Resource { created, uses: vec!["part".into()], ..made(BALANCER, "balancer") }, made(BACKEND, "part")]
}

fn cluster() -> ClusterView {
    let mut owners = LiveOwners::default();
    let status = json!({"loadBalancer": {"ingress": [{"hostname": "announced"}]}});
    let live = json!({"metadata": {"namespace": "ns", "name": "live"}, "spec": {"type": "LoadBalancer"}});
    owners.add_service(&from_json(live, json!({})), "");
    owners.add_ingress(&from_json(json!({"metadata": {"name": "other"}}), json!({"status": status})));
    owners.add_binding(&json!({"spec": {"targetGroupARN": "bound"}}));
    let labels = json!({"service.k8s.aws/stack-name": "gone"});
    owners.add_binding(&json!({"metadata": {"labels": labels}, "spec": {"targetGroupARN": "part"}}));
    ClusterView {
        uid: "this".into(),
        created: Some(now() - 9 * HOUR),
        owners,
        servers: ["node".into()].into(),
        ..Default::default()
    }
}

/// The findings of a sweep, a controller's own sweep and a teardown.
fn findings(resources: &[Resource], min_age: Duration) -> [Vec<Finding>; 3] {
    let cluster = &cluster();
    [SweepMode::AllControllers { cluster, min_age }, SweepMode::SextonOnly(cluster), SweepMode::Teardown]
        .map(|mode| judge(resources, mode, now()))
}

fn verdicts(findings: &[Finding]) -> Vec<Verdict> {
    findings.iter().map(|finding| finding.verdict).collect()
}

#[test]
fn each_rule_holds_what_it_should_and_no_more() {
    type Row = (&'static str, fn(&mut Resource, &mut Resource), &'static [Verdict], &'static [Verdict]);
    const GONE: &[Verdict] = &[Leaked, Leaked];
    const KEPT: &[Verdict] = &[Held, Held];
    let table: [Row; 24] = [
        ("a plain leak", |_, _| {}, GONE, GONE),
        ("a live balancer", |balancer, _| balancer.owners = service("ns/live"), &[Live, Held], GONE),
        ("named by a stranger", |balancer, _| balancer.aliases = vec!["announced".into()], &[Live, Held], GONE),
        ("a foreign balancer", |balancer, _| balancer.owners.clear(), &[Held], &[Held]),
        ("an installer's", |balancer, _| (balancer.owners, balancer.names_cluster) = (vec![], true), &[Held], KEPT),
        ("a foreign part", |_, part| part.owners.clear(), &[Leaked], &[Leaked]),
        ("protection", |balancer, _| balancer.hold_if(true, "protected"), KEPT, KEPT),
        ("the same owner alone", |balancer, _| (balancer.uses.clear(), balancer.hold_if(true, "")).0, KEPT, KEPT),
        ("below the minimum age", |balancer, _| balancer.created = Created::At(now() - HOUR / 2), KEPT, GONE),
        ("a clock that is behind", |balancer, _| balancer.created = Created::At(now() + HOUR), KEPT, GONE),
        ("lately found without an owner", |balancer, _| balancer.first_seen = Some(now()), KEPT, GONE),
        ("another cluster's UID", |balancer, _| balancer.cluster_uid = Some("other".into()), KEPT, GONE),
        ("foreign targets", |_, part| part.servers = vec!["far".into()], KEPT, KEPT),
        ("one foreign target", |_, part| part.servers = vec!["node".into(), "far".into()], KEPT, KEPT),
        ("only nodes", |_, part| part.servers = vec!["node".into()], GONE, KEPT),
        ("a healthy target", |_, part| part.in_use_if(true, "healthy"), KEPT, KEPT),
        ("an unmarked backend in use", |_, part| (part.owners.clear(), part.in_use_if(true, "")).0, &[Held], &[Held]),
        ("a user's binding", |_, part| part.aliases = vec!["bound".into()], KEPT, GONE),
        (
            "a part in use that carries no traffic",
            |_, part| (part.kind = OTHER, part.in_use_if(true, "")).0,
            &[Leaked, Held],
            &[Leaked, Held],
        ),
        ("an untracked owner", |balancer, _| balancer.owners = vec![Owner::Untracked { what: "".into() }], KEPT, GONE),
        ("a shared group of a leak", |_, part| part.owners = vec![Owner::LoadBalancers], GONE, GONE),
        (
            "a shared group in use",
            |balancer, part| (balancer.owners, part.owners) = (vec![], vec![Owner::LoadBalancers]),
            &[Live],
            &[Held],
        ),
        (
            "a server that is gone",
            |_, part| part.owners = vec![Owner::Server { id: "".into(), exists: false }],
            GONE,
            GONE,
        ),
        (
            "a server that exists",
            |_, part| part.owners = vec![Owner::Server { id: "".into(), exists: true }],
            &[Leaked, Live],
            &[Leaked, Live],
        ),
    ];
    for (name, change, swept, torn_down) in table {
        let [mut load_balancer, mut part] = leak();
        change(&mut load_balancer, &mut part);
        let [sweep, own, teardown] = findings(&[part, load_balancer], HOUR);
        assert_eq!((&verdicts(&sweep)[..], &verdicts(&teardown)[..]), (swept, torn_down), "{name}");
        assert!(own.is_empty(), "{name}");
    }
}

#[test]
fn nothing_goes_from_a_cluster_that_may_be_in_the_middle_of_its_restore() {
    let cluster = &ClusterView { created: Some(now() - HOUR / 2), ..cluster() };
    assert_eq!(verdicts(&judge(&leak(), SweepMode::AllControllers { cluster, min_age: HOUR }, now())), [Held, Held]);
}

#[test]
fn a_leak_without_an_age_is_reported_and_dated() {
    type Row = (fn(&mut Resource), Duration, Verdict, FirstSeen);
    let table: [Row; 7] = [
        (|_| {}, HOUR, Leaked, FirstSeen::Set),
        (|_| {}, Duration::ZERO, Leaked, FirstSeen::Keep),
        (|part| part.created = Created::AfterItsOwner, HOUR, Leaked, FirstSeen::Keep),
        (|part| part.hold_if(true, ""), HOUR, Held, FirstSeen::Keep),
        (|part| part.first_seen = Some(now() - HOUR / 2), HOUR, Held, FirstSeen::Keep),
        (|part| part.first_seen = Some(now() - 2 * HOUR), HOUR, Leaked, FirstSeen::Keep),
        (|part| (part.first_seen, part.owners) = (Some(now()), service("ns/live")), HOUR, Live, FirstSeen::Erase),
    ];
    for (row, (change, min_age, verdict, first_seen)) in table.into_iter().enumerate() {
        let [_, mut part] = leak();
        change(&mut part);
        let found = &findings(&[part], min_age)[0][0];
        assert_eq!((found.verdict, found.first_seen), (verdict, first_seen), "row {row}");
    }
}

#[test]
fn our_own_parts_go_at_any_age_and_stay_with_their_balancer() {
    let made = |kind, id| Resource {
        owners: vec![Owner::SextonService { uid: "gone".into(), path: None }],
        is_made_by_sexton: true,
        cluster_uid: Some("this".into()),
        ..Resource::new(kind, id)
    };
    let mut all = [made(BALANCER, "balancer"), made(OTHER, "address")];
    assert_eq!(verdicts(&findings(&all, HOUR)[1]), [Leaked, Leaked]);
    all[0].hold_if(true, "protected");
    assert_eq!(verdicts(&findings(&all, HOUR)[1]), [Held, Held]);
}
