use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::Verdict::{Held, Leaked, Live};
use super::*;
use crate::decide::from_json;

const HOUR: Duration = Duration::from_secs(3600);

fn now() -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap()
}

fn service(path: &str) -> Option<Owner> {
    Some(Owner::ControllerService { path: path.into() })
}

fn ours() -> Option<Owner> {
    Some(Owner::OurService { uid: "gone".into(), path: None })
}

/// A balancer of two hours whose Service is gone, and its target group.
fn leak() -> [Resource; 2] {
    let made =
        |kind, id| Resource { owner: service("ns/gone"), network: Some("home".into()), ..Resource::new(kind, id) };
    [
        Resource { created: Some(now() - 2 * HOUR), uses: vec!["part".into()], ..made(Kind::Balancer, "balancer") },
        made(Kind::TargetGroup, "part"),
    ]
}

/// The findings of a sweep, a controller's own sweep and a teardown.
fn findings(resources: &[Resource], min_age: Duration) -> [Vec<Finding>; 3] {
    let mut census = Census::default();
    let live = json!({"metadata": {"namespace": "ns", "name": "live"}, "spec": {"type": "LoadBalancer"}});
    census.add_service(&from_json::<Service>(live, json!({})));
    let footprint = Footprint { instances: ["node".into()].into(), networks: ["home".into()].into() };
    let (census, cluster_uid) = (&census, "this");
    [
        Rules::Sweep { census, cluster_uid, footprint: &footprint, min_age },
        Rules::Own { census, cluster_uid },
        Rules::Teardown,
    ]
    .map(|rules| judge(resources, &rules, now()))
}

fn verdicts(findings: &[Finding]) -> Vec<Verdict> {
    findings.iter().map(|finding| finding.verdict).collect()
}

#[test]
fn each_rule_holds_what_it_should_and_no_more() {
    type Row = (&'static str, fn(&mut Resource, &mut Resource), &'static [Verdict], &'static [Verdict]);
    let table: [Row; 17] = [
        ("a plain leak", |_, _| {}, &[Leaked, Leaked], &[Leaked, Leaked]),
        ("a live balancer", |balancer, _| balancer.owner = service("ns/live"), &[Live, Held], &[Leaked, Leaked]),
        ("a stranger's balancer", |balancer, _| balancer.owner = None, &[Held], &[Held]),
        ("a stranger's part", |_, part| part.owner = None, &[Leaked], &[Leaked]),
        ("protection", |balancer, _| balancer.hold_if(true, "protected"), &[Held, Held], &[Held, Held]),
        ("youth", |balancer, _| balancer.created = Some(now() - HOUR / 2), &[Held, Held], &[Leaked, Leaked]),
        ("a clock that is behind", |balancer, _| balancer.created = Some(now() + HOUR), &[Held, Held], &[Leaked; 2]),
        ("no age", |balancer, _| balancer.uses.clear(), &[Leaked, Held], &[Leaked, Leaked]),
        (
            "first seen long ago",
            |balancer, part| (balancer.uses, part.first_seen) = (Vec::new(), Some(now() - 2 * HOUR)),
            &[Leaked, Leaked],
            &[Leaked, Leaked],
        ),
        ("a namesake's UID", |balancer, _| balancer.cluster_uid = Some("other".into()), &[Held, Held], &[Leaked; 2]),
        ("another network", |balancer, _| balancer.network = Some("far".into()), &[Held, Held], &[Leaked, Leaked]),
        ("no network", |balancer, _| balancer.network = None, &[Held, Held], &[Leaked, Leaked]),
        ("foreign targets", |_, part| part.instances = vec!["far".into()], &[Held, Held], &[Leaked, Leaked]),
        ("a node among them", |_, part| part.instances = vec!["far".into(), "node".into()], &[Leaked; 2], &[Leaked; 2]),
        (
            "an owner that cannot be followed",
            |balancer, _| balancer.owner = Some(Owner::Untracked { what: "Gateway".into() }),
            &[Held, Held],
            &[Leaked, Leaked],
        ),
        ("a managed group of a leak", |_, part| part.owner = Some(Owner::Balancers), &[Leaked; 2], &[Leaked; 2]),
        (
            "a managed group in use",
            |balancer, part| (balancer.owner, part.owner) = (None, Some(Owner::Balancers)),
            &[Live],
            &[Held],
        ),
    ];
    for (name, change, swept, torn_down) in table {
        let [mut balancer, mut part] = leak();
        change(&mut balancer, &mut part);
        let [sweep, own, teardown] = findings(&[part, balancer], HOUR);
        assert_eq!((&verdicts(&sweep)[..], &verdicts(&teardown)[..]), (swept, torn_down), "{name}");
        assert!(own.is_empty(), "{name}");
    }
}

#[test]
fn only_what_nothing_else_holds_is_to_be_dated() {
    let [_, mut part] = leak();
    assert!(findings(std::slice::from_ref(&part), HOUR)[0][0].is_undated);
    assert_eq!(verdicts(&findings(std::slice::from_ref(&part), Duration::ZERO)[0]), [Leaked]);
    part.network = Some("far".into());
    assert!(!findings(&[part], HOUR)[0][0].is_undated);
}

#[test]
fn our_own_parts_go_at_any_age_and_stay_with_their_balancer() {
    let made = |kind, id| Resource { owner: ours(), cluster_uid: Some("this".into()), ..Resource::new(kind, id) };
    let mut all = [made(Kind::Balancer, "balancer"), made(Kind::Address, "address")];
    assert_eq!(verdicts(&findings(&all, HOUR)[1]), [Leaked, Leaked]);
    all[0].hold_if(true, "protected");
    assert_eq!(verdicts(&findings(&all, HOUR)[1]), [Held, Held]);
}
