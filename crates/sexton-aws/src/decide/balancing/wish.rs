//! A Service, read as a request for a load balancer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Service, ServiceSpec};

use crate::decide::digest;

const SCHEME: &str = "sexton/scheme";
const ELASTIC_IPS: &str = "sexton/elastic-ips";
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// Other controllers take TLS, access logs and much else from annotations that start so.
const FOREIGN_PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

/// An NLB's quota, which cannot be raised.
const MOST_LISTENERS: usize = 50;

/// kube-proxy's own health port. A UDP node port cannot be probed.
const KUBE_PROXY_HEALTH: i32 = 10256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
    Both,
}

impl Protocol {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Both => "TCP_UDP",
        }
    }

    fn transports(self) -> &'static [&'static str] {
        match self {
            Self::Tcp => &["tcp"],
            Self::Udp => &["udp"],
            Self::Both => &["tcp", "udp"],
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
    /// Any change gives another name, so a target group is never modified.
    pub(crate) fn group_name(&self, balancer: &str) -> String {
        let shape = format!("{} {} {}", self.protocol.name(), self.node_port, self.health_port.unwrap_or_default());
        format!("{balancer}-{:.8}", digest(&shape))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Addresses {
    None,
    Allocate,
    /// The user's allocation ids, in the order of the subnets.
    Supplied(Vec<String>),
}

/// Lets one range of clients reach some ports.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Opening {
    pub(crate) transport: String,
    pub(crate) ports: Option<(i32, i32)>,
    pub(crate) range: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Wish {
    pub(crate) public: bool,
    pub(crate) addresses: Addresses,
    /// By the port that clients use.
    pub(crate) routes: BTreeMap<i32, Backend>,
    pub(crate) openings: BTreeSet<Opening>,
}

impl Wish {
    /// Fails with the reason if any part cannot be honoured.
    pub(crate) fn of(service: &Service, public_subnets: usize) -> Result<Self, String> {
        let (spec, none) = (service.spec.as_ref().ok_or("it has no spec")?, BTreeMap::new());
        let annotations = service.metadata.annotations.as_ref().unwrap_or(&none);
        check_support(spec, annotations)?;
        let addresses = addresses(annotations.get(ELASTIC_IPS), public_subnets)?;
        let public = match (annotations.get(SCHEME).map(String::as_str), &addresses) {
            (None | Some("internal"), Addresses::None) => false,
            (None | Some("internet-facing"), _) => true,
            (Some("internal"), _) => return Err(format!("an internal load balancer cannot have {ELASTIC_IPS}")),
            (Some(other), _) => return Err(format!("{SCHEME} is {other:?}, and must be internal or internet-facing")),
        };
        let (routes, ranges) = (routes(spec)?, source_ranges(spec, annotations.get(SOURCE_RANGES))?);
        let mut openings = BTreeSet::new();
        for (port, backend) in &routes {
            for transport in backend.protocol.transports() {
                let opening = |range: &String| Opening {
                    transport: (*transport).into(),
                    ports: Some((*port, *port)),
                    range: range.clone(),
                };
                openings.extend(ranges.iter().map(opening));
            }
        }
        Ok(Self { public, addresses, routes, openings })
    }
}

fn check_support(spec: &ServiceSpec, annotations: &BTreeMap<String, String>) -> Result<(), String> {
    let is_unknown = |key: &&String| {
        key.starts_with(FOREIGN_PREFIX) || key.starts_with("sexton/") && ![SCHEME, ELASTIC_IPS].contains(&key.as_str())
    };
    if let Some(key) = annotations.keys().find(is_unknown) {
        return Err(format!("the annotation {key} is not supported; Sexton reads {SCHEME} and {ELASTIC_IPS}"));
    }
    let limits = [
        (
            spec.load_balancer_ip.as_ref().is_some_and(|address| !address.is_empty()),
            "loadBalancerIP is not supported; use the annotation sexton/elastic-ips",
        ),
        (spec.ip_families.iter().flatten().any(|family| family != "IPv4"), "only IPv4 is supported"),
        (spec.session_affinity.as_ref().is_some_and(|affinity| affinity != "None"), "sessionAffinity is not supported"),
    ];
    limits.into_iter().find(|(is_met, _)| *is_met).map_or(Ok(()), |(_, limit)| Err(limit.into()))
}

fn addresses(annotation: Option<&String>, subnets: usize) -> Result<Addresses, String> {
    let ids: Vec<String> = match annotation.map(|text| text.trim()) {
        None => return Ok(Addresses::None),
        Some("allocate") => return Ok(Addresses::Allocate),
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
    Ok(Addresses::Supplied(ids))
}

fn routes(spec: &ServiceSpec) -> Result<BTreeMap<i32, Backend>, String> {
    let mut routes = BTreeMap::<i32, Backend>::new();
    let local_health = spec.health_check_node_port.filter(|port| *port != 0);
    for entry in spec.ports.iter().flatten() {
        let port = entry.port;
        let node_port = entry.node_port.filter(|port| *port != 0);
        let node_port = node_port.ok_or_else(|| format!("port {port} has no node port to send traffic to"))?;
        let protocol = match (entry.protocol.as_deref().unwrap_or("TCP"), routes.get(&port)) {
            ("TCP", None) => Protocol::Tcp,
            ("UDP", None) => Protocol::Udp,
            ("TCP" | "UDP", Some(twin)) if twin.node_port == node_port => Protocol::Both,
            ("TCP" | "UDP", Some(_)) => return Err(format!("TCP and UDP on port {port} must share one node port")),
            (other, _) => return Err(format!("port {port} uses {other}; only TCP and UDP are supported")),
        };
        let health_port = local_health.or((protocol == Protocol::Udp).then_some(KUBE_PROXY_HEALTH));
        routes.insert(port, Backend { protocol, node_port, health_port });
    }
    match routes.len() {
        1..=MOST_LISTENERS => Ok(routes),
        count => Err(format!("it has {count} ports, and a load balancer takes from 1 to {MOST_LISTENERS}")),
    }
}

/// In the form that the cloud gives back. An IPv6 range admits no client of an IPv4 balancer, so it needs no rule.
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
