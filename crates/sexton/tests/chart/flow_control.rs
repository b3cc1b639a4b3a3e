//! The Lease does not wait in the API server's queue behind the loops' own requests.

use serde_json::{Value, json};
use sexton_testenv::Cluster;
use tokio::net::TcpListener;

use crate::release::{Release, render};
use crate::scenarios::{MAPS, named, owned};
use crate::site::{NAMESPACE, Site, items};
use crate::support::wait_until;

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
async fn server_metric(site: &Site, metric: &str, label: &str) -> f64 {
    let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
    let text = site.cluster.client().request_text(request).await.unwrap();
    let samples = text.lines().filter(|line| line.starts_with(&format!("{metric}{{")) && line.contains(label));
    samples.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

async fn until_in_force(site: &Site, schema: &str) {
    let sound = |condition: &Value| condition["type"] == "Dangling" && condition["status"] == "False";
    let path = format!("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/{schema}");
    site.until(&path, "is in force", |schema| items(&schema["status"]["conditions"]).any(sound)).await;
}

#[tokio::test]
async fn the_lease_is_kept_while_deletions_hold_every_seat() {
    let builder = FEW_SEATS.into_iter().fold(Cluster::builder(), |builder, flag| builder.api_server_flag(flag));
    let site = Site::start_from(builder.webhook(&slow_webhook())).await;
    let webhook = TcpListener::bind(site.cluster.webhooks().address()).await.unwrap();
    let timings = ["lease-duration=5s", "renew-deadline=4s", "retry-period=500ms"];
    let release =
        Release::install(&site, json!({"extraArgs": timings.map(|each| format!("--leader-elect-{each}"))})).await;
    until_in_force(&site, "sexton.lifecycle").await;
    let replica = release.start(&site).await.remove(0);
    wait_until("it leads", async || replica.leads().await).await;

    let owner = site.post(MAPS, named("owner")).await;
    for number in 0..40 {
        let mut dependent = owned(&format!("dependent-{number}"), &owner);
        dependent["metadata"]["labels"] = json!({"slow": ""});
        site.post(MAPS, dependent).await;
    }
    site.delete(&format!("{MAPS}/owner"), "Background").await;
    let queued = async || server_metric(&site, "apiserver_flowcontrol_current_inqueue_requests", "workload-low").await;
    wait_until("deletions wait for a seat", async || queued().await > 0.0).await;

    // More renewals than fit into the renew deadline.
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/sexton");
    let mut renewals = std::collections::BTreeSet::new();
    wait_until("the Lease has been renewed ten times", async || {
        assert_eq!(replica.process.lines_with("lost the Lease"), [""; 0]);
        renewals.insert(site.get(&lease).await["spec"]["renewTime"].to_string());
        renewals.len() > 10
    })
    .await;
    assert!(queued().await > 0.0 && replica.leads().await);

    drop(webhook);
    site.until(MAPS, "is empty", |list| items(&list["items"]).count() == 0).await;
}

#[tokio::test]
async fn every_request_of_a_fleet_for_its_leases_takes_the_schema() {
    let site = Site::start().await;
    let release = Release::install(&site, json!({"clusters": {"secretSelector": "leaf"}})).await;
    let schema = &release.object("FlowSchema", "sexton.lifecycle")["spec"];
    assert_eq!(schema["rules"][0]["resourceRules"][0]["verbs"], release.object("Role", "sexton")["rules"][0]["verbs"]);
    until_in_force(&site, "sexton.lifecycle").await;
    let _replicas = release.start(&site).await;
    let taken =
        async || server_metric(&site, "apiserver_flowcontrol_dispatched_requests_total", "sexton.lifecycle").await;
    wait_until("its requests are counted under the schema", async || taken().await >= 3.0).await;
}

#[tokio::test]
async fn each_deployment_has_a_schema_unless_they_are_switched_off() {
    let (site, aws) = (Site::start().await, json!({"enabled": true, "clusterName": "a", "subnets": ["a"]}));
    let values = json!({"layout": "split", "aws": aws, "flowSchema": {"priorityLevel": "system"}});
    let release = Release::install(&site, values).await;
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
