//! An administrator's requests, in raw JSON.

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use serde_json::{Value, json};
use sexton_testenv::Cluster;

use super::{Kind, wait_until};

/// All methods but [`send`](Self::send) panic on a refusal.
#[derive(Clone)]
pub(crate) struct Api(kube::Client);

impl Api {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let mut config = cluster.config();
        // Tests that wait for an API to break must see its errors.
        config.default_retry = false;
        Self(kube::Client::try_from(config).unwrap())
    }

    /// The status code and the reply. A null body is not sent, and a PATCH is a merge patch.
    pub(crate) async fn send(&self, method: Method, path: &str, body: &Value) -> (u16, Value) {
        let format = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, format);
        let (head, body) = self.0.send(request.body(body.into()).unwrap()).await.unwrap().into_parts();
        let bytes = body.collect_bytes().await.unwrap();
        (
            head.status.as_u16(),
            serde_json::from_slice(&bytes).unwrap_or_else(|_| json!(String::from_utf8_lossy(&bytes))),
        )
    }

    async fn demand(&self, method: Method, path: &str, body: Value) -> Value {
        let (status, reply) = self.send(method.clone(), path, &body).await;
        assert!((200..300).contains(&status), "{method} {path}: {status} {reply}");
        reply
    }

    /// `None` on a 404.
    pub(crate) async fn get(&self, path: &str) -> Option<Value> {
        match self.send(Method::GET, path, &Value::Null).await {
            (200, object) => Some(object),
            (404, _) => None,
            (status, reply) => panic!("GET {path}: {status} {reply}"),
        }
    }

    pub(crate) async fn list(&self, path: &str) -> Vec<Value> {
        self.demand(Method::GET, path, Value::Null).await["items"].as_array().cloned().unwrap_or_default()
    }

    pub(crate) async fn create(&self, collection: &str, object: Value) -> Value {
        self.demand(Method::POST, collection, object).await
    }

    /// Creates an object from its fields other than kind and name, and returns its path. A `status` is set too.
    pub(crate) async fn add(&self, namespace: &str, kind: &str, name: &str, mut object: Value) -> String {
        let (kind, status) = (Kind::named(kind), object["status"].clone());
        (object["apiVersion"], object["kind"]) = (json!(kind.api_version()), json!(kind.name));
        object["metadata"]["name"] = json!(name);
        self.create(&kind.collection(namespace), object).await;
        let path = kind.path(namespace, name);
        if !status.is_null() {
            self.patch(&format!("{path}/status"), json!({"status": status})).await;
        }
        path
    }

    pub(crate) async fn wait_until_gone(&self, path: &str) {
        self.wait_for_status(path, 404).await;
    }

    /// Hands a custom kind's API to a Service that does not exist, so that nothing is dialled.
    pub(crate) async fn make_unavailable(&self, kind: &Kind) {
        // Without the label the server leaves it as it is.
        let patch = json!({
            "metadata": {"labels": null},
            "spec": {"service": {"namespace": "default", "name": "missing", "port": 443}},
        });
        self.patch(&kind.api_service_path(), patch).await;
        self.wait_for_status(&kind.collection("default"), 503).await;
    }

    /// The server then registers its own APIService again. After a patch its discovery would stay stale.
    pub(crate) async fn make_available(&self, kind: &Kind) {
        self.delete(&kind.api_service_path(), "Background").await;
    }

    pub(crate) async fn patch(&self, path: &str, patch: Value) -> Value {
        self.demand(Method::PATCH, path, patch).await
    }

    pub(crate) async fn delete(&self, path: &str, propagation: &str) {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": propagation});
        self.demand(Method::DELETE, path, options).await;
    }

    /// Creates a namespace and returns its name.
    pub(crate) async fn new_namespace(&self) -> String {
        let namespace = self.create("/api/v1/namespaces", json!({"metadata": {"generateName": "case-"}})).await;
        namespace["metadata"]["name"].as_str().unwrap().to_owned()
    }

    /// Creates the CRD of a custom kind, and waits until it is served.
    pub(crate) async fn define(&self, kind: &Kind) {
        self.create(&Kind::named("CustomResourceDefinition").collection(""), kind.crd()).await;
        self.wait_for_status(&kind.collection("default"), 200).await;
    }

    pub(crate) async fn wait_for_status(&self, path: &str, expected: u16) {
        wait_until(&format!("{expected} from {path}"), async || {
            let (status, reply) = self.send(Method::GET, path, &Value::Null).await;
            (status == expected).then_some(()).ok_or_else(|| format!("{status} {reply}"))
        })
        .await;
    }
}
