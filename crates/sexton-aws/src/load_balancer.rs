//! The desired load balancer of a Service, and the steps from the current state to it.

mod spec;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Service;
use sexton_cloud::decide::node::NodeInfo;
use sexton_cloud::decide::service::{Desired, Plan, Planner};

pub(crate) use self::spec::{Backend, ElasticIps, IngressRule, LoadBalancerSpec, PortRange, Protocol};
pub(crate) use self::steps::{
    Listener, LoadBalancer, NewListener, NewLoadBalancer, SecurityGroup, Stack, Step, TargetGroup,
};
use crate::profile::PROFILE;

/// Plans Network Load Balancers in subnets that share a VPC.
pub(crate) struct NlbPlanner {
    pub(crate) vpc_id: String,
    pub(crate) internal_subnets: Vec<String>,
    pub(crate) public_subnets: Vec<String>,
}

impl Planner for NlbPlanner {
    type Spec = LoadBalancerSpec;
    type Stack = Stack;
    type Write = Step;

    fn spec(&self, service: &Service) -> Result<LoadBalancerSpec, String> {
        LoadBalancerSpec::from_service(service, self.public_subnets.len())
    }

    fn target(node: &NodeInfo) -> Option<String> {
        node.server(&PROFILE).map(Into::into)
    }

    fn ids(stack: &Stack) -> Vec<&String> {
        stack.ids().collect()
    }

    fn is_create(step: &Step) -> bool {
        step.is_create()
    }

    fn plan_ensure(&self, desired: &Desired<'_, LoadBalancerSpec>, stack: &Stack) -> Plan<Step> {
        steps::plan_ensure(desired, stack, self.public_subnets.len())
    }

    fn plan_delete(stack: &Stack) -> Plan<Step> {
        steps::plan_delete(stack).into()
    }

    fn retarget(stack: &mut Stack, targets: &BTreeSet<String>) -> Option<Vec<Step>> {
        let steps = stack.target_groups.iter().flat_map(|group| steps::plan_instances(group, targets)).collect();
        stack.target_groups.iter_mut().for_each(|group| group.instances = targets.clone());
        Some(steps)
    }
}
