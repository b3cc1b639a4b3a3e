//! The OpenStack layer: what exists in a project, who owns it, and how it is made and deleted.

mod delete;
mod inventory;
mod marks;
mod provisioner;
mod safeguards;
mod stack;
mod types;
mod volumes;

use std::collections::BTreeSet;

use anyhow::bail;
use sexton_cloud::cloud::{Calls, Cloud, Deletion, Result};
use sexton_cloud::decide::Profile;
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::verdict::{ClusterView, Finding};

use crate::api::Session;
use crate::args::SweepArgs;
use crate::profile::PROFILE;

/// One project in one region, and the name of the cluster whose resources are managed there.
pub(crate) struct OpenStack {
    pub(crate) session: Session,
    pub(crate) cluster: String,
    pub(crate) sweep: SweepArgs,
}

impl OpenStack {
    fn volume_cluster(&self) -> &str {
        self.sweep.volume_cluster_name.as_ref().unwrap_or(&self.cluster)
    }
}

impl Cloud for OpenStack {
    const PROFILE: Profile = PROFILE;

    type Dependencies = ();

    fn calls(&self) -> &Calls {
        &self.session.calls
    }

    async fn list(&self) -> Result<Vec<Resource>> {
        self.list_resources().await
    }

    async fn add_details(&self, resources: &mut [Resource], candidates: &BTreeSet<String>) -> Result<()> {
        self.add_members(resources, candidates).await
    }

    async fn attribute(&self, resources: &mut [Resource], cluster: Option<&ClusterView>) -> anyhow::Result<()> {
        let cluster = match cluster {
            Some(cluster) => Some((cluster, self.networks_of(&cluster.servers).await?)),
            None => None,
        };
        let names = [&*self.cluster, self.volume_cluster()];
        safeguards::hold_unproved(
            resources,
            cluster.as_ref().map(|(view, networks)| (*view, networks)),
            names,
            &self.sweep,
        );
        Ok(())
    }

    async fn sign_of_life(&self, findings: &[Finding]) -> Result<Option<String>> {
        Ok(safeguards::sign_of_life(findings))
    }

    fn confirm_teardown(&self) -> anyhow::Result<()> {
        if self.session.stated_project.is_none() {
            bail!(
                "a live cluster can go unseen here, so --delete needs --project with the id of its project; nothing was deleted"
            );
        }
        Ok(())
    }

    async fn dependencies(&self, _: &[&Resource]) -> Result<()> {
        Ok(())
    }

    async fn delete(&self, resource: &Resource, (): &()) -> Result<Deletion> {
        self.delete_resource(resource).await
    }

    async fn is_gone(&self, resource: &Resource) -> Result<bool> {
        self.has_gone(resource).await
    }
}
