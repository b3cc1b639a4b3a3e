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
    Some(Owner::SextonService { uid: "gone".into(), path: None })
}

/// A load balancer that is two hours old and whose Service is gone, and its target group.
fn leak() -> [Resource; 2] {
    let created =
        |kind, id| Resource { owner: service("ns/gone"), vpc_id: Some("home".into()), ..Resource::new(kind, id) };
    [
        Resource {
            created: Some(now() - 2 * HOUR),
            uses: vec!["part".into()],
            ..created(Kind::LoadBalancer, "balancer")
        },
        created(Kind::TargetGroup, "part"),
    ]
}

/// The findings of a sweep, a controller's own sweep and a teardown.
fn findings(resources: &[Resource], min_age: Duration) -> [Vec<Finding>; 3] {
    let mut owners = LiveOwners::default();
    let live = json!({"metadata": {"namespace": "ns", "name": "live"}, "spec": {"type": "LoadBalancer"}});
    owners.add_service(&from_json::<Service>(live, json!({})));
    let placement = NodePlacement { instances: ["node".into()].into(), vpc_ids: ["home".into()].into() };
    let (owners, cluster_uid) = (&owners, "this");
    [
        SweepMode::AllControllers { owners, cluster_uid, placement: &placement, min_age },
        SweepMode::SextonOnly { owners, cluster_uid },
        SweepMode::Teardown,
    ]
    .map(|mode| judge(resources, &mode, now()))
}

fn verdicts(findings: &[Finding]) -> Vec<Verdict> {
    findings.iter().map(|finding| finding.verdict).collect()
}

#[test]
fn each_rule_holds_what_it_should_and_no_more() {
    type Row = (&'static str, fn(&mut Resource, &mut Resource), &'static [Verdict], &'static [Verdict]);
    let table: [Row; 17] = [
        ("a plain leak", |_, _| {}, &[Leaked, Leaked], &[Leaked, Leaked]),
        (
            "a live balancer",
            |load_balancer, _| load_balancer.owner = service("ns/live"),
            &[Live, Held],
            &[Leaked, Leaked],
        ),
        ("a foreign load balancer", |load_balancer, _| load_balancer.owner = None, &[Held], &[Held]),
        ("a foreign part", |_, part| part.owner = None, &[Leaked], &[Leaked]),
        ("protection", |load_balancer, _| load_balancer.hold_if(true, "protected"), &[Held, Held], &[Held, Held]),
        (
            "below the minimum age",
            |load_balancer, _| load_balancer.created = Some(now() - HOUR / 2),
            &[Held, Held],
            &[Leaked, Leaked],
        ),
        (
            "a clock that is behind",
            |load_balancer, _| load_balancer.created = Some(now() + HOUR),
            &[Held, Held],
            &[Leaked; 2],
        ),
        ("no age", |load_balancer, _| load_balancer.uses.clear(), &[Leaked, Held], &[Leaked, Leaked]),
        (
            "first seen long ago",
            |load_balancer, part| (load_balancer.uses, part.first_seen) = (Vec::new(), Some(now() - 2 * HOUR)),
            &[Leaked, Leaked],
            &[Leaked, Leaked],
        ),
        (
            "another cluster's UID",
            |load_balancer, _| load_balancer.cluster_uid = Some("other".into()),
            &[Held, Held],
            &[Leaked; 2],
        ),
        (
            "another network",
            |load_balancer, _| load_balancer.vpc_id = Some("far".into()),
            &[Held, Held],
            &[Leaked, Leaked],
        ),
        ("no network", |load_balancer, _| load_balancer.vpc_id = None, &[Held, Held], &[Leaked, Leaked]),
        ("foreign targets", |_, part| part.instances = vec!["far".into()], &[Held, Held], &[Leaked, Leaked]),
        ("a node among them", |_, part| part.instances = vec!["far".into(), "node".into()], &[Leaked; 2], &[Leaked; 2]),
        (
            "an owner that cannot be followed",
            |load_balancer, _| load_balancer.owner = Some(Owner::Untracked { what: "Gateway".into() }),
            &[Held, Held],
            &[Leaked, Leaked],
        ),
        ("a managed group of a leak", |_, part| part.owner = Some(Owner::LoadBalancers), &[Leaked; 2], &[Leaked; 2]),
        (
            "a managed group in use",
            |load_balancer, part| (load_balancer.owner, part.owner) = (None, Some(Owner::LoadBalancers)),
            &[Live],
            &[Held],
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
fn first_seen_is_needed_only_when_no_other_rule_holds_a_resource() {
    let [_, mut part] = leak();
    assert!(findings(std::slice::from_ref(&part), HOUR)[0][0].needs_first_seen);
    assert_eq!(verdicts(&findings(std::slice::from_ref(&part), Duration::ZERO)[0]), [Leaked]);
    part.vpc_id = Some("far".into());
    assert!(!findings(&[part], HOUR)[0][0].needs_first_seen);
}

#[test]
fn our_own_parts_go_at_any_age_and_stay_with_their_balancer() {
    let created = |kind, id| Resource { owner: ours(), cluster_uid: Some("this".into()), ..Resource::new(kind, id) };
    let mut all = [created(Kind::LoadBalancer, "balancer"), created(Kind::Address, "address")];
    assert_eq!(verdicts(&findings(&all, HOUR)[1]), [Leaked, Leaked]);
    all[0].hold_if(true, "protected");
    assert_eq!(verdicts(&findings(&all, HOUR)[1]), [Held, Held]);
}
