//! `why`, `plan`, `tree`, `scan` and `snapshot`: the flags and the output of `sexton-explain`'s questions.

mod args;
mod drawing;
mod output;
mod plan;
mod plan_page;
mod progress;
mod scan;
mod script;
mod snapshot;
mod tree;
mod why;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use sexton_explain::Error;
use sexton_runtime::{Tasks, printable};

pub(crate) use self::output::print;
use crate::help;

/// The connections have nothing to finish, so this is only a backstop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Say why a deletion is stuck, or what keeps an object alive; without an object, explain all that is stuck
    #[command(after_help = help::WHY)]
    Why(why::Args),
    /// Say what a deletion would take with it, and what it would break
    #[command(after_help = help::PLAN)]
    Plan(plan::Args),
    /// Show an object's dependents or owners
    #[command(after_help = help::TREE)]
    Tree(tree::Args),
    /// Look for bad references, stuck deletions and broken APIs; exit 0 if clean, 1 with findings, 2 if it cannot tell
    #[command(after_help = help::SCAN)]
    Scan(scan::Args),
    /// Save what why, plan, tree and scan read, so that they can use it without the cluster
    #[command(after_help = help::SNAPSHOT)]
    Snapshot(snapshot::Args),
}

pub(crate) async fn run(command: Command) -> Result<ExitCode> {
    let tasks = Tasks::new();
    let outcome = match &command {
        Command::Why(args) => why::run(args, &tasks).await,
        Command::Plan(args) => plan::run(args, &tasks).await,
        Command::Tree(args) => tree::run(args, &tasks).await,
        Command::Scan(args) => scan::run(args, &tasks).await,
        Command::Snapshot(args) => snapshot::run(args, &tasks).await,
    };
    tasks.stop(tokio::time::Instant::now() + SHUTDOWN_TIMEOUT).await?;
    Ok(outcome.unwrap_or_else(|error| {
        let hint =
            if matches!(error.downcast_ref(), Some(Error::Ambiguous { .. })) { "; choose one with -n" } else { "" };
        output::note(&format!("error: {}{hint}\n", printable(&format!("{error:#}"))));
        if matches!(command, Command::Scan(_)) { ExitCode::from(scan::CANNOT_TELL) } else { ExitCode::FAILURE }
    }))
}
