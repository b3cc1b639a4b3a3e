//! The desired load balancer of a Service, and the steps from the current state to it.

mod spec;
mod steps;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::Service;

pub(crate) use self::spec::{Backend, ElasticIps, IngressRule, LoadBalancerSpec, PortRange, Protocol};
pub(crate) use self::steps::{
    DesiredStack, Listener, LoadBalancer, NewListener, NewLoadBalancer, SecurityGroup, Stack, Step, TargetGroup,
    plan_delete, plan_ensure,
};
use super::{digest, has_finalizer};

const CLASS: &str = "sexton/nlb";
pub(crate) const FINALIZER: &str = "sexton/load-balancer";

/// Whether the Service is a LoadBalancer of Sexton's class, even if it is being deleted.
pub(crate) fn has_sexton_class(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| {
        spec.type_.as_deref() == Some("LoadBalancer") && spec.load_balancer_class.as_deref() == Some(CLASS)
    })
}

/// Whether Sexton must reconcile the Service. The finalizer alone is enough, because a change of type clears the class.
pub(crate) fn is_managed(service: &Service) -> bool {
    has_sexton_class(service) || has_finalizer(&service.metadata, FINALIZER)
}

/// The name of a Service's load balancer and security group, and the prefix of its target groups' names.
pub(crate) fn name_for(uid: &str) -> String {
    format!("sexton-{}", digest(uid))
}
