//! The sweep controller. It periodically deletes what a forced deletion left behind, or what the cloud showed too late.

use std::time::Duration;

use sexton_runtime::{Backoff, printable};

use super::ControllerContext;
use crate::cloud::Cloud;
use crate::decide::verdict::{Finding, Verdict};
use crate::sweep::{self, Deleter};

/// A load balancer's addresses and security group stay in use for some minutes after its deletion.
const IN_USE_TIMEOUT: Duration = Duration::from_secs(300);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) async fn run(&ControllerContext { cloud, cluster, status, period, .. }: &ControllerContext<'_, impl Cloud>) {
    let mut backoff = Backoff::new(FIRST_RETRY_DELAY, period);
    loop {
        let is_complete = match sweep::find_sexton_only(cloud, cluster).await {
            Ok(mut survey) => {
                // After a restore of etcd, volumes with good data can look ownerless, so they are only reported.
                Deleter { cloud, cluster: Some(cluster), delete_volumes: false, retry_for: IN_USE_TIMEOUT }
                    .apply(&mut survey)
                    .await;
                let findings = survey.findings;
                findings.iter().for_each(log);
                status.record_sweep(&findings);
                findings.iter().all(|finding| finding.verdict != Verdict::Failed)
            }
            Err(error) => {
                tracing::warn!("cannot sweep: {error:#}");
                false
            }
        };
        if is_complete {
            backoff.reset();
        }
        tokio::time::sleep(if is_complete { period } else { backoff.delay() }).await;
    }
}

fn log(Finding { resource, verdict, reason, .. }: &Finding) {
    let (kind, id, reason) = (resource.kind, printable(&resource.id), printable(reason));
    match verdict {
        Verdict::Leaked => tracing::warn!(%kind, %id, "leaked, and left for `sweep --delete-volumes`: {reason}"),
        Verdict::Failed => tracing::warn!(%kind, %id, "cannot delete: {reason}"),
        Verdict::Held => tracing::debug!(%kind, %id, "held: {reason}"),
        Verdict::Live | Verdict::Deleted => {}
    }
}
