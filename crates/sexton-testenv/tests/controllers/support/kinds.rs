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
    ("Event", "", true),
    ("Namespace", "", false),
    ("PersistentVolumeClaim", "", true),
    ("Pod", "", true),
    ("ReplicationController", "", true),
    ("ResourceClaim", "resource.k8s.io", true),
    ("ResourceQuota", "", true),
    ("Role", "rbac.authorization.k8s.io", true),
    ("Secret", "", true),
    ("Service", "", true),
    ("ServiceAccount", "", true),
    ("ValidatingWebhookConfiguration", "admissionregistration.k8s.io", false),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kind {
    pub(crate) name: String,
    pub(crate) group: String,
    pub(crate) namespaced: bool,
}

impl Kind {
    /// A kind that is not built in is namespaced, and has a group to itself so that it can break alone.
    pub(crate) fn named(name: &str) -> Self {
        let (group, namespaced) = match BUILT_IN.iter().find(|(kind, ..)| *kind == name) {
            Some((_, group, namespaced)) => ((*group).to_owned(), *namespaced),
            None => (format!("{}.example.test", name.to_lowercase()), true),
        };
        Self { name: name.to_owned(), group, namespaced }
    }

    pub(crate) fn plural(&self) -> String {
        format!("{}s", self.name.to_lowercase())
    }

    pub(crate) fn api_version(&self) -> String {
        if self.group.is_empty() { "v1".to_owned() } else { format!("{}/v1", self.group) }
    }

    /// A cluster-scoped kind ignores the namespace.
    pub(crate) fn collection(&self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = if self.namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        format!("/{root}/{}{scope}/{}", self.api_version(), self.plural())
    }

    pub(crate) fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), utf8_percent_encode(name, NON_ALPHANUMERIC))
    }

    pub(crate) fn crd(&self) -> Value {
        json!({
            "metadata": {"name": self.crd_name()},
            "spec": {
                "group": self.group,
                "scope": if self.namespaced { "Namespaced" } else { "Cluster" },
                "names": {"kind": self.name, "plural": self.plural()},
                "versions": Self::versions(&["v1beta1", "v1"]),
            },
        })
    }

    pub(crate) fn crd_path(&self) -> String {
        Self::named("CustomResourceDefinition").path("", &self.crd_name())
    }

    pub(super) fn api_service_path(&self) -> String {
        Self::named("APIService").path("", &format!("v1.{}", self.group))
    }

    fn crd_name(&self) -> String {
        format!("{}.{}", self.plural(), self.group)
    }

    /// A CRD's `spec.versions`. Objects are stored as v1beta1, so that reading them as v1 takes a conversion.
    pub(crate) fn versions(served: &[&str]) -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let version = |name| json!({"name": name, "served": served.contains(&name), "storage": name == "v1beta1", "schema": schema});
        json!(["v1beta1", "v1"].map(version))
    }
}
