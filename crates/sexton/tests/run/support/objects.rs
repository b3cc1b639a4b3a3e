//! Objects of any kind, as JSON.

use serde_json::{Value, json};

use super::{Shared, with_user};

impl Shared {
    async fn send(&self, method: &str, path: &str, body: Option<Value>) -> kube::Result<Value> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        self.client.request(request.body(body.map(|body| body.to_string().into()).unwrap_or_default()).unwrap()).await
    }

    pub(crate) async fn get(&self, path: &str) -> Option<Value> {
        match self.send("GET", path, None).await {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            outcome => Some(outcome.unwrap()),
        }
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Value {
        self.send("POST", path, Some(body)).await.unwrap()
    }

    pub(crate) async fn patch(&self, path: &str, changes: Value) {
        self.send("PATCH", path, Some(changes)).await.unwrap();
    }

    pub(crate) async fn delete(&self, path: &str) {
        self.send("DELETE", path, None).await.unwrap();
    }

    /// A kubeconfig for a new user, who may do anything to `resources` and nothing else.
    pub(crate) async fn user(&self, name: &str, resources: &[&str]) -> Value {
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["*"]});
        self.post(&format!("{rbac}/clusterroles"), json!({"metadata": {"name": name}, "rules": [rule]})).await;
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": name}],
        });
        self.post(&format!("{rbac}/clusterrolebindings"), binding).await;
        let mut user = self.kubeconfig()["users"][0]["user"].take();
        user["as"] = name.into();
        with_user(self.kubeconfig(), user)
    }
}
