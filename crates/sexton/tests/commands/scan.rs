//! Each finding of `scan`, and its exit codes.

use serde_json::{Value, json};
use sexton_e2e::{Home, bare_cluster, closed_port, kubeconfig_of};

use crate::fixture::{Fixture, rows};

fn changed(reference: &Value, field: &str, value: &str) -> Value {
    let mut reference = reference.clone();
    reference[field] = value.into();
    reference
}

#[tokio::test]
async fn a_clean_cluster_has_no_findings_and_each_planted_fault_has_one() {
    let cluster = bare_cluster().await;
    let (fixture, annex) = (Fixture::on(&cluster, "shop").await, Fixture::on(&cluster, "annex").await);
    let top = fixture.owned("ConfigMap", "top", &[]).await;
    fixture.owned("Secret", "sound", &[&top]).await;
    assert_eq!(fixture.sexton("scan -A").status.code(), Some(0));

    fixture.owned("Secret", "dangling", &[&changed(&top, "uid", "earlier")]).await;
    fixture.owned("Secret", "old-version", &[&changed(&top, "apiVersion", "v1beta1")]).await;
    fixture.owned("Secret", "no-such-kind", &[&changed(&top, "kind", "Ghost")]).await;
    fixture.owned("ClusterRole", "wrong-scope", &[&top]).await;
    annex.owned("Secret", "elsewhere", &[&top]).await;
    fixture.held("ConfigMap", "stuck", &[]).await;
    fixture.delete("ConfigMap", "stuck", "Background").await;
    let hard = json!({"secrets": "9"});
    fixture.add("ResourceQuota", "limit", json!({"spec": {"hard": hard}})).await;
    fixture.patch("ResourceQuota", "limit/status", json!({"status": {"hard": hard, "used": {"secrets": "1"}}})).await;
    let forced = Fixture::on(&cluster, "forced").await;
    forced.delete("Namespace", "forced", "Background").await;
    let mut stripped = forced.api.get("/api/v1/namespaces/forced").await.unwrap();
    stripped["spec"] = json!({});
    forced.api.send_ok("PUT", "/api/v1/namespaces/forced/finalize", stripped).await;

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
    assert_eq!(rows(&fixture.json("scan -A --older-than=0s")["findings"], &["/problem", "/name"]), expected);
    assert!(!fixture.text("scan").contains("StuckDeletion"), "a young deletion is not stuck");
    assert_eq!(rows(&annex.json("scan")["findings"], &["/name"]), ["elsewhere"]);
    assert_eq!(annex.sexton("scan").status.code(), Some(1));

    cluster.api_server().stop();
    assert_eq!(fixture.sexton("scan").status.code(), Some(2));
}

#[tokio::test]
async fn every_context_is_scanned_although_one_is_down() {
    let (fixture, home, (address, _socket)) = (Fixture::new("contexts").await, Home::new(crate::SEXTON), closed_port());
    let mut config = kubeconfig_of(fixture.cluster);
    let (mut cluster, mut context) = (config["clusters"][0].clone(), config["contexts"][0].clone());
    (cluster["name"], cluster["cluster"]["server"]) = ("down".into(), format!("https://{address}").into());
    (context["name"], context["context"]["cluster"]) = ("a-down".into(), "down".into());
    config["clusters"].as_array_mut().unwrap().push(cluster);
    config["contexts"].as_array_mut().unwrap().push(context);
    home.write("config", config.to_string());
    let line = format!("scan --all-contexts --older-than=0s --kubeconfig={}", home.path("config").display());
    assert_eq!(fixture.sexton(&line).status.code(), Some(2));
    fixture.stuck("Secret", "held", "a.test/b", json!({})).await;
    let contexts = &fixture.json(&line)["contexts"];
    assert!(contexts[0]["error"].is_string() && contexts[1]["findings"][0]["name"] == "held", "{contexts}");
    assert_eq!(fixture.sexton(&line).status.code(), Some(1));
}
