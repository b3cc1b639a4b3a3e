//! The garbage collector's entry in the registry.

use super::{GarbageCollector, NAME};
use crate::controllers::brake;
use crate::engine::{ControllerDescriptor, Flag, FlagField, KcmAccount, KcmReads, PolicyRule, Rbac};
use crate::model::Resource;

pub(crate) const DESCRIPTOR: ControllerDescriptor = ControllerDescriptor {
    name: NAME,
    aliases: &["garbagecollector"],
    switch: |settings| &mut settings.collect_garbage,
    test_clusters_only: false,
    flags: &[
        Flag {
            name: "concurrent-gc-syncs",
            help: "The most requests that the garbage collector has in flight",
            field: FlagField::Count(|settings| &mut settings.concurrent_gc_syncs),
        },
        Flag {
            name: "orphan-wait",
            help: "How long an orphaning deletion waits while a kind that could hold dependents is unreadable",
            field: FlagField::Duration(|settings| &mut settings.orphan_wait),
        },
    ],
    rbac: Rbac {
        reads: &[PolicyRule::watch("*", "*")],
        gets: &[PolicyRule::new("*", "*", &["get"])],
        writes: &[
            PolicyRule::new("*", "*", &["delete", "patch"]),
            // OwnerReferencesPermissionEnforcement asks for this when an object names one owner twice, blocking once.
            PolicyRule::new("*", "*/finalizers", &["update"]),
        ],
        // The orphan records, and those of the brake.
        creates_in_kube_system: &[PolicyRule::new("coordination.k8s.io", "leases", &["create"])],
    },
    kcm_account: Some(KcmAccount { name: "generic-garbage-collector", reads: KcmReads::Everything, may_patch: true }),
    decoders: &[],
    watches: || Box::new(|kind: &Resource| kind.is_collectable().then(|| brake::shape_of(kind))),
    new: |settings| Box::new(GarbageCollector::new(settings)),
};
