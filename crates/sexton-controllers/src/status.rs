//! What `/healthz`, `/readyz` and `/metrics` say of one cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use sexton_core::internal::CASCADE_HELD;
use sexton_core::internal::FailureCause;
use sexton_core::{Failure, KindReport, Report, SyncState, WaitReport};
use sexton_runtime::{Client, Leadership, Metrics, Page, printable};

use crate::Options;
use crate::driver::Reporter;

#[derive(Clone)]
pub(crate) struct StatusPages {
    pub(crate) reporter: Reporter,
    pub(crate) client: Client,
    pub(crate) leadership: Leadership,
    pub(crate) formatter: StatusFormatter,
}

impl StatusPages {
    pub(crate) async fn render(self, page: Page) -> Result<String, String> {
        let report = self.reporter.report().await.ok_or("the controllers have stopped\n")?;
        match page {
            Page::Readiness { verbose } => self.readiness(&report, verbose),
            Page::Metrics => {
                let mut metrics = process_metrics(&self.leadership);
                self.formatter.add_metrics(&mut metrics, &[], &report, &self.client);
                Ok(metrics.to_string())
            }
            _ => Ok("ok\n".into()),
        }
    }

    fn readiness(&self, report: &Report, verbose: bool) -> Result<String, String> {
        let reason = not_ready_reason(report, &self.reporter);
        let mut lines = vec![reason.map_or("ok".into(), |reason| format!("not ready: {reason}"))];
        if verbose {
            let role = if self.leadership.held_until().is_some() { "leading" } else { "state by" };
            lines.push(format!("{role}, with {}", kinds_synced(report)));
            lines.extend(self.formatter.problems(report));
        }
        let text = lines.join("\n") + "\n";
        if reason.is_none() { Ok(text) } else { Err(text) }
    }
}

/// `None` if the cluster is ready. A standby is ready, and so is a cluster with a broken kind, which blocks no other.
pub(crate) fn not_ready_reason(report: &Report, reporter: &Reporter) -> Option<&'static str> {
    match () {
        () if !report.discovered => Some("discovery has not been read"),
        () if report.outage.is_some() => Some("the API server cannot be reached, or rejects the credentials"),
        () if !reporter.has_started() => Some("the first lists are under way"),
        () if !report.kinds.iter().any(|kind| kind.state == SyncState::Synced) => Some("no kind is synced"),
        () => None,
    }
}

pub(crate) fn kinds_synced(report: &Report) -> String {
    let synced = report.kinds.iter().filter(|kind| kind.state == SyncState::Synced).count();
    format!("{synced} of {} kinds synced", report.kinds.len())
}

pub(crate) fn process_metrics(leadership: &Leadership) -> Metrics {
    let mut metrics = Metrics::of_process(env!("CARGO_PKG_VERSION"));
    metrics.add("sexton_leader", "Whether this process leads.", &[], u8::from(leadership.held_until().is_some()));
    metrics
}

/// Turns a report into lines for `/readyz` and samples for `/metrics`.
#[derive(Clone, Copy)]
pub(crate) struct StatusFormatter {
    pub(crate) show_names: bool,
    dry_run: bool,
}

impl From<&Options> for StatusFormatter {
    fn from(options: &Options) -> Self {
        Self { show_names: options.http_show_names, dry_run: options.dry_run }
    }
}

impl StatusFormatter {
    /// A line for each kind that is not synced, each API that does not answer, and each sort of wait.
    pub(crate) fn problems(self, report: &Report) -> impl Iterator<Item = String> {
        let kinds = report.kinds.iter().filter_map(move |KindReport { resource, state, .. }| {
            let why = match state {
                SyncState::Synced => return None,
                SyncState::Failed(failure) if self.show_names => failure.to_string(),
                SyncState::Failed(failure) => summary(failure),
                _ => "it is being listed".into(),
            };
            Some(format!("{resource}: {why}"))
        });
        let outage = report.outage.iter().map(move |failure| match self.show_names {
            true => format!("cluster: {failure}"),
            false => format!("cluster: {}", summary(failure)),
        });
        let hold = report.restore_check.map(|age| {
            format!("cluster: all work has waited {} s for the check that etcd was not restored", age.as_secs())
        });
        let waits = report.waits.iter().map(move |WaitReport { resource, reason, objects, age, example, .. }| {
            let example = if self.show_names { format!("; {example}") } else { String::new() };
            format!("{resource}: {objects} waiting with the Event {reason}, for up to {} s{example}", age.as_secs())
        });
        outage
            .chain(hold)
            .chain(kinds)
            .chain(waits)
            .chain(report.stale_apis.iter().map(|api| format!("{api}: the API is unavailable")))
            .map(|line| printable(&line))
    }

    /// Each sample also gets the labels in `scope`.
    pub(crate) fn add_metrics(self, metrics: &mut Metrics, scope: &[(&str, &str)], report: &Report, client: &Client) {
        metrics.add_requests(client, scope);
        let mut add = |name, help, labels: &[(&str, &str)], value: &dyn std::fmt::Display| {
            metrics.add(name, help, &[scope, labels].concat(), value);
        };
        for queue in &report.queues {
            let labels = [("controller", queue.controller)];
            add("sexton_queue_depth", "Tasks that wait for their turn.", &labels, &queue.depth);
            add("sexton_queue_age_seconds", "How long the oldest task has waited.", &labels, &queue.age.as_secs_f64());
        }
        for (resource, reason, count) in report.deletions.iter().filter(|_| !self.dry_run) {
            let labels = [("kind", &*resource.to_string()), ("reason", reason.label())];
            add("sexton_deletions_total", "Deletions that the API server accepted.", &labels, count);
        }
        for (resource, controller, count) in &report.refusals {
            let labels = [("controller", *controller), ("kind", &*resource.to_string())];
            add("sexton_writes_refused_total", "Writes that admission or authorization refused.", &labels, count);
        }
        let mut waits: BTreeMap<_, (usize, Duration)> = BTreeMap::new();
        for wait in &report.waits {
            let (objects, age) = waits.entry((wait.controller, wait.reason)).or_default();
            (*objects, *age) = (*objects + wait.objects, wait.age.max(*age));
        }
        for ((controller, reason), (objects, age)) in waits {
            let labels = [("controller", controller), ("reason", reason)];
            add("sexton_waiting_objects", "Objects that have an Event for what they wait for.", &labels, &objects);
            add("sexton_oldest_wait_seconds", "How long the first of them has waited.", &labels, &age.as_secs());
        }
        let held: usize = report.waits.iter().filter(|wait| wait.reason == CASCADE_HELD).map(|wait| wait.objects).sum();
        add("sexton_held_cascades", "Cascades that the brake holds.", &[], &held);
        let is_up = report.discovered && report.outage.is_none();
        add("sexton_cluster_up", "Whether the API server answers, and accepts the credentials.", &[], &u8::from(is_up));
        for state in ["listing", "synced", "failed"] {
            let count = report.kinds.iter().filter(|kind| label(&kind.state) == state).count();
            add("sexton_kinds", "Watched kinds.", &[("state", state)], &count);
        }
        for kind in report.kinds.iter().filter(|kind| kind.state != SyncState::Synced) {
            let labels = [("kind", &*kind.resource.to_string())];
            add("sexton_kind_unsynced", "Present while a kind is not synced.", &labels, &1);
        }
        for api in &report.stale_apis {
            add("sexton_api_unavailable", "Present while a registered API does not answer.", &[("api", api)], &1);
        }
        let objects: usize = report.kinds.iter().map(|kind| kind.objects).sum();
        add("sexton_objects_indexed", "Objects in the index.", &[], &objects);
        add("sexton_table_entries", "Entries in all of the controllers' tables.", &[], &report.entries);
        let help = "The longest that an object has outlived its deletionTimestamp.";
        // Zero would say that nothing is stuck, which is not known then.
        if let Some(age) = report.oldest_deletion.or(is_up.then_some(Duration::ZERO)) {
            add("sexton_oldest_deletion_seconds", help, &[], &age.as_secs());
        }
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
        _ if FailureCause::ConversionWebhook.explains(failure) => "its conversion webhook fails",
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
