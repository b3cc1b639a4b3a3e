//! Writes that admission refuses.

use serde_json::{Value, json};

use crate::support::{ROUND, Rig, Scene, wait_until};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// Forbids deleting the scene's Secrets, and gives the path of the binding to delete to allow it again.
async fn forbid_deleting_secrets(rig: &Rig, scene: &Scene, probe: &str) -> String {
    let (metadata, name) = (json!({"name": scene.namespace}), &scene.namespace);
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["DELETE"]});
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let spec = json!({
        "matchConstraints": {"namespaceSelector": selector, "resourceRules": [rule]},
        "validations": [{"expression": "false", "message": "not today"}],
    });
    let (policies, bindings) =
        (format!("{ADMISSION}/validatingadmissionpolicies"), format!("{ADMISSION}/validatingadmissionpolicybindings"));
    rig.api.write("POST", &policies, json!({"metadata": metadata, "spec": spec})).await;
    let binding = json!({"metadata": metadata, "spec": {"policyName": name, "validationActions": ["Deny"]}});
    rig.api.write("POST", &bindings, binding).await;
    let probe = format!("{}?dryRun=All", scene.path(probe));
    wait_until("the policy is in force", async || rig.api.send("DELETE", &probe, &Value::Null).await.is_err()).await;
    format!("{bindings}/{name}")
}

async fn garbage(rig: &Rig) -> Scene {
    let mut scene = Scene::empty(&rig.api).await;
    scene.add("configmaps/owner", &[]).await;
    for dependent in ["secrets/refused", "configmaps/allowed"] {
        scene.add(dependent, &["configmaps/owner"]).await;
        scene.must_go(dependent);
    }
    scene.will_delete("configmaps/owner", "Background");
    scene
}

#[tokio::test]
async fn a_refused_delete_gets_an_event_and_a_metric_and_is_tried_again() {
    let mut rig = Rig::running().await;
    let scenes = [garbage(&rig).await, Scene::namespace_deletion(&rig.api).await];
    let bindings = [
        forbid_deleting_secrets(&rig, &scenes[0], "secrets/refused").await,
        forbid_deleting_secrets(&rig, &scenes[1], "secrets/content").await,
    ];
    for scene in &scenes {
        scene.act().await;
    }
    assert!(rig.event("refused", "WriteRefused").await.contains("not today"));
    assert!(rig.event(&scenes[1].namespace, "WriteRefused").await.contains("secrets/content"));
    for controller in ["garbage-collector-controller", "namespace-controller"] {
        let series = format!(r#"sexton_writes_refused_total{{controller="{controller}",kind="secrets"}}"#);
        assert!(rig.sexton().metric(&series).await >= 1.0, "{controller}");
    }
    assert!(rig.sexton().page("/readyz?verbose").await.1.contains("secrets: 1 waiting with the Event WriteRefused"));

    for binding in bindings {
        rig.api.write("DELETE", &binding, Value::Null).await;
    }
    rig.converge(&scenes.each_ref(), 6 * ROUND).await;
    assert_eq!(rig.sexton().metric("sexton_waiting_objects").await, 0.0);
}

#[tokio::test]
async fn a_dry_run_says_what_admission_would_refuse_and_changes_nothing() {
    let mut rig = Rig::shared().await;
    let scene = garbage(&rig).await;
    let binding = forbid_deleting_secrets(&rig, &scene, "secrets/refused").await;
    rig.start_with(&["--dry-run"]).await;
    scene.act().await;
    let line = rig.sexton().logged("would delete, but admission would refuse").await;
    assert!(line.contains("/refused") && line.contains("not today"), "{line}");
    assert!(rig.sexton().logged("/allowed").await.contains("would delete: "));
    assert_eq!(rig.relay.count(|seen| seen.is_write() && seen.query != "dryRun=All"), 0);
    assert!(scene.exists("configmaps/allowed").await);

    rig.api.write("DELETE", &binding, Value::Null).await;
    rig.start().await;
    scene.until_settled().await;
}
