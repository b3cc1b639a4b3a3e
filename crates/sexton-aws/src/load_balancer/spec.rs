//! The load balancer that a Service asks for.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Service;
use sexton_cloud::decide::digest;
use sexton_cloud::decide::service::{self, Annotations, Port, ServiceRequest};

const ELASTIC_IPS: &str = "sexton/elastic-ips";
const ANNOTATIONS: Annotations =
    Annotations { supported: &[ELASTIC_IPS], foreign: &["service.beta.kubernetes.io/aws-load-balancer-"] };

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
    /// The name covers every field, so a change of one creates a new target group.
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
        let request = ServiceRequest::read(service, &ANNOTATIONS)?;
        let annotation = service.metadata.annotations.as_ref().and_then(|all| all.get(ELASTIC_IPS));
        let addresses = addresses(annotation, public_subnets)?;
        let internet_facing = match (request.internet_facing, &addresses) {
            (scheme, ElasticIps::None) => scheme == Some(true),
            (Some(false), _) => return Err(format!("an internal load balancer cannot have {ELASTIC_IPS}")),
            _ => true,
        };
        let backends = backends(&request)?;
        let mut ingress_rules = BTreeSet::new();
        for (port, backend) in &backends {
            for ip_protocol in backend.protocol.ip_protocols() {
                let rule = |range: &String| IngressRule {
                    ip_protocol: (*ip_protocol).into(),
                    ports: Some(PortRange { from: *port, to: *port }),
                    cidr: range.clone(),
                };
                ingress_rules.extend(request.source_ranges.iter().map(rule));
            }
        }
        Ok(Self { internet_facing, addresses, backends, ingress_rules })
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

fn backends(request: &ServiceRequest) -> Result<BTreeMap<i32, Backend>, String> {
    let mut backends = BTreeMap::<i32, Backend>::new();
    for &Port { protocol, port, node_port } in &request.ports {
        let protocol = match (protocol, backends.get(&port)) {
            (service::Protocol::Tcp, None) => Protocol::Tcp,
            (service::Protocol::Udp, None) => Protocol::Udp,
            (_, Some(other)) if other.node_port == node_port => Protocol::TcpUdp,
            (_, Some(_)) => return Err(format!("TCP and UDP on port {port} must share one node port")),
        };
        let health_port = request.health_port.or((protocol == Protocol::Udp).then_some(KUBE_PROXY_HEALTH_PORT));
        backends.insert(port, Backend { protocol, node_port, health_port });
    }
    match backends.len() {
        1..=MAX_LISTENERS => Ok(backends),
        count => Err(format!("it has {count} ports, and a load balancer takes from 1 to {MAX_LISTENERS}")),
    }
}
