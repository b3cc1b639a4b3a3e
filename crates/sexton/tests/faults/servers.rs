//! The means by which the other tests stop servers and turn etcd back.

use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::{from_value, json};
use sexton_testenv::Cluster;

async fn create(client: Client, name: &str) {
    let object: ConfigMap = from_value(json!({"metadata": {"name": name}})).unwrap();
    Api::default_namespaced(client).create(&PostParams::default(), &object).await.unwrap();
}

/// `None` if the server does not answer.
async fn has(client: Client, name: &str) -> Option<bool> {
    Api::<ConfigMap>::default_namespaced(client).get_opt(name).await.ok().map(|found| found.is_some())
}

#[tokio::test]
async fn servers_are_stopped_added_and_restored_without_a_failure() {
    let cluster = Cluster::builder().without_controllers().start().await.unwrap();
    create(cluster.client(), "before").await;
    let snapshot = cluster.snapshot().await.unwrap();
    create(cluster.client(), "after").await;

    cluster.api_server().stop();
    let added = cluster.add_api_server().await.unwrap();
    assert_eq!(has(added.client(), "after").await, Some(true));

    tokio::select! {
        error = cluster.failure() => panic!("{error}"),
        outcome = cluster.restore(&snapshot) => outcome.unwrap(),
    }
    assert_eq!(has(added.client(), "before").await, Some(true));
    assert_eq!(has(added.client(), "after").await, Some(false));
    assert_eq!(has(cluster.client(), "before").await, None, "a restore leaves a stopped server stopped");

    let client = added.client();
    drop(added);
    assert_eq!(has(client, "before").await, None);
    cluster.api_server().restart().await.unwrap();
    assert_eq!(has(cluster.client(), "before").await, Some(true));

    cluster.api_server().stop();
    assert!(cluster.failure().now_or_never().is_none());
    cluster.stop().await.unwrap();
}
