//! The load balancer that a Service asks for, and the resources that exist for it.

mod steps;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use sexton_cloud::decide::node::NodeInfo;
use sexton_cloud::decide::service::{ANYWHERE, Annotations, Desired, Plan, Planner, Port, Protocol, ServiceRequest};

pub(crate) use self::steps::Step;

const ANNOTATIONS: Annotations =
    Annotations { supported: &[], foreign: &["loadbalancer.openstack.org/", "service.beta.kubernetes.io/openstack-"] };

/// One port of a Service, which gets a listener and a pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Backend {
    pub(crate) port: Port,
    pub(crate) health_port: Option<i32>,
}

impl Backend {
    pub(crate) fn protocol(&self) -> &'static str {
        match self.port.protocol {
            Protocol::Tcp => "TCP",
            Protocol::Udp => "UDP",
        }
    }

    pub(crate) fn monitor_type(&self) -> &'static str {
        match (self.health_port, self.port.protocol) {
            (Some(_), _) => "HTTP",
            (None, Protocol::Tcp) => "TCP",
            (None, Protocol::Udp) => "UDP-CONNECT",
        }
    }

    /// The name covers what cannot be changed in a pool or its monitor, so such a change makes a new pool.
    pub(crate) fn pool_name(&self) -> String {
        format!("{}-{}-checked-by-{}", self.protocol(), self.port.port, self.monitor_type()).to_lowercase()
    }

    pub(crate) fn members(&self, targets: &BTreeSet<String>) -> BTreeSet<Member> {
        let member = |address: &String| Member {
            address: address.clone(),
            port: self.port.node_port,
            monitor_port: self.health_port,
        };
        targets.iter().map(member).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LoadBalancerSpec {
    pub(crate) internet_facing: bool,
    pub(crate) backends: Vec<Backend>,
    /// Never empty.
    pub(crate) source_ranges: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Status {
    #[default]
    Active,
    /// Octavia refuses every change, and a deletion too.
    Pending,
    Deleting,
    Failed,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LoadBalancer {
    pub(crate) id: String,
    pub(crate) status: Status,
    pub(crate) created: Option<Timestamp>,
    /// Whether a Service of cloud-provider-openstack has joined it.
    pub(crate) is_shared: bool,
    /// Its internal address, and the id of the port that has it.
    pub(crate) ip: String,
    pub(crate) port: String,
    /// These are read only while it is active.
    pub(crate) listeners: Vec<Listener>,
    pub(crate) pools: Vec<Pool>,
}

#[derive(Clone, Debug)]
pub(crate) struct Listener {
    pub(crate) id: String,
    pub(crate) protocol: String,
    pub(crate) port: i32,
    pub(crate) pool: Option<String>,
    pub(crate) source_ranges: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) has_monitor: bool,
    pub(crate) members: BTreeSet<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Member {
    pub(crate) address: String,
    pub(crate) port: i32,
    pub(crate) monitor_port: Option<i32>,
}

/// A floating IP.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Address {
    pub(crate) id: String,
    pub(crate) ip: String,
    pub(crate) port: Option<String>,
    pub(crate) revision: Option<u64>,
}

/// All the resources that carry one Service's marks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stack {
    pub(crate) load_balancers: Vec<LoadBalancer>,
    pub(crate) addresses: Vec<Address>,
}

#[derive(Default)]
pub(crate) struct OctaviaPlanner {
    pub(crate) subnet: String,
    pub(crate) floating_network: Option<String>,
    pub(crate) provider: Option<String>,
}

impl OctaviaPlanner {
    pub(crate) fn is_ovn(&self) -> bool {
        self.provider.as_deref() == Some("ovn")
    }
}

impl Planner for OctaviaPlanner {
    type Spec = LoadBalancerSpec;
    type Stack = Stack;
    type Write = Step;

    fn spec(&self, service: &Service) -> Result<LoadBalancerSpec, String> {
        let ServiceRequest { internet_facing, ports, health_port, mut source_ranges } =
            ServiceRequest::read(service, &ANNOTATIONS)?;
        if source_ranges.contains(ANYWHERE) {
            source_ranges.retain(|range| range == ANYWHERE);
        }
        let internet_facing = internet_facing == Some(true);
        let refusal = if source_ranges.is_empty() {
            "its source ranges are all IPv6, and Octavia cannot close an IPv4 listener to everyone"
        } else if self.is_ovn() && !source_ranges.contains(ANYWHERE) {
            "Octavia's OVN provider cannot enforce source ranges"
        } else if self.is_ovn() && health_port.is_some() {
            "Octavia's OVN provider cannot check health as the traffic policy Local needs"
        } else if internet_facing && self.floating_network.is_none() {
            "an internet-facing load balancer needs sexton-openstack to run with --floating-network"
        } else {
            let backends = ports.into_iter().map(|port| Backend { port, health_port }).collect();
            return Ok(LoadBalancerSpec { internet_facing, backends, source_ranges });
        };
        Err(refusal.into())
    }

    fn target(node: &NodeInfo) -> Option<String> {
        node.address.map(|address| address.to_string())
    }

    fn ids(stack: &Stack) -> Vec<&String> {
        stack.load_balancers.iter().map(|each| &each.id).chain(stack.addresses.iter().map(|each| &each.id)).collect()
    }

    fn is_create(step: &Step) -> bool {
        // A listener or a pool cannot outlive its load balancer, and is listed as soon as that is active again.
        matches!(step, Step::CreateLoadBalancer { .. } | Step::CreateAddress { .. })
    }

    fn plan_ensure(&self, desired: &Desired<'_, LoadBalancerSpec>, stack: &Stack) -> Plan<Step> {
        steps::plan_ensure(desired, stack)
    }

    fn plan_delete(stack: &Stack) -> Plan<Step> {
        steps::plan_delete(stack)
    }
}
