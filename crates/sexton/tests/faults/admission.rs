//! Writes that admission refuses.

use serde_json::{Value, json};
use sexton_e2e::wait_until;

use crate::fixture::{Fixture, ROUND};
use crate::workload::Workload;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// Forbids deleting the workload's Secrets, and gives the path of the binding to delete to allow it again.
async fn forbid_deleting_secrets(fixture: &Fixture, workload: &Workload, probe: &str) -> String {
    let (metadata, name) = (json!({"name": workload.namespace}), &workload.namespace);
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["DELETE"]});
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let spec = json!({
        "matchConstraints": {"namespaceSelector": selector, "resourceRules": [rule]},
        "validations": [{"expression": "false", "message": "not today"}],
    });
    let (policies, bindings) =
        (format!("{ADMISSION}/validatingadmissionpolicies"), format!("{ADMISSION}/validatingadmissionpolicybindings"));
    fixture.api.create(&policies, json!({"metadata": metadata, "spec": spec})).await;
    let binding = json!({"metadata": metadata, "spec": {"policyName": name, "validationActions": ["Deny"]}});
    fixture.api.create(&bindings, binding).await;
    let probe = format!("{}?dryRun=All", workload.path(probe));
    wait_until("the policy is in force", async || !fixture.api.send("DELETE", &probe, &Value::Null).await.is_success())
        .await;
    format!("{bindings}/{name}")
}

async fn garbage(fixture: &Fixture) -> Workload {
    let mut workload = Workload::empty(&fixture.api).await;
    workload.add("configmaps/owner", &[]).await;
    for dependent in ["secrets/refused", "configmaps/allowed"] {
        workload.add(dependent, &["configmaps/owner"]).await;
        workload.must_go(dependent);
    }
    workload.will_delete("configmaps/owner", "Background");
    workload
}

#[tokio::test]
async fn a_refused_delete_gets_an_event_and_a_metric_and_is_tried_again() {
    let mut fixture = Fixture::running().await;
    let workloads = [garbage(&fixture).await, Workload::namespace_deletion(&fixture.api).await];
    let bindings = [
        forbid_deleting_secrets(&fixture, &workloads[0], "secrets/refused").await,
        forbid_deleting_secrets(&fixture, &workloads[1], "secrets/content").await,
    ];
    for workload in &workloads {
        workload.act().await;
    }
    assert!(fixture.event("refused", "WriteRefused").await.contains("not today"));
    assert!(fixture.event(&workloads[1].namespace, "WriteRefused").await.contains("secrets/content"));
    for controller in ["garbage-collector-controller", "namespace-controller"] {
        let series = format!(r#"sexton_writes_refused_total{{controller="{controller}",kind="secrets"}}"#);
        assert!(fixture.sexton().metric(&series).await >= 1.0, "{controller}");
    }
    assert!(
        fixture.sexton().page("/readyz?verbose").await.1.contains("secrets: 1 waiting with the Event WriteRefused")
    );

    for binding in bindings {
        fixture.api.delete(&binding).await;
    }
    fixture.converge(&workloads.each_ref(), 6 * ROUND).await;
    assert_eq!(fixture.sexton().metric("sexton_waiting_objects").await, 0.0);
}

#[tokio::test]
async fn a_dry_run_says_what_admission_would_refuse_and_changes_nothing() {
    let mut fixture = Fixture::shared().await;
    let workload = garbage(&fixture).await;
    let binding = forbid_deleting_secrets(&fixture, &workload, "secrets/refused").await;
    fixture.start_with(&["--dry-run"]).await;
    workload.act().await;
    let line = fixture.sexton().logged("would delete, but admission would refuse").await;
    assert!(line.contains("/refused") && line.contains("not today"), "{line}");
    assert!(fixture.sexton().logged("/allowed").await.contains("would delete: "));
    assert_eq!(fixture.injector.count(|seen| seen.is_write() && seen.query != "dryRun=All"), 0);
    assert!(workload.exists("configmaps/allowed").await);

    fixture.api.delete(&binding).await;
    fixture.start().await;
    workload.until_settled().await;
}
