//! Webhooks and policies that refuse, hang or undo the write that a deletion waits for.
//!
//! The tests have threads to spare, because their webhooks must answer while they wait for a command.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use serde_json::{Value, json};
use sexton_e2e::{HOLD, Webhook, closed_port, items};

use crate::fixes::{last_resorts, pod};
use crate::fixture::Fixture;

impl Fixture<'_> {
    fn selector(&self) -> Value {
        json!({"matchLabels": {"kubernetes.io/metadata.name": self.namespace}})
    }

    /// `words` are the sort of webhook, its configuration's name, the operation and the resource. All webhooks of a
    /// test have one name, as a chart's often do.
    pub(crate) async fn webhook(&self, words: &str, client_config: &Value) {
        let [sort, name, operation, resource] = Vec::from_iter(words.split(' '))[..] else { panic!("{words}") };
        let hook = json!({
            "name": format!("{}.example.test", self.namespace),
            "rules": [rule(operation, resource)],
            "namespaceSelector": self.selector(),
            "timeoutSeconds": 5,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "clientConfig": client_config,
        });
        self.add(&format!("{sort}WebhookConfiguration"), name, json!({"webhooks": [hook]})).await;
    }

    /// A policy and its binding, both named after the namespace. Its parameters are a ConfigMap of this name.
    pub(crate) async fn policy(&self, operation: &str, expression: &str, parameters: Option<&str>) {
        let rules = json!({"resourceRules": [rule(operation, "secrets")], "namespaceSelector": self.selector()});
        let kind = parameters.map(|_| json!({"apiVersion": "v1", "kind": "ConfigMap"}));
        let spec = json!({"matchConstraints": rules, "paramKind": kind, "validations": [{"expression": expression}]});
        self.add("ValidatingAdmissionPolicy", self.namespace, json!({"spec": spec})).await;
        let reference = parameters
            .map(|name| json!({"name": name, "namespace": self.namespace, "parameterNotFoundAction": "Deny"}));
        let spec = json!({"policyName": self.namespace, "validationActions": ["Deny"], "paramRef": reference});
        self.add("ValidatingAdmissionPolicyBinding", self.namespace, json!({"spec": spec})).await;
    }
}

fn rule(operation: &str, resource: &str) -> Value {
    json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": [operation], "scope": "Namespaced"})
}

/// It refuses connections for as long as the socket is held.
fn dead_server() -> (Value, tokio::net::TcpSocket) {
    let (address, socket) = closed_port();
    (json!({"url": format!("https://{address}")}), socket)
}

fn blamed(report: &Value) -> Vec<&str> {
    let culprits = items(&report["causes"]).filter(|each| each["cause"].as_str().unwrap().starts_with("Admission"));
    let mut names = Vec::from_iter(culprits.map(|each| each["object"]["name"].as_str().unwrap()));
    names.sort_unstable();
    names.dedup();
    names
}

#[tokio::test(flavor = "multi_thread")]
async fn of_namesakes_exactly_those_at_fault_are_blamed() {
    let (fixture, (dead, _socket)) = (Fixture::with_controllers("namesakes").await, dead_server());
    let healthy = Webhook::serve(|_| json!({"allowed": true})).await;
    fixture.stuck("ConfigMap", "held", HOLD, json!({})).await;
    fixture.webhook("Mutating other-kind UPDATE secrets", &dead).await;
    fixture.webhook("Mutating healthy UPDATE configmaps", &healthy.client_config).await;
    fixture.webhook("Validating first UPDATE configmaps", &dead).await;
    fixture.webhook("Validating second UPDATE *", &dead).await;
    let report = fixture.diagnosis("cm/held", "AdmissionWebhook", "second").await;
    assert_eq!(blamed(&report), ["first", "second"]);
    assert!(!last_resorts(&report, "command").contains("mutating"));
    fixture.apply(&report, "ConfigMap", "held").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_that_puts_the_finalizer_back_is_told_to_skip_deleted_objects() {
    let fixture = Fixture::with_controllers("undone").await;
    let patch = json!([{"op": "add", "path": "/metadata/finalizers", "value": [HOLD]}]);
    let webhook = Webhook::serve(move |_| Webhook::mutation(&patch)).await;
    fixture.stuck("ConfigMap", "held", HOLD, json!({})).await;
    fixture.webhook("Mutating undone UPDATE configmaps", &webhook.client_config).await;
    fixture
        .apply(&fixture.diagnosis("cm/held", "AdmissionWebhook", "undoes the removal").await, "ConfigMap", "held")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_kubelets_last_delete_is_tried() {
    let (fixture, (dead, _socket)) = (Fixture::new("kubelet").await, dead_server());
    fixture.add("Node", "kubelet", json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})).await;
    fixture.add("Pod", "web", pod("kubelet")).await;
    fixture.delete("Pod", "web", "Background").await;
    fixture.webhook("Validating kubelet DELETE pods", &dead).await;
    fixture.diagnosis("pod/web", "Kubelet", "has not ended it").await;
    fixture.apply(&fixture.diagnosis("pod/web", "AdmissionWebhook", "the last deletion").await, "Pod", "web").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_that_only_the_controller_gets_is_believed() {
    let fixture = Fixture::with_controllers("refused").await;
    let webhook = Webhook::serve(
        |request| json!({"allowed": request["dryRun"] == true && request["name"] != "probe", "status": {"message": "not by you"}}),
    );
    let webhook = webhook.await;
    for name in ["settings", "probe"] {
        fixture.owned("ConfigMap", name, &[]).await;
    }
    fixture.webhook("Validating refused DELETE configmaps", &webhook.client_config).await;
    let probe = fixture.path("ConfigMap", "probe") + "?dryRun=All";
    sexton_e2e::wait_until("the webhook is in force", async || {
        !fixture.api.send("DELETE", &probe, &Value::Null).await.is_success()
    })
    .await;
    let owner = fixture.owned("Secret", "owner", &[]).await;
    fixture.patch("ConfigMap", "settings", json!({"metadata": {"ownerReferences": [owner]}})).await;
    fixture.delete("Secret", "owner", "Foreground").await;
    let report = fixture.diagnosis("secret/owner", "AdmissionWebhook", "not by you").await;
    assert!(!report.to_string().contains("NoController"), "{report:#}");
    fixture.apply(&report, "Secret", "owner").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policy_that_denies_is_named_with_its_binding() {
    let fixture = Fixture::with_controllers("denied").await;
    fixture.stuck("Secret", "held", HOLD, json!({})).await;
    fixture.policy("UPDATE", "has(object.metadata.finalizers)", None).await;
    let report =
        fixture.diagnosis("secret/held", "AdmissionPolicy", "ValidatingAdmissionPolicyBinding denied denies").await;
    fixture.apply(&report, "Secret", "held").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_are_tried_side_by_side() {
    const OBJECTS: usize = 8;
    let fixture = Fixture::new("hanging").await;
    for number in 0..OBJECTS {
        fixture.stuck(["ConfigMap", "Secret"][number % 2], &format!("held-{number}"), HOLD, json!({})).await;
    }
    // It answers only once all are waiting, so a write that is tried alone times out.
    let (together, answers) = (Barrier::new(OBJECTS), Arc::new(AtomicUsize::new(0)));
    let answered = answers.clone();
    let webhook = Webhook::serve(move |request| {
        if request["name"] != "default" {
            together.wait();
            answered.fetch_add(1, Ordering::Relaxed);
        }
        json!({"allowed": false})
    });
    let webhook = webhook.await;
    fixture.webhook("Validating hanging UPDATE *", &webhook.client_config).await;
    let probe = fixture.path("ServiceAccount", "default") + "?dryRun=All";
    sexton_e2e::wait_until("the webhook is in force", async || {
        !fixture.api.send("PATCH", &probe, &json!({})).await.is_success()
    })
    .await;
    let text = fixture.text("why --older-than=0s");
    assert!(text.starts_with("8 stuck") && text.contains("denies writes") && !text.contains("hangs"), "{text}");
    assert_eq!(answers.load(Ordering::Relaxed), OBJECTS);
}
