//! The kinds of the model.

use sexton_core::Resource;

/// A kind that the model serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each is named as Kubernetes names it")]
pub enum Kind {
    Namespace,
    CustomResourceDefinition,
    APIService,
    ResourceQuota,
    Pod,
    ConfigMap,
    Secret,
    Event,
    ClusterRole,
    Lease,
    PersistentVolumeClaim,
    PersistentVolume,
    /// A namespaced custom resource.
    Widget,
    /// A cluster-scoped custom resource.
    Gadget,
    /// Served by an aggregated API that ignores preconditions.
    Thing,
    Node,
    Job,
}

use Kind::*;

impl Kind {
    pub(crate) const ALL: [Self; 15] = [
        Namespace,
        CustomResourceDefinition,
        APIService,
        ResourceQuota,
        Pod,
        ConfigMap,
        Secret,
        Event,
        ClusterRole,
        Lease,
        PersistentVolumeClaim,
        PersistentVolume,
        Widget,
        Gadget,
        Thing,
    ];

    /// Served only in the scenarios for the collection of pods and the expiry of Jobs.
    pub(crate) const FOR_REAPING: [Self; 2] = [Node, Job];

    /// Its group, kind and plural.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Namespace => ("", "Namespace", "namespaces"),
            CustomResourceDefinition => {
                ("apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions")
            }
            APIService => ("apiregistration.k8s.io", "APIService", "apiservices"),
            ResourceQuota => ("", "ResourceQuota", "resourcequotas"),
            Pod => ("", "Pod", "pods"),
            ConfigMap => ("", "ConfigMap", "configmaps"),
            Secret => ("", "Secret", "secrets"),
            Event => ("", "Event", "events"),
            ClusterRole => ("rbac.authorization.k8s.io", "ClusterRole", "clusterroles"),
            Lease => ("coordination.k8s.io", "Lease", "leases"),
            PersistentVolumeClaim => ("", "PersistentVolumeClaim", "persistentvolumeclaims"),
            PersistentVolume => ("", "PersistentVolume", "persistentvolumes"),
            Widget => ("sim.test", "Widget", "widgets"),
            Gadget => ("sim.test", "Gadget", "gadgets"),
            Thing => ("remote.test", "Thing", "things"),
            Node => ("", "Node", "nodes"),
            Job => ("batch", "Job", "jobs"),
        }
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Namespace | CustomResourceDefinition | APIService | ClusterRole | PersistentVolume | Gadget | Node
        )
    }

    pub(crate) fn is_custom(self) -> bool {
        matches!(self, Widget | Gadget)
    }

    pub(crate) fn is_storage(self) -> bool {
        matches!(self, PersistentVolumeClaim | PersistentVolume)
    }

    pub(crate) fn of(resource: &Resource) -> Self {
        Self::named(&resource.kind).expect("the core asks only for kinds that it was told of")
    }

    pub(crate) fn named(kind: &str) -> Option<Self> {
        Self::ALL.into_iter().chain(Self::FOR_REAPING).find(|each| each.names().1 == kind)
    }

    pub(crate) fn resource(self, version: &str) -> Resource {
        let (group, kind, plural) = self.names();
        let mut resource = Resource::default();
        (resource.group, resource.version, resource.kind, resource.plural) =
            (group.into(), version.into(), kind.into(), plural.into());
        resource.namespaced = self.is_namespaced();
        resource.verbs = ["create", "get", "list", "watch", "delete"].into_iter().collect();
        resource
    }
}
