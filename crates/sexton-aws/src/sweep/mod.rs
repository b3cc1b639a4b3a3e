//! Finds leaked resources for `sweep`, `teardown` and the sweep controller. All reads finish before the first write.

mod deleter;
mod report;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

pub(crate) use self::deleter::Deleter;
pub(crate) use self::report::{Format, print};
use crate::aws::Cloud;
use crate::cluster::{Cluster, NodeInfo};
use crate::decide::resource::{Kind, Resource};
use crate::decide::verdict::{Finding, SweepMode, Verdict, judge};

/// Judges the resources of every controller. The cloud is listed before the cluster, so the owner of each listed
/// resource was created before the cluster is read.
pub(crate) async fn find_all(cloud: &Cloud, cluster: &Cluster, min_age: Duration) -> Result<Vec<Finding>> {
    let resources = cloud.list_resources().await?;
    let (owners, mut nodes) = (cluster.list_owners(true).await?, BTreeSet::new());
    cluster.list(|node| nodes.extend(NodeInfo::from(node).instance)).await?;
    let placement = cloud.placement(nodes).await?.with_context(|| {
        format!(
            "no node of this cluster is an instance with the tag kubernetes.io/cluster/{}: check the kubeconfig, \
             --cluster-name, the account and the region",
            cloud.cluster()
        )
    })?;
    judge_with_details(
        cloud,
        resources,
        &SweepMode::AllControllers { owners: &owners, cluster_uid: &cluster.uid, placement: &placement, min_age },
    )
    .await
}

/// Judges only the resources that Sexton created for this cluster's UID.
pub(crate) async fn find_sexton_only(cloud: &Cloud, cluster: &Cluster) -> Result<Vec<Finding>> {
    let resources = cloud.list_resources().await?;
    judge_with_details(
        cloud,
        resources,
        &SweepMode::SextonOnly { owners: &cluster.list_owners(false).await?, cluster_uid: &cluster.uid },
    )
    .await
}

/// Judges what a deleted cluster left behind. If the cluster seems to be running, that is an error under `will_delete`,
/// and otherwise a warning.
pub(crate) async fn find_for_teardown(cloud: &Cloud, will_delete: bool) -> Result<Vec<Finding>> {
    let findings = judge_with_details(cloud, cloud.list_resources().await?, &SweepMode::Teardown).await?;
    let instances = cloud.remaining_instances().await?;
    let serving = findings.iter().find(|finding| finding.resource.has_healthy_ip_target);
    let evidence = match (instances.first(), serving) {
        (Some(one), _) => {
            format!("instances with its tag are not terminated ({} in all, such as {one})", instances.len())
        }
        (None, Some(finding)) => format!("{} has a healthy IP target", finding.resource.id),
        (None, None) => return Ok(findings),
    };
    let message = sexton_runtime::printable(&format!("the cluster {} seems to exist: {evidence}", cloud.cluster()));
    if will_delete {
        bail!("{message}; nothing was deleted");
    }
    tracing::warn!("{message}");
    Ok(findings)
}

/// Judges twice, so that the details which cost a call for each resource are read only for candidates for deletion.
async fn judge_with_details(cloud: &Cloud, mut resources: Vec<Resource>, mode: &SweepMode<'_>) -> Result<Vec<Finding>> {
    let is_candidate = |finding: &Finding| {
        let may_be_serving = matches!(mode, SweepMode::Teardown) && finding.resource.kind == Kind::TargetGroup;
        finding.verdict == Verdict::Leaked || finding.needs_first_seen || may_be_serving
    };
    let now = Timestamp::now();
    let candidates = judge(&resources, mode, now).into_iter().filter(is_candidate).map(|finding| finding.resource.id);
    cloud.add_details(&mut resources, &candidates.collect()).await?;
    Ok(judge(&resources, mode, now))
}
