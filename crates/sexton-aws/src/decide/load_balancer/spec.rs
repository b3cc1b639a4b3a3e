//! The load balancer that a Service asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Service, ServiceSpec};

use crate::decide::digest;

const SCHEME: &str = "sexton/scheme";
const ELASTIC_IPS: &str = "sexton/elastic-ips";
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// The prefix of other controllers' annotations, for TLS, access logs and more. Sexton refuses them rather than ignore
/// them.
const FOREIGN_PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

/// An NLB's quota, which cannot be raised.
const MAX_LISTENERS: usize = 50;

/// kube-proxy's own health port. A UDP node port cannot be probed.
const KUBE_PROXY_HEALTH_PORT: i32 = 10256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
    TcpUdp,
}

impl Protocol {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::TcpUdp => "TCP_UDP",
        }
    }

    fn ip_protocols(self) -> &'static [&'static str] {
        match self {
            Self::Tcp => &["tcp"],
            Self::Udp => &["udp"],
            Self::TcpUdp => &["tcp", "udp"],
        }
    }
}

/// Where one port's traffic goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Backend {
    pub(crate) protocol: Protocol,
    pub(crate) node_port: i32,
    /// Where a node answers `/healthz`. Without it, the node port itself is probed.
    pub(crate) health_port: Option<i32>,
}

impl Backend {
    /// The name covers every field, so a change creates a new target group and none is ever modified.
    pub(crate) fn target_group_name(&self, load_balancer: &str) -> String {
        let fields = format!("{} {} {}", self.protocol.name(), self.node_port, self.health_port.unwrap_or_default());
        format!("{load_balancer}-{:.8}", digest(&fields))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ElasticIps {
    None,
    Allocate,
    /// The user's allocation ids, in the order of the subnets.
    Supplied(Vec<String>),
}

/// A security group rule that lets one CIDR block reach a range of ports.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct IngressRule {
    pub(crate) ip_protocol: String,
    pub(crate) ports: Option<PortRange>,
    pub(crate) cidr: String,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PortRange {
    pub(crate) from: i32,
    pub(crate) to: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LoadBalancerSpec {
    pub(crate) internet_facing: bool,
    pub(crate) addresses: ElasticIps,
    /// By the port that clients use.
    pub(crate) backends: BTreeMap<i32, Backend>,
    pub(crate) ingress_rules: BTreeSet<IngressRule>,
}

impl LoadBalancerSpec {
    /// Fails with the reason if the Service asks for anything that is not supported.
    pub(crate) fn from_service(service: &Service, public_subnets: usize) -> Result<Self, String> {
        let (spec, none) = (service.spec.as_ref().ok_or("it has no spec")?, BTreeMap::new());
        let annotations = service.metadata.annotations.as_ref().unwrap_or(&none);
        check_support(spec, annotations)?;
        let addresses = addresses(annotations.get(ELASTIC_IPS), public_subnets)?;
        let internet_facing = match (annotations.get(SCHEME).map(String::as_str), &addresses) {
            (None | Some("internal"), ElasticIps::None) => false,
            (None | Some("internet-facing"), _) => true,
            (Some("internal"), _) => return Err(format!("an internal load balancer cannot have {ELASTIC_IPS}")),
            (Some(other), _) => return Err(format!("{SCHEME} is {other:?}, and must be internal or internet-facing")),
        };
        let (backends, ranges) = (backends(spec)?, source_ranges(spec, annotations.get(SOURCE_RANGES))?);
        let mut ingress_rules = BTreeSet::new();
        for (port, backend) in &backends {
            for ip_protocol in backend.protocol.ip_protocols() {
                let rule = |range: &String| IngressRule {
                    ip_protocol: (*ip_protocol).into(),
                    ports: Some(PortRange { from: *port, to: *port }),
                    cidr: range.clone(),
                };
                ingress_rules.extend(ranges.iter().map(rule));
            }
        }
        Ok(Self { internet_facing, addresses, backends, ingress_rules })
    }
}

fn check_support(spec: &ServiceSpec, annotations: &BTreeMap<String, String>) -> Result<(), String> {
    let is_unknown = |key: &&String| {
        key.starts_with(FOREIGN_PREFIX) || key.starts_with("sexton/") && ![SCHEME, ELASTIC_IPS].contains(&key.as_str())
    };
    if let Some(key) = annotations.keys().find(is_unknown) {
        return Err(format!("the annotation {key} is not supported; Sexton reads {SCHEME} and {ELASTIC_IPS}"));
    }
    if spec.load_balancer_ip.as_ref().is_some_and(|address| !address.is_empty()) {
        Err(format!("loadBalancerIP is not supported; use the annotation {ELASTIC_IPS}"))
    } else if spec.ip_families.iter().flatten().any(|family| family != "IPv4") {
        Err("only IPv4 is supported".into())
    } else if spec.session_affinity.as_ref().is_some_and(|affinity| affinity != "None") {
        Err("sessionAffinity is not supported".into())
    } else {
        Ok(())
    }
}

fn addresses(annotation: Option<&String>, subnets: usize) -> Result<ElasticIps, String> {
    let ids: Vec<String> = match annotation.map(|text| text.trim()) {
        None => return Ok(ElasticIps::None),
        Some("allocate") => return Ok(ElasticIps::Allocate),
        Some(list) => list.split(',').map(|id| id.trim().into()).collect(),
    };
    let is_id = |id: &&String| {
        id.strip_prefix("eipalloc-").is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_hexdigit()))
    };
    if let Some(id) = ids.iter().find(|id| !is_id(id)) {
        return Err(format!("{ELASTIC_IPS} must be `allocate` or a list of allocation ids, which {id:?} is not"));
    }
    if ids.len() != subnets || ids.iter().collect::<BTreeSet<_>>().len() != subnets {
        return Err(format!("{ELASTIC_IPS} must name a different address for each of the {subnets} subnets"));
    }
    Ok(ElasticIps::Supplied(ids))
}

fn backends(spec: &ServiceSpec) -> Result<BTreeMap<i32, Backend>, String> {
    let mut backends = BTreeMap::<i32, Backend>::new();
    let local_health = spec.health_check_node_port.filter(|port| *port != 0);
    for entry in spec.ports.iter().flatten() {
        let port = entry.port;
        let node_port = entry.node_port.filter(|port| *port != 0);
        let node_port = node_port.ok_or_else(|| format!("port {port} has no node port to send traffic to"))?;
        let protocol = match (entry.protocol.as_deref().unwrap_or("TCP"), backends.get(&port)) {
            ("TCP", None) => Protocol::Tcp,
            ("UDP", None) => Protocol::Udp,
            ("TCP" | "UDP", Some(other)) if other.node_port == node_port => Protocol::TcpUdp,
            ("TCP" | "UDP", Some(_)) => return Err(format!("TCP and UDP on port {port} must share one node port")),
            (other, _) => return Err(format!("port {port} uses {other}; only TCP and UDP are supported")),
        };
        let health_port = local_health.or((protocol == Protocol::Udp).then_some(KUBE_PROXY_HEALTH_PORT));
        backends.insert(port, Backend { protocol, node_port, health_port });
    }
    match backends.len() {
        1..=MAX_LISTENERS => Ok(backends),
        count => Err(format!("it has {count} ports, and a load balancer takes from 1 to {MAX_LISTENERS}")),
    }
}

/// The IPv4 source ranges, normalised as AWS returns them. IPv6 ranges are left out, because the load balancer is IPv4
/// only.
fn source_ranges(spec: &ServiceSpec, annotation: Option<&String>) -> Result<BTreeSet<String>, String> {
    let mut listed: Vec<&str> = spec.load_balancer_source_ranges.iter().flatten().map(String::as_str).collect();
    if listed.is_empty() {
        listed =
            annotation.filter(|list| !list.trim().is_empty()).map_or("0.0.0.0/0", String::as_str).split(',').collect();
    }
    let read = |range: &str| {
        let parts =
            range.trim().split_once('/').and_then(|(address, bits)| Some((address.parse().ok()?, bits.parse().ok()?)));
        match parts {
            Some((IpAddr::V4(address), bits @ 0..=32u32)) => {
                let network = address.to_bits() & u32::MAX.checked_shl(32 - bits).unwrap_or(0);
                Ok(Some(format!("{}/{bits}", std::net::Ipv4Addr::from_bits(network))))
            }
            Some((IpAddr::V6(_), 0..=128)) => Ok(None),
            _ => Err(format!("the source range {range:?} is not a CIDR block")),
        }
    };
    listed.into_iter().filter_map(|range| read(range).transpose()).collect()
}
