//! The guard's `/healthz`, `/readyz` and `/metrics`.

use std::sync::atomic::Ordering;

use sexton_runtime::{Client, Metrics, Page};

use super::judge::Judge;

pub(super) fn render(judge: &Judge, client: &Client, page: Page) -> Result<String, String> {
    let view = judge.view.lock();
    match page {
        Page::Readiness { .. } if !view.is_ready => Err("the cluster has not been read yet\n".into()),
        Page::Metrics => {
            let mut metrics = Metrics::of_process(env!("CARGO_PKG_VERSION"));
            metrics.add_requests(client, &[]);
            metrics.add(
                "sexton_cluster_up",
                "Whether the API server answers, and accepts the credentials.",
                &[],
                u8::from(view.is_up),
            );
            for (verdict, count) in ["allowed", "warned", "refused"].into_iter().zip(&judge.counts) {
                metrics.add(
                    "sexton_guard_reviews_total",
                    "Reviews that were answered.",
                    &[("verdict", verdict)],
                    count.load(Ordering::Relaxed),
                );
            }
            for kind in view.listing.union(&view.failing) {
                metrics.add("sexton_kind_unsynced", "Present while a kind is not synced.", &[("kind", kind)], 1);
            }
            Ok(metrics.to_string())
        }
        _ => Ok("ok\n".into()),
    }
}
