//! What a Service asks of any cloud, and the plans by which a cloud gets there.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;

use super::node::NodeInfo;
use super::{PREFIX, annotation, digest, has_finalizer};

pub const FINALIZER: &str = "sexton/load-balancer";
pub const SCHEME: &str = "sexton/scheme";
pub const ANYWHERE: &str = "0.0.0.0/0";
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// The class of a LoadBalancer Service, if it is that of any of Sexton's programs.
pub(crate) fn sexton_class(service: &Service) -> Option<&str> {
    let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() == Some("LoadBalancer"))?;
    spec.load_balancer_class.as_deref().filter(|class| class.starts_with(PREFIX))
}

/// Whether the program of this class must reconcile the Service. The finalizer alone is enough, because a change of type
/// clears the class. Under the class of another cloud, the finalizer is that program's.
pub(crate) fn is_managed(service: &Service, class: &str) -> bool {
    sexton_class(service).map_or(has_finalizer(&service.metadata, FINALIZER), |found| found == class)
}

/// The address or host name in the Service's status.
pub fn published(service: &Service) -> Option<&str> {
    let first = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?;
    first.hostname.as_deref().or(first.ip.as_deref())
}

/// The name of a Service's load balancer, and the prefix of the names of its parts.
pub fn name_for(uid: &str) -> String {
    format!("sexton-{}", digest(uid))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub protocol: Protocol,
    pub port: i32,
    pub node_port: i32,
}

/// The annotations that a cloud's program reads and refuses.
pub struct Annotations {
    /// Sexton's own, apart from the scheme.
    pub supported: &'static [&'static str],
    /// The prefixes of other controllers' annotations, for TLS, access logs and more. Sexton refuses them rather than
    /// ignore them.
    pub foreign: &'static [&'static str],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRequest {
    /// `None` if the Service names no scheme.
    pub internet_facing: Option<bool>,
    pub ports: Vec<Port>,
    /// Where a node answers `/healthz` under the traffic policy `Local`.
    pub health_port: Option<i32>,
    /// The IPv4 ranges, normalised. It is empty if the Service admits only IPv6 clients.
    pub source_ranges: BTreeSet<String>,
}

impl ServiceRequest {
    /// Fails with the reason if the Service asks for anything that no cloud's program supports.
    pub fn read(service: &Service, known: &Annotations) -> Result<Self, String> {
        let (spec, none) = (service.spec.as_ref().ok_or("it has no spec")?, BTreeMap::new());
        let supported = [&[SCHEME], known.supported].concat();
        let is_unknown = |key: &&String| {
            known.foreign.iter().any(|prefix| key.starts_with(prefix))
                || key.starts_with(PREFIX) && !supported.contains(&key.as_str())
        };
        if let Some(key) = service.metadata.annotations.as_ref().unwrap_or(&none).keys().find(is_unknown) {
            return Err(format!("the annotation {key} is not supported; Sexton reads {}", supported.join(" and ")));
        } else if spec.load_balancer_ip.as_ref().is_some_and(|address| !address.is_empty()) {
            return Err("loadBalancerIP is not supported".into());
        } else if spec.ip_families.iter().flatten().any(|family| family != "IPv4") {
            return Err("only IPv4 is supported".into());
        } else if spec.session_affinity.as_ref().is_some_and(|affinity| affinity != "None") {
            return Err("sessionAffinity is not supported".into());
        }
        let internet_facing = match annotation(&service.metadata, SCHEME) {
            None => None,
            Some("internal") => Some(false),
            Some("internet-facing") => Some(true),
            Some(other) => return Err(format!("{SCHEME} is {other:?}, and must be internal or internet-facing")),
        };
        let ports = spec.ports.iter().flatten().map(|entry| {
            let (port, node_port) = (entry.port, entry.node_port.filter(|port| *port != 0));
            let node_port = node_port.ok_or_else(|| format!("port {port} has no node port to send traffic to"))?;
            match entry.protocol.as_deref().unwrap_or("TCP") {
                "TCP" => Ok(Port { protocol: Protocol::Tcp, port, node_port }),
                "UDP" => Ok(Port { protocol: Protocol::Udp, port, node_port }),
                other => Err(format!("port {port} uses {other}; only TCP and UDP are supported")),
            }
        });
        let mut ranges: Vec<&str> = spec.load_balancer_source_ranges.iter().flatten().map(String::as_str).collect();
        if ranges.is_empty() {
            let annotated = annotation(&service.metadata, SOURCE_RANGES).filter(|list| !list.trim().is_empty());
            ranges = annotated.unwrap_or(ANYWHERE).split(',').collect();
        }
        let ranges = ranges.into_iter().filter_map(|range| match range.trim().parse() {
            Ok(IpNet::V4(block)) => Some(Ok(block.trunc().to_string())),
            Ok(IpNet::V6(_)) => None,
            Err(_) => Some(Err(format!("the source range {range:?} is not a CIDR block"))),
        });
        Ok(Self {
            internet_facing,
            ports: ports.collect::<Result<_, _>>()?,
            health_port: spec.health_check_node_port.filter(|port| *port != 0),
            source_ranges: ranges.collect::<Result<_, _>>()?,
        })
    }
}

/// What one Service's resources should look like.
pub struct Desired<'a, Spec> {
    /// From [`name_for`].
    pub name: &'a str,
    pub spec: &'a Spec,
    /// From [`Planner::target`].
    pub targets: &'a BTreeSet<String>,
    /// From [`published`].
    pub published: Option<&'a str>,
}

/// What to do next. A plan with nothing in it means that the work is done.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan<Write> {
    /// They are independent: each is valid even if another fails.
    pub writes: Vec<Write>,
    /// The address or host name to put in the Service's status.
    pub publish: Option<String>,
    /// The reconcile fails with this message after the writes.
    pub failure: Option<String>,
    /// Whether the cloud is still carrying out an earlier write.
    pub is_pending: bool,
}

impl<Write> From<Vec<Write>> for Plan<Write> {
    fn from(writes: Vec<Write>) -> Self {
        Self { writes, publish: None, failure: None, is_pending: false }
    }
}

impl<Write> Plan<Write> {
    pub fn is_done(&self) -> bool {
        self.writes.is_empty() && self.publish.is_none() && self.failure.is_none() && !self.is_pending
    }
}

/// One cloud's way from the resources that exist to those that a Service needs. Every plan starts from a fresh read of
/// the cloud, so a crash between two writes loses nothing.
pub trait Planner {
    type Spec;
    /// All the resources that carry one Service's marks.
    type Stack;
    type Write: Debug + PartialEq;

    /// Fails with the reason if the Service asks for anything that is not supported.
    fn spec(&self, service: &Service) -> Result<Self::Spec, String>;

    /// What a load balancer calls this node.
    fn target(node: &NodeInfo) -> Option<String>;

    fn ids(stack: &Self::Stack) -> Vec<&String>;

    fn is_create(write: &Self::Write) -> bool;

    fn plan_ensure(&self, desired: &Desired<'_, Self::Spec>, stack: &Self::Stack) -> Plan<Self::Write>;

    /// Parts are found by their marks, because the load balancer may already be gone.
    fn plan_delete(stack: &Self::Stack) -> Plan<Self::Write>;

    /// The writes that give a finished stack other targets, which are also applied to `stack`. This saves a read for each
    /// Service when a node changes. `None` if the cloud must be read first.
    fn retarget(_stack: &mut Self::Stack, _targets: &BTreeSet<String>) -> Option<Vec<Self::Write>> {
        None
    }
}
