//! The chart's pod does all of its work with the RBAC that it is given, and only while it leads.

use std::process::Command;

use serde_json::{Value, json};
use sexton_e2e::Process;

use crate::{CLAIMS, Fixture, SERVICES, TestCloud, VOLUMES};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

fn output_of<C>(command: &mut Command, fixture: &Fixture<C>) -> Vec<u8> {
    let output = command
        .env_clear()
        .env("HOME", fixture.cluster.folder())
        .env("KUBECONFIG", fixture.cluster.kubeconfig())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

pub async fn the_charts_replicas_share_the_work_by_taking_turns<C: TestCloud>() {
    let (mut fixture, program) = (Fixture::<C>::with_storage().await, format!("sexton-{}", C::NAME));
    let (mut own, off) = (fixture.chart_values(), json!({"enabled": false}));
    (own["enabled"], own["clusterName"]) = (json!(true), json!("lab"));
    own["serviceAccountAnnotations"] = json!({"example.com/identity": "sexton"});
    let values = json!({C::NAME: own, "loops": {"garbageCollector": off, "namespace": off, "resourceQuota": off}});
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
    let account = fixture.get("/api/v1/namespaces/kube-system/serviceaccounts", &program).await;
    assert_eq!(account["metadata"]["annotations"]["example.com/identity"], "sexton");

    let deployments = fixture.get("/apis/apps/v1/namespaces/kube-system/deployments", "").await;
    assert_eq!(deployments["items"].as_array().unwrap().len(), 1);
    let container = &deployments["items"][0]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["image"], format!("{program}:0.1.0"));
    let user = fixture.cluster.user(&format!("system:serviceaccount:kube-system:{program}"), &[]).await.unwrap();
    let replica = |fixture: &Fixture<C>| {
        let mut command = fixture.command("run");
        command.args(container["args"].as_array().unwrap().iter().filter_map(Value::as_str));
        Process::spawn(command.arg("--http-address=127.0.0.1:0").env("KUBECONFIG", user.kubeconfig()))
    };
    let mut leader = replica(&fixture);
    leader.until_metric("sexton_leader", |leads| leads == 1.0).await;
    let mut standby = replica(&fixture);
    standby.until_readyz_is(200).await;
    let calls = format!("sexton_{}_calls_total", C::NAME);
    let (refused, calls_at_start) = (leader.replies("403").await, standby.metric(&calls).await);

    fixture.service("web", json!({}), json!({})).await;
    let name = fixture.claim("data", "delete").await;
    fixture.until_served("web").await;
    fixture.until_bound("data").await;
    assert_eq!(standby.metric(&calls).await, calls_at_start, "a standby only checks its flags");
    assert_eq!(leader.replies("403").await, refused);

    leader.stop().await;
    fixture.delete(SERVICES, "web").await;
    fixture.delete(CLAIMS, "data").await;
    fixture.until_gone(SERVICES, "web").await;
    fixture.until_gone(VOLUMES, &name).await;
    assert_eq!((fixture.all(), standby.replies("403").await), ([].into(), 0.0));
}
