//! The built-in kinds that the analyses know by name.

use sexton_core::explain::Item;

/// A kind at any version, as apimachinery's `GroupResource`.
#[derive(Clone, Copy)]
pub(crate) struct GroupResource {
    pub(crate) group: &'static str,
    pub(crate) plural: &'static str,
}

impl GroupResource {
    const fn new(group: &'static str, plural: &'static str) -> Self {
        Self { group, plural }
    }

    pub(crate) fn contains(self, item: &Item) -> bool {
        item.is(self.group, self.plural)
    }
}

pub(crate) const API_SERVICES: GroupResource = GroupResource::new("apiregistration.k8s.io", "apiservices");
pub(crate) const CRDS: GroupResource = GroupResource::new("apiextensions.k8s.io", "customresourcedefinitions");
pub(crate) const NAMESPACES: GroupResource = GroupResource::new("", "namespaces");
pub(crate) const NODES: GroupResource = GroupResource::new("", "nodes");
pub(crate) const PODS: GroupResource = GroupResource::new("", "pods");
pub(crate) const PVCS: GroupResource = GroupResource::new("", "persistentvolumeclaims");
pub(crate) const PVS: GroupResource = GroupResource::new("", "persistentvolumes");
pub(crate) const QUOTAS: GroupResource = GroupResource::new("", "resourcequotas");
pub(crate) const WEBHOOK_CONFIGURATIONS: [GroupResource; 2] = [
    GroupResource::new("admissionregistration.k8s.io", "mutatingwebhookconfigurations"),
    GroupResource::new("admissionregistration.k8s.io", "validatingwebhookconfigurations"),
];
