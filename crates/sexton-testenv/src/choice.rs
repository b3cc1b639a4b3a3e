//! Which of Sexton's controllers a cluster runs.

use std::collections::BTreeSet;
use std::time::Duration;

use sexton_controllers::Options;
use sexton_core::internal::CONTROLLERS;

/// A controller of a test cluster. All but the last two run unless they are turned off.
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
    /// Gives aggregated ClusterRoles, such as `admin`, `edit` and `view`, their rules.
    RoleAggregation,
    /// Deletes the pods of nodes that do not exist, and finished pods beyond 12,500.
    PodGarbageCollector,
    /// Deletes a Job when its `ttlSecondsAfterFinished` has passed.
    TtlAfterFinished,
}

/// Its names. It is not in the registry, whose controllers only ever change an object's life cycle.
const ROLE_AGGREGATION: [&str; 2] = ["clusterrole-aggregation-controller", "clusterrole-aggregation"];

impl Controller {
    /// Fixtures name nodes that do not exist and Jobs that ended long ago, and must not vanish unasked.
    #[doc(hidden)]
    pub const ONLY_IF_NAMED: [Self; 2] = [Self::PodGarbageCollector, Self::TtlAfterFinished];

    /// For each controller, its name and then its aliases.
    #[doc(hidden)]
    pub fn all_names() -> impl Iterator<Item = Vec<&'static str>> {
        CONTROLLERS.iter().map(|each| each.names()).chain([ROLE_AGGREGATION.to_vec()])
    }

    /// Its name in `--controllers`.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::GarbageCollector => "garbage-collector-controller",
            Self::Namespace => "namespace-controller",
            Self::ResourceQuota => "resourcequota-controller",
            Self::ClaimProtection => "persistentvolumeclaim-protection-controller",
            Self::VolumeProtection => "persistentvolume-protection-controller",
            Self::PodFinisher => "pod-finisher",
            Self::ServiceAccount => "serviceaccount-controller",
            Self::RoleAggregation => ROLE_AGGREGATION[0],
            Self::PodGarbageCollector => "pod-garbage-collector-controller",
            Self::TtlAfterFinished => "ttl-after-finished-controller",
        }
    }
}

/// The controllers that are turned off, by name. So one that is added to the registry runs in every test cluster.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Choice {
    off: BTreeSet<&'static str>,
}

impl Default for Choice {
    fn default() -> Self {
        Self { off: Controller::ONLY_IF_NAMED.map(Controller::name).into() }
    }
}

impl Choice {
    pub(crate) fn only(names: &[&str]) -> Self {
        Self { off: Controller::all_names().map(|each| each[0]).filter(|name| !names.contains(name)).collect() }
    }

    pub(crate) fn turn_off(&mut self, controller: Controller) {
        self.off.insert(controller.name());
    }

    pub(crate) fn turn_on(&mut self, controller: Controller) {
        self.off.remove(controller.name());
    }

    /// Those of kube-controller-manager's controllers that must not run beside these.
    pub(crate) fn replaced(&self) -> impl Iterator<Item = &'static str> {
        let is_left =
            |name: &str| Controller::ONLY_IF_NAMED.iter().any(|each| each.name() == name && !self.runs(*each));
        // The names of its controllers all end like this, and it refuses a name that it does not know.
        CONTROLLERS.iter().map(|each| each.name).filter(move |name| name.ends_with("-controller") && !is_left(name))
    }

    pub(crate) fn runs(&self, controller: Controller) -> bool {
        !self.off.contains(controller.name())
    }

    /// `None` if nothing of the registry is to run.
    pub(crate) fn options(&self) -> Option<Options> {
        let mut options = Options::default();
        let settings = &mut options.settings;
        // Tests delete many namespaces, and a create that lands late is swept anyway.
        settings.namespace_settle_time = Duration::ZERO;
        // A list of every kind after each test would slow the next one's set-up.
        settings.namespace_batch_time = Duration::from_millis(300);
        for controller in CONTROLLERS {
            *(controller.switch)(settings) = !self.off.contains(controller.name);
        }
        CONTROLLERS.iter().any(|each| !self.off.contains(each.name)).then_some(options)
    }
}

#[cfg(test)]
mod tests {
    use super::Controller::*;
    use super::*;

    #[test]
    fn each_controller_turns_on_its_own_setting() {
        let all = [
            GarbageCollector,
            Namespace,
            ResourceQuota,
            ClaimProtection,
            VolumeProtection,
            PodFinisher,
            ServiceAccount,
            PodGarbageCollector,
            TtlAfterFinished,
        ];
        for controller in all {
            let settings = Choice::only(&[controller.name()]).options().unwrap().settings;
            let switches = [
                settings.collect_garbage,
                settings.delete_namespaces,
                settings.count_quotas,
                settings.protect_claims,
                settings.protect_volumes,
                settings.finish_pods,
                settings.create_service_accounts,
                settings.collect_pods,
                settings.expire_jobs,
            ];
            assert_eq!(switches, all.map(|each| each == controller));
        }
    }
}
