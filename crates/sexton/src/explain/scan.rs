//! `sexton scan`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use sexton_explain::scan::{Options, Report};
use sexton_runtime::Tasks;

use super::args::ClusterArgs;
use super::output::{ALARM, Format, PLAIN, Page};
use super::progress::with_progress;

/// The exit code of a scan that found nothing, but could not read everything.
pub(super) const CANNOT_TELL: u8 = 2;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Report a deletion once it has been stuck this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = sexton_flags::duration)]
    older_than: Duration,

    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    let mut options = Options::default();
    (options.namespace, options.older_than) = (args.cluster.namespace(), args.older_than);
    let explainer = args.cluster.connect(tasks).await?;
    let report = with_progress(&explainer, explainer.scan(&options)).await?;
    args.output.print(&report, |page| show(&report, page))?;
    Ok(match (report.findings.is_empty(), report.unreadable.is_empty()) {
        (true, true) => ExitCode::SUCCESS,
        (false, _) => ExitCode::FAILURE,
        (true, false) => ExitCode::from(CANNOT_TELL),
    })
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
}
