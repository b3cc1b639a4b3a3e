//! Ties a cluster to its project, and holds what may be another cluster's. Servers do not carry their cluster's name, so
//! the name itself has to be proved.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::Value;
use sexton_cloud::cloud::{Error, ErrorKind, Result};
use sexton_cloud::cluster::Cluster;
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::verdict::{ClusterView, Finding};

use super::OpenStack;
use super::inventory::Detail;
use super::types::Port;
use crate::api::{Request, Service};
use crate::args::SweepArgs;
use crate::load_balancer::OctaviaPlanner;
use crate::profile::{ADDRESS, LOAD_BALANCER, SECURITY_GROUP, VOLUME};

/// What cloud-provider-openstack and the Cinder CSI driver call every cluster unless they are told otherwise.
const DEFAULT_NAME: &str = "kubernetes";

/// How many servers one request names, which keeps its URL short.
const SERVER_BATCH_SIZE: usize = 50;

impl OpenStack {
    /// The networks that these servers are on. Fails if the project has none of them.
    pub(super) async fn networks_of(&self, servers: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let mut networks = BTreeSet::new();
        for batch in Vec::from_iter(servers.iter().map(|id| ("device_id", &**id))).chunks(SERVER_BATCH_SIZE) {
            let ports = self.session.list::<Port>(batch).await?;
            networks
                .extend(ports.into_iter().filter(|port| servers.contains(&port.device_id)).map(|port| port.network_id));
        }
        if networks.is_empty() {
            let project = &self.session.login().await?.project;
            let advice = "check the kubeconfig, the credentials and the region";
            return Err(Error::new(
                ErrorKind::Refused,
                format!("no node of this cluster is a server of the project {project}: {advice}"),
            ));
        }
        Ok(networks)
    }

    /// Another project's resources all look gone, so with its credentials `run` would drop every finalizer.
    pub(crate) async fn check_project_has_nodes(&self, cluster: &Cluster) -> Result<()> {
        self.session.login().await?;
        let nodes = cluster.nodes().await.map_err(|error| Error::new(ErrorKind::Unanswered, error.to_string()))?;
        let servers = nodes.servers;
        if servers.is_empty() {
            return Err(Error::new(ErrorKind::Unanswered, "waiting for a node with a provider id of OpenStack"));
        }
        self.networks_of(&servers).await.map(drop)
    }

    pub(crate) async fn check_networks(&self, planner: &OctaviaPlanner) -> Result<()> {
        let refused = |why: &str| Err(Error::new(ErrorKind::Refused, why));
        if !self.session.has(Service::Octavia).await? {
            return refused("this cloud has no Octavia: pass --controllers=*,-service");
        }
        let request = Request::new("GetSubnet", Method::GET, Service::Neutron, &["subnets", &planner.subnet]);
        let subnet: Value =
            self.session.read(&request, "subnet").await.map_err(|error| error.context("cannot use --subnet"))?;
        if subnet["ip_version"] != 4 {
            return refused("cannot use --subnet: only IPv4 is supported");
        }
        let Some(id) = &planner.floating_network else { return Ok(()) };
        let request = Request::new("GetNetwork", Method::GET, Service::Neutron, &["networks", id]);
        match self.session.read::<Value>(&request, "network").await {
            Ok(network) if network["router:external"] == true => Ok(()),
            Ok(_) => refused("cannot use --floating-network: it is not an external network"),
            Err(error) => Err(error.context("cannot use --floating-network")),
        }
    }
}

/// `cluster` comes with the networks of its nodes. `names` are its own, and the one that it has for the CSI driver.
pub(super) fn hold_unproved(
    resources: &mut [Resource],
    cluster: Option<(&ClusterView, &BTreeSet<String>)>,
    names: [&str; 2],
    args: &SweepArgs,
) {
    let name_of = |resource: &Resource| names[usize::from(resource.kind == VOLUME && !resource.is_made_by_sexton)];
    let is_ours_by_uid =
        |resource: &Resource| cluster.is_some_and(|(view, _)| resource.cluster_uid.as_ref() == Some(&view.uid));
    let proves_name = |resource: &&Resource| {
        [LOAD_BALANCER, VOLUME].contains(&resource.kind)
            && !resource.owners.is_empty()
            && !resource.is_made_by_sexton
            && !Detail::of(resource).has_borrowed_marks
            && cluster.is_some_and(|(view, _)| view.owners.reference_to_id(&resource.id).is_some())
    };
    let proved: BTreeSet<&str> = resources.iter().filter(proves_name).map(name_of).collect();
    for resource in resources {
        let name = name_of(resource);
        let is_loose = match resource.kind {
            ADDRESS => Detail::of(resource).ports.is_empty(),
            _ => resource.servers.is_empty(),
        };
        if resource.kind == ADDRESS && is_loose && !args.delete_addresses {
            resource.needs_flag = Some("--delete-addresses");
        }
        if is_ours_by_uid(resource) {
            continue;
        }
        if let Some((_, networks)) = cluster.filter(|_| resource.kind == LOAD_BALANCER) {
            let is_inside = resource.network.as_ref().is_some_and(|network| networks.contains(network));
            resource.hold_if(!is_inside, "no node of this cluster is on its network");
        }
        // An address on a port shares its load balancer's verdict, and so does not need a proof of its own.
        let needs_proof = cluster.is_some() && (is_loose || resource.kind == SECURITY_GROUP);
        let unproved = format!(
            "no load balancer or volume that this cluster uses has the name {name}, so it may be a neighbour's"
        );
        resource.hold_if(needs_proof && !proved.contains(name), &unproved);
        let is_ambiguous = name == DEFAULT_NAME && is_loose && resource.kind != LOAD_BALANCER && !args.only_cluster;
        resource
            .hold_if(is_ambiguous, "other clusters may have the default name too; --only-cluster says that none has");
    }
}

pub(super) fn sign_of_life(findings: &[Finding]) -> Option<String> {
    let mut resources = findings.iter().map(|finding| &finding.resource);
    let resource = resources.find(|resource| !resource.owners.is_empty() && Detail::of(resource).shows_life)?;
    Some(match resource.kind {
        LOAD_BALANCER => format!("a server is a member of {resource}"),
        _ => format!("a server has {resource}"),
    })
}
