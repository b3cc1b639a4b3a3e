//! A cluster to install into, as its administrator sees it.

use std::process::Output;

use serde_json::{Value, json};
use sexton_testenv::{Builder, Cluster};

use crate::support::{Home, wait_until};

/// Where the chart goes. It holds pods to the `restricted` level.
pub(crate) const NAMESPACE: &str = "lifecycle";

pub(crate) struct Site {
    pub(crate) cluster: Cluster,
    client: kube::Client,
}

impl Site {
    pub(crate) async fn start() -> Self {
        Self::start_from(Cluster::builder()).await
    }

    pub(crate) async fn start_from(builder: Builder) -> Self {
        let strict = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
        let cluster = builder.without_controllers().api_server_flag(strict).start().await.unwrap();
        let site = Self { client: cluster.client(), cluster };
        let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
        site.post("/api/v1/namespaces", json!({"metadata": {"name": NAMESPACE, "labels": labels}})).await;
        site
    }

    pub(crate) async fn send(&self, method: &str, path: &str, body: Option<Value>) -> kube::Result<Value> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        self.client.request(request.body(body).unwrap()).await
    }

    /// Null if there is no such object.
    pub(crate) async fn get(&self, path: &str) -> Value {
        match self.send("GET", path, None).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            outcome => outcome.unwrap(),
        }
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Value {
        self.send("POST", path, Some(body)).await.unwrap()
    }

    pub(crate) async fn delete(&self, path: &str, propagation: &str) {
        self.send("DELETE", path, Some(json!({"propagationPolicy": propagation}))).await.unwrap();
    }

    pub(crate) async fn drop_finalizers(&self, path: &str) {
        self.send("PATCH", path, Some(json!({"metadata": {"finalizers": null}}))).await.unwrap();
    }

    pub(crate) async fn until(&self, path: &str, what: &str, condition: impl Fn(&Value) -> bool) {
        wait_until(&format!("{path} {what}"), async || condition(&self.get(path).await)).await;
    }

    pub(crate) async fn gone(&self, path: &str) {
        self.until(path, "is gone", Value::is_null).await;
    }

    /// Defines a namespaced kind that takes any content.
    pub(crate) async fn define(&self, group: &str, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        });
        self.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd).await;
        let listed = |api: &Value| items(&api["resources"]).any(|resource| resource["kind"] == kind);
        self.until(&format!("/apis/{group}/v1"), "lists the kind", listed).await;
    }

    /// Asks about a request such as `patch resourcequotas/status` or `update leases.coordination.k8s.io NAME`.
    pub(crate) async fn allows(&self, account: &str, request: &str) -> bool {
        self.allows_in(NAMESPACE, account, request).await
    }

    pub(crate) async fn allows_in(&self, namespace: &str, account: &str, request: &str) -> bool {
        let mut words = request.split(' ');
        let (verb, resource, name) = (words.next(), words.next().unwrap(), words.next());
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let spec = json!({
            "user": format!("system:serviceaccount:{NAMESPACE}:{account}"),
            "groups": ["system:authenticated", "system:serviceaccounts"],
            "resourceAttributes": {
                "namespace": namespace,
                "verb": verb,
                "group": group,
                "resource": resource,
                "subresource": subresource,
                "name": name,
            },
        });
        let review = self.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", json!({"spec": spec})).await;
        review["status"]["allowed"] == true
    }

    /// Fails on any warning, which is how Pod Security answers a Deployment.
    pub(crate) fn apply(&self, manifests: &str) -> Result<Vec<Value>, String> {
        let home = Home::new();
        home.write("manifests.yaml", manifests);
        let mut kubectl = home.command(self.cluster.kubectl());
        kubectl.arg("--kubeconfig").arg(self.cluster.kubeconfig());
        kubectl.args(["apply", "--server-side", "--warnings-as-errors", "--output=json", "--filename=manifests.yaml"]);
        let list: Value = serde_json::from_str(&outcome(kubectl.output().unwrap())?).unwrap();
        Ok(items(&list["items"]).cloned().collect())
    }
}

/// What a program printed, or its complaint.
pub(crate) fn outcome(output: Output) -> Result<String, String> {
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
