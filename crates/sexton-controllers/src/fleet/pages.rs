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
use crate::status::Describer;

/// A cluster whose engine is busy for longer is left out of a page, and does not hold it up.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
struct Standing {
    crew: Option<(Reporter, Client)>,
    /// Why its kubeconfig is unusable.
    problem: Option<String>,
}

#[derive(Default)]
struct State {
    /// How many clusters there are for all replicas, once every source has been read.
    known: Option<usize>,
    members: BTreeMap<String, Standing>,
}

pub(super) struct Pages {
    state: Mutex<State>,
    membership: Leadership,
    home: Option<Client>,
    describer: Describer,
}

/// One cluster's place on the pages, until it is dropped.
pub(super) struct Post<'a> {
    pages: &'a Pages,
    name: &'a str,
}

impl Post<'_> {
    fn change<T>(&self, change: impl FnOnce(&mut Standing) -> T) -> T {
        change(self.pages.state().members.entry(self.name.into()).or_default())
    }

    pub(super) fn set_crew(&self, crew: Option<(Reporter, Client)>) {
        self.change(|standing| standing.crew = crew);
    }

    /// Says whether this is news.
    pub(super) fn set_problem(&self, problem: Option<String>) -> bool {
        self.change(|standing| std::mem::replace(&mut standing.problem, problem) != standing.problem)
    }
}

impl Drop for Post<'_> {
    fn drop(&mut self) {
        self.pages.state().members.remove(self.name);
    }
}

/// A member, with its report if it gave one.
struct Row(String, Standing, Option<Report>);

impl Row {
    fn complaint(&self) -> Option<&'static str> {
        match self {
            Self(_, Standing { crew: Some((reporter, _)), .. }, Some(report)) => {
                crate::status::complaint(report, reporter)
            }
            Self(_, Standing { crew: Some(_), .. }, None) => Some("its controllers are busy"),
            _ => Some("its controllers are not running"),
        }
    }
}

impl Pages {
    pub(super) fn new(membership: Leadership, home: Option<Client>, options: &Options) -> Self {
        Self { state: Mutex::default(), membership, home, describer: options.into() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn set_known(&self, known: Option<usize>) {
        self.state().known = known;
    }

    pub(super) fn post<'a>(&'a self, name: &'a str) -> Post<'a> {
        let post = Post { pages: self, name };
        post.set_crew(None);
        post
    }

    pub(super) async fn render(self: Arc<Self>, page: Page) -> Result<String, String> {
        match page {
            Page::Readiness { verbose } => self.readiness(if verbose { Some(self.rows().await) } else { None }),
            Page::Metrics => Ok(self.metrics(&self.rows().await).to_string()),
            _ => Ok("ok\n".into()),
        }
    }

    async fn rows(&self) -> Vec<Row> {
        let members = self.state().members.clone();
        let row = |(name, standing): (String, Standing)| async move {
            let report = match &standing.crew {
                Some((reporter, _)) => tokio::time::timeout(REPORT_PATIENCE, reporter.report()).await.ok().flatten(),
                None => None,
            };
            Row(name, standing, report)
        };
        futures::future::join_all(members.into_iter().map(row)).await
    }

    /// No cluster's state has a part in the answer.
    fn readiness(&self, rows: Option<Vec<Row>>) -> Result<String, String> {
        let known = self.state().known;
        let complaint = match known {
            None => Some("the clusters have not been listed"),
            Some(_) if self.membership.held_until().is_none() => Some("this replica's Lease is not held"),
            Some(_) => None,
        };
        let mut text = complaint.map_or("ok\n".into(), |complaint| format!("not ready: {complaint}\n"));
        if let Some(rows) = rows {
            _ = writeln!(text, "holding {} of {} clusters", rows.len(), known.unwrap_or(rows.len()));
            rows.iter().for_each(|row| self.describe(row, &mut text));
        }
        if complaint.is_none() { Ok(text) } else { Err(text) }
    }

    fn describe(&self, row: &Row, text: &mut String) {
        let Row(name, standing, report) = row;
        let summary = row.complaint().map(Into::into).or(report.as_ref().map(crate::status::kinds_synced));
        // The reason can name paths and contexts.
        let problem = standing
            .problem
            .as_deref()
            .map(|why| if self.describer.show_names { why } else { "its kubeconfig is unusable" });
        let troubles =
            report.iter().filter(|_| row.complaint().is_none()).flat_map(|report| self.describer.troubles(report));
        for line in summary.into_iter().chain(problem.map(Into::into)).chain(troubles) {
            _ = writeln!(text, "{}: {line}", printable(name));
        }
    }

    fn metrics(&self, rows: &[Row]) -> Metrics {
        let mut metrics = crate::status::process_metrics(&self.membership);
        self.home.iter().for_each(|client| metrics.add_requests(client, &[]));
        metrics.add("sexton_clusters", "Clusters that all replicas share.", &[], self.state().known.unwrap_or(0));
        for row @ Row(name, standing, report) in rows {
            let (labels, is_ready) = ([("cluster", &**name)], row.complaint().is_none());
            metrics.add(
                "sexton_cluster_ready",
                "Whether a cluster that this replica holds is looked after.",
                &labels,
                u8::from(is_ready),
            );
            standing.problem.iter().for_each(|_| {
                metrics.add("sexton_cluster_misconfigured", "Present while a kubeconfig is unusable.", &labels, 1)
            });
            if let Some(((_, client), report)) = standing.crew.as_ref().zip(report.as_ref()) {
                self.describer.add_metrics(&mut metrics, &labels, report, client);
            }
        }
        metrics
    }
}
