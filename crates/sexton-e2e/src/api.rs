//! Requests to the API server, in raw JSON.

use http::Request;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use sexton_testenv::Cluster;

use crate::{Kind, wait_until};

const QUOTA_CONFLICT_RETRIES: usize = 3;

/// All methods but [`send`](Self::send) panic if the server refuses.
#[derive(Clone)]
pub struct Api(kube::Client);

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// A string, if the server did not send JSON.
    pub body: Value,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

impl From<kube::Client> for Api {
    fn from(client: kube::Client) -> Self {
        Self(client)
    }
}

impl Api {
    /// As the administrator.
    pub fn new(cluster: &Cluster) -> Self {
        Self(cluster.client())
    }

    /// For tests that wait for an API to break, and so must see its errors.
    pub fn without_retries(cluster: &Cluster) -> Self {
        let mut config = cluster.config();
        config.default_retry = false;
        Self(config.try_into().unwrap())
    }

    /// A null body is not sent, and a PATCH is a merge patch.
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Response {
        let format = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, format);
        let (head, body) = self.0.send(request.body(body.into()).unwrap()).await.unwrap().into_parts();
        let bytes = body.collect_bytes().await.unwrap();
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| json!(String::from_utf8_lossy(&bytes)));
        Response { status: head.status.as_u16(), body }
    }

    pub async fn send_ok(&self, method: &str, path: &str, body: Value) -> Value {
        let response = self.send(method, path, &body).await;
        assert!(response.is_success(), "{method} {path}: {} {}", response.status, response.body);
        response.body
    }

    /// `None` on a 404.
    pub async fn get(&self, path: &str) -> Option<Value> {
        match self.send("GET", path, &Value::Null).await {
            Response { status: 200, body } => Some(body),
            Response { status: 404, .. } => None,
            Response { status, body } => panic!("GET {path}: {status} {body}"),
        }
    }

    pub async fn get_or_null(&self, path: &str) -> Value {
        self.get(path).await.unwrap_or_default()
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        items(&self.send_ok("GET", path, Value::Null).await["items"]).cloned().collect()
    }

    /// Quota admission answers 409 if it loses a few races to update the quota, so a client has to try again.
    pub async fn create(&self, collection: &str, object: Value) -> Value {
        for _ in 0..QUOTA_CONFLICT_RETRIES {
            let Response { status, body } = self.send("POST", collection, &object).await;
            if body["reason"] != "Conflict" || body["details"]["kind"] != "resourcequotas" {
                assert!((200..300).contains(&status), "POST {collection}: {status} {body}");
                return body;
            }
        }
        self.send_ok("POST", collection, object).await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.send_ok("PATCH", path, patch).await
    }

    pub async fn delete(&self, path: &str) {
        self.send_ok("DELETE", path, Value::Null).await;
    }

    /// `policy` is a propagation policy, such as `Foreground`.
    pub async fn delete_with(&self, path: &str, policy: &str) {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": policy});
        self.send_ok("DELETE", path, options).await;
    }

    pub async fn remove_finalizers(&self, path: &str) {
        self.patch(path, json!({"metadata": {"finalizers": null}})).await;
    }

    /// Creates an object from its fields other than kind and name, and returns its path. A `status` is set too.
    pub async fn add(&self, namespace: &str, kind: &str, name: &str, mut object: Value) -> String {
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

    /// Creates a namespace and returns its name.
    pub async fn new_namespace(&self) -> String {
        let namespace = self.create("/api/v1/namespaces", json!({"metadata": {"generateName": "case-"}})).await;
        namespace["metadata"]["name"].as_str().unwrap().to_owned()
    }

    /// Creates a ClusterRole with these rules, and binds it to `user`.
    pub async fn grant(&self, role: &str, user: &str, rules: Value) {
        self.add("", "ClusterRole", role, json!({"rules": rules})).await;
        let subjects = json!([{"kind": "User", "name": user}]);
        let binding = json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects});
        self.add("", "ClusterRoleBinding", role, binding).await;
    }

    pub async fn service_account_token(&self, namespace: &str, account: &str) -> String {
        let path = format!("{}/token", Kind::named("ServiceAccount").path(namespace, account));
        self.create(&path, json!({"spec": {}})).await["status"]["token"].as_str().unwrap().to_owned()
    }

    /// Creates the CRD of a custom kind that has only the version v1, and does not wait for it.
    pub async fn create_crd(&self, kind: &Kind) {
        self.create(&Kind::named("CustomResourceDefinition").collection(""), kind.crd(Kind::only_v1())).await;
    }

    /// Creates the CRD of a custom kind with both [versions](Kind::versions), and waits until it is served.
    pub async fn define(&self, kind: &Kind) {
        let crd = kind.crd(Kind::versions(&["v1beta1", "v1"]));
        self.create(&Kind::named("CustomResourceDefinition").collection(""), crd).await;
        self.wait_for_status(&kind.collection("default"), 200).await;
    }

    /// Hands a custom kind's API to a Service that does not exist, so that nothing is dialled.
    pub async fn make_unavailable(&self, kind: &Kind) {
        // The server resets an APIService that has its label.
        let patch = json!({
            "metadata": {"labels": null},
            "spec": {"service": {"namespace": "default", "name": "missing", "port": 443}},
        });
        self.patch(&kind.api_service_path(), patch).await;
        self.wait_for_status(&kind.collection("default"), 503).await;
    }

    /// The server then registers its own APIService again. After a patch its discovery would stay stale.
    pub async fn make_available(&self, kind: &Kind) {
        self.delete(&kind.api_service_path()).await;
    }

    /// Counts the Leases in which Sexton records owners that it released before their dependents were orphaned.
    pub async fn orphan_records(&self) -> usize {
        let leases = self.list("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases").await;
        let is_record = |lease: &&Value| lease["metadata"]["name"].as_str().unwrap().starts_with("sexton-orphaned.v1.");
        leases.iter().filter(is_record).count()
    }

    pub async fn wait_for_status(&self, path: &str, expected: u16) {
        wait_until(&format!("{path} gives {expected}"), async || {
            let response = self.send("GET", path, &Value::Null).await;
            (response.status == expected).then_some(()).ok_or_else(|| format!("{response:?}"))
        })
        .await;
    }

    pub async fn wait_for_deletion(&self, path: &str) {
        self.wait_for_status(path, 404).await;
    }

    /// `condition` is given null while there is no such object.
    pub async fn wait_for_object(&self, path: &str, what: &str, condition: impl Fn(&Value) -> bool) {
        wait_until(&format!("{path} {what}"), async || {
            let object = self.get_or_null(path).await;
            condition(&object).then_some(()).ok_or_else(|| object.to_string())
        })
        .await;
    }

    /// Waits for an Event with this reason that a field selector matches, and returns its message.
    pub async fn wait_for_event(&self, reason: &str, selector: &str) -> String {
        let path = format!("/api/v1/events?fieldSelector=reason={reason},{selector}");
        let message = async || Some(self.list(&path).await.first()?["message"].as_str()?.to_owned());
        wait_until(&format!("an Event {reason} with {selector}"), message).await
    }
}

/// The entries of a JSON array, which may be missing.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A reference to `owner` with `blockOwnerDeletion`.
pub fn owner_reference(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "blockOwnerDeletion": true})
}
