//! What a Service asks for, and the steps from what exists to that.

mod steps;
#[cfg(test)]
mod tests;
mod wish;

use k8s_openapi::api::core::v1::Service;

pub(crate) use self::steps::{Balancer, Group, Listener, SecurityGroup, Stack, Step, build, dismantle};
pub(crate) use self::wish::{Addresses, Backend, Opening, Protocol, Wish};
use super::{digest, has_finalizer};

const CLASS: &str = "sexton/nlb";
pub(crate) const FINALIZER: &str = "sexton/load-balancer";

/// Whether the Service is a LoadBalancer of our class. It may be in the course of deletion.
pub(crate) fn is_ours(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| {
        spec.type_.as_deref() == Some("LoadBalancer") && spec.load_balancer_class.as_deref() == Some(CLASS)
    })
}

/// A change of type erases the class, so the finalizer alone is enough.
pub(crate) fn concerns_us(service: &Service) -> bool {
    is_ours(service) || has_finalizer(&service.metadata, FINALIZER)
}

/// The name of a Service's balancer and security group, and the start of its target groups' names.
pub(crate) fn name_for(uid: &str) -> String {
    format!("sexton-{}", digest(uid))
}
