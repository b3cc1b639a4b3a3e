//! Ends the grace period of a deleted pod, as its kubelet would. A test cluster has no kubelet.

use crate::engine::{Action, Context, ControllerDescriptor, PolicyRule, Rbac, ReconcileLoop, Reconciler};
use crate::model::{Edit, GroupResource, Object, PODS, Reason, Resource, Shape};

pub(super) const DESCRIPTOR: ControllerDescriptor = ControllerDescriptor {
    name: "pod-finisher",
    aliases: &[],
    switch: |settings| &mut settings.finish_pods,
    test_clusters_only: true,
    flags: &[],
    rbac: Rbac {
        reads: &[PolicyRule::watch("", "pods")],
        writes: &[PolicyRule::new("", "pods", &["delete"])],
        ..Rbac::NONE
    },
    kcm_account: None,
    decoders: &[],
    watches: || Box::new(|kind: &Resource| PODS.matches(kind).then_some(Shape::Metadata)),
    new: |_| ReconcileLoop::boxed(PodFinisher),
};

struct PodFinisher;

impl Reconciler for PodFinisher {
    const KIND: GroupResource = PODS;

    fn reconcile(&self, _: &Context, pod: &Object) -> Action {
        if pod.in_grace { Action::Write(Edit::DeleteNow, Reason::NoKubelet) } else { Action::None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::SharedState;
    use crate::model::{Settings, Time};

    #[test]
    fn only_a_pod_in_its_grace_period_is_deleted_again() {
        let mut shared = SharedState::new(&Settings::default(), 0);
        for (in_grace, expected) in [(true, Action::Write(Edit::DeleteNow, Reason::NoKubelet)), (false, Action::None)] {
            let pod = Object { deleted_at: Some(Time::default()), in_grace, ..Object::default() };
            assert_eq!(PodFinisher.reconcile(&shared.at(Time::default()), &pod), expected);
        }
    }
}
