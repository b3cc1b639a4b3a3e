//! The test's own way to the API server, which passes no proxy.

use serde_json::{Value, json};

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
    json!({"apiVersion": "v1", "kind": owner["kind"], "name": name, "uid": uid, "blockOwnerDeletion": true})
}
