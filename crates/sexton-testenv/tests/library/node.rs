//! Workloads on the simulated node, with the real kube-controller-manager.

use std::fs;

use serde_json::{Value, json};
use sexton_e2e::{Api, items, wait_for};
use sexton_testenv::{Builder, Cluster, TestNamespace};

fn builder() -> Builder {
    Cluster::builder().workloads().simulate_node()
}

async fn namespace() -> (TestNamespace, Api) {
    let namespace = builder().namespace().await.unwrap();
    let api = Api::from(namespace.client());
    (namespace, api)
}

fn pod(annotations: Value, restart_policy: &str) -> Value {
    let spec = json!({ "restartPolicy": restart_policy, "containers": [{ "name": "main", "image": "v1" }] });
    json!({ "metadata": { "labels": { "app": "test" }, "annotations": annotations }, "spec": spec })
}

fn holds(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).any(|each| each["type"] == condition && each["status"] == "True")
}

#[tokio::test]
async fn a_stateful_set_rolls_and_its_volumes_go_with_the_namespace() {
    let (namespace, api) = namespace().await;
    let wants = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    let spec = json!({
        "replicas": 3,
        "selector": { "matchLabels": { "app": "test" } },
        "template": pod(json!({}), "Always"),
        "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": wants }],
    });
    let set = api.add(namespace.name(), "StatefulSet", "db", json!({ "spec": spec })).await;
    api.wait_for_object(&set, "it is ready", |set| set["status"]["readyReplicas"] == 3).await;
    api.patch(
        &set,
        json!({ "spec": { "template": { "spec": { "containers": [{ "name": "main", "image": "v2" }] } } } }),
    )
    .await;
    api.wait_for_object(&set, "it has rolled", |set| {
        let status = &set["status"];
        status["observedGeneration"] == 2
            && status["currentRevision"] == status["updateRevision"]
            && status["readyReplicas"] == 3
    })
    .await;

    let name = namespace.name().to_owned();
    let phases = async || {
        let volumes = api.list("/api/v1/persistentvolumes").await.into_iter();
        let ours = volumes.filter(|volume| volume["spec"]["claimRef"]["namespace"] == name);
        Vec::from_iter(ours.map(|volume| volume["status"]["phase"].clone()))
    };
    wait_for(vec![json!("Bound"); 3], phases).await;
    drop(namespace);
    api.wait_for_deletion(&format!("/api/v1/namespaces/{name}")).await;
    wait_for(Vec::new(), phases).await;
}

#[tokio::test]
async fn a_job_completes_unless_its_pods_are_to_fail() {
    let (namespace, api) = namespace().await;
    let fail = json!({ "sexton/outcome": "fail" });
    let table = [
        ("passes", json!({}), "Never", "Complete"),
        ("fails", fail.clone(), "Never", "Failed"),
        ("crashes", fail, "OnFailure", "Failed"),
    ];
    for (name, annotations, policy, condition) in table {
        let spec =
            json!({ "backoffLimit": if policy == "Never" { 0 } else { 3 }, "template": pod(annotations, policy) });
        let job = api.add(namespace.name(), "Job", name, json!({ "spec": spec })).await;
        api.wait_for_object(&job, name, |job| holds(job, condition)).await;
    }
}

#[tokio::test]
async fn a_pod_takes_its_time_and_follows_its_annotations() {
    let (namespace, api) = namespace().await;
    let annotations = json!({ "sexton/start-delay": "1h", "sexton/outcome": "unready", "sexton/stop-delay": "1h" });
    let mut slow = pod(annotations, "Always");
    slow["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    let path = api.add(namespace.name(), "Pod", "slow", slow).await;
    let annotate =
        async |key: &str, value: &str| api.patch(&path, json!({ "metadata": { "annotations": { key: value } } })).await;
    api.wait_for_object(&path, "it starts", |pod| {
        pod["status"]["containerStatuses"][0]["state"]["waiting"].is_object()
    })
    .await;
    annotate("sexton/start-delay", "10ms").await;
    api.wait_for_object(&path, "it runs", |pod| pod["status"]["phase"] == "Running" && !holds(pod, "Ready")).await;
    annotate("sexton/outcome", "run").await;
    api.wait_for_object(&path, "it is ready", |pod| holds(pod, "Ready") && pod["status"]["podIP"].is_string()).await;

    let quick = api.add(namespace.name(), "Pod", "quick", pod(json!({}), "Always")).await;
    api.wait_for_object(&quick, "it is ready", |pod| holds(pod, "Ready")).await;
    api.delete(&path).await;
    api.delete(&quick).await;
    api.wait_for_deletion(&quick).await;
    assert_eq!(api.get_or_null(&path).await["status"]["phase"], "Running");
    api.send_ok("DELETE", &path, json!({ "gracePeriodSeconds": 1 })).await;
    api.wait_for_deletion(&path).await;
}

#[tokio::test]
async fn helm_install_and_uninstall_return_when_told_to_wait() {
    let ((namespace, api), folder) = (namespace().await, tempfile::tempdir().unwrap());
    let mut web = pod(json!({}), "Always");
    web["spec"]["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "web" } }]);
    let runs = json!({ "selector": { "matchLabels": { "app": "test" } }, "template": web });
    let wants = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": "gp3", "resources": { "requests": { "storage": "1Gi" } } });
    let objects = [
        ("apps/v1", "Deployment", runs.clone()),
        ("apps/v1", "DaemonSet", runs),
        ("v1", "PersistentVolumeClaim", wants),
        ("v1", "Service", json!({ "selector": { "app": "test" }, "ports": [{ "port": 80 }] })),
        ("batch/v1", "Job", json!({ "template": pod(json!({}), "Never") })),
    ];
    fs::create_dir(folder.path().join("templates")).unwrap();
    fs::write(folder.path().join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    for (version, kind, spec) in objects {
        let object = json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "web" }, "spec": spec });
        fs::write(folder.path().join(format!("templates/{kind}.yaml")), format!("{object:#}")).unwrap();
    }
    let helm = async |arguments: &[&str]| {
        let mut command = tokio::process::Command::new(sexton_testenv::helm().await.unwrap());
        command
            .env_clear()
            .env("HOME", folder.path())
            .env("KUBECONFIG", builder().shared().await.unwrap().kubeconfig());
        command.current_dir(&folder).args(arguments).args([
            "--wait",
            "--timeout=100s",
            "--namespace",
            namespace.name(),
        ]);
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    helm(&["install", "web", ".", "--wait-for-jobs"]).await;
    assert!(holds(
        &api.get_or_null(&format!("/apis/apps/v1/namespaces/{}/deployments/web", namespace.name())).await,
        "Available"
    ));
    helm(&["uninstall", "web"]).await;
    namespace.assert_empty(sexton_e2e::TIMEOUT).await;
}
