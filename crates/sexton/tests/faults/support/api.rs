//! The test's own way to the API server, which passes no proxy.

use serde_json::{Value, json};

use super::wait_until;

#[derive(Clone)]
pub(crate) struct Api(pub(crate) kube::Client);

impl Api {
    pub(crate) async fn send(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        self.0.request(request.body(body).unwrap()).await
    }

    pub(crate) async fn write(&self, method: &str, path: &str, body: Value) -> Value {
        self.send(method, path, &body).await.unwrap()
    }

    /// Creates the CRD of a kind `Widget`, and gives its path once it is established.
    pub(crate) async fn define(&self, group: &str) -> String {
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let names = json!({"kind": "Widget", "plural": "widgets"});
        let spec = json!({"group": group, "scope": "Namespaced", "names": names, "versions": [version]});
        let annotations = json!({"api-approved.kubernetes.io": "unapproved"});
        let (all, name) = ("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", format!("widgets.{group}"));
        self.write("POST", all, json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec})).await;
        let path = format!("{all}/{name}");
        let is_established =
            async || self.get(&path).await.unwrap()["status"].to_string().contains("InitialNamesAccepted");
        wait_until("the CRD is established", is_established).await;
        path
    }

    pub(crate) async fn get(&self, path: &str) -> Option<Value> {
        match self.send("GET", path, &Value::Null).await {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            outcome => Some(outcome.unwrap()),
        }
    }
}

/// A blocking owner reference.
pub(crate) fn reference(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "blockOwnerDeletion": true})
}
