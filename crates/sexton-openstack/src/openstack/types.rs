//! The fields of OpenStack's resources that Sexton reads. A field that a safeguard rests on is required, so that a reply
//! without it fails the list.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use crate::api::{Collection, Service};

macro_rules! collection {
    ($type:ident, $service:ident, $key:literal, $path:expr) => {
        impl Collection for $type {
            const SERVICE: Service = Service::$service;
            const ACTION: &'static str = concat!("List", stringify!($type), "s");
            const KEY: &'static str = $key;
            const PATH: &'static [&'static str] = &$path;
        }
    };
}

collection!(LoadBalancer, Octavia, "loadbalancers", ["lbaas", "loadbalancers"]);
collection!(Listener, Octavia, "listeners", ["lbaas", "listeners"]);
collection!(Pool, Octavia, "pools", ["lbaas", "pools"]);
// Members are listed under their pool's path.
collection!(Member, Octavia, "members", []);
collection!(FloatingIp, Neutron, "floatingips", ["floatingips"]);
collection!(SecurityGroup, Neutron, "security_groups", ["security-groups"]);
collection!(Port, Neutron, "ports", ["ports"]);
collection!(Volume, Cinder, "volumes", ["volumes", "detail"]);
collection!(Snapshot, Cinder, "snapshots", ["snapshots"]);

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Times are in UTC, with or without a `Z`.
fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let text: String = or_default(deserializer)?;
    Ok(text.parse().or_else(|_| format!("{text}Z").parse()).ok())
}

#[derive(Deserialize)]
pub(super) struct Reference {
    pub(super) id: String,
}

#[derive(Deserialize)]
pub(super) struct LoadBalancer {
    pub(super) id: String,
    #[serde(deserialize_with = "or_default")]
    pub(super) name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) description: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) tags: Vec<String>,
    pub(super) provisioning_status: String,
    #[serde(deserialize_with = "time")]
    pub(super) created_at: Option<Timestamp>,
    pub(super) vip_address: Option<String>,
    pub(super) vip_port_id: Option<String>,
    pub(super) vip_network_id: Option<String>,
    pub(super) pools: Vec<Reference>,
}

#[derive(Deserialize)]
pub(super) struct Listener {
    pub(super) id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) name: String,
    pub(super) loadbalancers: Vec<Reference>,
    pub(super) protocol: String,
    pub(super) protocol_port: i32,
    pub(super) default_pool_id: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) allowed_cidrs: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Pool {
    pub(super) id: String,
    pub(super) loadbalancers: Vec<Reference>,
    #[serde(deserialize_with = "or_default")]
    pub(super) name: String,
    pub(super) healthmonitor_id: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Member {
    pub(super) address: String,
    pub(super) protocol_port: i32,
    pub(super) monitor_port: Option<i32>,
    pub(super) subnet_id: Option<String>,
    pub(super) operating_status: String,
}

#[derive(Deserialize)]
pub(super) struct FloatingIp {
    pub(super) id: String,
    pub(super) floating_ip_address: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) description: String,
    #[serde(deserialize_with = "Option::deserialize")]
    pub(super) port_id: Option<String>,
    /// An address that forwards ports is on no port itself.
    #[serde(default, deserialize_with = "or_default")]
    pub(super) port_forwardings: Vec<serde_json::Value>,
    #[serde(default, deserialize_with = "time")]
    pub(super) created_at: Option<Timestamp>,
    pub(super) revision_number: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct SecurityGroup {
    pub(super) id: String,
    #[serde(deserialize_with = "or_default")]
    pub(super) name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) description: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) tags: Vec<String>,
    pub(super) security_group_rules: Vec<SecurityGroupRule>,
    #[serde(default, deserialize_with = "time")]
    pub(super) created_at: Option<Timestamp>,
    pub(super) revision_number: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct SecurityGroupRule {
    pub(super) remote_group_id: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Port {
    pub(super) id: String,
    pub(super) network_id: String,
    #[serde(deserialize_with = "or_default")]
    pub(super) device_id: String,
    #[serde(deserialize_with = "or_default")]
    pub(super) device_owner: String,
    pub(super) fixed_ips: Vec<FixedIp>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) security_groups: Vec<String>,
    pub(super) revision_number: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct FixedIp {
    pub(super) ip_address: String,
    pub(super) subnet_id: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Volume {
    pub(super) id: String,
    #[serde(deserialize_with = "or_default")]
    pub(super) name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) description: String,
    pub(super) status: String,
    pub(super) size: i32,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) availability_zone: String,
    #[serde(deserialize_with = "or_default")]
    pub(super) metadata: BTreeMap<String, String>,
    pub(super) attachments: Vec<serde_json::Value>,
    pub(super) snapshot_id: Option<String>,
    pub(super) source_volid: Option<String>,
    #[serde(deserialize_with = "time")]
    pub(super) created_at: Option<Timestamp>,
}

#[derive(Deserialize)]
pub(super) struct Snapshot {
    pub(super) volume_id: String,
}
