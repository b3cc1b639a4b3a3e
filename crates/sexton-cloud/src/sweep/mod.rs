//! Finds leaked resources for `sweep`, `teardown` and the sweep controller. All reads finish before the first write.

mod deleter;
mod report;

use std::time::Duration;

use anyhow::{Result, bail};

pub use self::deleter::Deleter;
pub(crate) use self::report::{Format, print};
use crate::cloud::Cloud;
use crate::cluster::Cluster;
use crate::decide::live_owners::LoadBalancerIndex;
use crate::decide::resource::{Resource, Role};
use crate::decide::verdict::{Finding, SweepMode, Verdict, judge};

pub struct Survey {
    /// In the order of deletion.
    pub findings: Vec<Finding>,
    load_balancers: LoadBalancerIndex,
}

/// Judges the resources of every controller. The cloud is listed before the cluster, so the owner of each listed
/// resource was created before the cluster is read.
pub async fn find_all(cloud: &impl Cloud, cluster: &Cluster, min_age: Duration) -> Result<Survey> {
    let resources = cloud.list().await?;
    survey(cloud, resources, SweepMode::AllControllers { cluster: &cluster.view(true).await?, min_age }).await
}

/// Judges only the resources that Sexton created for this cluster's UID.
pub(crate) async fn find_sexton_only(cloud: &impl Cloud, cluster: &Cluster) -> Result<Survey> {
    let resources = cloud.list().await?;
    survey(cloud, resources, SweepMode::SextonOnly(&cluster.view(false).await?)).await
}

/// Judges what a deleted cluster left behind. If the cluster seems to be running, that is an error under `will_delete`,
/// and otherwise a warning.
pub(crate) async fn find_for_teardown(cloud: &impl Cloud, name: &str, will_delete: bool) -> Result<Survey> {
    let survey = survey(cloud, cloud.list().await?, SweepMode::Teardown).await?;
    if let Some(sign) = cloud.sign_of_life(&survey.findings).await? {
        let message = sexton_runtime::printable(&format!("the cluster {name} seems to exist: {sign}"));
        if will_delete {
            bail!("{message}; nothing was deleted");
        }
        tracing::warn!("{message}");
    }
    if will_delete {
        cloud.confirm_teardown()?;
    }
    Ok(survey)
}

/// Judges twice, so that the details which cost a call for each resource are read only for candidates for deletion.
async fn survey(cloud: &impl Cloud, mut resources: Vec<Resource>, mode: SweepMode<'_>) -> Result<Survey> {
    let is_candidate = |finding: &Finding| {
        let carries_traffic = matches!(finding.resource.kind.role, Role::LoadBalancer | Role::Backend);
        let may_show_life =
            matches!(mode, SweepMode::Teardown) && carries_traffic && !finding.resource.owners.is_empty();
        finding.verdict == Verdict::Leaked || may_show_life
    };
    let (now, covers_all) = (cloud.now(), !matches!(mode, SweepMode::SextonOnly(_)));
    if covers_all {
        cloud.add_owners(&mut resources, mode.cluster())?;
    }
    let candidates = judge(&resources, mode, now).into_iter().filter(is_candidate).map(|finding| finding.resource.id);
    cloud.add_details(&mut resources, &candidates.collect()).await?;
    if covers_all {
        cloud.attribute(&mut resources, mode.cluster()).await?;
    }
    Ok(Survey { findings: judge(&resources, mode, now), load_balancers: LoadBalancerIndex::new(&resources) })
}
