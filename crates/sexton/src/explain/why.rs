//! `sexton why`.

use std::process::ExitCode;

use anyhow::Result;
use sexton_explain::why::{CauseKind, Report};
use sexton_runtime::Tasks;

use super::args::{ClusterArgs, TargetArgs};
use super::output::{ALARM, COMMAND, FAINT, Format, Indent, PLAIN, Page, STRONG, tree_indents};
use super::progress::with_progress;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArgs,

    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    let target = args.target.parse(&args.cluster)?;
    let explainer = args.cluster.connect(tasks).await?;
    let report = with_progress(&explainer, explainer.why(&target)).await?;
    args.output.print(&report, |page| show(&report, page)).map(|()| ExitCode::SUCCESS)
}

fn show(report: &Report, page: &mut Page) {
    use CauseKind::{Deleting, NotDeleting, Owner, Repeated};

    let indents = tree_indents(report.causes.iter().map(|cause| cause.depth));
    for (Indent { first_line, further_lines }, cause) in indents.iter().zip(&report.causes) {
        // The messages of these causes go on from the object's name.
        let subject = cause.object.as_ref().filter(|_| matches!(cause.kind, Deleting | NotDeleting | Repeated | Owner));
        let subject = subject.map(|object| format!("{object} ")).unwrap_or_default();
        let style = if cause.fixes.is_empty() { PLAIN } else { ALARM };
        page.line(&[(FAINT, first_line), (STRONG, &subject), (style, &cause.message)]);
        for fix in &cause.fixes {
            let warning = if fix.last_resort { "Last resort: " } else { "" };
            page.line(&[(FAINT, further_lines), (PLAIN, "  "), (ALARM, warning), (PLAIN, &fix.effect), (PLAIN, ":")]);
            page.line(&[(FAINT, further_lines), (COMMAND, &format!("    {}", fix.command))]);
        }
    }
    page.unreadable(&report.unreadable);
}
