//! `sexton why`: follows a deletion to what holds it up.

mod admission;
mod apis;
mod cause;
mod holders;
mod pods;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use sexton_runtime::Tasks;

pub(super) use self::apis::broken_apis;
use self::cause::{Cause, Lead, Role};
use super::Access;
use super::format::{Format, Page, Style, age, branches};
use super::reader::Reader;
use super::report::{Identity, Unreadable, overdue, show_unreadable};
use super::shell::Kubectl;
use super::target::Target;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,

    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    access: Access,
}

/// A tree in depth-first order. It is flat, because a chain can be deeper than a reader's call stack.
#[derive(Serialize)]
struct Report {
    target: Identity,
    deleting: bool,
    causes: Vec<Row>,
    unreadable: Vec<Unreadable>,
}

#[derive(Serialize)]
struct Row {
    depth: usize,
    #[serde(flatten)]
    cause: Cause,
}

/// What each step of the search needs.
struct Search<'a> {
    reader: &'a mut Reader,
    kubectl: &'a Kubectl,
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    args.target.parts()?;
    let mut reader = args.access.connect(tasks).await?;
    let target = args.target.find(&mut reader, &args.access).await?;
    let mut search = Search { reader: &mut reader, kubectl: &args.access.kubectl() };

    let (mut causes, mut seen) = (Vec::new(), BTreeSet::new());
    let mut stack = vec![(0, Lead::Object(target.clone(), Role::Target))];
    while let Some((depth, lead)) = stack.pop() {
        let (cause, below) = match lead {
            Lead::Cause(cause, below) => (cause, below),
            Lead::Object(item, _) if !seen.insert(item.order()) => {
                (Cause::new("Repeated", "is shown above").about(&item), Vec::new())
            }
            Lead::Object(item, role) => match overdue(&item) {
                Some(time) => {
                    let message = if time.is_zero() {
                        "is being deleted".into()
                    } else {
                        format!("has been deleting for {}", age(time))
                    };
                    (Cause::new("Deleting", message).about(&item).stuck_for(time), search.holders(&item, time).await)
                }
                None => {
                    (Cause::new("NotDeleting", "is not being deleted").about(&item), search.keepers(&item, role).await)
                }
            },
        };
        causes.push(Row { depth, cause });
        stack.extend(below.into_iter().rev().map(|lead| (depth + 1, lead)));
    }
    let report = Report {
        target: (&target).into(),
        deleting: target.object.deleted_at.is_some(),
        causes,
        unreadable: reader.unreadable(),
    };
    args.output.emit(&report, |page| report.show(page)).map(|()| ExitCode::SUCCESS)
}

impl Report {
    fn show(&self, page: &mut Page) {
        let depths: Vec<usize> = self.causes.iter().map(|row| row.depth).collect();
        for ((branch, under), Row { cause, .. }) in branches(&depths).iter().zip(&self.causes) {
            let about_object = matches!(cause.cause, "Deleting" | "NotDeleting" | "Repeated" | "Owner");
            let object =
                cause.object.as_ref().filter(|_| about_object).map(|object| format!("{object} ")).unwrap_or_default();
            let style = if cause.fixes.is_empty() { Style::Plain } else { Style::Alarm };
            page.line(&[(Style::Faint, branch), (Style::Strong, &object), (style, &cause.message)]);
            for fix in &cause.fixes {
                let lead = if fix.last_resort { "Last resort: " } else { "" };
                page.line(&[
                    (Style::Faint, under),
                    (Style::Plain, "  "),
                    (Style::Alarm, lead),
                    (Style::Plain, &fix.effect),
                    (Style::Plain, ":"),
                ]);
                page.line(&[(Style::Faint, under), (Style::Command, &format!("    {}", fix.command))]);
            }
        }
        show_unreadable(page, &self.unreadable);
    }
}
