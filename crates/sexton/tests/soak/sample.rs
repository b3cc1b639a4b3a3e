//! What a running process holds.

use std::time::Instant;

use sexton_e2e::Process;

use crate::churn::GROUP;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) resident_kib: usize,
    pub(crate) anonymous_kib: usize,
    pub(crate) tasks: usize,
    pub(crate) sockets: usize,
    pub(crate) threads: usize,
    pub(crate) series: usize,
    /// The series that name one of the kinds which come and go.
    pub(crate) churned_series: usize,
    pub(crate) entries: usize,
}

impl Sample {
    pub(crate) const HEADING: &str = "seconds rounds resident_kib anonymous_kib tasks sockets threads series entries";

    pub(crate) async fn of(sexton: &mut Process) -> Self {
        let sockets = sexton.descriptors().iter().filter(|target| target.starts_with("socket:")).count();
        let status = std::fs::read_to_string(format!("/proc/{}/status", sexton.id())).unwrap();
        let (_, metrics) = sexton.page("/metrics").await;
        let series = || metrics.lines().filter(|line| !line.starts_with('#'));
        Self {
            resident_kib: number(&status, "VmRSS:"),
            anonymous_kib: number(&status, "RssAnon:"),
            tasks: number(&metrics, "sexton_tasks "),
            sockets,
            threads: number(&status, "Threads:"),
            series: series().count(),
            churned_series: series().filter(|line| line.contains(GROUP)).count(),
            entries: number(&metrics, "sexton_table_entries "),
        }
    }

    pub(crate) fn row(&self, start: Instant, rounds: usize) -> String {
        let Self { resident_kib, anonymous_kib, tasks, sockets, threads, series, entries, .. } = self;
        let seconds = start.elapsed().as_secs();
        format!(
            "{seconds:7} {rounds:6} {resident_kib:12} {anonymous_kib:13} {tasks:5} {sockets:7} {threads:7} {series:6} {entries:7}"
        )
    }
}

fn number(text: &str, label: &str) -> usize {
    let rest = text.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_else(|| panic!("no {label}"));
    rest.split_whitespace().next().unwrap().parse().unwrap()
}
