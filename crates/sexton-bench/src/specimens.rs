//! The objects that the workloads make.

use serde_json::{Value, json};
use sexton_runtime::{Call, Collection};

const GROUP: &str = "bench.sexton.test";

/// An object as JSON. It has a uid once the server has made it.
#[derive(Clone)]
pub(crate) struct Specimen(pub(crate) Value);

fn api_version(kind: &str) -> String {
    match kind {
        "ConfigMap" | "Namespace" | "Pod" | "ResourceQuota" | "Secret" | "ServiceAccount" => "v1".into(),
        "Deployment" | "ReplicaSet" => "apps/v1".into(),
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1".into(),
        _ => format!("{GROUP}/v1"),
    }
}

/// An empty namespace stands for all.
pub(crate) fn collection(kind: &str, namespace: &str) -> String {
    let version = api_version(kind);
    let root = if version == "v1" { "api" } else { "apis" };
    let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
    format!("/{root}/{version}/{scope}{}s", kind.to_lowercase())
}

/// The same, to watch.
pub(crate) fn watchable(kind: &str, namespace: &str) -> Collection {
    let version = api_version(kind);
    let (group, version) = version.split_once('/').unwrap_or(("", &version));
    Collection::new(group, version, format!("{}s", kind.to_lowercase())).in_namespace(namespace)
}

impl Specimen {
    /// One that counts pods and what they ask for, and is never reached.
    pub(crate) fn quota(namespace: &str) -> Self {
        let mut quota = Self::new("ResourceQuota", namespace, "quota");
        quota.0["spec"] =
            json!({"hard": {"pods": "1M", "requests.cpu": "1M", "requests.memory": "1Pi", "count/secrets": "1M"}});
        quota
    }

    /// With nothing but a name.
    pub(crate) fn new(kind: &str, namespace: &str, name: &str) -> Self {
        let metadata = json!({"namespace": namespace, "name": name});
        Self(json!({"apiVersion": api_version(kind), "kind": kind, "metadata": metadata}))
    }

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
        format!("{}/{}", collection(self.kind(), self.namespace()), self.name())
    }

    /// A plain create, which costs the server less than an apply.
    pub(crate) fn post(&self) -> Call {
        Call::new("POST", collection(self.kind(), self.namespace())).body("application/json", self.0.to_string())
    }

    pub(crate) fn owned_by(mut self, owners: &[&Specimen]) -> Self {
        let reference = |owner: &&Specimen| {
            let (kind, name, uid) = (owner.kind(), owner.name(), owner.uid());
            json!({"apiVersion": api_version(kind), "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": true})
        };
        self.0["metadata"]["ownerReferences"] = owners.iter().map(reference).collect();
        self
    }

    pub(crate) fn held(mut self) -> Self {
        self.0["metadata"]["finalizers"] = json!([format!("{GROUP}/hold")]);
        self
    }

    /// With labels and a body of the size that objects of its kind tend to have. No pod is bound to a node.
    pub(crate) fn filled(mut self) -> Self {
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

pub(crate) fn definition(kind: &str) -> Specimen {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let mut definition = Specimen::new("CustomResourceDefinition", "", &format!("{plural}.{GROUP}"));
    definition.0["spec"] = json!({
        "group": GROUP, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    definition
}
