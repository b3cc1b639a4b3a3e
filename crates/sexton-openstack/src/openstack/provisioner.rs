//! Carries out what the controllers of `run` decide.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};
use sexton_cloud::cloud::{ErrorKind, Provisioner, Result, SearchScope, ignore};
use sexton_cloud::decide::OwnerIdentity;
use sexton_cloud::decide::service::{ANYWHERE, name_for};
use sexton_cloud::decide::storage::{Disk, FoundDisk, VolumeSpec};

use super::OpenStack;
use super::marks::{self, SextonMarks};
use super::types::Reference;
use crate::api::{Request, Service};
use crate::load_balancer::{Backend, Member, OctaviaPlanner, Stack, Step};

/// As on AWS: the seconds between two checks, the seconds that one may take, and how many in a row change a member's state.
const HEALTH_CHECK_INTERVAL: u32 = 10;
const HEALTH_CHECK_TIMEOUT: u32 = 5;
const HEALTH_CHECK_THRESHOLD: u32 = 2;

/// Octavia takes an empty list for anywhere, which is all that its OVN provider allows.
fn allowed_cidrs(ranges: &BTreeSet<String>) -> Value {
    if ranges.iter().all(|range| range == ANYWHERE) { json!([]) } else { json!(ranges) }
}

fn listener(backend: &Backend, ranges: &BTreeSet<String>) -> Value {
    let mut listener =
        json!({"name": backend.pool_name(), "protocol": backend.protocol(), "protocol_port": backend.port.port});
    if ranges.iter().any(|range| range != ANYWHERE) {
        listener["allowed_cidrs"] = allowed_cidrs(ranges);
    }
    listener
}

fn pool(planner: &OctaviaPlanner, backend: &Backend) -> Value {
    let algorithm = if planner.is_ovn() { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" };
    json!({"name": backend.pool_name(), "protocol": backend.protocol(), "lb_algorithm": algorithm})
}

fn monitor(backend: &Backend) -> Value {
    let mut monitor = json!({
        "type": backend.monitor_type(),
        "delay": HEALTH_CHECK_INTERVAL,
        "timeout": HEALTH_CHECK_TIMEOUT,
        "max_retries": HEALTH_CHECK_THRESHOLD,
        "max_retries_down": HEALTH_CHECK_THRESHOLD,
    });
    if backend.health_port.is_some() {
        monitor["url_path"] = "/healthz".into();
    }
    monitor
}

fn members(members: &BTreeSet<Member>) -> Value {
    let json = |Member { address, port, monitor_port }: &Member| json!({"address": address, "protocol_port": port, "monitor_port": monitor_port});
    members.iter().map(json).collect()
}

fn with(mut object: Value, field: &str, value: impl Into<Value>) -> Value {
    object[field] = value.into();
    object
}

impl OpenStack {
    /// `key` is the name of the resource in the request and in the reply.
    async fn create(
        &self,
        action: &'static str,
        service: Service,
        path: &[&str],
        key: &str,
        body: Value,
    ) -> Result<Option<String>> {
        let request = Request::new(action, Method::POST, service, path).body(json!({key: body}));
        Ok(Some(self.session.read::<Reference>(&request, key).await?.id))
    }

    async fn create_part(&self, action: &'static str, key: &str, body: Value) -> Result<Option<String>> {
        self.create(action, Service::Octavia, &["lbaas", &format!("{key}s")], key, body).await
    }

    async fn change_part(&self, action: &'static str, path: &[&str], body: Value) -> Result<()> {
        let request = Request::new(action, Method::PUT, Service::Octavia, &[&["lbaas"], path].concat());
        self.session.send(&request.body(body)).await.map(drop)
    }

    async fn delete_part(&self, action: &'static str, collection: &str, id: &str) -> Result<()> {
        let request = Request::new(action, Method::DELETE, Service::Octavia, &["lbaas", collection, id]);
        ignore(ErrorKind::NotFound, self.session.send(&request).await).map(drop)
    }
}

impl Provisioner for OpenStack {
    type Planner = OctaviaPlanner;

    async fn stack(&self, owner: &OwnerIdentity, _: SearchScope) -> Result<Stack> {
        self.read_stack(owner).await
    }

    async fn apply(&self, planner: &OctaviaPlanner, owner: &OwnerIdentity, step: &Step) -> Result<Option<String>> {
        let mut words = SextonMarks::new(&self.cluster, owner).words();
        match step {
            Step::CreateLoadBalancer { spec, targets } => {
                let listeners = spec.backends.iter().map(|backend| {
                    let pool = with(pool(planner, backend), "members", members(&backend.members(targets)));
                    with(
                        listener(backend, &spec.source_ranges),
                        "default_pool",
                        with(pool, "healthmonitor", monitor(backend)),
                    )
                });
                let path = format!("{}/{}", owner.namespace, owner.name);
                words.push(format!("{}={path}", marks::SERVICE));
                let body = json!({
                    "name": name_for(&owner.uid),
                    "description": format!("Created by Sexton for the Service {path}"),
                    "tags": words,
                    "vip_subnet_id": planner.subnet,
                    "listeners": Vec::from_iter(listeners),
                });
                let body = planner.provider.iter().fold(body, |body, provider| with(body, "provider", &**provider));
                return self.create_part("CreateLoadBalancer", "loadbalancer", body).await;
            }
            Step::CreatePool { load_balancer, backend } => {
                return self
                    .create_part(
                        "CreatePool",
                        "pool",
                        with(pool(planner, backend), "loadbalancer_id", &**load_balancer),
                    )
                    .await;
            }
            Step::CreateListener { load_balancer, backend, pool, source_ranges } => {
                let body = with(listener(backend, source_ranges), "loadbalancer_id", &**load_balancer);
                return self.create_part("CreateListener", "listener", with(body, "default_pool_id", &**pool)).await;
            }
            // Neutron refuses tags in a create, so the marks are the description.
            Step::CreateAddress { port } => {
                let body = json!({"floating_network_id": planner.floating_network, "port_id": port, "description": words.join(" ")});
                return self.create("CreateFloatingIp", Service::Neutron, &["floatingips"], "floatingip", body).await;
            }
            Step::AddMonitor { pool, backend } => {
                self.create_part("CreateHealthMonitor", "healthmonitor", with(monitor(backend), "pool_id", &**pool))
                    .await?;
            }
            Step::SetMembers { pool, members: all } => {
                self.change_part("SetMembers", &["pools", pool, "members"], json!({"members": members(all)})).await?
            }
            Step::UpdateListener { id, pool, source_ranges } => {
                let listener = json!({"default_pool_id": pool, "allowed_cidrs": allowed_cidrs(source_ranges)});
                self.change_part("UpdateListener", &["listeners", id], json!({"listener": listener})).await?
            }
            Step::MoveAddress { address, port } => {
                let request =
                    Request::new("UpdateFloatingIp", Method::PUT, Service::Neutron, &["floatingips", &address.id]);
                self.session
                    .send(&request.body(json!({"floatingip": {"port_id": port}})).at_revision(address.revision))
                    .await?;
            }
            Step::DeleteListener(id) => self.delete_part("DeleteListener", "listeners", id).await?,
            Step::DeletePool(id) => self.delete_part("DeletePool", "pools", id).await?,
            Step::DeleteLoadBalancer(id) => drop(self.delete_load_balancer(id).await?),
            Step::DeleteAddress(address) => drop(self.delete_address(&address.id, address.revision).await?),
        }
        Ok(None)
    }

    async fn disks(&self, owner: &OwnerIdentity) -> Result<Vec<Disk>> {
        self.volumes_of(owner).await
    }

    async fn disk_by_id(&self, id: &str, owner: &OwnerIdentity) -> Result<Option<FoundDisk>> {
        self.volume_by_id(id, &owner.uid).await
    }

    async fn create_disk(
        &self,
        owner: &OwnerIdentity,
        spec: &VolumeSpec,
        zone: Option<&str>,
        _: u32,
    ) -> Result<Option<String>> {
        self.create_volume(owner, spec, zone).await.map(Some)
    }

    async fn record_reclaim_policy(&self, id: &str, policy: &str) -> Result<()> {
        self.set_volume_metadata(id, marks::RECLAIM_POLICY, policy).await
    }

    async fn delete_disk(&self, id: &str) -> Result<()> {
        self.delete_volume(id).await.map(drop)
    }
}
