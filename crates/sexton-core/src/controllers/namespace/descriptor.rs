//! The namespace controller's entry in the registry.

use super::{NAME, NamespaceController};
use crate::controllers::brake;
use crate::engine::{ControllerDescriptor, Flag, FlagField, KcmAccount, KcmReads, PolicyRule, Rbac};
use crate::model::{NAMESPACES, Resource, Shape, VOLUMES};

pub(crate) const DESCRIPTOR: ControllerDescriptor = ControllerDescriptor {
    name: NAME,
    aliases: &["namespace"],
    switch: |settings| &mut settings.delete_namespaces,
    test_clusters_only: false,
    flags: &[
        Flag {
            name: "concurrent-namespace-syncs",
            help: "The most requests that the namespace controller has in flight",
            field: FlagField::Count(|settings| &mut settings.concurrent_namespace_syncs),
        },
        Flag {
            name: "namespace-sync-period",
            help: "How often a namespace that is waiting is listed anew, whatever the watches show; 0 for never",
            field: FlagField::Duration(|settings| &mut settings.namespace_sync_period),
        },
        Flag {
            name: "namespace-settle-time",
            help: "How long a deleted namespace stays at least, for creates that are still in admission",
            field: FlagField::Duration(|settings| &mut settings.namespace_settle_time),
        },
    ],
    rbac: Rbac {
        reads: &[PolicyRule::watch("*", "*")],
        gets: &[PolicyRule::new("*", "*", &["get"])],
        writes: &[
            PolicyRule::new("*", "*", &["delete"]),
            PolicyRule::new("", "namespaces/status", &["patch"]),
            PolicyRule::new("", "namespaces/finalize", &["update"]),
        ],
        ..Rbac::NONE
    },
    kcm_account: Some(KcmAccount { name: "namespace-controller", reads: KcmReads::Everything, may_patch: false }),
    decoders: &[(Shape::Namespace, crate::model::decode::<super::Namespace>)],
    watches: || Box::new(shape_for),
    new: |settings| Box::new(NamespaceController::new(settings)),
};

fn shape_for(kind: &Resource) -> Option<Shape> {
    let content = ((kind.namespaced || VOLUMES.matches(kind)) && kind.is_collectable()).then(|| brake::shape_of(kind));
    NAMESPACES.matches(kind).then_some(Shape::Namespace).or(content)
}
