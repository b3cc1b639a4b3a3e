//! Lists a project's resources for a sweep, with the signs that they are in use.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sexton_cloud::cloud::{ErrorKind, Result, ignore};
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::storage::DiskState;

use super::marks::{self, SextonMarks};
use super::types::{FloatingIp, LoadBalancer, Member, Port, SecurityGroup, Snapshot, Volume};
use super::{OpenStack, volumes};
use crate::api::{Collection, Service};
use crate::profile::LOAD_BALANCER;

/// What is kept of a resource between the listing and the deletion.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Detail {
    pub(super) revision: Option<u64>,
    /// The ports that have the security group, or the one that has the address.
    pub(super) ports: BTreeSet<String>,
    pub(super) pools: Vec<String>,
    /// Whether a server is a load balancer's member, has the security group, or has the volume attached.
    pub(super) shows_life: bool,
    /// Whether its marks may be those of a neighbour: it is a copy of a volume, or a load balancer that clusters share.
    pub(super) has_borrowed_marks: bool,
}

impl Detail {
    pub(super) fn of(resource: &Resource) -> Self {
        Self::deserialize(&resource.detail).unwrap_or_default()
    }

    pub(super) fn store(self, resource: Resource) -> Resource {
        Resource { detail: serde_json::json!(self), ..resource }
    }
}

impl Port {
    fn is_a_servers(&self) -> bool {
        self.device_owner.starts_with("compute:")
    }

    /// A port that has no device yet stands for the one that it is meant for.
    fn device(&self) -> String {
        if self.device_id.is_empty() { format!("the port {}", self.id) } else { self.device_id.clone() }
    }
}

/// The ports that may have a member's address. Networks can overlap, so the closest match wins.
fn ports_of<'a>(member: &Member, network: Option<&String>, with_address: &[&'a Port]) -> Vec<&'a Port> {
    let is_in_subnet = |port: &&Port| {
        member.subnet_id.is_some() && port.fixed_ips.iter().any(|fixed| fixed.subnet_id == member.subnet_id)
    };
    let all = || with_address.iter().copied();
    let matches =
        [all().filter(is_in_subnet).collect(), all().filter(|port| Some(&port.network_id) == network).collect()];
    matches.into_iter().find(|ports: &Vec<_>| !ports.is_empty()).unwrap_or_else(|| with_address.into())
}

impl OpenStack {
    /// A cloud may have no Octavia or no Cinder.
    async fn list_if_offered<T: Collection>(&self) -> Result<Vec<T>> {
        let is_offered = T::SERVICE == Service::Neutron || self.session.has(T::SERVICE).await?;
        if is_offered { self.session.list(&[]).await } else { Ok(Vec::new()) }
    }

    /// What uses a resource is read after it, so that a use which has just begun is not missed.
    pub(super) async fn list_resources(&self) -> Result<Vec<Resource>> {
        let mut resources = self.list_volumes().await?;
        resources.extend(self.list_security_groups().await?);
        let (addresses, mut load_balancers) =
            (self.list_if_offered::<FloatingIp>().await?, self.list_if_offered::<LoadBalancer>().await?);
        load_balancers.retain(|each| each.provisioning_status != "DELETED");
        let mut on_port: BTreeMap<&String, Vec<&FloatingIp>> =
            load_balancers.iter().filter_map(|each| Some((each.vip_port_id.as_ref()?, Vec::new()))).collect();
        for address in &addresses {
            let mut resource = marks::address(&self.cluster, &address.id, &address.description);
            (resource.created, resource.aliases) =
                (address.created_at.into(), vec![address.floating_ip_address.clone()]);
            match address.port_id.as_ref().map(|port| (port, on_port.get_mut(port))) {
                Some((_, Some(of_load_balancer))) => of_load_balancer.push(address),
                Some((port, None)) => {
                    resource.in_use_if(true, &format!("it is on the port {port}, which is no load balancer's"))
                }
                None => resource.in_use_if(!address.port_forwardings.is_empty(), "it forwards ports"),
            }
            let ports = address.port_id.iter().cloned().collect();
            resources.push(Detail { revision: address.revision_number, ports, ..Detail::default() }.store(resource));
        }
        for each in &load_balancers {
            let addresses = each.vip_port_id.as_ref().and_then(|port| on_port.remove(port)).unwrap_or_default();
            let mut resource = Resource {
                network: each.vip_network_id.clone(),
                created: each.created_at.into(),
                aliases: addresses.iter().map(|it| &it.floating_ip_address).chain(&each.vip_address).cloned().collect(),
                uses: addresses.iter().map(|address| address.id.clone()).collect(),
                ..marks::load_balancer(&self.cluster, &each.id, &each.name, &each.description, &each.tags)
            };
            let has_borrowed_marks = resource.hold.is_some();
            let status = &each.provisioning_status;
            let is_changing = status.starts_with("PENDING_") && status != "PENDING_DELETE";
            resource.hold_if(is_changing, &format!("it is {status}; if that lasts, only an operator can free it"));
            let pools = each.pools.iter().map(|pool| pool.id.clone()).collect();
            resources.push(Detail { pools, has_borrowed_marks, ..Detail::default() }.store(resource));
        }
        Ok(resources)
    }

    async fn list_security_groups(&self) -> Result<Vec<Resource>> {
        let (groups, ports) = (self.list_if_offered::<SecurityGroup>().await?, self.list_if_offered::<Port>().await?);
        let mut ports_with = BTreeMap::<&String, Vec<&Port>>::new();
        for port in &ports {
            port.security_groups.iter().for_each(|group| ports_with.entry(group).or_default().push(port));
        }
        // Neutron would delete such a rule with the group, and say nothing.
        let rules = groups.iter().flat_map(|group| group.security_group_rules.iter().map(move |rule| (group, rule)));
        let named_by: BTreeMap<&String, &String> = rules
            .filter_map(|(group, rule)| Some((rule.remote_group_id.as_ref().filter(|id| **id != group.id)?, &group.id)))
            .collect();
        let resources = groups.iter().map(|group| {
            let ports = ports_with.remove(&group.id).unwrap_or_default();
            let mut resource = Resource {
                created: group.created_at.into(),
                servers: ports.iter().map(|port| port.device()).collect(),
                ..marks::security_group(&self.cluster, &group.id, &group.name, &group.description, &group.tags)
            };
            if let Some(other) = named_by.get(&group.id) {
                resource.in_use_if(true, &format!("a rule of the security group {other} names it"));
            }
            let shows_life = ports.iter().any(|port| port.is_a_servers());
            let ports = ports.iter().map(|port| port.id.clone()).collect();
            Detail { revision: group.revision_number, ports, shows_life, ..Detail::default() }.store(resource)
        });
        Ok(resources.collect())
    }

    async fn list_volumes(&self) -> Result<Vec<Resource>> {
        let (volumes, snapshots) = (self.list_if_offered::<Volume>().await?, self.list_if_offered::<Snapshot>().await?);
        let with_snapshots: BTreeSet<String> = snapshots.into_iter().map(|snapshot| snapshot.volume_id).collect();
        let resources = volumes.into_iter().map(|volume| {
            let (disk, Volume { id, name, description, status, metadata, .. }) = (volumes::disk(&volume), volume);
            let mut resource =
                marks::volume([&self.cluster, self.volume_cluster()], &id, &name, &description, &SextonMarks(metadata));
            resource.created = disk.created.into();
            resource.in_use_if(disk.state == DiskState::Attached, &format!("its status is {status}"));
            resource.in_use_if(disk.is_copy, "it was restored or cloned, and may have its source's marks");
            resource.in_use_if(with_snapshots.contains(&id), "it has snapshots");
            resource.hold_if(
                matches!(disk.state, DiskState::Creating | DiskState::Deleting),
                &format!("its status is {status}"),
            );
            let shows_life = matches!(&*status, "in-use" | "attaching" | "detaching");
            Detail { shows_life, has_borrowed_marks: disk.is_copy, ..Detail::default() }.store(resource)
        });
        Ok(resources.collect())
    }

    /// A pool that has just gone has none.
    pub(super) async fn members(&self, pool: &str) -> Result<Vec<Member>> {
        let listed = self.session.list_at(&["lbaas", "pools", pool, "members"], &[]).await;
        ignore(ErrorKind::NotFound, listed).map(Option::unwrap_or_default)
    }

    /// Octavia lists members only for one pool at a time.
    pub(super) async fn add_members(&self, resources: &mut [Resource], candidates: &BTreeSet<String>) -> Result<()> {
        let mut read = Vec::new();
        for resource in resources.iter_mut().filter(|each| each.kind == LOAD_BALANCER && candidates.contains(&each.id))
        {
            let mut members = Vec::new();
            for pool in Detail::of(resource).pools {
                members.extend(self.members(&pool).await?);
            }
            read.extend((!members.is_empty()).then_some((resource, members)));
        }
        let ports = if read.is_empty() { Vec::new() } else { self.session.list::<Port>(&[]).await? };
        let mut with_address = BTreeMap::<&str, Vec<&Port>>::new();
        for port in &ports {
            port.fixed_ips.iter().for_each(|fixed| with_address.entry(&fixed.ip_address).or_default().push(port));
        }
        for (resource, members) in read {
            let mut detail = Detail::of(resource);
            for member in members {
                let candidates = with_address.get(&*member.address).map_or(&[][..], Vec::as_slice);
                let ports = ports_of(&member, resource.network.as_ref(), candidates);
                // Such as a pod, or a server of another project.
                let is_answering = ports.is_empty() && member.operating_status == "ONLINE";
                resource.in_use_if(is_answering, &format!("its member {} is healthy", member.address));
                resource.servers.extend(ports.iter().map(|port| port.device()));
                detail.shows_life |= ports.iter().any(|port| port.is_a_servers());
            }
            *resource = detail.store(resource.clone());
        }
        Ok(())
    }
}
