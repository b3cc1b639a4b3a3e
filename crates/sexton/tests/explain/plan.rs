//! What `plan` reports. The seeded comparison holds its plans against what then happens.

use serde_json::json;

use crate::support::{HOLD, Scene, claim, rows};

#[tokio::test]
async fn each_policy_sorts_the_dependents() {
    let scene = Scene::new("family").await;
    let (top, other) = (scene.owned("ConfigMap", "top", &[]).await, scene.owned("Secret", "other", &[]).await);
    let child = scene.owned("Secret", "child", &[&top]).await;
    scene.held("ConfigMap", "held", &[&child]).await;
    scene.owned("ConfigMap", "shared", &[&top, &other]).await;
    let (all, held) = (["child", &format!("held {HOLD}"), "top"].map(String::from), ["/name", "/finalizers/0"]);
    for cascade in ["background", "foreground"] {
        let report = scene.json(&format!("plan cm/top --cascade={cascade}"));
        let mut deleted = rows(&report["deleted"], &held);
        deleted.sort();
        assert_eq!(deleted, all);
        assert_eq!(rows(&report["surviving"], &["/name", "/owners/0/name"]), ["shared other"]);
    }
    let report = scene.json("plan cm/top --cascade=orphan");
    assert_eq!([rows(&report["deleted"], &held), rows(&report["orphaned"], &held)], [["top"], ["child"]]);
    assert!(scene.exists("ConfigMap", "top").await);
}

#[tokio::test]
async fn data_that_would_go_with_a_namespace_is_pointed_out() {
    let scene = Scene::new("storage").await;
    for (name, policy) in [("doomed", "Delete"), ("retained", "Retain")] {
        let spec = json!({
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": "/tmp/none"},
            "persistentVolumeReclaimPolicy": policy,
        });
        scene.add("PersistentVolume", name, json!({"spec": spec})).await;
        scene.add("PersistentVolumeClaim", name, claim(Some(name))).await;
    }
    let report = scene.json("plan ns/storage");
    assert_eq!(rows(&report["storage"], &["/name", "/dataGoes"]), ["doomed true", "retained false"]);
}
