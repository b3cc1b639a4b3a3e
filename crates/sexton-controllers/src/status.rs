//! What `/healthz`, `/readyz` and `/metrics` say.

use std::fmt::Write;

use sexton_core::{Failure, KindReport, Report, SyncState};
use sexton_runtime::{Client, Leadership, Metrics, Page, printable};

use crate::driver::Reporter;

#[derive(Clone)]
pub(crate) struct StatusPages {
    pub(crate) reporter: Reporter,
    pub(crate) client: Client,
    pub(crate) leadership: Leadership,
    pub(crate) show_names: bool,
    pub(crate) dry_run: bool,
}

impl StatusPages {
    pub(crate) async fn render(self, page: Page) -> Result<String, String> {
        let report = self.reporter.report().await.ok_or("the controllers have stopped\n")?;
        match page {
            Page::Readiness { verbose } => self.readiness(&report, verbose),
            Page::Metrics => Ok(self.metrics(&report).to_string()),
            _ => Ok("ok\n".into()),
        }
    }

    /// A broken kind holds up no other, so it is listed but does not make the process unready. Nor does standing by.
    fn readiness(&self, report: &Report, verbose: bool) -> Result<String, String> {
        let complaint = match () {
            () if !report.discovered => Some("discovery has not been read"),
            () if !self.reporter.has_started() => Some("the first lists are under way"),
            () if !report.kinds.iter().any(|kind| kind.state == SyncState::Synced) => Some("no kind is synced"),
            () => None,
        };
        let mut text = complaint.map_or("ok\n".into(), |complaint| format!("not ready: {complaint}\n"));
        if verbose {
            let synced = report.kinds.iter().filter(|kind| kind.state == SyncState::Synced).count();
            let role = if self.leadership.held_until().is_some() { "leading" } else { "standing by" };
            _ = writeln!(text, "{role}, with {synced} of {} kinds synced", report.kinds.len());
            for KindReport { resource, state, .. } in &report.kinds {
                let why = match state {
                    SyncState::Synced => continue,
                    SyncState::Failed(failure) if self.show_names => failure.to_string(),
                    SyncState::Failed(failure) => summary(failure),
                    _ => "it is being listed".into(),
                };
                _ = writeln!(text, "{}", printable(&format!("{resource}: {why}")));
            }
            report.stale_apis.iter().for_each(|api| _ = writeln!(text, "{}: the API is unavailable", printable(api)));
        }
        if complaint.is_none() { Ok(text) } else { Err(text) }
    }

    fn metrics(&self, report: &Report) -> Metrics {
        let mut metrics = Metrics::of_process(env!("CARGO_PKG_VERSION"));
        let leads = u8::from(self.leadership.held_until().is_some());

        metrics.add("sexton_leader", "Whether this process leads.", &[], leads);
        for queue in &report.queues {
            let labels = [("controller", queue.controller)];
            metrics.add("sexton_queue_depth", "Tasks that wait for their turn.", &labels, queue.depth);
            metrics.add(
                "sexton_queue_age_seconds",
                "How long the oldest task has waited.",
                &labels,
                queue.age.as_secs_f64(),
            );
        }
        for (resource, reason, count) in report.deletions.iter().filter(|_| !self.dry_run) {
            let labels = [("kind", &*resource.to_string()), ("reason", reason.label())];
            metrics.add("sexton_deletions_total", "Deletions that the API server accepted.", &labels, count);
        }
        metrics.add_requests(&self.client, &[]);
        for state in ["listing", "synced", "failed"] {
            let count = report.kinds.iter().filter(|kind| label(&kind.state) == state).count();
            metrics.add("sexton_kinds", "Watched kinds.", &[("state", state)], count);
        }
        for kind in report.kinds.iter().filter(|kind| kind.state != SyncState::Synced) {
            metrics.add(
                "sexton_kind_unsynced",
                "Present while a kind is not synced.",
                &[("kind", &kind.resource.to_string())],
                1,
            );
        }
        for api in &report.stale_apis {
            metrics.add(
                "sexton_api_unavailable",
                "Present while a registered API does not answer.",
                &[("api", api)],
                1,
            );
        }
        let objects: usize = report.kinds.iter().map(|kind| kind.objects).sum();
        metrics.add("sexton_objects_indexed", "Objects in the index.", &[], objects);
        metrics.add("sexton_table_entries", "Entries in all of the controllers' tables.", &[], report.entries);
        let overdue = report.oldest_deletion.unwrap_or_default().as_secs();
        metrics.add(
            "sexton_oldest_deletion_seconds",
            "The longest that an object has outlived its deletionTimestamp.",
            &[],
            overdue,
        );
        metrics
    }
}

fn label(state: &SyncState) -> &'static str {
    match state {
        SyncState::Synced => "synced",
        SyncState::Failed(_) => "failed",
        _ => "listing",
    }
}

/// The cause without the server's words, which can name objects and users.
fn summary(failure: &Failure) -> String {
    let Some(status) = failure.status else { return "the API server cannot be reached".into() };
    let cause = match status {
        _ if failure.message.contains("conversion webhook") => "its conversion webhook fails",
        401 => "the credentials are rejected",
        403 => "listing or watching it is forbidden",
        404 => "it is not served",
        410 => "its watch expired",
        413 => "a reply is too large",
        429 => "the server asks to wait",
        502 => "a reply is malformed",
        503 => "its API is unavailable",
        504 => "its list or watch timed out",
        _ => "the server fails to list or watch it",
    };
    format!("{cause} (HTTP {status})")
}
