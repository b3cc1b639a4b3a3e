//! Reads the current state of one Service's load balancer and its parts.

use sexton_cloud::cloud::Result;
use sexton_cloud::decide::OwnerIdentity;
use sexton_cloud::decide::service::ANYWHERE;

use super::marks::{self, SextonMarks};
use super::{OpenStack, types};
use crate::load_balancer::{Address, Listener, LoadBalancer, Member, Pool, Stack, Status};

impl OpenStack {
    /// Addresses are read first, so that the load balancer of each one is seen.
    pub(super) async fn read_stack(&self, owner: &OwnerIdentity) -> Result<Stack> {
        let (wanted, mut stack) = (SextonMarks::new(&self.cluster, owner), Stack::default());
        let addresses = self.session.list::<types::FloatingIp>(&[("description", &wanted.words().join(" "))]).await?;
        for address in
            addresses.into_iter().filter(|each| wanted.are_among(&SextonMarks::parse(each.description.split(' '))))
        {
            let types::FloatingIp { id, floating_ip_address, port_id, port_forwardings, revision_number, .. } = address;
            let port = port_id.or((!port_forwardings.is_empty()).then(|| "that it forwards to".into()));
            stack.addresses.push(Address { id, ip: floating_ip_address, port, revision: revision_number });
        }
        let tag = format!("{}={}", marks::OWNER_UID, owner.uid);
        for found in self.session.list::<types::LoadBalancer>(&[("tags", &tag)]).await? {
            let status = match &*found.provisioning_status {
                _ if !wanted.are_among(&SextonMarks::parse(found.tags.iter().map(String::as_str))) => continue,
                "DELETED" => continue,
                "ACTIVE" => Status::Active,
                "ERROR" => Status::Failed,
                "PENDING_DELETE" => Status::Deleting,
                _ => Status::Pending,
            };
            let mut load_balancer = LoadBalancer {
                is_shared: found.tags.iter().any(|tag| marks::names_a_service(tag)),
                id: found.id,
                status,
                created: found.created_at,
                ip: found.vip_address.unwrap_or_default(),
                port: found.vip_port_id.unwrap_or_default(),
                ..LoadBalancer::default()
            };
            if status == Status::Active {
                self.add_parts(&mut load_balancer).await?;
            }
            stack.load_balancers.push(load_balancer);
        }
        Ok(stack)
    }

    /// Leaves out those of another controller's Service that has joined the load balancer.
    async fn add_parts(&self, LoadBalancer { id, listeners, pools, .. }: &mut LoadBalancer) -> Result<()> {
        let is_part = |parents: &[types::Reference]| parents.iter().any(|parent| parent.id == *id);
        let found = self.session.list::<types::Listener>(&[("load_balancer_id", id)]).await?;
        listeners.extend(
            found.into_iter().filter(|each| is_part(&each.loadbalancers) && !marks::names_a_service(&each.name)).map(
                |each| Listener {
                    id: each.id,
                    protocol: each.protocol,
                    port: each.protocol_port,
                    pool: each.default_pool_id,
                    source_ranges: if each.allowed_cidrs.is_empty() {
                        [ANYWHERE.into()].into()
                    } else {
                        each.allowed_cidrs.into_iter().collect()
                    },
                },
            ),
        );
        let found = self.session.list::<types::Pool>(&[("load_balancer_id", id)]).await?;
        for pool in found.into_iter().filter(|each| is_part(&each.loadbalancers) && !marks::names_a_service(&each.name))
        {
            let members = self.members(&pool.id).await?.into_iter().map(|each| Member {
                address: each.address,
                port: each.protocol_port,
                monitor_port: each.monitor_port,
            });
            pools.push(Pool {
                id: pool.id,
                name: pool.name,
                has_monitor: pool.healthmonitor_id.is_some(),
                members: members.collect(),
            });
        }
        Ok(())
    }
}
