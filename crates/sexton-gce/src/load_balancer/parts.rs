//! The resources that a Service needs. What cannot be changed in one is in its name, so such a change makes a new one.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sexton_cloud::decide::digest;
use sexton_cloud::decide::service::{ANYWHERE, Desired, Protocol, ServiceRequest};

use super::PassthroughPlanner;
use crate::api::Item;
use crate::link::Link;

/// kube-proxy answers `/healthz` here on every node.
const NODE_HEALTH_PORT: i32 = 10256;

/// Where Google's health checks come from.
const PROBE_RANGES: [&str; 4] = ["35.191.0.0/16", "130.211.0.0/22", "209.85.152.0/22", "209.85.204.0/22"];

/// As on AWS: the seconds between two checks, and how many in a row change a node's state.
const HEALTH_CHECK_INTERVAL: u32 = 10;
const HEALTH_CHECK_THRESHOLD: u32 = 2;

/// GCE's default priority is 1000. At that priority a denial wins over the network's other rules, which may admit anyone.
const DENY_PRIORITY: u32 = 1000;
const ALLOW_PRIORITY: u32 = DENY_PRIORITY - 1;

/// A rule can list this many ports. For more it takes a range, and the firewall admits only the Service's.
const MAX_LISTED_PORTS: usize = 5;

pub(super) struct Parts<'a> {
    pub(super) planner: &'a PassthroughPlanner,
    pub(super) desired: &'a Desired<'a, ServiceRequest>,
}

pub(super) fn zone_of(server: &str) -> &str {
    server.split('/').nth(1).unwrap_or_default()
}

impl Parts<'_> {
    fn item(&self, project: &str, scope: &str, collection: &str, suffix: &str, mut fields: Value) -> Item {
        let name = format!("{}-{suffix}", self.desired.name);
        let link = Link::new(project, scope, collection, &name);
        fields["name"] = name.into();
        Item { link, fields }
    }

    fn regional(&self, collection: &str, suffix: &str, fields: Value) -> Item {
        self.item(&self.planner.project, self.planner.subnet.scope(), collection, suffix, fields)
    }

    fn is_internal(&self) -> bool {
        self.desired.spec.internet_facing != Some(true)
    }

    fn scheme(&self) -> &'static str {
        if self.is_internal() { "INTERNAL" } else { "EXTERNAL" }
    }

    fn health_port(&self) -> i32 {
        self.desired.spec.health_port.unwrap_or(NODE_HEALTH_PORT)
    }

    /// The ports of each protocol that has any.
    fn ports(&self) -> impl Iterator<Item = (&'static str, BTreeSet<i32>)> {
        let of = |protocol| {
            self.desired.spec.ports.iter().filter(move |each| each.protocol == protocol).map(|each| each.port)
        };
        let all = [("TCP", BTreeSet::from_iter(of(Protocol::Tcp))), ("UDP", of(Protocol::Udp).collect())];
        all.into_iter().filter(|(_, ports)| !ports.is_empty())
    }

    pub(super) fn address(&self) -> Item {
        let mut fields = json!({"addressType": self.scheme()});
        if self.is_internal() {
            (fields["subnetwork"], fields["purpose"]) =
                (self.planner.subnet.as_str().into(), "SHARED_LOADBALANCER_VIP".into());
        }
        self.regional("addresses", &self.scheme().to_lowercase(), fields)
    }

    pub(super) fn health_check(&self) -> Item {
        let fields = json!({
            "type": "HTTP",
            "httpHealthCheck": {"port": self.health_port(), "requestPath": "/healthz"},
            "checkIntervalSec": HEALTH_CHECK_INTERVAL,
            "healthyThreshold": HEALTH_CHECK_THRESHOLD,
            "unhealthyThreshold": HEALTH_CHECK_THRESHOLD,
        });
        self.regional("healthChecks", &self.health_port().to_string(), fields)
    }

    /// Not instance groups, because an instance may be in only one of those that is balanced.
    pub(super) fn endpoint_groups(&self) -> Vec<Item> {
        let PassthroughPlanner { project, network, subnet, .. } = self.planner;
        let fields =
            json!({"networkEndpointType": "GCE_VM_IP", "network": network.as_str(), "subnetwork": subnet.as_str()});
        let zones = BTreeSet::from_iter(self.desired.targets.iter().map(|server| zone_of(server)));
        let group =
            |zone| self.item(project, &format!("zones/{zone}"), "networkEndpointGroups", "nodes", fields.clone());
        zones.into_iter().map(group).collect()
    }

    pub(super) fn backend_service(&self) -> Item {
        let backend = |group: Item| json!({"group": group.link.as_str(), "balancingMode": "CONNECTION"});
        let mut fields = json!({
            "loadBalancingScheme": self.scheme(),
            "protocol": "UNSPECIFIED",
            "healthChecks": [self.health_check().link.as_str()],
            "backends": Vec::from_iter(self.endpoint_groups().into_iter().map(backend)),
        });
        if self.is_internal() {
            fields["network"] = self.planner.network.as_str().into();
        }
        self.regional("backendServices", &self.scheme().to_lowercase(), fields)
    }

    /// Packets reach a node with the load balancer's address and the Service's port, so only these enforce source ranges.
    pub(super) fn firewalls(&self, ip: &str) -> Vec<Item> {
        let PassthroughPlanner { network, node_tags, .. } = self.planner;
        let opened = |protocol: &str, ports: BTreeSet<i32>| json!({"IPProtocol": protocol.to_lowercase(), "ports": Vec::from_iter(ports.iter().map(i32::to_string))});
        let (destination, ports) =
            ([format!("{ip}/32")], self.ports().map(|(protocol, ports)| opened(protocol, ports)));
        let (ranges, probes) = (&self.desired.spec.source_ranges, [opened("TCP", [self.health_port()].into())]);
        let all = [
            (
                "clients",
                json!({"priority": ALLOW_PRIORITY, "sourceRanges": ranges, "destinationRanges": destination, "allowed": Vec::from_iter(ports)}),
            ),
            (
                "others",
                json!({"priority": DENY_PRIORITY, "sourceRanges": [ANYWHERE], "destinationRanges": destination, "denied": [{"IPProtocol": "all"}]}),
            ),
            ("probes", json!({"priority": ALLOW_PRIORITY, "sourceRanges": PROBE_RANGES, "allowed": probes})),
        ];
        let firewall = |(suffix, mut fields): (&str, Value)| {
            (fields["network"], fields["targetTags"], fields["disabled"]) =
                (network.as_str().into(), json!(node_tags), false.into());
            self.item(network.project(), "global", "firewalls", suffix, fields)
        };
        all.map(firewall).into()
    }

    pub(super) fn forwarding_rules(&self) -> Vec<Item> {
        let rule = |(protocol, ports): (&str, BTreeSet<i32>)| {
            let mut fields = match (ports.first(), ports.last()) {
                _ if ports.len() <= MAX_LISTED_PORTS => {
                    json!({"ports": Vec::from_iter(ports.iter().map(i32::to_string))})
                }
                (Some(first), Some(last)) if !self.is_internal() => json!({"portRange": format!("{first}-{last}")}),
                _ => json!({"allPorts": true}),
            };
            let suffix = format!("{}-{}-{:.8}", self.scheme(), protocol, digest(&fields.to_string())).to_lowercase();
            (fields["IPProtocol"], fields["loadBalancingScheme"]) = (protocol.into(), self.scheme().into());
            (fields["IPAddress"], fields["backendService"]) =
                (self.address().link.as_str().into(), self.backend_service().link.as_str().into());
            if self.is_internal() {
                (fields["network"], fields["subnetwork"]) =
                    (self.planner.network.as_str().into(), self.planner.subnet.as_str().into());
            }
            self.regional("forwardingRules", &suffix, fields)
        };
        self.ports().map(rule).collect()
    }
}
