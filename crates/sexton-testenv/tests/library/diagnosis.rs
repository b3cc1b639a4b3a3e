//! What a test that fails is told.

use serde_json::json;
use sexton_e2e::{Api, HOLD};
use tokio::process::Command;

const FAILS: &str = "SEXTON_TEST_FAILS";

#[tokio::test]
async fn a_panic_prints_what_concerns_the_tests_own_namespace() {
    if std::env::var_os(FAILS).is_none() {
        let mut test = Command::new(std::env::current_exe().unwrap());
        let output =
            test.env(FAILS, "").env_remove("SEXTON_KUBECONFIG").arg("diagnosis::a_panic").output().await.unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        let said = ["configmaps/fixture-1 in test-", "its owners are gone", "held-1", HOLD];
        return assert!(
            said.iter().all(|part| report.contains(part))
                && !report.contains("fixture-0")
                && !report.contains("held-0"),
            "{report}"
        );
    }
    let mut namespaces = Vec::new();
    for index in 0..2 {
        let namespace = sexton_testenv::namespace().await.unwrap();
        let (api, name) = (Api::from(namespace.client()), namespace.name());
        let held = json!({ "metadata": { "finalizers": [HOLD] } });
        api.delete(&api.add(name, "ConfigMap", &format!("held-{index}"), held).await).await;
        let made_up = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "made-up", "uid": "1" }]);
        let fixture = json!({ "metadata": { "ownerReferences": made_up } });
        api.wait_for_deletion(&api.add(name, "ConfigMap", &format!("fixture-{index}"), fixture).await).await;
        namespaces.push(namespace);
    }
    std::mem::forget(namespaces.remove(0));
    panic!("on purpose");
}
