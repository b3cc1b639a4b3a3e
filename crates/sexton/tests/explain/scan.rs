//! Each finding of `scan`, and its exit codes.

use serde_json::{Value, json};

use crate::support::{Scene, bare_cluster, rows};

fn changed(reference: &Value, field: &str, value: &str) -> Value {
    let mut reference = reference.clone();
    reference[field] = value.into();
    reference
}

#[tokio::test]
async fn a_clean_cluster_has_no_findings_and_each_planted_fault_has_one() {
    let cluster = bare_cluster().await;
    let (scene, annex) = (Scene::on(&cluster, "shop").await, Scene::on(&cluster, "annex").await);
    let top = scene.owned("ConfigMap", "top", &[]).await;
    scene.owned("Secret", "sound", &[&top]).await;
    assert_eq!(scene.sexton("scan -A").status.code(), Some(0));

    scene.owned("Secret", "dangling", &[&changed(&top, "uid", "earlier")]).await;
    scene.owned("Secret", "old-version", &[&changed(&top, "apiVersion", "v1beta1")]).await;
    scene.owned("Secret", "no-such-kind", &[&changed(&top, "kind", "Ghost")]).await;
    scene.owned("ClusterRole", "wrong-scope", &[&top]).await;
    annex.owned("Secret", "elsewhere", &[&top]).await;
    scene.held("ConfigMap", "stuck", &[]).await;
    scene.delete("ConfigMap", "stuck", "Background").await;
    let hard = json!({"secrets": "9"});
    scene.add("ResourceQuota", "limit", json!({"spec": {"hard": hard}})).await;
    scene.patch("ResourceQuota", "limit/status", json!({"status": {"hard": hard, "used": {"secrets": "1"}}})).await;
    let forced = Scene::on(&cluster, "forced").await;
    forced.delete("Namespace", "forced", "Background").await;
    let mut stripped = forced.send("GET", "Namespace", "/forced", Value::Null).await.unwrap();
    stripped["spec"] = json!({});
    forced.send("PUT", "Namespace", "/forced/finalize", stripped).await.unwrap();

    let expected = [
        "CrossNamespaceReference elsewhere",
        "DanglingReference dangling",
        "NamespaceGone default",
        "QuotaDrift limit",
        "StuckDeletion stuck",
        "UnservedKind no-such-kind",
        "UnservedVersion old-version",
        "WronglyScopedReference wrong-scope",
    ];
    assert_eq!(rows(&scene.json("scan -A --older-than=0s")["findings"], &["/problem", "/name"]), expected);
    assert!(!scene.text("scan").contains("StuckDeletion"), "a young deletion is not stuck");
    assert_eq!(rows(&annex.json("scan")["findings"], &["/name"]), ["elsewhere"]);
    assert_eq!(annex.sexton("scan").status.code(), Some(1));

    cluster.api_server().stop();
    assert_eq!(scene.sexton("scan").status.code(), Some(2));
}
