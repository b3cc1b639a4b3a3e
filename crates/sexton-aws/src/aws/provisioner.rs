//! Carries out what the controllers of `run` decide.

use std::collections::BTreeSet;

use sexton_cloud::cloud::{Cloud, Provisioner, Result, SearchScope};
use sexton_cloud::decide::OwnerIdentity;
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::storage::{Disk, FoundDisk, VolumeSpec};

use super::Aws;
use super::load_balancer::StackWriter;
use super::tags::{self, OwnerTags};
use crate::load_balancer::{NlbPlanner, Stack, Step};
use crate::profile::VOLUME;

impl Aws {
    async fn delete_one(&self, resource: Resource) -> Result<()> {
        self.delete_resource(&resource, &self.dependencies(&[&resource]).await?).await
    }
}

impl Provisioner for Aws {
    type Planner = NlbPlanner;

    async fn stack(&self, owner: &OwnerIdentity, scope: SearchScope) -> Result<Stack> {
        self.read_stack(&OwnerTags::new(&self.cluster, owner), scope).await
    }

    /// A new target must be a running instance in the VPC. Any other would fail the whole registration.
    async fn usable_targets(
        &self,
        planner: &NlbPlanner,
        targets: BTreeSet<String>,
        stack: &Stack,
    ) -> Result<BTreeSet<String>> {
        let is_registered = |id: &String| stack.target_groups.iter().all(|group| group.instances.contains(id));
        let (mut usable, new): (BTreeSet<_>, BTreeSet<_>) = targets.into_iter().partition(is_registered);
        let running = self.running_instances(&Vec::from_iter(new)).await?.into_iter();
        usable
            .extend(running.filter(|each| each.vpc_id() == Some(&planner.vpc_id)).filter_map(|each| each.instance_id));
        Ok(usable)
    }

    async fn apply(&self, planner: &NlbPlanner, owner: &OwnerIdentity, step: &Step) -> Result<Option<String>> {
        let owner_tags = &OwnerTags::new(&self.cluster, owner).for_service(&owner.namespace, &owner.name);
        let writer = StackWriter { cloud: self, planner, owner_tags };
        match step {
            Step::CreateSecurityGroup => return writer.create_security_group().await,
            Step::AllocateAddress => return writer.allocate_address().await,
            Step::CreateTargetGroup { name, backend } => return writer.create_target_group(name, *backend).await,
            Step::CreateLoadBalancer(new) => return writer.create_load_balancer(new).await,
            Step::CreateListener(new) => return writer.create_listener(new).await,
            Step::AuthorizeIngress { security_group, ingress_rules } => {
                writer.authorize_ingress(security_group, ingress_rules).await?
            }
            Step::RevokeIngress { security_group, ingress_rules } => {
                writer.revoke_ingress(security_group, ingress_rules).await?
            }
            Step::SpeedUpHealthChecks { target_group } => writer.speed_up_health_checks(target_group).await?,
            Step::RegisterTargets { target_group, instances } => {
                writer.register_targets(target_group, instances).await?
            }
            Step::DeregisterTargets { target_group, instances } => {
                writer.deregister_targets(target_group, instances).await?
            }
            Step::SetSecurityGroups { load_balancer, security_group } => {
                writer.set_security_groups(load_balancer, security_group).await?
            }
            Step::ModifyListener { listener, target_group } => writer.modify_listener(listener, target_group).await?,
            Step::DeleteListener { listener } => writer.delete_listener(listener).await?,
            Step::Delete(kind, id) => self.delete_one(Resource::new(*kind, id)).await?,
        }
        Ok(None)
    }

    async fn disks(&self, owner: &OwnerIdentity) -> Result<Vec<Disk>> {
        self.volumes_of(&OwnerTags::new(&self.cluster, owner)).await
    }

    async fn disk_by_id(&self, id: &str, owner: &OwnerIdentity) -> Result<Option<FoundDisk>> {
        self.volume_by_id(id, &owner.uid).await
    }

    async fn create_disk(
        &self,
        owner: &OwnerIdentity,
        spec: &VolumeSpec,
        zone: Option<&str>,
        attempt: u32,
    ) -> Result<Option<String>> {
        self.create_volume(owner, spec, zone, attempt).await
    }

    async fn record_reclaim_policy(&self, id: &str, policy: &str) -> Result<()> {
        self.tag(id, tags::RECLAIM_POLICY, policy).await
    }

    async fn delete_disk(&self, id: &str) -> Result<()> {
        self.delete_one(Resource::new(VOLUME, id)).await
    }
}
