//! `teardown` removes what a dead cluster left, and can be run again.

use sexton_cloud_e2e::Call;
use std::collections::BTreeSet;

use crate::support::{Fault, Fixture, OWNED, provider};

fn terminate(fixture: &Fixture) {
    fixture.aws.ask(
        "ec2:TerminateInstances",
        &[("InstanceId.1", &fixture.nodes[0]), ("InstanceId.2", &fixture.nodes[1])],
        "",
    );
}

#[tokio::test]
async fn it_refuses_while_the_cluster_shows_life() {
    let fixture = Fixture::start().await;
    let group = fixture.aws.target_group(&provider("web"), Some(&fixture.aws.balancer("", None)), Some("10.1.0.9"));
    fixture.aws.ask(
        "ec2:StopInstances",
        &[("InstanceId.1", &fixture.nodes[0]), ("InstanceId.2", &fixture.nodes[1])],
        "",
    );
    fixture.report("teardown --delete").assert_refused("not terminated");
    terminate(&fixture);
    let old_style = fixture.aws.instance("KubernetesCluster=lab");
    fixture.report("teardown --delete").assert_refused(&old_style);
    fixture.aws.ask("ec2:TerminateInstances", &[("InstanceId.1", &old_style)], "");
    fixture.report("teardown --delete").assert_refused("healthy IP target");
    let report = fixture.report("teardown");
    assert!(
        report.status == 0 && report.log.contains("seems to exist") && report.those("held").contains(&group),
        "{report:?}"
    );
    assert_eq!(fixture.proxy.writes(), [""; 0]);
}

#[tokio::test]
async fn a_failure_stops_only_what_depends_on_it_and_a_second_run_finishes() {
    let fixture = Fixture::start().await;
    terminate(&fixture);
    fixture.cluster.api_server().stop();
    let (aws, ours) = (&fixture.aws, format!("{OWNED} sexton/cluster-uid=any sexton/owner-uid=gone"));
    let (stuck, busy, taken) = (aws.balancer(&provider("web"), None), aws.address(&ours), aws.address(&ours));
    let (behind, volume) = (aws.target_group(&provider("web"), Some(&stuck), None), aws.volume(&ours));
    let kept = BTreeSet::from([aws.address(OWNED), aws.volume(&format!("{ours} sexton/reclaim-policy=Retain"))]);
    let mut unrelated = BTreeSet::from(aws.classic("web"));
    unrelated.extend([volume, taken.clone()]);

    let (refused, in_use, account, mut waits) = (stuck.clone(), busy.clone(), aws.clone(), 2);
    fixture.proxy.script(move |call| match call.action() {
        "DeleteLoadBalancer" if call.mentions(&refused) => Fault::Refuse("AccessDenied"),
        "ReleaseAddress" if call.mentions(&in_use) => Fault::Refuse("InvalidIPAddress.InUse"),
        "ReleaseAddress" => {
            (account.ask("ec2:ReleaseAddress", &[("AllocationId", &taken)], ""), Fault::Refuse("AuthFailure")).1
        }
        "DeleteSecurityGroup" if waits > 0 => (waits -= 1, Fault::Refuse("DependencyViolation")).1,
        "DeleteVolume" if account.those("vol-").len() == 2 => Fault::LoseReply,
        _ => Fault::Pass,
    });
    let report = fixture.report("teardown --delete --delete-volumes --retry-for=10s");
    assert_eq!((report.status, report.those("failed")), (1, [stuck.clone(), busy.clone()].into()), "{report:?}");
    assert_eq!(&aws.all() - &kept, [stuck, busy, behind].into());
    assert!(unrelated.iter().all(|id| report.those("deleted").contains(id)), "{report:?}");

    fixture.proxy.script(|_| Fault::Pass);
    assert_eq!(fixture.report("teardown --delete --fail-on-leak").status, 0);
    assert_eq!(aws.all(), kept);
}

#[tokio::test]
async fn the_table_gives_owner_age_verdict_and_reason_as_plain_text() {
    let fixture = Fixture::start().await;
    fixture.aws.balancer("elbv2.k8s.aws/cluster=lab ingress.k8s.aws/stack=a\u{202e}b", None);
    let table = fixture.report("teardown -otext").output;
    let lines: Vec<Vec<&str>> =
        table.lines().map(|line| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()).collect();
    assert_eq!(lines[0], ["KIND", "ID", "OWNER", "AGE", "VERDICT", "REASON"]);
    assert_eq!(
        [0, 2, 4, 5].map(|cell| lines[1][cell]),
        ["load-balancer", r"Ingress group a\u{202e}b", "leaked", "its cluster is gone"]
    );
    assert!(lines[1][3].ends_with('s'), "{table}");
}
