//! Which of Sexton's controllers a cluster runs.

use std::collections::BTreeSet;
use std::time::Duration;

use sexton_controllers::Options;

/// A controller of a test cluster. All run unless they are turned off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Controller {
    /// Follows owner references.
    GarbageCollector,
    /// Empties and finalizes deleted namespaces.
    Namespace,
    /// Keeps `status.used` of ResourceQuotas.
    ResourceQuota,
    /// Releases a deleted PersistentVolumeClaim once no pod uses it.
    ClaimProtection,
    /// Releases a deleted PersistentVolume once no claim uses it.
    VolumeProtection,
    /// Ends the deletion of a pod that is bound to a node, as its kubelet would.
    PodFinisher,
    /// Gives each namespace its `default` ServiceAccount.
    ServiceAccount,
}

const ALL: [Controller; 7] = {
    use Controller::*;
    [GarbageCollector, Namespace, ResourceQuota, ClaimProtection, VolumeProtection, PodFinisher, ServiceAccount]
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Choice {
    off: BTreeSet<Controller>,
}

impl Choice {
    pub(crate) fn only(chosen: &BTreeSet<Controller>) -> Self {
        Self { off: ALL.into_iter().filter(|each| !chosen.contains(each)).collect() }
    }

    pub(crate) fn turn_off(&mut self, controller: Controller) {
        self.off.insert(controller);
    }

    pub(crate) fn runs(&self, controller: Controller) -> bool {
        !self.off.contains(&controller)
    }

    /// `None` if nothing is to run.
    pub(crate) fn options(&self) -> Option<Options> {
        let mut options = Options::default();
        let settings = &mut options.settings;
        // Tests delete many namespaces, and a create that lands late is swept anyway.
        settings.namespace_settle_time = Duration::ZERO;
        // A list of every kind after each test would slow the next one's set-up.
        settings.namespace_batch_time = Duration::from_millis(300);
        [
            settings.collect_garbage,
            settings.delete_namespaces,
            settings.count_quotas,
            settings.protect_claims,
            settings.protect_volumes,
            settings.finish_pods,
            settings.create_service_accounts,
        ] = ALL.map(|controller| self.runs(controller));
        (self.off.len() < ALL.len()).then_some(options)
    }
}
