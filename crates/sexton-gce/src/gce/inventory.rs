//! Lists a project's resources for a sweep, with the signs that they are in use.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Method;
use serde_json::json;
use sexton_cloud::cloud::{ErrorKind, Result, ignore};
use sexton_cloud::decide::resource::Resource;

use super::{Gce, marks};
use crate::api::{Collection, Item, Request};
use crate::link::Link;
use crate::ownership::{Instance, disks};
use crate::profile::{
    ADDRESS, CERTIFICATE, ENDPOINT_GROUP, FORWARDING_RULE, INSTANCE_GROUP, TARGET_POOL, VOLUME, kind_of,
};

/// What uses a resource is read after it, so that a use which has just begun is not missed.
const COLLECTIONS: [Collection; 21] = [
    Collection::DISKS,
    Collection::FIREWALLS,
    Collection::INSTANCE_GROUPS,
    Collection::ENDPOINT_GROUPS,
    Collection::HEALTH_CHECKS,
    Collection::HTTP_HEALTH_CHECKS,
    Collection::TARGET_POOLS,
    Collection::BACKEND_SERVICES,
    Collection::CERTIFICATES,
    Collection::URL_MAPS,
    Collection::HTTP_PROXIES,
    Collection::HTTPS_PROXIES,
    Collection::TCP_PROXIES,
    Collection::SSL_PROXIES,
    Collection::GRPC_PROXIES,
    Collection::ADDRESSES,
    Collection::FORWARDING_RULES,
    Collection::SERVICE_ATTACHMENTS,
    Collection::PACKET_MIRRORINGS,
    Collection::INSTANCE_GROUP_MANAGERS,
    Collection::ROUTES,
];

/// The key in a group's or a pool's detail for the servers of those of its instances that exist.
pub(super) const MEMBERS: &str = "sexton/members";

impl Gce {
    pub(super) async fn list_instances(&self) -> Result<BTreeMap<String, Instance>> {
        let items = self.compute.list(&self.project, Collection::INSTANCES, None).await?;
        Ok(items.iter().map(|item| (item.link.server(), item.into())).collect())
    }

    pub(super) async fn list_resources(&self) -> Result<Vec<Resource>> {
        let mut items = Vec::new();
        for collection in COLLECTIONS {
            items.extend(self.compute.list(&self.project, collection, None).await?);
        }
        let instances = self.list_instances().await?;
        let networks = items.iter().filter_map(|item| item.link_in("network"));
        let networks: Vec<Link> = networks.chain(instances.values().filter_map(|each| each.network.clone())).collect();
        let hosts = networks.iter().map(Link::project).chain(self.host_project.get().map(String::as_str));
        for host in BTreeSet::from_iter(hosts.filter(|host| *host != self.project)) {
            match self.compute.list(host, Collection::FIREWALLS, None).await {
                // Only whoever runs a Shared VPC may touch its firewalls, and nothing else depends on them.
                Err(error) if error.kind == ErrorKind::Refused && error.code == "403" => {
                    tracing::warn!("the firewalls in the host project {host} are left alone: {error}");
                }
                firewalls => items.extend(firewalls?),
            }
        }
        self.instances.replace(instances);
        let mut with_address = BTreeMap::<&str, Vec<&Link>>::new();
        for item in &items {
            with_address.entry(item.text("address")).or_default().push(&item.link);
            with_address.entry(item.text("IPAddress")).or_default().push(&item.link);
        }
        with_address.remove("");
        Ok(items.iter().map(|item| self.resource(item, &with_address)).collect())
    }

    fn resource(&self, item: &Item, with_address: &BTreeMap<&str, Vec<&Link>>) -> Resource {
        let (kind, mut uses, name) = (kind_of(&item.link), item.links(), item.link.name());
        // A rule names its address, and a route its load balancer, by the IP.
        for (field, kind) in [("IPAddress", ADDRESS), ("nextHopIlb", FORWARDING_RULE)] {
            let named = with_address.get(item.text(field)).into_iter().flatten().filter(|link| kind_of(link) == kind);
            uses.extend(named.map(|link| (*link).clone()));
        }
        // Backends have no alias: a live Ingress's annotations name the ones that it shares with a leaked one.
        let aliases = match kind {
            FORWARDING_RULE | ADDRESS | CERTIFICATE | VOLUME => {
                vec![name, item.text("IPAddress"), item.text("address")]
            }
            _ => Vec::new(),
        };
        let mut resource = Resource {
            created: item.created().into(),
            aliases: aliases.into_iter().map(Into::into).collect(),
            may_share_address: true,
            uses: uses.iter().map(Link::to_string).collect(),
            detail: item.fields.clone(),
            ..Resource::new(kind, item.link.as_str())
        };
        marks::add_owner(&mut resource, item, &self.cluster);
        let is_listed_rule = |user: &&str| {
            Link::parse(user).is_some_and(|user| kind_of(&user) == FORWARDING_RULE && user.project() == self.project)
        };
        if let Some(user) = item.texts("/users").find(|user| !is_listed_rule(user)) {
            resource.in_use_if(
                true,
                &format!("{} uses it", Link::parse(user).map_or(user.into(), |link| link.to_string())),
            );
        }
        let referrers = item.fields["usedBy"].as_array().into_iter().flatten();
        let mut referrers = referrers.filter_map(|each| Link::parse(each["reference"].as_str()?));
        if let Some(user) = referrers.find(|user| user.project() != self.project) {
            resource.in_use_if(true, &format!("{user} uses it"));
        }
        match kind {
            TARGET_POOL => self.set_members(&mut resource, item.texts("/instances").filter_map(Link::parse)),
            VOLUME => {
                resource.in_use_if(disks::is_copy(item), "it was restored or cloned, and may have its source's marks");
                resource.in_use_if(!item.fields["asyncSecondaryDisks"].is_null(), "it is being replicated");
                resource.hold_if(marks::reclaim_policy(item) == Some("Retain"), "its reclaim policy is Retain");
                let status = item.text("status");
                resource.hold_if(!["READY", "FAILED"].contains(&status), &format!("its status is {status}"));
            }
            _ => {}
        }
        resource
    }

    fn set_members(&self, resource: &mut Resource, members: impl Iterator<Item = Link>) {
        let (instances, mut existing) = (self.instances.borrow(), Vec::new());
        for member in members {
            let (server, is_here) = (member.server(), member.project() == self.project);
            // A pool keeps the names of deleted instances. A group does not, so its member may be newer than the listing.
            if let Some(is_running) = instances
                .get(&server)
                .map(|each| each.is_running)
                .or((!is_here || resource.kind != TARGET_POOL).then_some(true))
            {
                resource.servers.extend(is_running.then(|| server.clone()));
                existing.push(server);
            }
        }
        resource.detail[MEMBERS] = json!(existing);
    }

    /// The instances in an endpoint group or an instance group. One that has just gone has none.
    pub(super) async fn members(&self, group: &Link) -> Result<Vec<Link>> {
        let (action, method) = match kind_of(group) {
            ENDPOINT_GROUP => ("networkEndpointGroups.listNetworkEndpoints", "listNetworkEndpoints"),
            _ => ("instanceGroups.listInstances", "listInstances"),
        };
        let request = || Request::new(action, Method::POST, format!("{group}/{method}")).body(json!({}));
        let entries = ignore(ErrorKind::NotFound, self.compute.entries(request, "").await)?.unwrap_or_default();
        let instances = entries
            .iter()
            .filter_map(|each| each["instance"].as_str().or(each["networkEndpoint"]["instance"].as_str()));
        let by_name =
            |name: &str| Link::parse(&format!("projects/{}/{}/instances/{name}", group.project(), group.scope()));
        Ok(instances.filter_map(|instance| Link::parse(instance).or_else(|| by_name(instance))).collect())
    }

    /// Reads the members of the groups that the `candidates` are, or send traffic to, whoever made those groups.
    pub(super) async fn add_members(&self, resources: &mut [Resource], candidates: &BTreeSet<String>) -> Result<()> {
        let uses: BTreeMap<&String, &Vec<String>> = resources.iter().map(|each| (&each.id, &each.uses)).collect();
        let (mut reached, mut pending) = (candidates.clone(), Vec::from_iter(candidates));
        while let Some(id) = pending.pop() {
            pending.extend(uses.get(id).into_iter().copied().flatten().filter(|part| reached.insert(part.to_string())));
        }
        for group in resources.iter_mut().filter(|each| [ENDPOINT_GROUP, INSTANCE_GROUP].contains(&each.kind)) {
            let has_members = group.detail["size"].as_u64().is_some_and(|size| size > 0);
            let Some(link) = Link::parse(&group.id).filter(|_| reached.contains(&group.id)) else { continue };
            if !link.scope().starts_with("zones/") {
                group.in_use_if(true, "no controller makes such a group, and someone has added it");
            } else if has_members {
                let members = self.members(&link).await?;
                group.in_use_if(members.is_empty(), "it has endpoints that are no instances");
                self.set_members(group, members.into_iter());
            }
        }
        Ok(())
    }
}
