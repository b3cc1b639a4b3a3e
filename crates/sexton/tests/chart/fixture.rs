//! A cluster to install into, as its administrator sees it.

use std::process::Output;

use serde_json::{Value, json};
use sexton_e2e::{Api, Home, Kind, items};
use sexton_testenv::{Builder, Cluster};

use crate::SEXTON;

/// Where the chart goes. It holds pods to the `restricted` level.
pub(crate) const NAMESPACE: &str = "lifecycle";

pub(crate) struct Fixture {
    pub(crate) cluster: Cluster,
    pub(crate) api: Api,
}

impl Fixture {
    pub(crate) async fn start() -> Self {
        Self::start_from(Cluster::builder()).await
    }

    pub(crate) async fn start_from(builder: Builder) -> Self {
        let strict = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
        let cluster = builder.without_controllers().api_server_flag(strict).start().await.unwrap();
        let fixture = Self { api: Api::new(&cluster), cluster };
        let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
        fixture.api.create("/api/v1/namespaces", json!({"metadata": {"name": NAMESPACE, "labels": labels}})).await;
        fixture
    }

    /// Defines a namespaced kind that takes any content.
    pub(crate) async fn define(&self, group: &str, kind: &str) {
        self.api.create_crd(&Kind::in_group(group, kind)).await;
        let listed = |api: &Value| items(&api["resources"]).any(|resource| resource["kind"] == kind);
        self.api.wait_for_object(&format!("/apis/{group}/v1"), "lists the kind", listed).await;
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
        let review = self.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", json!({"spec": spec})).await;
        review["status"]["allowed"] == true
    }

    /// Fails on any warning, which is how Pod Security answers a Deployment.
    pub(crate) fn apply(&self, manifests: &str) -> Result<Vec<Value>, String> {
        let home = Home::new(SEXTON);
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
