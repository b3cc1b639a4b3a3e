//! Each cause that `why` knows.

use serde_json::{Value, json};

use crate::support::{HOLD, Scene, bare_cluster, claim, rows, wait_until};

fn chain(report: &Value) -> Vec<String> {
    rows(&report["causes"], &["/depth", "/cause", "/object/name"])
}

fn cause(report: &Value, name: &str) -> Value {
    let found = report["causes"].as_array().unwrap().iter().find(|each| each["cause"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {report:#}")).clone()
}

/// The API server learns of webhooks and APIServices a moment after they are stored.
async fn eventually(scene: &Scene<'_>, target: &str, name: &str) -> Value {
    let why = || scene.json(&format!("why {target}"));
    wait_until(name, async || rows(&why()["causes"], &["/cause"]).iter().any(|each| each == name)).await;
    cause(&why(), name)
}

/// A URL on loopback that refuses connections for as long as the socket is held.
fn dead_url() -> (String, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (format!("https://{}", socket.local_addr().unwrap()), socket)
}

#[tokio::test]
async fn a_finalizer_deep_down_is_named_with_its_manager_and_its_last_resort_works() {
    let scene = Scene::new("deep").await;
    let top = scene.owned("ConfigMap", "top", &[]).await;
    let middle = scene.owned("Secret", "middle", &[&top]).await;
    scene.held("ConfigMap", "low", &[&middle]).await;
    scene.held("ConfigMap", "bystander", &[]).await;
    for (kind, name) in [("ConfigMap", "top"), ("Secret", "middle")] {
        scene.delete(kind, name, "Foreground").await;
    }
    for name in ["low", "bystander"] {
        scene.delete("ConfigMap", name, "Background").await;
    }
    let report = scene.json("why cm/top");
    let expected = ["0 Deleting top", "1 Dependents top", "2 Deleting middle", "3 Dependents middle", "4 Deleting low"];
    assert_eq!(chain(&report), [&expected[..], &["5 Finalizer low"]].concat());
    let finalizer = cause(&report, "Finalizer");
    assert_eq!(finalizer["message"], format!("the finalizer {HOLD}, added by backup-operator, is still on it"));
    assert_eq!(rows(&finalizer["fixes"], &["/lastResort"]), ["false", "true"]);
    assert!(scene.exists("ConfigMap", "low").await, "asking changed something");

    finalizer["fixes"].as_array().unwrap().iter().for_each(|fix| scene.paste(&fix["command"]));
    assert!(!scene.exists("ConfigMap", "low").await);
    assert_eq!(chain(&scene.json("why cm/top"))[4..], ["4 NoController"]);
}

#[tokio::test]
async fn a_live_object_is_told_what_keeps_it() {
    let scene = Scene::new("alive").await;
    let (kept, gone) = (scene.owned("Secret", "kept", &[]).await, scene.owned("Secret", "gone", &[]).await);
    let unserved = json!({"apiVersion": "nowhere.test/v1", "kind": "Ghost", "name": "ghost", "uid": "1"});
    scene.owned("ConfigMap", "child", &[&kept, &gone, &unserved]).await;
    scene.delete("Secret", "gone", "Background").await;
    let report = scene.json("why cm child");
    assert_eq!(chain(&report), ["0 NotDeleting child", "1 Owner kept", "1 Owner gone", "1 UndecidedOwner child"]);
    assert_eq!(rows(&report["causes"], &["/message"])[1..3], ["owns it, and keeps it alive", "owned it, and is gone"]);
    assert_eq!(chain(&scene.json("why secret/kept")), ["0 NotDeleting kept", "1 NoOwner"]);
}

#[tokio::test]
async fn pods_are_traced_to_their_nodes_and_claims_to_their_pods() {
    let scene = Scene::new("pods").await;
    for (name, ready) in [("well", "True"), ("ill", "Unknown")] {
        scene.add("Node", name, json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}})).await;
    }
    scene.add("PersistentVolumeClaim", "data", claim(None)).await;
    let pod = async |node: &str, volumes: Value| {
        let containers = json!([{"name": "main", "image": "none"}]);
        let spec = json!({"nodeName": node, "terminationGracePeriodSeconds": 3600, "containers": containers, "volumes": volumes});
        scene.add("Pod", node, json!({"spec": spec})).await
    };
    for (node, expected) in [("well", "1 GracePeriod well"), ("ill", "1 UnreadyNode ill"), ("lost", "1 LostNode lost")]
    {
        pod(node, json!([])).await;
        scene.delete("Pod", node, "Background").await;
        assert_eq!(chain(&scene.json(&format!("why pod/{node}")))[1..], [expected]);
    }
    pod("user", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])).await;
    scene.delete("PersistentVolumeClaim", "data", "Background").await;
    assert_eq!(chain(&scene.json("why pvc/data")), ["0 Deleting data", "1 Protection data", "2 ClaimInUse user"]);
}

#[tokio::test]
async fn a_webhook_that_fails_is_named_with_its_configuration() {
    let (scene, (url, _socket)) = (Scene::new("guarded").await, dead_url());
    let hook = json!({
        "name": "guard.example.test",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["DELETE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "guarded"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": url},
    });
    scene.add("ValidatingWebhookConfiguration", "house-rules", json!({"webhooks": [hook]})).await;
    scene.owned("ConfigMap", "settings", &[]).await;
    scene.delete("Namespace", "guarded", "Background").await;
    let found = eventually(&scene, "ns/guarded", "AdmissionWebhook").await;
    assert_eq!(found["object"]["name"], "house-rules");
    assert!(found["message"].as_str().unwrap().contains("fails on the deletion of ConfigMap guarded/settings"));
    assert!(scene.exists("ServiceAccount", "default").await, "a dry run deleted something");
}

#[tokio::test]
async fn broken_apis_hold_a_namespace_and_a_scan_finds_them() {
    let (cluster, (url, _socket)) = (bare_cluster().await, dead_url());
    let scene = Scene::on(&cluster, "shop").await;
    let version = |name: &str, storage: bool| json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let spec =
        json!({"group": "example.test", "scope": "Namespaced", "names": names, "versions": [version("v1", true)]});
    scene.add("CustomResourceDefinition", "widgets.example.test", json!({"spec": spec})).await;
    wait_until("widgets are served", async || scene.send("GET", "Widget", "", Value::Null).await.is_ok()).await;
    scene.held("Widget", "orders", &[]).await;
    scene.delete("CustomResourceDefinition", "widgets.example.test", "Background").await;
    assert_eq!(eventually(&scene, "crd/widgets.example.test", "Finalizer").await["object"]["name"], "orders");

    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": url}});
    let conversion = json!({"strategy": "Webhook", "webhook": webhook});
    let spec = json!({"versions": [version("v1", false), version("v2", true)], "conversion": conversion});
    scene.patch("CustomResourceDefinition", "widgets.example.test", json!({"spec": spec})).await;
    // The Service does not exist, so nothing is dialled.
    let service = json!({"namespace": "default", "name": "absent"});
    let spec = json!({"group": "down.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": service});
    scene.add("APIService", "v1.down.test", json!({"spec": spec})).await;
    scene.delete("Namespace", "shop", "Background").await;
    for (name, detail) in [("UnavailableAPI", "Service default/absent"), ("ConversionWebhook", &url)] {
        let found = eventually(&scene, "ns/shop", name).await;
        assert!(found["message"].as_str().unwrap().contains(detail), "{found}");
    }
    let findings = rows(&scene.json("scan -A")["findings"], &["/problem", "/name"]);
    assert_eq!(findings, ["ConversionWebhook widgets.example.test", "UnavailableAPI v1.down.test"]);
}
