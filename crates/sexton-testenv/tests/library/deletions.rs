//! Deletions end although there is no kubelet, and not before their time.

use kube::Client;
use serde_json::{Value, json};

use crate::{get, send, wait_for, wait_until_gone};

async fn create_claim(client: &Client, root: &str, name: &str) -> Value {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    send(
        client,
        "POST",
        &format!("{root}/persistentvolumeclaims"),
        json!({ "metadata": { "name": name }, "spec": spec }),
    )
    .await
    .unwrap()
}

async fn create_pod(client: &Client, root: &str, node: &str, claim: &str) {
    let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }]);
    let spec = json!({ "nodeName": node, "containers": [{ "name": "main", "image": "none" }], "volumes": volumes });
    send(client, "POST", &format!("{root}/pods"), json!({ "metadata": { "name": claim }, "spec": spec }))
        .await
        .unwrap();
}

async fn delete(client: &Client, path: &str) {
    send(client, "DELETE", path, Value::Null).await.unwrap();
}

#[tokio::test]
async fn a_namespace_with_a_claim_and_a_scheduled_pod_goes() {
    let namespace = sexton_testenv::namespace().await.unwrap();
    let (client, root) = (namespace.client(), format!("/api/v1/namespaces/{}", namespace.name()));
    create_claim(&client, &root, "data").await;
    create_pod(&client, &root, "node", "data").await;
    drop(namespace);
    wait_until_gone(&client, &root).await;
}

#[tokio::test]
async fn a_claim_stays_while_a_scheduled_pod_uses_it() {
    let namespace = sexton_testenv::namespace().await.unwrap();
    let (client, root) = (namespace.client(), format!("/api/v1/namespaces/{}", namespace.name()));
    let claim = |name| format!("{root}/persistentvolumeclaims/{name}");
    for (name, node) in [("used", "node"), ("pending", "")] {
        create_claim(&client, &root, name).await;
        create_pod(&client, &root, node, name).await;
        delete(&client, &claim(name)).await;
    }
    wait_until_gone(&client, &claim("pending")).await;
    assert!(get(&client, &claim("used")).await.is_some());

    delete(&client, &format!("{root}/pods/used")).await;
    wait_until_gone(&client, &claim("used")).await;
}

#[tokio::test]
async fn a_volume_stays_while_its_claim_exists() {
    let namespace = sexton_testenv::namespace().await.unwrap();
    let (client, root) = (namespace.client(), format!("/api/v1/namespaces/{}", namespace.name()));
    let claim = create_claim(&client, &root, "data").await;
    let volume = |state| format!("/api/v1/persistentvolumes/{}-{state}", namespace.name());
    for (state, phase) in [("bound", "Bound"), ("released", "Released")] {
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1Gi" },
            "hostPath": { "path": "/nowhere" },
            "claimRef": { "namespace": namespace.name(), "name": "data", "uid": claim["metadata"]["uid"] },
        });
        let object = json!({ "metadata": { "name": format!("{}-{state}", namespace.name()) }, "spec": spec });
        send(&client, "POST", "/api/v1/persistentvolumes", object).await.unwrap();
        send(&client, "PATCH", &format!("{}/status", volume(state)), json!({ "status": { "phase": phase } }))
            .await
            .unwrap();
        delete(&client, &volume(state)).await;
    }
    wait_until_gone(&client, &volume("released")).await;
    assert!(get(&client, &volume("bound")).await.is_some());

    delete(&client, &format!("{root}/persistentvolumeclaims/data")).await;
    wait_until_gone(&client, &volume("bound")).await;
}

#[tokio::test]
async fn each_namespace_gets_its_account_and_gets_it_back() {
    let client = sexton_testenv::Cluster::builder().shared().await.unwrap().client();
    send(&client, "POST", "/api/v1/namespaces", json!({ "metadata": { "name": "accounts" } })).await.unwrap();
    let account = "/api/v1/namespaces/accounts/serviceaccounts/default";
    wait_for(&client, account, |found| found.is_some()).await;
    let first = get(&client, account).await.unwrap();
    delete(&client, account).await;
    wait_for(&client, account, |found| found.is_some_and(|next| next["metadata"]["uid"] != first["metadata"]["uid"]))
        .await;
}
