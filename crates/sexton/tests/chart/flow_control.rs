//! The Lease does not wait in the API server's queue behind the loops' own requests.

use serde_json::{Value, json};
use sexton_e2e::items;
use sexton_e2e::wait_until;
use sexton_testenv::Cluster;
use tokio::net::TcpListener;

use crate::fixture::{Fixture, NAMESPACE};
use crate::release::{Release, render};
use crate::scenarios::{MAPS, named, owned};

/// Leaves one seat for each ServiceAccount outside kube-system to share, or few more.
const FEW_SEATS: [&str; 2] = ["--max-requests-inflight=4", "--max-mutating-requests-inflight=2"];

/// The longest that a server waits. A deletion keeps its seat for as long.
const WEBHOOK_SECONDS: u32 = 30;

/// Holds each deletion of a ConfigMap, because the webhook's address takes connections and never answers.
fn slow_webhook() -> Value {
    let hook = json!({
        "name": "slow.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": WEBHOOK_SECONDS,
        "clientConfig": {"service": {"namespace": "default", "name": "slow"}},
        "objectSelector": {"matchLabels": {"slow": ""}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["configmaps"]}],
    });
    let version = "admissionregistration.k8s.io/v1";
    json!({"apiVersion": version, "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "slow"}, "webhooks": [hook]})
}

/// The sum of the API server's samples of `metric` that have `label`.
async fn server_metric(fixture: &Fixture, metric: &str, label: &str) -> f64 {
    let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
    let text = fixture.cluster.client().request_text(request).await.unwrap();
    let samples = text.lines().filter(|line| line.starts_with(&format!("{metric}{{")) && line.contains(label));
    samples.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

async fn until_in_force(fixture: &Fixture, schema: &str) {
    let sound = |condition: &Value| condition["type"] == "Dangling" && condition["status"] == "False";
    let path = format!("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/{schema}");
    fixture.api.wait_for_object(&path, "is in force", |schema| items(&schema["status"]["conditions"]).any(sound)).await;
}

#[tokio::test]
async fn the_lease_is_kept_while_deletions_hold_every_seat() {
    let builder = FEW_SEATS.into_iter().fold(Cluster::builder(), |builder, flag| builder.api_server_flag(flag));
    let fixture = Fixture::start_from(builder.webhook(&slow_webhook())).await;
    let webhook = TcpListener::bind(fixture.cluster.webhooks().address()).await.unwrap();
    let timings = ["lease-duration=5s", "renew-deadline=4s", "retry-period=500ms"];
    let release =
        Release::install(&fixture, json!({"extraArgs": timings.map(|each| format!("--leader-elect-{each}"))})).await;
    until_in_force(&fixture, "sexton.lifecycle").await;
    let mut replica = release.start(&fixture).await.remove(0);
    wait_until("it leads", async || replica.leads().await).await;

    let owner = fixture.api.create(MAPS, named("owner")).await;
    for number in 0..40 {
        let mut dependent = owned(&format!("dependent-{number}"), &owner);
        dependent["metadata"]["labels"] = json!({"slow": ""});
        fixture.api.create(MAPS, dependent).await;
    }
    fixture.api.delete_with(&format!("{MAPS}/owner"), "Background").await;
    let queued =
        async || server_metric(&fixture, "apiserver_flowcontrol_current_inqueue_requests", "workload-low").await;
    wait_until("deletions wait for a seat", async || queued().await > 0.0).await;

    // More renewals than fit into the renew deadline.
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/sexton");
    let mut renewals = std::collections::BTreeSet::new();
    wait_until("the Lease has been renewed ten times", async || {
        assert_eq!(replica.process.lines_with("lost the Lease"), [""; 0]);
        renewals.insert(fixture.api.get_or_null(&lease).await["spec"]["renewTime"].to_string());
        renewals.len() > 10
    })
    .await;
    assert!(queued().await > 0.0 && replica.leads().await);

    drop(webhook);
    fixture.api.wait_for_object(MAPS, "is empty", |list| items(&list["items"]).count() == 0).await;
}

#[tokio::test]
async fn every_request_of_a_fleet_for_its_leases_takes_the_schema() {
    let fixture = Fixture::start().await;
    let release = Release::install(&fixture, json!({"clusters": {"secretSelector": "leaf"}})).await;
    let schema = &release.object("FlowSchema", "sexton.lifecycle")["spec"];
    assert_eq!(schema["rules"][0]["resourceRules"][0]["verbs"], release.object("Role", "sexton")["rules"][0]["verbs"]);
    until_in_force(&fixture, "sexton.lifecycle").await;
    let _replicas = release.start(&fixture).await;
    let taken =
        async || server_metric(&fixture, "apiserver_flowcontrol_dispatched_requests_total", "sexton.lifecycle").await;
    wait_until("its requests are counted under the schema", async || taken().await >= 3.0).await;
}

#[tokio::test]
async fn each_deployment_has_a_schema_unless_they_are_switched_off() {
    let (fixture, aws) = (Fixture::start().await, json!({"enabled": true, "clusterName": "a", "subnets": ["a"]}));
    let values = json!({"layout": "split", "aws": aws, "flowSchema": {"priorityLevel": "system"}});
    let release = Release::install(&fixture, values).await;
    assert_eq!(release.names("Deployment").len(), 4);
    for name in release.names("Deployment") {
        let schema = &release.object("FlowSchema", &format!("{name}.{NAMESPACE}"))["spec"];
        assert_eq!(schema["rules"][0]["subjects"][0]["serviceAccount"], json!({"name": name, "namespace": NAMESPACE}));
        assert_eq!(schema["priorityLevelConfiguration"]["name"], "system");
    }
    assert!(!render(&json!({"flowSchema": {"enabled": false}})).await.unwrap().contains("FlowSchema"));

    // What `helm upgrade --reuse-values` gives a release that is older than these values.
    let older = json!({"flowSchema": null, "useServiceAccountCredentials": null, "dryRunChecksAdmission": null});
    assert_eq!(render(&older).await, render(&json!({})).await);
}
