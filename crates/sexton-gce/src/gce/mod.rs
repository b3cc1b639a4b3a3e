//! The GCE layer: what exists in a project, and how it is made and deleted.

mod delete;
mod disks;
mod inventory;
mod marks;
mod provisioner;
mod safeguards;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use sexton_cloud::cloud::{Calls, Cloud, Deletion, Result};
use sexton_cloud::decide::Profile;
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::verdict::{ClusterView, Finding};

use crate::api::{Compute, Operation};
use crate::args::SweepArgs;
use crate::ownership::{self, Instance};
use crate::profile::PROFILE;

/// One project, and the name of the cluster whose resources are managed there.
pub(crate) struct Gce {
    compute: Compute,
    project: String,
    cluster: String,
    sweep: SweepArgs,
    /// The project of the network that `run` uses. In a Shared VPC, it has the firewalls.
    host_project: OnceCell<String>,
    /// By their servers, as of the last listing for a sweep.
    instances: RefCell<BTreeMap<String, Instance>>,
    /// The deletions that a sweep has begun, by the resource's id.
    deletions: RefCell<BTreeMap<String, Operation>>,
}

impl Gce {
    pub(crate) fn new(compute: Compute, project: &str, cluster: &str, sweep: SweepArgs) -> Self {
        let (host_project, instances, deletions) = Default::default();
        Self { compute, project: project.into(), cluster: cluster.into(), sweep, host_project, instances, deletions }
    }
}

impl Cloud for Gce {
    const PROFILE: Profile = PROFILE;

    type Dependencies = ();

    fn calls(&self) -> &Calls {
        &self.compute.calls
    }

    async fn list(&self) -> Result<Vec<Resource>> {
        self.list_resources().await
    }

    fn add_owners(&self, resources: &mut [Resource], cluster: Option<&ClusterView>) -> anyhow::Result<()> {
        self.prove_owners(resources, cluster)
    }

    async fn add_details(&self, resources: &mut [Resource], candidates: &BTreeSet<String>) -> Result<()> {
        ownership::link_firewalls(resources);
        self.add_members(resources, candidates).await
    }

    /// `add_owners` has done this, since nothing has an owner here until it is proved.
    async fn attribute(&self, _: &mut [Resource], _: Option<&ClusterView>) -> anyhow::Result<()> {
        Ok(())
    }

    async fn sign_of_life(&self, findings: &[Finding]) -> Result<Option<String>> {
        Ok(self.find_sign_of_life(findings))
    }

    async fn dependencies(&self, _: &[&Resource]) -> Result<()> {
        Ok(())
    }

    async fn delete(&self, resource: &Resource, (): &()) -> Result<Deletion> {
        self.begin_deletion(resource).await
    }

    async fn is_gone(&self, resource: &Resource) -> Result<bool> {
        self.has_deletion_ended(resource).await
    }
}
