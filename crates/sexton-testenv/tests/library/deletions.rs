//! Deletions end although there is no kubelet, and not before their time.

use serde_json::{Value, json};
use sexton_e2e::Api;

async fn create_claim(api: &Api, root: &str, name: &str) -> Value {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    api.create(&format!("{root}/persistentvolumeclaims"), json!({ "metadata": { "name": name }, "spec": spec })).await
}

async fn create_pod(api: &Api, root: &str, node: &str, claim: &str) {
    let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }]);
    let spec = json!({ "nodeName": node, "containers": [{ "name": "main", "image": "none" }], "volumes": volumes });
    api.create(&format!("{root}/pods"), json!({ "metadata": { "name": claim }, "spec": spec })).await;
}

#[tokio::test]
async fn a_namespace_with_a_claim_and_a_scheduled_pod_goes() {
    let namespace = sexton_testenv::namespace().await.unwrap();
    let (api, root) = (Api::from(namespace.client()), format!("/api/v1/namespaces/{}", namespace.name()));
    create_claim(&api, &root, "data").await;
    create_pod(&api, &root, "node", "data").await;
    drop(namespace);
    api.wait_for_deletion(&root).await;
}

#[tokio::test]
async fn a_claim_stays_while_a_scheduled_pod_uses_it() {
    let namespace = sexton_testenv::namespace().await.unwrap();
    let (api, root) = (Api::from(namespace.client()), format!("/api/v1/namespaces/{}", namespace.name()));
    let claim = |name| format!("{root}/persistentvolumeclaims/{name}");
    for (name, node) in [("used", "node"), ("pending", "")] {
        create_claim(&api, &root, name).await;
        create_pod(&api, &root, node, name).await;
        api.delete(&claim(name)).await;
    }
    api.wait_for_deletion(&claim("pending")).await;
    assert!(api.get(&claim("used")).await.is_some());

    api.delete(&format!("{root}/pods/used")).await;
    api.wait_for_deletion(&claim("used")).await;
}

#[tokio::test]
async fn a_volume_stays_while_its_claim_exists() {
    let namespace = sexton_testenv::namespace().await.unwrap();
    let (api, root) = (Api::from(namespace.client()), format!("/api/v1/namespaces/{}", namespace.name()));
    let claim = create_claim(&api, &root, "data").await;
    let volume = |state| format!("/api/v1/persistentvolumes/{}-{state}", namespace.name());
    for (state, phase) in [("bound", "Bound"), ("released", "Released")] {
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1Gi" },
            "hostPath": { "path": "/nowhere" },
            "claimRef": { "namespace": namespace.name(), "name": "data", "uid": claim["metadata"]["uid"] },
        });
        let object = json!({ "metadata": { "name": format!("{}-{state}", namespace.name()) }, "spec": spec });
        api.create("/api/v1/persistentvolumes", object).await;
        api.patch(&format!("{}/status", volume(state)), json!({ "status": { "phase": phase } })).await;
        api.delete(&volume(state)).await;
    }
    api.wait_for_deletion(&volume("released")).await;
    assert!(api.get(&volume("bound")).await.is_some());

    api.delete(&format!("{root}/persistentvolumeclaims/data")).await;
    api.wait_for_deletion(&volume("bound")).await;
}

#[tokio::test]
async fn each_namespace_gets_its_account_and_gets_it_back() {
    let api = Api::new(sexton_testenv::Cluster::builder().shared().await.unwrap());
    api.create("/api/v1/namespaces", json!({ "metadata": { "name": "accounts" } })).await;
    let account = "/api/v1/namespaces/accounts/serviceaccounts/default";
    api.wait_for_status(account, 200).await;
    let first = api.get(account).await.unwrap();
    api.delete(account).await;
    api.wait_for_object(account, "is replaced", |next| {
        next.is_object() && next["metadata"]["uid"] != first["metadata"]["uid"]
    })
    .await;
}
