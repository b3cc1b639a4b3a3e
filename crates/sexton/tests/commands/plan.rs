//! What `plan` reports. The seeded comparison holds its plans against what then happens.

use serde_json::json;
use sexton_e2e::HOLD;

use crate::fixture::{Fixture, claim, rows};

#[tokio::test]
async fn each_policy_sorts_the_dependents() {
    let fixture = Fixture::new("family").await;
    let (top, other) = (fixture.owned("ConfigMap", "top", &[]).await, fixture.owned("Secret", "other", &[]).await);
    let child = fixture.owned("Secret", "child", &[&top]).await;
    fixture.held("ConfigMap", "held", &[&child]).await;
    fixture.owned("ConfigMap", "shared", &[&top, &other]).await;
    let (all, held) = (["child", &format!("held {HOLD}"), "top"].map(String::from), ["/name", "/finalizers/0"]);
    for cascade in ["background", "foreground"] {
        let report = fixture.json(&format!("plan cm/top --cascade={cascade}"));
        let mut deleted = rows(&report["deleted"], &held);
        deleted.sort();
        assert_eq!(deleted, all);
        assert_eq!(rows(&report["surviving"], &["/name", "/owners/0/name"]), ["shared other"]);
    }
    let report = fixture.json("plan cm/top --cascade=orphan");
    assert_eq!([rows(&report["deleted"], &held), rows(&report["orphaned"], &held)], [["top"], ["child"]]);
    assert!(fixture.exists("ConfigMap", "top").await);
}

#[tokio::test]
async fn data_that_would_go_with_a_namespace_is_pointed_out() {
    let fixture = Fixture::new("storage").await;
    for (name, policy) in [("doomed", "Delete"), ("retained", "Retain")] {
        let spec = json!({
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": "/tmp/none"},
            "persistentVolumeReclaimPolicy": policy,
        });
        fixture.add("PersistentVolume", name, json!({"spec": spec})).await;
        fixture.add("PersistentVolumeClaim", name, claim(Some(name))).await;
    }
    let report = fixture.json("plan ns/storage");
    assert_eq!(rows(&report["storage"], &["/name", "/dataGoes"]), ["doomed true", "retained false"]);
}

#[tokio::test]
async fn two_kinds_of_one_name_are_told_apart() {
    let fixture = Fixture::new("namesake-kinds").await;
    let owner = fixture.owned("ConfigMap", "release", &[]).await;
    for kind in ["Portal.mesh.test", "Portal.edge.test"] {
        fixture.define(kind).await;
        fixture.owned(kind, "web", &[&owner]).await;
        fixture.stuck(kind, "web-2", "a.test/b", json!({})).await;
    }
    for command in
        ["plan cm/release", "tree cm/release", "tree cm/release -o dot", "scan --older-than=0s", "why --older-than=0s"]
    {
        let text = fixture.text(command);
        assert!(text.contains("Portal.mesh.test namesake-kinds/web") && text.contains("Portal.edge.test"), "{text}");
    }
    assert!(fixture.text("why -o script").contains("\n# Younger deletions left out: 2."));
}
