//! Shared clusters, users, and the assertions about leaks.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use serde_json::{Value, json};
use sexton_e2e::{Api, LONG_TIMEOUT};
use sexton_runtime::Tasks;
use sexton_testenv::{Cluster, assert_no_tasks};

async fn panic_of(assertion: impl Future<Output = ()>) -> String {
    *AssertUnwindSafe(assertion).catch_unwind().await.unwrap_err().downcast().unwrap()
}

#[test]
fn runtimes_share_one_cluster_and_get_a_namespace_each() {
    let [first, second] = [(); 2].map(|()| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(sexton_testenv::namespace()).unwrap()
    });
    assert_eq!(first.config().cluster_url, second.config().cluster_url);
    assert_ne!(first.name(), second.name());
}

#[tokio::test]
async fn what_is_left_in_a_namespace_is_named() {
    let namespace = sexton_testenv::namespace().await.unwrap();
    namespace.assert_empty(Duration::ZERO).await;

    let (api, secrets) = (Api::from(namespace.client()), format!("/api/v1/namespaces/{}/secrets", namespace.name()));
    let secret = format!("{secrets}/key");
    api.create(&secrets, json!({ "metadata": { "name": "key", "finalizers": ["example.test/hold"] } })).await;
    api.delete(&secret).await;
    let message = panic_of(namespace.assert_empty(Duration::ZERO)).await;
    assert!(message.ends_with("secrets/key, being deleted, with the finalizers example.test/hold"), "{message}");

    api.patch(&secret, json!({ "metadata": { "finalizers": null } })).await;
    namespace.assert_empty(LONG_TIMEOUT).await;
}

#[tokio::test]
async fn a_task_that_is_left_is_named() {
    let (tasks, (finish, finished)) = (Tasks::new(), tokio::sync::oneshot::channel::<()>());
    tasks.spawn("reconciler", finished.map(drop));
    assert!(panic_of(assert_no_tasks(&tasks, Duration::ZERO)).await.ends_with("reconciler"));
    drop(finish);
    assert_no_tasks(&tasks, LONG_TIMEOUT).await;
}

#[tokio::test]
async fn a_user_has_their_groups_and_no_rights() {
    let cluster = Cluster::builder().shared().await.unwrap();
    let api = Api::from(cluster.user("alice", &["größe", "ops:eu", "dev"]).await.unwrap().client());
    let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview" });
    let review = api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", review).await;
    let known_as = &review["status"]["userInfo"];
    assert_eq!(
        (&known_as["username"], &known_as["groups"]),
        (&json!("alice"), &json!(["größe", "ops:eu", "dev", "system:authenticated"]))
    );
    assert_eq!(api.send("GET", "/api/v1/secrets", &Value::Null).await.status, 403);

    let error = cluster.user("crowded", &["group"; 21]).await.unwrap_err();
    assert_eq!(error.to_string(), "crowded is in more than 20 groups");
}
