//! `sexton scan`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use serde::Serialize;
use sexton_explain::scan::{Options, Report};
use sexton_runtime::{Connection, Tasks};

use super::args::SourceArgs;
use super::output::{ALARM, Format, PLAIN, Page};
use super::progress::with_progress;

/// The exit code of a scan that found nothing, but could not read everything.
pub(super) const CANNOT_TELL: u8 = 2;

/// A laptop's clusters are often switched off, and each of those takes the whole timeout.
const CONCURRENT_CONTEXTS: usize = 8;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Report a deletion once it has been stuck this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = sexton_flags::duration)]
    older_than: Duration,

    /// Scan the cluster of each context in the kubeconfig
    #[arg(long, conflicts_with_all = ["context", "from"])]
    all_contexts: bool,

    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Serialize)]
struct AllContexts {
    contexts: Vec<ContextReport>,
}

/// It has either a report or an error.
#[derive(Serialize)]
struct ContextReport {
    context: String,
    #[serde(flatten)]
    report: Option<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    let mut options = Options::default();
    (options.namespace, options.older_than) = (args.source.cluster.namespace(), args.older_than);
    if args.all_contexts {
        return run_for_all_contexts(args, &options, tasks).await;
    }
    let explainer = args.source.open(tasks).await?;
    let report = with_progress(&explainer, explainer.scan(&options)).await?;
    args.output.print(&report, |page| show(&report, page))?;
    Ok(exit_code(&[Some(&report)]))
}

async fn run_for_all_contexts(args: &Args, options: &Options, tasks: &Tasks) -> Result<ExitCode> {
    let cluster = &args.source.cluster;
    let connections = Connection::for_each_context(cluster.kubeconfig.clone())?;
    ensure!(!connections.is_empty(), "the kubeconfig has no contexts");
    let scans = connections.into_iter().map(|(context, connection)| async {
        let outcome: Result<Report> =
            async { Ok(cluster.connect_to(connection, tasks).await?.scan(options).await?) }.await;
        ContextReport { context, error: outcome.as_ref().err().map(|error| format!("{error:#}")), report: outcome.ok() }
    });
    let mut contexts: Vec<ContextReport> = stream::iter(scans).buffer_unordered(CONCURRENT_CONTEXTS).collect().await;
    contexts.sort_by(|a, b| a.context.cmp(&b.context));
    let all = AllContexts { contexts };
    args.output.print(&all, |page| {
        for ContextReport { context, report, error } in &all.contexts {
            page.heading(&format!("== {context} =="));
            report.iter().for_each(|report| show(report, page));
            error.iter().for_each(|error| page.line(&[(ALARM, "It could not be scanned: "), (PLAIN, error)]));
        }
    })?;
    Ok(exit_code(&Vec::from_iter(all.contexts.iter().map(|each| each.report.as_ref()))))
}

/// `None` stands for a cluster that could not be scanned.
fn exit_code(reports: &[Option<&Report>]) -> ExitCode {
    if reports.iter().flatten().any(|report| !report.findings.is_empty()) {
        ExitCode::FAILURE
    } else if reports.iter().all(|report| report.is_some_and(|report| report.unreadable.is_empty())) {
        ExitCode::SUCCESS
    } else {
        ExitCode::from(CANNOT_TELL)
    }
}

fn show(report: &Report, page: &mut Page) {
    for group in report.findings.chunk_by(|a, b| a.problem == b.problem) {
        page.heading(&format!("{} ({}):", group[0].problem, group.len()));
        for finding in group {
            page.line(&[(ALARM, &format!("  {}: ", finding.object)), (PLAIN, &finding.message)]);
        }
    }
    page.unreadable(&report.unreadable);
    let qualifier = if report.unreadable.is_empty() { "" } else { " that could be read" };
    page.heading(&format!("Findings: {}, among {} objects{qualifier}.", report.findings.len(), report.objects));
    page.younger_deletions(report.younger_deletions);
}
