//! Namespaces under `sexton up`, which names its cluster in a variable.

use std::env;

use serde_json::json;
use sexton_e2e::Api;
use sexton_testenv::Cluster;
use tokio::process::Command;

use crate::options::converted_crd;

const OUTER_URL: &str = "SEXTON_TEST_OUTER_URL";

#[tokio::test]
async fn the_outer_cluster_is_used_unless_a_crd_needs_a_webhook() {
    let Ok(outer) = env::var(OUTER_URL) else { return run_again_under_a_cluster().await };
    let mut plain = converted_crd();
    plain["spec"]["conversion"] = json!({ "strategy": "None" });
    let namespace = Cluster::builder().crd(&plain).namespace().await.unwrap();
    assert_eq!(namespace.config().cluster_url.to_string(), outer);
    assert!(Api::from(namespace.client()).get("/apis/example.test/v1/widgets").await.is_some());

    let namespace = Cluster::builder().crd(&converted_crd()).namespace().await.unwrap();
    assert_ne!(namespace.config().cluster_url.to_string(), outer);
}

async fn run_again_under_a_cluster() {
    let outer = Cluster::builder().shared().await.unwrap();
    let mut test = Command::new(env::current_exe().unwrap());
    test.env("SEXTON_KUBECONFIG", outer.kubeconfig()).env(OUTER_URL, outer.config().cluster_url.to_string());
    let output = test.arg("outer::the_outer_cluster_is_used").output().await.unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
