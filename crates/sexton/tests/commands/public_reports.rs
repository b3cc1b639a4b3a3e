//! Stuck deletions that people have reported, rebuilt without their operators. Each test names its report.

use serde_json::{Value, json};
use sexton_e2e::{HOLD, Webhook, wait_until};
use sexton_testenv::Cluster;

use crate::fixes::{last_resorts, pod, volume};
use crate::fixture::{Fixture, kind_named};

fn condition(r#type: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"status": {"conditions": [{"type": r#type, "status": status, "reason": reason, "message": message}]}})
}

/// kubernetes-csi/external-snapshotter#1305
#[tokio::test]
async fn a_snapshot_that_never_gets_ready_holds_its_claim() {
    let (fixture, kind) = (Fixture::with_controllers("snapshot").await, "VolumeSnapshot.snapshot.storage.k8s.io");
    fixture.define(kind).await;
    fixture
        .bound_claim("source", json!({"finalizers": ["snapshot.storage.kubernetes.io/pvc-as-source-protection"]}))
        .await;
    let status = json!({"readyToUse": false, "error": {"message": "no default snapshot class"}});
    fixture
        .add(kind, "nightly", json!({"spec": {"source": {"persistentVolumeClaimName": "source"}}, "status": status}))
        .await;
    fixture.delete("PersistentVolumeClaim", "source", "Background").await;
    fixture.diagnosis("pvc/source", "Condition", "no default snapshot class").await;
    let report = fixture.diagnosis("pvc/source", "InUse", "snapshot/nightly is being taken").await;
    assert!(last_resorts(&report, "effect").contains("destroys the data of PersistentVolumeClaim snapshot/source"));
    fixture.apply(&report, "PersistentVolumeClaim", "source").await;
}

/// kubernetes-csi/external-provisioner#1277
#[tokio::test]
async fn the_provisioner_cannot_delete_the_disk() {
    let fixture = Fixture::with_controllers("provisioner").await;
    let finalizer = "external-provisioner.volume.kubernetes.io/finalizer";
    let reference = fixture.stuck("PersistentVolume", "released", finalizer, volume("released")).await;
    fixture.warn(reference, "VolumeFailedDelete", "the volume is still attached").await;
    let report = fixture.diagnosis("pv/released", "Event", "VolumeFailedDelete: the volume is still attached").await;
    assert!(last_resorts(&report, "effect").contains("the disk stays in the storage system"));
    fixture.apply(&report, "PersistentVolume", "released").await;
}

/// kubernetes/kubernetes#121605
#[tokio::test(flavor = "multi_thread")]
async fn an_injector_makes_the_job_controllers_update_invalid() {
    let fixture = Fixture::with_controllers("injector").await;
    fixture.stuck("Pod", "worker", "batch.kubernetes.io/job-tracking", pod("")).await;
    let patch = json!([{"op": "add", "path": "/spec/containers/0/env", "value": [{"name": "INJECTED", "value": "1"}]}]);
    let webhook = Webhook::serve(move |_| Webhook::mutation(&patch)).await;
    fixture.webhook("Mutating injector UPDATE pods", &webhook.client_config).await;
    let report = fixture.diagnosis("pod/worker", "AdmissionWebhook", "injector changes what may not change").await;
    fixture.apply(&report, "Pod", "worker").await;
}

/// kubernetes/kubernetes#129883
#[tokio::test]
async fn a_policy_has_lost_its_parameters() {
    let fixture = Fixture::with_controllers("parameters").await;
    let owner = fixture.owned("ConfigMap", "owner", &[]).await;
    fixture.owned("Secret", "dependent", &[&owner]).await;
    fixture.policy("DELETE", "true", Some("limits")).await;
    let probe = fixture.path("Secret", "dependent") + "?dryRun=All";
    wait_until("the policy is in force", async || !fixture.api.send("DELETE", &probe, &Value::Null).await.is_success())
        .await;
    fixture.delete("Namespace", "parameters", "Background").await;
    let report = fixture
        .diagnosis("ns/parameters", "AdmissionPolicy", "ConfigMap parameters/limits, lacks its parameters")
        .await;
    fixture.apply(&report, "Namespace", "parameters").await;
}

/// kyverno/kyverno#2750
#[tokio::test]
async fn an_uninstalled_webhook_has_left_its_configuration() {
    let fixture = Fixture::with_controllers("uninstalled").await;
    fixture.stuck("ConfigMap", "held", HOLD, json!({})).await;
    // The Service does not exist, so nothing is dialled.
    fixture
        .webhook(
            "Validating uninstalled UPDATE configmaps",
            &json!({"service": {"namespace": "gone", "name": "policies"}}),
        )
        .await;
    let report = fixture.diagnosis("cm/held", "AdmissionWebhook", "that Service does not exist").await;
    assert!(last_resorts(&report, "command").starts_with("kubectl delete validatingwebhookconfiguration/uninstalled "));
    fixture.apply(&report, "ConfigMap", "held").await;
}

/// kubernetes-sigs/aws-load-balancer-controller#4624
#[tokio::test(flavor = "multi_thread")]
async fn a_controllers_own_webhook_denies_the_removal_of_its_finalizer() {
    let (fixture, kind) = (Fixture::with_controllers("balancer").await, "TargetGroupBinding.elbv2.k8s.aws");
    fixture.define(kind).await;
    fixture.deployment("aws-load-balancer-controller", 1).await;
    fixture.stuck(kind, "web", "elbv2.k8s.aws/resources", json!({})).await;
    let webhook =
        Webhook::serve(|_| json!({"allowed": false, "status": {"message": "what it refers to is gone"}})).await;
    fixture.webhook("Validating balancer UPDATE targetgroupbindings", &webhook.client_config).await;
    let report = fixture.diagnosis("targetgroupbinding/web", "AdmissionWebhook", "what it refers to is gone").await;
    // The controller runs, so its clean-up need not be abandoned. The test then plays its part.
    assert_eq!(last_resorts(&report, "command").lines().count(), 1, "{report:#}");
    crate::fixes::fixes(&report).for_each(|fix| fixture.paste(&fix["command"]));
    fixture.api.remove_finalizers(&fixture.path(kind, "web")).await;
    assert!(!fixture.exists(kind, "web").await);
}

/// argoproj/argo-cd#4369
#[tokio::test]
async fn an_application_reports_why_it_cannot_be_deleted() {
    let (fixture, kind) = (Fixture::with_controllers("argo").await, "Application.argoproj.io");
    fixture.define(kind).await;
    fixture.deployment("argocd-application-controller", 1).await;
    let status = condition("DeletionError", "", "", "the project does not exist");
    fixture.stuck(kind, "shop", "resources-finalizer.argocd.argoproj.io", status).await;
    fixture.diagnosis("application/shop", "ControllerRuns", "argo/argocd-application-controller").await;
    fixture
        .apply(&fixture.diagnosis("application/shop", "Condition", "the project does not exist").await, kind, "shop")
        .await;
}

/// fluxcd/flux2#632
#[tokio::test]
async fn an_operator_was_removed_before_its_objects() {
    let (fixture, kind) = (Fixture::with_controllers("flux").await, "Kustomization.kustomize.toolkit.fluxcd.io");
    fixture.define(kind).await;
    fixture.deployment("kustomize-controller", 1).await;
    fixture.add(kind, "apps", json!({"metadata": {"finalizers": ["finalizers.fluxcd.io"]}})).await;
    fixture.delete("Namespace", "flux", "Background").await;
    fixture
        .apply(&fixture.diagnosis("ns/flux", "ControllerMissing", "looks like Flux").await, "Namespace", "flux")
        .await;
}

/// crossplane-contrib/provider-kubernetes#38
#[tokio::test]
async fn a_managed_resource_has_lost_its_credentials() {
    let (fixture, kind) = (Fixture::with_controllers("crossplane").await, "Object.kubernetes.crossplane.io");
    fixture.define(kind).await;
    let status = condition("Synced", "False", "ReconcileError", "the secret of the provider's configuration is gone");
    fixture.stuck(kind, "remote", "finalizer.managedresource.crossplane.io", status).await;
    let report = fixture.diagnosis("object/remote", "Condition", "as Synced: the secret").await;
    assert!(last_resorts(&report, "effect").contains("the external resource stays"));
    fixture.apply(&report, kind, "remote").await;
}

/// kubernetes-sigs/karpenter#1776
#[tokio::test]
async fn a_budget_keeps_a_node_from_being_drained() {
    let fixture = Fixture::with_controllers("drain").await;
    let mut covered = pod("drained");
    covered["metadata"] = json!({"labels": {"app": "db"}});
    fixture.stuck("Node", "drained", "karpenter.sh/termination", json!({})).await;
    fixture.add("Pod", "db", covered).await;
    fixture
        .add(
            "PodDisruptionBudget",
            "db",
            json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}}),
        )
        .await;
    fixture
        .apply(&fixture.diagnosis("node/drained", "DisruptionBudget", "covers Pod drain/db").await, "Node", "drained")
        .await;
}

/// kubernetes/kubernetes#120756
#[tokio::test]
async fn a_finished_pod_holds_its_claim() {
    let (fixture, mut finished) = (Fixture::with_controllers("finished").await, pod("finished"));
    finished["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "results"}}]);
    finished["status"] = json!({"phase": "Succeeded"});
    fixture.bound_claim("results", json!({})).await;
    fixture.add("Pod", "batch", finished).await;
    fixture.delete("PersistentVolumeClaim", "results", "Background").await;
    let report = fixture.diagnosis("pvc/results", "ClaimInUse", "although it has finished").await;
    assert!(last_resorts(&report, "effect").contains("destroys the data of PersistentVolumeClaim finished/results"));
    fixture.apply(&report, "PersistentVolumeClaim", "results").await;
}

/// kubernetes/kubernetes#83332
#[tokio::test]
async fn one_dead_api_holds_every_namespace() {
    let cluster = Cluster::builder().start().await.unwrap();
    let (fixture, kind) = (
        Fixture { cluster: &cluster, namespace: "team-0", api: sexton_e2e::Api::without_retries(&cluster) },
        kind_named("Widget"),
    );
    fixture.api.define(&kind).await;
    fixture.api.make_unavailable(&kind).await;
    let teams = Vec::from_iter((0..40).map(|number| format!("team-{number}")));
    for team in &teams {
        fixture.add("Namespace", team, json!({})).await;
        fixture.delete("Namespace", team, "Background").await;
    }
    let summary = wait_until("one finding", async || {
        let summary = fixture.json("why -A --older-than=0s");
        let findings = crate::fixture::rows(&summary["findings"], &["/cause"]);
        if findings == ["UnavailableAPI"] { Ok(summary) } else { Err(fixture.text("why -A --older-than=0s")) }
    });
    let summary = summary.await;
    assert_eq!(
        (
            summary["findings"][0]["objects"].as_array().unwrap().len(),
            last_resorts(&summary, "command").lines().count()
        ),
        (40, 1)
    );
    fixture.apply(&summary, "Namespace", "team-39").await;
}
