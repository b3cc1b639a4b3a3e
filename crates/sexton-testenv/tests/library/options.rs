//! What a builder can ask for.

use serde_json::{Value, json};
use sexton_e2e::Api;
use sexton_testenv::{Cluster, Controller, Error, Fleet};

const SERVICE: &str = r#"{ "service": { "namespace": "system", "name": "operator", "path": "/hook" } }"#;

pub(crate) fn converted_crd() -> Value {
    let version = |name, storage| json!({ "name": name, "served": true, "storage": storage, "schema": { "openAPIV3Schema": { "type": "object" } } });
    let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": SERVICE.parse::<Value>().unwrap() });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "widgets.example.test" },
        "spec": {
            "group": "example.test",
            "scope": "Cluster",
            "names": { "plural": "widgets", "kind": "Widget" },
            "versions": [version("v1", true), version("v2", false)],
            "conversion": { "strategy": "Webhook", "webhook": webhook },
        },
    })
}

fn guard_of_secrets(kind: &str) -> Value {
    let hook = json!({
        "name": "guard.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": SERVICE.parse::<Value>().unwrap(),
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"] }],
    });
    json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": "guard" }, "webhooks": [hook] })
}

#[tokio::test]
async fn each_cluster_of_a_fleet_has_its_own_options() {
    let (logs, manifests) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(manifests.path().join("hooks.json"), guard_of_secrets("ValidatingWebhookConfiguration").to_string())
        .unwrap();
    let hooked = Cluster::builder()
        .crd(&converted_crd())
        .webhook_path(manifests.path())
        .webhook(&guard_of_secrets("MutatingWebhookConfiguration"))
        .feature_gate("APIResponseCompression", false)
        .without(Controller::ServiceAccount)
        .keep_logs(logs.path());
    let fleet = Fleet::start([hooked, Cluster::builder().workloads()]).await.unwrap();

    services_are_pointed_at_the_test(&fleet[0]).await;
    let metrics =
        fleet[0].client().request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await.unwrap();
    assert!(metrics.lines().any(|line| line.contains(r#"name="APIResponseCompression""#) && line.ends_with(" 0")));
    for (cluster, has_account) in fleet.iter().zip([false, true]) {
        assert_eq!(
            Api::from(cluster.client()).get("/api/v1/namespaces/default/serviceaccounts/default").await.is_some(),
            has_account
        );
    }
    a_deployment_makes_pods_and_takes_them_along(&fleet[1]).await;

    let (folders, kept) =
        (fleet.iter().map(|cluster| cluster.folder().to_owned()).collect::<Vec<_>>(), fleet[0].logs().to_owned());
    fleet.stop().await.unwrap();
    assert!(!folders.iter().any(|folder| folder.exists()));
    assert!(kept.starts_with(logs.path()) && kept.join("kube-apiserver.log").metadata().unwrap().len() > 0);
}

async fn services_are_pointed_at_the_test(cluster: &Cluster) {
    let (api, url) = (Api::from(cluster.client()), format!("https://{}/hook", cluster.webhooks().address()));
    let refusal =
        api.send("POST", "/api/v1/namespaces/default/secrets", &json!({ "metadata": { "name": "key" } })).await;
    assert!(!refusal.is_success() && refusal.body.to_string().contains(&url), "{refusal:?}");
    let crd = api.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.test").await.unwrap();
    assert_eq!(crd["spec"]["conversion"]["webhook"]["clientConfig"]["url"], url);
    for kind in ["mutating", "validating"] {
        let all = api.get(&format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations")).await.unwrap();
        let [only] = all["items"].as_array().unwrap().as_slice() else { panic!("{all}") };
        assert_eq!(only["webhooks"][0]["clientConfig"]["url"], url);
    }
}

async fn a_deployment_makes_pods_and_takes_them_along(cluster: &Cluster) {
    let (api, deployments) = (Api::from(cluster.client()), "/apis/apps/v1/namespaces/default/deployments");
    let labels = json!({ "app": "web" });
    let template =
        json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "main", "image": "none" }] } });
    let spec = json!({ "replicas": 2, "selector": { "matchLabels": labels }, "template": template });
    api.create(deployments, json!({ "metadata": { "name": "web" }, "spec": spec })).await;
    let count = |pods: &Value| pods["items"].as_array().unwrap().len();
    api.wait_for_object("/api/v1/pods", "has two pods", |pods| count(pods) == 2).await;

    api.delete_with(&format!("{deployments}/web"), "Foreground").await;
    api.wait_for_deletion(&format!("{deployments}/web")).await;
    api.wait_for_object("/api/v1/pods", "is empty", |pods| count(pods) == 0).await;
}

#[tokio::test]
async fn what_is_not_a_crd_or_a_webhook_is_refused_before_anything_starts() {
    let secret = json!({ "apiVersion": "v1", "kind": "Secret" });
    assert!(matches!(Cluster::builder().crd(&secret).start().await, Err(Error::Crd { .. })));
    assert!(matches!(Cluster::builder().webhook(&secret).start().await, Err(Error::Webhook { .. })));
    let missing = Cluster::builder().webhook_path("no-such-file.yaml").start().await.unwrap_err();
    assert!(missing.to_string().starts_with("cannot install webhooks from no-such-file.yaml"), "{missing}");
}
