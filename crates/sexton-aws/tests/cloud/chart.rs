//! The chart's pod does all of its work with the RBAC that it is given, and only while it leads.

use std::process::Command;

use serde_json::{Value, json};
use sexton_e2e::Process;

use crate::support::{CLAIMS, Fixture, SERVICES, VOLUMES};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

fn output_of(command: &mut Command, fixture: &Fixture) -> Vec<u8> {
    let output = command
        .env_clear()
        .env("HOME", fixture.cluster.folder())
        .env("KUBECONFIG", fixture.cluster.kubeconfig())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[tokio::test]
async fn two_replicas_share_the_work_by_taking_turns() {
    let mut fixture = Fixture::with_storage().await;
    let role = json!({"eks.amazonaws.com/role-arn": "arn:aws:iam::123456789012:role/sexton"});
    let aws = json!({"enabled": true, "clusterName": "lab", "region": "us-east-1", "subnets": fixture.aws.subnets, "serviceAccountAnnotations": role});
    let off = json!({"enabled": false});
    let values = json!({"aws": aws, "loops": {"garbageCollector": off, "namespace": off, "resourceQuota": off}});
    let (values_file, manifests) =
        (fixture.cluster.folder().join("values.json"), fixture.cluster.folder().join("chart.yaml"));
    std::fs::write(&values_file, values.to_string()).unwrap();
    let mut helm = Command::new(sexton_testenv::helm().await.unwrap());
    helm.args(["template", "sexton", CHART, "--namespace=kube-system", "--values"]).arg(values_file);
    std::fs::write(&manifests, output_of(&mut helm, &fixture)).unwrap();
    output_of(
        Command::new(fixture.cluster.kubectl()).args(["apply", "--warnings-as-errors", "-f"]).arg(manifests),
        &fixture,
    );
    let account = fixture.get("/api/v1/namespaces/kube-system/serviceaccounts", "sexton-aws").await;
    assert_eq!(account["metadata"]["annotations"]["eks.amazonaws.com/role-arn"], role["eks.amazonaws.com/role-arn"]);

    let deployments = fixture.get("/apis/apps/v1/namespaces/kube-system/deployments", "").await;
    assert_eq!(deployments["items"].as_array().unwrap().len(), 1);
    let container = &deployments["items"][0]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        (&container["image"], &container["env"]),
        (&json!("sexton-aws:0.1.0"), &json!([{"name": "AWS_REGION", "value": "us-east-1"}]))
    );
    let user = fixture.cluster.user("system:serviceaccount:kube-system:sexton-aws", &[]).await.unwrap();
    let replica = |fixture: &Fixture| {
        let mut command = fixture.command("run");
        command.args(container["args"].as_array().unwrap().iter().filter_map(Value::as_str));
        Process::spawn(command.arg("--http-address=127.0.0.1:0").env("KUBECONFIG", user.kubeconfig()))
    };
    let mut leader = replica(&fixture);
    leader.until_metric("sexton_leader", |leads| leads == 1.0).await;
    let mut standby = replica(&fixture);
    standby.until_readyz_is(200).await;
    let refused = leader.replies("403").await;

    fixture.service("web", json!({}), json!({})).await;
    let name = fixture.claim("data", "delete").await;
    fixture.until_served("web").await;
    fixture.until_bound("data").await;
    assert_eq!(standby.metric("sexton_aws_calls_total").await, 1.0, "a standby only reads its subnets");
    assert_eq!(leader.replies("403").await, refused);

    leader.stop().await;
    fixture.delete(SERVICES, "web").await;
    fixture.delete(CLAIMS, "data").await;
    fixture.until_gone(SERVICES, "web").await;
    fixture.until_gone(VOLUMES, &name).await;
    assert_eq!((fixture.aws.all(), standby.replies("403").await), ([].into(), 0.0));
}
