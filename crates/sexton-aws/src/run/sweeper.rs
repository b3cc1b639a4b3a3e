//! The periodic sweep, for what a forced deletion left or AWS showed late.

use std::time::Duration;

use sexton_runtime::{Backoff, printable};

use super::Shared;
use crate::decide::verdict::{Finding, Verdict};
use crate::sweep::{self, Removal};

/// A balancer's addresses and security group stay in use for some minutes after it.
const PATIENCE: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_secs(1);

pub(super) async fn run(&Shared { cloud, cluster, board, period, .. }: &Shared<'_>) {
    let mut backoff = Backoff::new(FIRST_RETRY, period);
    loop {
        let is_complete = match sweep::of_our_own(cloud, cluster).await {
            Ok(mut findings) => {
                // A restore of etcd makes good data look ownerless, so volumes are only reported.
                Removal { cloud, cluster: Some(cluster), volumes: false, patience: PATIENCE }
                    .apply(&mut findings)
                    .await;
                findings.iter().for_each(log);
                board.record_sweep(&findings);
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
