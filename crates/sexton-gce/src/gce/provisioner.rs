//! Reads a Service's resources, and carries out what the controllers of `run` decide.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::json;
use sexton_cloud::cloud::{Error, ErrorKind, Provisioner, Result, SearchScope};
use sexton_cloud::decide::OwnerIdentity;
use sexton_cloud::decide::service::name_for;
use sexton_cloud::decide::storage::{Disk, FoundDisk, VolumeSpec};

use super::{Gce, marks};
use crate::api::{Collection, Request};
use crate::args::RunArgs;
use crate::link::Link;
use crate::load_balancer::{Part, PassthroughPlanner, Stack, Step};
use crate::profile::ENDPOINT_GROUP;

/// GCE's limit for one request.
const ENDPOINT_BATCH_SIZE: usize = 500;

impl Gce {
    pub(crate) async fn planner_for(&self, args: &RunArgs) -> Result<PassthroughPlanner> {
        let refused = |why: &str| Error::new(ErrorKind::Refused, why);
        let subnet = args.subnet.clone().ok_or_else(|| refused("it is missing"))?;
        let found = self.compute.send(&Request::new("subnetworks.get", Method::GET, &subnet)).await?;
        let network = found["network"].as_str().and_then(Link::parse).ok_or_else(|| refused("it has no network"))?;
        self.host_project.get_or_init(|| network.project().into());
        Ok(PassthroughPlanner { project: self.project.clone(), network, subnet, node_tags: args.node_tags.clone() })
    }

    async fn change_endpoints(&self, action: &'static str, group: &Link, servers: &[String]) -> Result<()> {
        let method = action.rsplit('.').next().unwrap_or_default();
        for batch in servers.chunks(ENDPOINT_BATCH_SIZE) {
            let endpoints = Vec::from_iter(batch.iter().map(|server| json!({"instance": server.rsplit('/').next()})));
            let request = Request::new(action, Method::POST, format!("{group}/{method}"));
            self.compute.write(request.body(json!({"networkEndpoints": endpoints}))).await?;
        }
        Ok(())
    }
}

impl Provisioner for Gce {
    type Planner = PassthroughPlanner;

    /// Operations are read first, so that a resource is seen in at least one of the lists.
    async fn stack(&self, owner: &OwnerIdentity, _: SearchScope) -> Result<Stack> {
        let (prefix, mut stack) = (name_for(&owner.uid), Stack::default());
        let (project, host) = (&self.project, self.host_project.get().unwrap_or(&self.project));
        for project in BTreeSet::from([project, host]) {
            stack.is_busy = stack.is_busy || !self.compute.unfinished(project, &prefix).await?.is_empty();
        }
        let lists = [
            (project, Collection::FORWARDING_RULES),
            (project, Collection::ADDRESSES),
            (project, Collection::BACKEND_SERVICES),
            (project, Collection::HEALTH_CHECKS),
            (project, Collection::ENDPOINT_GROUPS),
            (host, Collection::FIREWALLS),
        ];
        for (project, collection) in lists.into_iter().filter(|_| !stack.is_busy) {
            let items = self.compute.list(project, collection, Some(&format!("name eq {prefix}.*"))).await?;
            for item in items.into_iter().filter(|item| marks::is_for(item, &self.cluster, owner)) {
                let mut part = Part::from(item);
                if part.kind() == ENDPOINT_GROUP {
                    part.servers = self.members(&part.item.link).await?.iter().map(Link::server).collect();
                }
                stack.parts.push(part);
            }
        }
        Ok(stack)
    }

    /// A new target must be a running instance in the subnet. Without one of the tags, no firewall of ours would apply.
    async fn usable_targets(
        &self,
        planner: &PassthroughPlanner,
        mut targets: BTreeSet<String>,
        stack: &Stack,
    ) -> Result<BTreeSet<String>> {
        let is_attached = |server: &String| stack.parts.iter().any(|part| part.servers.contains(server));
        if stack.is_busy || targets.iter().all(is_attached) {
            return Ok(targets);
        }
        let (instances, had_nodes) = (self.list_instances().await?, !targets.is_empty());
        targets.retain(|server| {
            is_attached(server)
                || instances.get(server).is_some_and(|instance| {
                    instance.is_running
                        && instance.subnet.as_ref() == Some(&planner.subnet)
                        && planner.node_tags.iter().any(|tag| instance.tags.contains(tag))
                })
        });
        if had_nodes && targets.is_empty() {
            tracing::warn!("no node is a running instance in --subnet with one of --node-tags");
        }
        Ok(targets)
    }

    async fn apply(&self, _: &PassthroughPlanner, owner: &OwnerIdentity, step: &Step) -> Result<Option<String>> {
        match step {
            Step::Insert(item) => {
                let mut body = item.fields.clone();
                body["description"] = marks::description(&self.cluster, marks::SERVICE, owner);
                self.compute.write(Request::new("insert", Method::POST, item.link.parent()).body(body)).await?;
                return Ok(Some(item.link.to_string()));
            }
            Step::Patch(item) => {
                self.compute.write(Request::new("patch", Method::PATCH, &item.link).body(item.fields.clone())).await?
            }
            Step::Attach { group, servers } => {
                self.change_endpoints("networkEndpointGroups.attachNetworkEndpoints", group, servers).await?
            }
            Step::Detach { group, servers } => {
                self.change_endpoints("networkEndpointGroups.detachNetworkEndpoints", group, servers).await?
            }
            Step::Delete(item) => _ = self.delete_with(item, async |request| self.compute.write(request).await).await?,
        }
        Ok(None)
    }

    async fn disks(&self, owner: &OwnerIdentity) -> Result<Vec<Disk>> {
        self.disks_of(owner).await
    }

    async fn disk_by_id(&self, id: &str, owner: &OwnerIdentity) -> Result<Option<FoundDisk>> {
        self.find_disk(id, &owner.uid).await
    }

    async fn create_disk(
        &self,
        owner: &OwnerIdentity,
        spec: &VolumeSpec,
        zone: Option<&str>,
        _: u32,
    ) -> Result<Option<String>> {
        self.insert_disk(owner, spec, zone.unwrap_or_default()).await.map(Some)
    }

    async fn record_reclaim_policy(&self, id: &str, policy: &str) -> Result<()> {
        self.label_reclaim_policy(id, policy).await
    }

    async fn delete_disk(&self, id: &str) -> Result<()> {
        self.delete_disk_named(id).await
    }
}
