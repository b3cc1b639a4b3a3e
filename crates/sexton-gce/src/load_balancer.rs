//! The passthrough Network Load Balancer that a Service asks for, and the resources that exist for it.

mod parts;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Service;
use sexton_cloud::decide::node::NodeInfo;
use sexton_cloud::decide::resource::Kind;
use sexton_cloud::decide::service::{Annotations, Desired, Plan, Planner, ServiceRequest};

pub(crate) use self::steps::Step;
use crate::api::Item;
use crate::link::Link;
use crate::profile::{PROFILE, kind_of};

const ANNOTATIONS: Annotations = Annotations {
    supported: &[],
    foreign: &[
        "networking.gke.io/",
        "cloud.google.com/l4-rbs",
        "cloud.google.com/load-balancer-type",
        "cloud.google.com/network-tier",
    ],
};

/// One resource with the Service's marks.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub(crate) item: Item,
    id: String,
    /// Those of an endpoint group.
    pub(crate) servers: BTreeSet<String>,
}

impl From<Item> for Part {
    fn from(item: Item) -> Self {
        Self { id: item.link.to_string(), item, servers: BTreeSet::new() }
    }
}

impl Part {
    pub(crate) fn kind(&self) -> Kind {
        kind_of(&self.item.link)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Stack {
    pub(crate) parts: Vec<Part>,
    /// Whether an operation on one of the Service's names is unfinished. The parts are then not read.
    pub(crate) is_busy: bool,
}

pub(crate) struct PassthroughPlanner {
    pub(crate) project: String,
    pub(crate) network: Link,
    pub(crate) subnet: Link,
    pub(crate) node_tags: Vec<String>,
}

impl Planner for PassthroughPlanner {
    type Spec = ServiceRequest;
    type Stack = Stack;
    type Write = Step;

    fn spec(&self, service: &Service) -> Result<ServiceRequest, String> {
        let request = ServiceRequest::read(service, &ANNOTATIONS)?;
        match request.source_ranges.is_empty() {
            true => Err("its source ranges are all IPv6, and a firewall without ranges admits everyone".into()),
            false => Ok(request),
        }
    }

    fn target(node: &NodeInfo) -> Option<String> {
        node.server(&PROFILE).map(Into::into)
    }

    fn ids(stack: &Stack) -> Vec<&String> {
        stack.parts.iter().map(|part| &part.id).collect()
    }

    fn is_create(step: &Step) -> bool {
        matches!(step, Step::Insert(_))
    }

    fn plan_ensure(&self, desired: &Desired<'_, ServiceRequest>, stack: &Stack) -> Plan<Step> {
        steps::plan_ensure(self, desired, stack)
    }

    fn plan_delete(stack: &Stack) -> Plan<Step> {
        steps::plan_delete(stack)
    }

    fn retarget(stack: &mut Stack, targets: &BTreeSet<String>) -> Option<Vec<Step>> {
        steps::retarget(stack, targets)
    }
}
