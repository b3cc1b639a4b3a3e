//! What a fleet's `/healthz`, `/readyz` and `/metrics` say. They are built from the members that exist now, so a
//! cluster's series end with it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sexton_core::Report;
use sexton_runtime::{Client, Leadership, Metrics, Page, printable};

use crate::Options;
use crate::driver::Reporter;
use crate::status::StatusFormatter;

/// A cluster whose engine is busy for longer is left out of a page, and does not hold it up.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// What a member's running manager reports through.
#[derive(Clone)]
pub(super) struct ManagerHandle {
    pub(super) reporter: Reporter,
    pub(super) client: Client,
}

#[derive(Clone, Default)]
struct MemberState {
    manager: Option<ManagerHandle>,
    /// Why its kubeconfig is unusable.
    problem: Option<String>,
}

#[derive(Default)]
struct State {
    /// How many clusters there are for all replicas, once every source has been read.
    known: Option<usize>,
    members: BTreeMap<String, MemberState>,
}

pub(super) struct FleetStatus {
    state: Mutex<State>,
    membership: Leadership,
    home: Option<Client>,
    formatter: StatusFormatter,
}

/// Shows one cluster in the status, until it is dropped.
pub(super) struct StatusEntry<'a> {
    status: &'a FleetStatus,
    name: &'a str,
}

impl StatusEntry<'_> {
    fn update<T>(&self, change: impl FnOnce(&mut MemberState) -> T) -> T {
        change(self.status.state().members.entry(self.name.into()).or_default())
    }

    pub(super) fn set_manager(&self, manager: Option<ManagerHandle>) {
        self.update(|state| state.manager = manager);
    }

    /// Returns whether it differs from the last problem.
    pub(super) fn set_problem(&self, problem: Option<String>) -> bool {
        self.update(|state| std::mem::replace(&mut state.problem, problem) != state.problem)
    }
}

impl Drop for StatusEntry<'_> {
    fn drop(&mut self) {
        self.status.state().members.remove(self.name);
    }
}

struct MemberReport {
    name: String,
    state: MemberState,
    /// `None` if its engine did not answer in time, or does not run.
    report: Option<Report>,
}

impl MemberReport {
    fn not_ready_reason(&self) -> Option<&'static str> {
        match (&self.state.manager, &self.report) {
            (Some(manager), Some(report)) => crate::status::not_ready_reason(report, &manager.reporter),
            (Some(_), None) => Some("its controllers are busy"),
            (None, _) => Some("its controllers are not running"),
        }
    }
}

impl FleetStatus {
    pub(super) fn new(membership: Leadership, home: Option<Client>, options: &Options) -> Self {
        Self { state: Mutex::default(), membership, home, formatter: options.into() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn set_known(&self, known: Option<usize>) {
        self.state().known = known;
    }

    pub(super) fn register<'a>(&'a self, name: &'a str) -> StatusEntry<'a> {
        let entry = StatusEntry { status: self, name };
        entry.set_manager(None);
        entry
    }

    pub(super) async fn render(self: Arc<Self>, page: Page) -> Result<String, String> {
        match page {
            Page::Readiness { verbose } => {
                self.readiness(if verbose { Some(self.member_reports().await) } else { None })
            }
            Page::Metrics => Ok(self.metrics(&self.member_reports().await).to_string()),
            _ => Ok("ok\n".into()),
        }
    }

    async fn member_reports(&self) -> Vec<MemberReport> {
        let members = self.state().members.clone();
        let member = |(name, state): (String, MemberState)| async move {
            let report = match &state.manager {
                Some(ManagerHandle { reporter, .. }) => {
                    tokio::time::timeout(REPORT_TIMEOUT, reporter.report()).await.ok().flatten()
                }
                None => None,
            };
            MemberReport { name, state, report }
        };
        futures::future::join_all(members.into_iter().map(member)).await
    }

    /// One broken cluster must not take the replica out of service, so no cluster's state affects readiness.
    fn readiness(&self, member_reports: Option<Vec<MemberReport>>) -> Result<String, String> {
        let known = self.state().known;
        let reason = match known {
            None => Some("the clusters have not been listed"),
            Some(_) if self.membership.held_until().is_none() => Some("this replica's Lease is not held"),
            Some(_) => None,
        };
        let mut text = reason.map_or("ok\n".into(), |reason| format!("not ready: {reason}\n"));
        if let Some(member_reports) = member_reports {
            _ = writeln!(
                text,
                "holding {} of {} clusters",
                member_reports.len(),
                known.unwrap_or(member_reports.len())
            );
            member_reports.iter().for_each(|member| self.describe(member, &mut text));
        }
        if reason.is_none() { Ok(text) } else { Err(text) }
    }

    fn describe(&self, member: &MemberReport, text: &mut String) {
        let MemberReport { name, state, report } = member;
        let summary = member.not_ready_reason().map(Into::into).or(report.as_ref().map(crate::status::kinds_synced));
        // The reason can name paths and contexts.
        let problem = state
            .problem
            .as_deref()
            .map(|why| if self.formatter.show_names { why } else { "its kubeconfig is unusable" });
        let problems = report
            .iter()
            .filter(|_| member.not_ready_reason().is_none())
            .flat_map(|report| self.formatter.problems(report));
        for line in summary.into_iter().chain(problem.map(Into::into)).chain(problems) {
            _ = writeln!(text, "{}: {line}", printable(name));
        }
    }

    fn metrics(&self, member_reports: &[MemberReport]) -> Metrics {
        let mut metrics = crate::status::process_metrics(&self.membership);
        self.home.iter().for_each(|client| metrics.add_requests(client, &[]));
        metrics.add("sexton_clusters", "Clusters that all replicas share.", &[], self.state().known.unwrap_or(0));
        for member @ MemberReport { name, state, report } in member_reports {
            let (labels, is_ready) = ([("cluster", &**name)], member.not_ready_reason().is_none());
            metrics.add(
                "sexton_cluster_ready",
                "Whether a cluster that this replica holds is looked after.",
                &labels,
                u8::from(is_ready),
            );
            state.problem.iter().for_each(|_| {
                metrics.add("sexton_cluster_misconfigured", "Present while a kubeconfig is unusable.", &labels, 1)
            });
            if let Some((ManagerHandle { client, .. }, report)) = state.manager.as_ref().zip(report.as_ref()) {
                self.formatter.add_metrics(&mut metrics, &labels, report, client);
            }
        }
        metrics
    }
}
