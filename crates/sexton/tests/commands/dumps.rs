//! `--from` on what the real kubectl saves, and `snapshot`.

use serde_json::{Value, json};
use sexton_e2e::{HOLD, bare_cluster};

use crate::fixes::pod;
use crate::fixture::{Fixture, rows};

fn without_ages(report: &Value) -> Vec<String> {
    let text = report.to_string().replace(|character: char| character.is_ascii_digit(), "");
    text.split(',').map(Into::into).collect()
}

#[tokio::test]
async fn a_snapshot_gives_its_clusters_answers_and_none_of_its_secrets() {
    let (cluster, folder) = (bare_cluster().await, tempfile::tempdir().unwrap());
    let (fixture, file) =
        (Fixture::on(&cluster, "shop").await, folder.path().join("shop.tar.gz").display().to_string());
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2"});
    let database = fixture
        .add("ConfigMap", "database", json!({"metadata": {"finalizers": [HOLD]}, "data": {"a": "hunter2"}}))
        .await;
    let metadata = json!({"ownerReferences": [database], "annotations": annotations});
    fixture.add("Secret", "password", json!({"metadata": metadata, "stringData": {"a": "hunter2"}})).await;
    fixture.bound_claim("ledger", metadata).await;
    let mut web = pod("lost");
    web["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "hunter2"}]);
    fixture.add("Pod", "web", web).await;
    fixture
        .add(
            "ResourceQuota",
            "limit",
            json!({"spec": {"hard": {"pods": "9"}}, "status": {"hard": {"pods": "9"}, "used": {"pods": "5"}}}),
        )
        .await;
    fixture.warn(database, "BackupFailed", "the bucket is full").await;
    fixture.delete("ConfigMap", "database", "Background").await;
    fixture
        .api
        .wait_for_object(&fixture.path("ConfigMap", "database"), "is deleted", |it| {
            !it["metadata"]["deletionTimestamp"].is_null()
        })
        .await;
    let questions = [
        "why cm/database",
        "why -A --older-than=0s",
        "plan cm/database",
        "tree cm/database",
        "scan -A --older-than=0s",
    ];
    sexton_e2e::wait_until("the deletion has an age", async || fixture.text(questions[0]).contains("deleting for"))
        .await;
    let live = questions.map(|question| without_ages(&fixture.json(question)));
    assert!(live[0].concat().contains("the bucket is full") && live[4].concat().contains("QuotaDrift"));

    assert!(fixture.sexton(&format!("snapshot -A {file}")).status.success());
    assert!(!fixture.sexton(&format!("snapshot {}", cluster.kubeconfig().display())).status.success());
    cluster.api_server().stop();
    assert_eq!(questions.map(|question| without_ages(&fixture.json(&format!("{question} --from {file}")))), live);
    let content = String::from_utf8(fixture.command("tar").args(["-xzOf", &file]).output().unwrap().stdout).unwrap();
    assert!(content.contains("password") && !content.contains("hunter2") && !content.contains("aHVudGVyMg"));
}

#[tokio::test]
async fn kubectls_output_is_read_and_what_it_lacks_is_unknown() {
    let (fixture, folder) = (Fixture::new("saved").await, tempfile::tempdir().unwrap());
    let (owner, secret) =
        (fixture.owned("ConfigMap", "owner", &[]).await, fixture.owned("Secret", "unsaved", &[]).await);
    let mut web = pod("");
    web["metadata"] = json!({"ownerReferences": [owner, secret]});
    fixture.add("Pod", "web", web).await;
    let saves = [
        ("get cm,pods -o yaml >", "live"),
        ("get cm,pods -o json | gzip >", "live"),
        ("get cm,pods -o kyaml >", "live"),
        ("cluster-info dump >", "unknown"),
        ("cluster-info dump -o yaml >", "unknown"),
        ("cluster-info dump --output-directory", "unknown"),
    ];
    for (number, (save, state)) in saves.into_iter().enumerate() {
        let path = folder.path().join(number.to_string()).display().to_string();
        fixture.paste(&json!(format!("KUBECTL_KYAML=true kubectl -n saved {save} {path}")));
        let report = fixture.json(&format!("tree pod/web --owners --from {path} --kubeconfig=/nonexistent"));
        assert_eq!(rows(&report["nodes"], &["/state"]), ["live", state, "unknown"], "{save}");
        assert_eq!(fixture.sexton(&format!("scan --from {path}")).status.code(), Some(2), "{save}");
    }
    fixture.paste(&json!(format!(
        "kubectl -n saved get cm,pods -o yaml | {} tree cm/owner --from - | grep web",
        crate::SEXTON
    )));
}
