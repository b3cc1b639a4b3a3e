//! `sexton plan`.

use std::process::ExitCode;

use anyhow::Result;
use sexton_explain::plan::{Cascade, Entry, Report, Storage};
use sexton_runtime::Tasks;

use super::args::{SourceArgs, TargetArgs};
use super::output::{ALARM, FAINT, Format, PLAIN, Page};
use super::progress::with_progress;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum CascadeArg {
    Background,
    Foreground,
    Orphan,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArgs,

    /// The policy, as for `kubectl delete`
    #[arg(long, value_enum, default_value = "background")]
    cascade: CascadeArg,

    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    source: SourceArgs,
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    let target = args.target.parse(&args.source)?;
    let cascade = match args.cascade {
        CascadeArg::Background => Cascade::Background,
        CascadeArg::Foreground => Cascade::Foreground,
        CascadeArg::Orphan => Cascade::Orphan,
    };
    let explainer = args.source.open(tasks).await?;
    let report = with_progress(&explainer, explainer.plan(&target, cascade)).await?;
    args.output.print(&report, |page| show(&report, page)).map(|()| ExitCode::SUCCESS)
}

fn show(report: &Report, page: &mut Page) {
    show_section(page, "Deleted", &report.deleted, "");
    show_section(page, "Orphaned", &report.orphaned, "");
    show_section(page, "Kept by another owner", &report.surviving, "owned by");
    show_section(page, "Kept, because an owner cannot be looked up", &report.undecided, "names");
    show_section(page, "Stuck in deletion, waiting for those", &report.stuck, "");
    if !report.storage.is_empty() {
        page.heading("Data:");
    }
    for Storage { object, data_goes, message, .. } in &report.storage {
        page.line(&[(if *data_goes == Some(false) { PLAIN } else { ALARM }, &format!("  {object}: {message}"))]);
    }
    page.unreadable(&report.unreadable);
}

/// `relation` joins an entry to its owners.
fn show_section(page: &mut Page, title: &str, entries: &[Entry], relation: &str) {
    if !entries.is_empty() {
        page.heading(&format!("{title} ({}):", entries.len()));
    }
    for Entry { object, finalizers, owners, .. } in entries {
        let owners: Vec<String> = owners.iter().map(ToString::to_string).collect();
        let remark = match (finalizers.as_slice(), owners.as_slice()) {
            ([], []) => String::new(),
            ([], owners) => format!("  {relation} {}", owners.join(", ")),
            (finalizers, _) => format!("  after waiting for {}", finalizers.join(", ")),
        };
        page.line(&[(PLAIN, &format!("  {object}")), (FAINT, &remark)]);
    }
}
