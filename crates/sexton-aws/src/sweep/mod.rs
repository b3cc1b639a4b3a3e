//! Finding what has leaked: `sweep`, `teardown`, and the sweep of `run`. No write precedes the last read.

mod removal;
mod report;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

pub(crate) use self::removal::Removal;
pub(crate) use self::report::{Format, print};
use crate::aws::Cloud;
use crate::cluster::{Cluster, Machine};
use crate::decide::resource::{Kind, Resource};
use crate::decide::verdict::{Finding, Rules, Verdict, judge};

/// Every maker's resources. The cloud is listed before the cluster, so that whatever was listed had its owner by then.
pub(crate) async fn of_cluster(cloud: &Cloud, cluster: &Cluster, min_age: Duration) -> Result<Vec<Finding>> {
    let resources = cloud.survey().await?;
    let (census, mut nodes) = (cluster.census(true).await?, BTreeSet::new());
    cluster.list(|node| nodes.extend(Machine::from(node).instance)).await?;
    let footprint = cloud.footprint(nodes).await?.with_context(|| {
        format!(
            "no node of this cluster is an instance with the tag kubernetes.io/cluster/{}: check the kubeconfig, \
             --cluster-name, the account and the region",
            cloud.cluster()
        )
    })?;
    examine(
        cloud,
        resources,
        &Rules::Sweep { census: &census, cluster_uid: &cluster.uid, footprint: &footprint, min_age },
    )
    .await
}

/// Only what Sexton made for this very cluster.
pub(crate) async fn of_our_own(cloud: &Cloud, cluster: &Cluster) -> Result<Vec<Finding>> {
    let resources = cloud.survey().await?;
    examine(cloud, resources, &Rules::Own { census: &cluster.census(false).await?, cluster_uid: &cluster.uid }).await
}

/// All that a cluster left. Signs that it still runs are an error if `to_delete`, and else a warning.
pub(crate) async fn of_remains(cloud: &Cloud, to_delete: bool) -> Result<Vec<Finding>> {
    let findings = examine(cloud, cloud.survey().await?, &Rules::Teardown).await?;
    let instances = cloud.remaining_instances().await?;
    let serving = findings.iter().find(|finding| finding.resource.has_healthy_ip_target);
    let sign = match (instances.first(), serving) {
        (Some(one), _) => {
            format!("instances with its tag are not terminated ({} in all, such as {one})", instances.len())
        }
        (None, Some(finding)) => format!("{} has a healthy IP target", finding.resource.id),
        (None, None) => return Ok(findings),
    };
    let complaint = sexton_runtime::printable(&format!("the cluster {} seems to exist: {sign}", cloud.cluster()));
    if to_delete {
        bail!("{complaint}; nothing was deleted");
    }
    tracing::warn!("{complaint}");
    Ok(findings)
}

/// Judges twice, since the facts that take a call for each resource are read only where they could matter.
async fn examine(cloud: &Cloud, mut resources: Vec<Resource>, rules: &Rules<'_>) -> Result<Vec<Finding>> {
    let is_suspect = |finding: &Finding| {
        let may_be_serving = matches!(rules, Rules::Teardown) && finding.resource.kind == Kind::TargetGroup;
        finding.verdict == Verdict::Leaked || finding.is_undated || may_be_serving
    };
    let now = Timestamp::now();
    let suspects = judge(&resources, rules, now).into_iter().filter(is_suspect).map(|finding| finding.resource.id);
    cloud.probe(&mut resources, &suspects.collect()).await?;
    Ok(judge(&resources, rules, now))
}
