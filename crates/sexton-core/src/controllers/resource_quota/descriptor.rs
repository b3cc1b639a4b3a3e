//! The quota controller's entry in the registry.

use super::watch_demand::WatchDemand;
use super::{NAME, ResourceQuotaController};
use crate::engine::{ControllerDescriptor, Flag, FlagField, KcmAccount, KcmReads, PolicyRule, Rbac};
use crate::model::Shape;

pub(crate) const DESCRIPTOR: ControllerDescriptor = ControllerDescriptor {
    name: NAME,
    aliases: &["resourcequota"],
    switch: |settings| &mut settings.count_quotas,
    test_clusters_only: false,
    flags: &[
        Flag {
            name: "concurrent-resource-quota-syncs",
            help: "The most requests that the quota controller has in flight",
            field: FlagField::Count(|settings| &mut settings.concurrent_resource_quota_syncs),
        },
        Flag {
            name: "resource-quota-sync-period",
            help: "How often each quota is counted anew, whatever the watches show; 0 for never",
            field: FlagField::Duration(|settings| &mut settings.resource_quota_sync_period),
        },
    ],
    rbac: Rbac {
        reads: &[PolicyRule::watch("*", "*")],
        writes: &[PolicyRule::new("", "resourcequotas/status", &["patch"])],
        ..Rbac::NONE
    },
    kcm_account: Some(KcmAccount { name: "resourcequota-controller", reads: KcmReads::OnlyLists, may_patch: false }),
    decoders: &[
        (Shape::Quota, crate::model::decode::<super::ResourceQuota>),
        (Shape::Pod, crate::model::decode::<super::Pod>),
        (Shape::Service, crate::model::decode::<super::Service>),
        (Shape::VolumeClaim, crate::model::decode::<super::VolumeClaim>),
        (Shape::DeviceClaim, crate::model::decode::<super::DeviceClaim>),
        (Shape::DeviceClass, crate::model::decode::<super::DeviceClass>),
    ],
    watches: || Box::<WatchDemand>::default(),
    new: |settings| Box::new(ResourceQuotaController::new(settings)),
};
