//! Each cause that `why` knows.

use serde_json::{Value, json};
use sexton_e2e::{HOLD, bare_cluster, wait_until};

use crate::fixture::{Fixture, claim, rows};

fn chain(report: &Value) -> Vec<String> {
    rows(&report["causes"], &["/depth", "/cause", "/object/name"])
}

fn cause(report: &Value, name: &str) -> Value {
    let found = report["causes"].as_array().unwrap().iter().find(|each| each["cause"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {report:#}")).clone()
}

/// The API server learns of webhooks and APIServices a moment after they are stored.
async fn wait_for_cause(fixture: &Fixture<'_>, target: &str, name: &str) -> Value {
    let why = || fixture.json(&format!("why {target}"));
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
    let fixture = Fixture::new("deep").await;
    let top = fixture.owned("ConfigMap", "top", &[]).await;
    let middle = fixture.owned("Secret", "middle", &[&top]).await;
    fixture.held("ConfigMap", "low", &[&middle]).await;
    fixture.held("ConfigMap", "bystander", &[]).await;
    for (kind, name) in [("ConfigMap", "top"), ("Secret", "middle")] {
        fixture.delete(kind, name, "Foreground").await;
    }
    for name in ["low", "bystander"] {
        fixture.delete("ConfigMap", name, "Background").await;
    }
    let report = fixture.json("why cm/top");
    let expected = ["0 Deleting top", "1 Dependents top", "2 Deleting middle", "3 Dependents middle", "4 Deleting low"];
    assert_eq!(chain(&report), [&expected[..], &["5 Finalizer low", "6 ControllerMissing"]].concat());
    let finalizer = cause(&report, "Finalizer");
    assert_eq!(finalizer["message"], format!("the finalizer {HOLD}, added by backup-operator, is still on it"));
    assert_eq!(rows(&finalizer["fixes"], &["/lastResort"]), ["false", "true"]);
    assert!(fixture.exists("ConfigMap", "low").await, "asking changed something");

    finalizer["fixes"].as_array().unwrap().iter().for_each(|fix| fixture.paste(&fix["command"]));
    assert!(!fixture.exists("ConfigMap", "low").await);
    assert_eq!(chain(&fixture.json("why cm/top"))[4..], ["4 NoController"]);
}

#[tokio::test]
async fn a_live_object_is_told_what_keeps_it() {
    let fixture = Fixture::new("alive").await;
    let (kept, gone) = (fixture.owned("Secret", "kept", &[]).await, fixture.owned("Secret", "gone", &[]).await);
    let unserved = json!({"apiVersion": "nowhere.test/v1", "kind": "Ghost", "name": "ghost", "uid": "1"});
    fixture.owned("ConfigMap", "child", &[&kept, &gone, &unserved]).await;
    fixture.delete("Secret", "gone", "Background").await;
    let report = fixture.json("why cm child");
    assert_eq!(chain(&report), ["0 NotDeleting child", "1 Owner kept", "1 Owner gone", "1 UndecidedOwner child"]);
    assert_eq!(rows(&report["causes"], &["/message"])[1..3], ["owns it, and keeps it alive", "owned it, and is gone"]);
    assert_eq!(chain(&fixture.json("why secret/kept")), ["0 NotDeleting kept", "1 NoOwner"]);
}

#[tokio::test]
async fn pods_are_traced_to_their_nodes_and_claims_to_their_pods() {
    let fixture = Fixture::new("pods").await;
    for (name, ready) in [("well", "True"), ("ill", "Unknown")] {
        fixture.add("Node", name, json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}})).await;
    }
    fixture.add("PersistentVolumeClaim", "data", claim(None)).await;
    let pod = async |node: &str, volumes: Value| {
        let containers = json!([{"name": "main", "image": "none"}]);
        let spec = json!({"nodeName": node, "terminationGracePeriodSeconds": 3600, "containers": containers, "volumes": volumes});
        fixture.add("Pod", node, json!({"spec": spec})).await
    };
    for (node, expected) in [("well", "1 GracePeriod well"), ("ill", "1 UnreadyNode ill"), ("lost", "1 LostNode lost")]
    {
        pod(node, json!([])).await;
        fixture.delete("Pod", node, "Background").await;
        assert_eq!(chain(&fixture.json(&format!("why pod/{node}")))[1..], [expected]);
    }
    let taints = json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]);
    fixture.patch("Node", "ill", json!({"spec": {"taints": taints}})).await;
    assert!(fixture.json("why pod/ill").to_string().contains("no pod garbage collector has forced it out"));
    pod("user", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])).await;
    fixture.delete("PersistentVolumeClaim", "data", "Background").await;
    assert_eq!(chain(&fixture.json("why pvc/data")), ["0 Deleting data", "1 Protection data", "2 ClaimInUse user"]);
}

#[tokio::test]
async fn a_webhook_that_fails_is_named_with_its_configuration() {
    let (fixture, (url, _socket)) = (Fixture::new("guarded").await, dead_url());
    let hook = json!({
        "name": "guard.example.test",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["DELETE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "guarded"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": url},
    });
    fixture.add("ValidatingWebhookConfiguration", "house-rules", json!({"webhooks": [hook]})).await;
    fixture.owned("ConfigMap", "settings", &[]).await;
    fixture.delete("Namespace", "guarded", "Background").await;
    let found = wait_for_cause(&fixture, "ns/guarded", "AdmissionWebhook").await;
    assert_eq!(found["object"]["name"], "house-rules");
    assert!(found["message"].as_str().unwrap().contains("fails on the deletion of ConfigMap guarded/settings"));
    assert!(fixture.exists("ServiceAccount", "default").await, "a dry run deleted something");
}

#[tokio::test]
async fn broken_apis_hold_a_namespace_and_a_scan_finds_them() {
    let (cluster, (url, _socket)) = (bare_cluster().await, dead_url());
    let fixture = Fixture::on(&cluster, "shop").await;
    let version = |name: &str, storage: bool| json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let spec =
        json!({"group": "example.test", "scope": "Namespaced", "names": names, "versions": [version("v1", true)]});
    fixture.add("CustomResourceDefinition", "widgets.example.test", json!({"spec": spec})).await;
    wait_until("widgets are served", async || fixture.send_to_collection("GET", "Widget").await.is_success()).await;
    fixture.held("Widget", "orders", &[]).await;
    fixture.delete("CustomResourceDefinition", "widgets.example.test", "Background").await;
    assert_eq!(wait_for_cause(&fixture, "crd/widgets.example.test", "Finalizer").await["object"]["name"], "orders");

    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": url}});
    let conversion = json!({"strategy": "Webhook", "webhook": webhook});
    let spec = json!({"versions": [version("v1", false), version("v2", true)], "conversion": conversion});
    fixture.patch("CustomResourceDefinition", "widgets.example.test", json!({"spec": spec})).await;
    // The Service does not exist, so nothing is dialled.
    let service = json!({"namespace": "default", "name": "absent"});
    let spec = json!({"group": "down.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": service});
    fixture.add("APIService", "v1.down.test", json!({"spec": spec})).await;
    fixture.delete("Namespace", "shop", "Background").await;
    for (name, detail) in [("UnavailableAPI", "Service default/absent"), ("ConversionWebhook", &url)] {
        let found = wait_for_cause(&fixture, "ns/shop", name).await;
        assert!(found["message"].as_str().unwrap().contains(detail), "{found}");
    }
    let findings = rows(&fixture.json("scan -A")["findings"], &["/problem", "/name"]);
    assert_eq!(findings, ["ConversionWebhook widgets.example.test", "UnavailableAPI v1.down.test"]);
}
