//! Where the objects of a kind are served.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

/// Kind, group, and whether it is namespaced.
const BUILT_IN: &[(&str, &str, bool)] = &[
    ("APIService", "apiregistration.k8s.io", false),
    ("ClusterRole", "rbac.authorization.k8s.io", false),
    ("ClusterRoleBinding", "rbac.authorization.k8s.io", false),
    ("ConfigMap", "", true),
    ("CustomResourceDefinition", "apiextensions.k8s.io", false),
    ("Deployment", "apps", true),
    ("Event", "", true),
    ("Job", "batch", true),
    ("MutatingWebhookConfiguration", "admissionregistration.k8s.io", false),
    ("Namespace", "", false),
    ("Node", "", false),
    ("PersistentVolume", "", false),
    ("PersistentVolumeClaim", "", true),
    ("Pod", "", true),
    ("PodDisruptionBudget", "policy", true),
    ("ReplicationController", "", true),
    ("ResourceClaim", "resource.k8s.io", true),
    ("ResourceQuota", "", true),
    ("Role", "rbac.authorization.k8s.io", true),
    ("RoleBinding", "rbac.authorization.k8s.io", true),
    ("Secret", "", true),
    ("Service", "", true),
    ("ServiceAccount", "", true),
    ("StatefulSet", "apps", true),
    ("ValidatingAdmissionPolicy", "admissionregistration.k8s.io", false),
    ("ValidatingAdmissionPolicyBinding", "admissionregistration.k8s.io", false),
    ("ValidatingWebhookConfiguration", "admissionregistration.k8s.io", false),
    ("VolumeAttachment", "storage.k8s.io", false),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub name: String,
    pub group: String,
    pub namespaced: bool,
}

impl Kind {
    /// A kind that is not built in is namespaced, and has a group to itself so that it can break alone.
    pub fn named(name: &str) -> Self {
        let (group, namespaced) = match BUILT_IN.iter().find(|(kind, ..)| *kind == name) {
            Some((_, group, namespaced)) => ((*group).to_owned(), *namespaced),
            None => (format!("{}.example.test", name.to_lowercase()), true),
        };
        Self { name: name.to_owned(), group, namespaced }
    }

    /// A namespaced custom kind.
    pub fn in_group(group: &str, name: &str) -> Self {
        Self { name: name.to_owned(), group: group.to_owned(), namespaced: true }
    }

    pub fn plural(&self) -> String {
        format!("{}s", self.name.to_lowercase()).replace("policys", "policies")
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { "v1".to_owned() } else { format!("{}/v1", self.group) }
    }

    /// A cluster-scoped kind ignores the namespace.
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = if self.namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        format!("/{root}/{}{scope}/{}", self.api_version(), self.plural())
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), utf8_percent_encode(name, NON_ALPHANUMERIC))
    }

    pub(crate) fn crd(&self, versions: Value) -> Value {
        json!({
            // The server demands the annotation for a group under k8s.io.
            "metadata": {"name": self.crd_name(), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "group": self.group,
                "scope": if self.namespaced { "Namespaced" } else { "Cluster" },
                "names": {"kind": self.name, "plural": self.plural()},
                "versions": versions,
            },
        })
    }

    pub fn crd_path(&self) -> String {
        Self::named("CustomResourceDefinition").path("", &self.crd_name())
    }

    pub(crate) fn api_service_path(&self) -> String {
        Self::named("APIService").path("", &format!("v1.{}", self.group))
    }

    fn crd_name(&self) -> String {
        format!("{}.{}", self.plural(), self.group)
    }

    /// A CRD's `spec.versions`. Objects are stored as v1beta1, so that reading them as v1 takes a conversion.
    pub fn versions(served: &[&str]) -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let version = |name| json!({"name": name, "served": served.contains(&name), "storage": name == "v1beta1", "schema": schema});
        json!(["v1beta1", "v1"].map(version))
    }

    /// A CRD's `spec.versions`, for objects with any content.
    pub(crate) fn only_v1() -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        json!([{"name": "v1", "served": true, "storage": true, "schema": schema}])
    }
}
