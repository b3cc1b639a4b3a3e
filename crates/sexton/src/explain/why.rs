//! `sexton why`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use sexton_explain::Selector;
use sexton_explain::why::{Cause, CauseKind, Finding, Fix, Options, Report, Summary};
use sexton_runtime::Tasks;

use super::args::{SourceArgs, TargetArgs};
use super::output::{
    ALARM, COMMAND, FAINT, Format, Indent, PLAIN, Page, STRONG, print, tree_indents, younger_deletions_notice,
};
use super::progress::with_progress;
use super::script;

/// Of one cause, text shows this many objects, and this many commands that have the same effect.
const MAX_OBJECTS: usize = 5;
const MAX_SIMILAR_FIXES: usize = 3;

/// And this many commands in all.
const MAX_FIXES: usize = 10;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    Yaml,
    Script,
}

#[derive(Debug, clap::Args)]
#[command(mut_arg("first", |target| target.required(false)))]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArgs,

    /// Without an object: explain a deletion once it has been stuck this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = sexton_flags::duration, conflicts_with = "first")]
    older_than: Duration,

    /// Without an object: explain only objects with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "first")]
    selector: Option<Selector>,

    /// The format; script is the fixes for bash, with last resorts commented out
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Output,

    #[command(flatten)]
    source: SourceArgs,
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    let format = match args.output {
        Output::Text => Some(Format::Text),
        Output::Json => Some(Format::Json),
        Output::Yaml => Some(Format::Yaml),
        Output::Script => None,
    };
    let target = args.target.is_given().then(|| args.target.parse(&args.source)).transpose()?;
    let explainer = args.source.open(tasks).await?;
    if let Some(target) = target {
        let report = with_progress(&explainer, explainer.why(&target)).await?;
        match format {
            Some(format) => format.print(&report, |page| show_causes(&report, page))?,
            None => {
                let with_fixes = report.causes.iter().filter(|cause| !cause.fixes.is_empty());
                print(&script::of(
                    with_fixes.map(|cause| (subject(cause) + &cause.message, &*cause.fixes)),
                    &report.unreadable,
                ))?;
            }
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut options = Options::default();
    (options.namespace, options.older_than) = (args.source.cluster.namespace(), args.older_than);
    options.selector = args.selector.clone().unwrap_or_default();
    let summary = with_progress(&explainer, explainer.stuck(&options)).await?;
    match format {
        Some(format) => format.print(&summary, |page| show_findings(&summary, page))?,
        None => {
            let fixes = summary.findings.iter().map(|each| (title(each), &*each.fixes));
            let notice = younger_deletions_notice(summary.younger_deletions).map(|notice| format!("\n# {notice}\n"));
            print(&(script::of(fixes, &summary.unreadable) + &notice.unwrap_or_default()))?
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The object's name, if the cause's message goes on from it.
fn subject(cause: &Cause) -> String {
    use CauseKind::{Deleting, NotDeleting, Owner, Repeated};

    let object = cause.object.as_ref().filter(|_| matches!(cause.kind, Deleting | NotDeleting | Repeated | Owner));
    object.map(|object| format!("{object} ")).unwrap_or_default()
}

fn show_causes(report: &Report, page: &mut Page) {
    let indents = tree_indents(report.causes.iter().map(|cause| cause.depth));
    for (Indent { first_line, further_lines }, cause) in indents.iter().zip(&report.causes) {
        let style = if cause.fixes.is_empty() { PLAIN } else { ALARM };
        page.line(&[(FAINT, first_line), (STRONG, &subject(cause)), (style, &cause.message)]);
        show_fixes(&cause.fixes, further_lines, page);
    }
    warn_of_shell(report.causes.iter().any(|cause| !cause.fixes.is_empty()), page);
    page.unreadable(&report.unreadable);
}

fn title(Finding { objects, message, .. }: &Finding) -> String {
    format!("{} stuck: {message}", objects.len())
}

fn show_findings(summary: &Summary, page: &mut Page) {
    for finding in &summary.findings {
        page.heading(&title(finding));
        let names = Vec::from_iter(finding.objects.iter().take(MAX_OBJECTS).map(ToString::to_string)).join(", ");
        let rest = finding.objects.len().saturating_sub(MAX_OBJECTS);
        page.line(&[
            (PLAIN, &format!("  {names}")),
            (FAINT, &if rest > 0 { format!(" and {rest} more") } else { String::new() }),
        ]);
        finding.details.iter().for_each(|detail| page.line(&[(FAINT, "  - "), (PLAIN, detail)]));
        show_fixes(&finding.fixes, "", page);
    }
    warn_of_shell(summary.findings.iter().any(|finding| !finding.fixes.is_empty()), page);
    page.unreadable(&summary.unreadable);
    let qualifier = if summary.unreadable.is_empty() { "" } else { ", among what could be read" };
    page.heading(&format!("Stuck deletions: {}. Root causes: {}{qualifier}.", summary.stuck, summary.findings.len()));
    page.younger_deletions(summary.younger_deletions);
}

fn show_fixes(fixes: &[Fix], indent: &str, page: &mut Page) {
    let mut shown = 0;
    for similar in fixes.chunk_by(|a, b| a.effect == b.effect) {
        if shown >= MAX_FIXES {
            break;
        }
        let warning = if similar[0].last_resort { "Last resort: " } else { "" };
        page.line(&[(FAINT, indent), (PLAIN, "  "), (ALARM, warning), (PLAIN, &similar[0].effect), (PLAIN, ":")]);
        for fix in similar.iter().take(MAX_SIMILAR_FIXES) {
            page.line(&[(FAINT, indent), (COMMAND, &format!("    {}", fix.command))]);
            shown += 1;
        }
    }
    if shown < fixes.len() {
        page.line(&[
            (FAINT, indent),
            (FAINT, &format!("  … and {} more commands, which -o script writes", fixes.len() - shown)),
        ]);
    }
}

/// cmd does not know single quotes, so it would run whatever follows an `&` in an object's name.
fn warn_of_shell(has_fixes: bool, page: &mut Page) {
    if cfg!(windows) && has_fixes {
        page.heading("These commands are quoted for bash. Run them in WSL, and never in cmd or PowerShell.");
    }
}
