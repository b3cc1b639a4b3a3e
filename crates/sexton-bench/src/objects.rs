//! The objects that the workloads create.

use serde_json::{Value, json};
use sexton_runtime::{Call, Collection};

const GROUP: &str = "bench.sexton.test";

/// An object as JSON. It has a uid once the server has created it.
#[derive(Clone)]
pub(crate) struct Object(pub(crate) Value);

fn api_version(kind: &str) -> String {
    match kind {
        "ConfigMap" | "Namespace" | "Pod" | "ResourceQuota" | "Secret" | "ServiceAccount" => "v1".into(),
        "Deployment" | "ReplicaSet" => "apps/v1".into(),
        "Job" => "batch/v1".into(),
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1".into(),
        _ => format!("{GROUP}/v1"),
    }
}

fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

pub(crate) fn collection(kind: &str) -> Collection {
    let version = api_version(kind);
    let (group, version) = version.split_once('/').unwrap_or(("", &version));
    Collection::new(group, version, plural(kind))
}

pub(crate) fn merge_patch(path: String, patch: &Value) -> Call {
    Call::new("PATCH", path).body("application/merge-patch+json", patch.to_string())
}

impl Object {
    /// A quota that counts pods and their requests, with limits that are never reached.
    pub(crate) fn quota(namespace: &str) -> Self {
        let mut quota = Self::new("ResourceQuota", namespace, "quota");
        quota.0["spec"] =
            json!({"hard": {"pods": "1M", "requests.cpu": "1M", "requests.memory": "1Pi", "count/secrets": "1M"}});
        quota
    }

    /// An object with only a name.
    pub(crate) fn new(kind: &str, namespace: &str, name: &str) -> Self {
        let metadata = json!({"namespace": namespace, "name": name});
        Self(json!({"apiVersion": api_version(kind), "kind": kind, "metadata": metadata}))
    }

    /// Keeps only the kind, namespace, name and uid of `object`.
    pub(crate) fn reference_to(object: &Value) -> Self {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let mut reference = Self::new(text("/kind"), text("/metadata/namespace"), text("/metadata/name"));
        reference.0["metadata"]["uid"] = text("/metadata/uid").into();
        reference
    }

    fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub(crate) fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub(crate) fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    pub(crate) fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub(crate) fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    pub(crate) fn path(&self) -> String {
        collection(self.kind()).path(self.namespace(), self.name())
    }

    /// A plain create, which costs the server less than an apply.
    pub(crate) fn post(&self) -> Call {
        Call::new("POST", collection(self.kind()).path(self.namespace(), ""))
            .body("application/json", self.0.to_string())
    }

    pub(crate) fn owned_by(mut self, owners: &[&Object]) -> Self {
        let reference = |owner: &&Object| {
            let (kind, name, uid) = (owner.kind(), owner.name(), owner.uid());
            json!({"apiVersion": api_version(kind), "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": true})
        };
        self.0["metadata"]["ownerReferences"] = owners.iter().map(reference).collect();
        self
    }

    pub(crate) fn with_finalizer(mut self) -> Self {
        self.0["metadata"]["finalizers"] = json!([format!("{GROUP}/hold")]);
        self
    }

    /// Adds labels, and a body of the usual size for its kind. No pod is bound to a node.
    pub(crate) fn with_payload(mut self) -> Self {
        let labels = json!({"app": self.name(), "team": self.namespace(), "track": "stable"});
        let entries = |count, size: usize| -> Value {
            (0..count).map(|number| (format!("entry{number}"), "abcd".repeat(size / 4))).collect()
        };
        let probe = json!({"tcpSocket": {"port": 443}, "periodSeconds": 5});
        let variables: Vec<_> = (0..8).map(|n| json!({"name": format!("OPTION_{n}"), "value": self.name()})).collect();
        let pod = json!({
            "volumes": [{"name": "keys", "secret": {"secretName": self.name()}}],
            "containers": [{
                "name": "server", "image": "images.test/server:7", "env": variables,
                "ports": [{"containerPort": 443}], "livenessProbe": probe, "readinessProbe": probe,
                "resources": {"requests": {"cpu": "250m", "memory": "64Mi"}},
                "volumeMounts": [{"name": "keys", "mountPath": "/keys"}],
            }],
        });
        let (field, body) = match self.kind() {
            "Pod" => ("spec", pod),
            "Deployment" | "ReplicaSet" => {
                let template = json!({"metadata": {"labels": labels}, "spec": pod});
                ("spec", json!({"selector": {"matchLabels": labels}, "template": template}))
            }
            "ServiceAccount" => ("automountServiceAccountToken", json!(false)),
            "Secret" => ("data", entries(2, 2700)),
            "ConfigMap" => ("data", entries(3, 1000)),
            _ => ("spec", entries(16, 48)),
        };
        (self.0[field], self.0["metadata"]["labels"]) = (body, labels);
        self
    }
}

pub(crate) fn crd(kind: &str) -> Object {
    let plural = plural(kind);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let mut crd = Object::new("CustomResourceDefinition", "", &format!("{plural}.{GROUP}"));
    crd.0["spec"] = json!({
        "group": GROUP, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    crd
}
