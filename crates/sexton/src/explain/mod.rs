//! `why`, `plan`, `tree` and `scan`: commands that only read.

mod drawing;
mod format;
mod plan;
mod progress;
mod reader;
mod report;
mod scan;
mod shell;
mod target;
mod tree;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use sexton_runtime::{Connection, Tasks, printable};

pub(crate) use self::format::print;
use self::reader::Reader;
use self::shell::Kubectl;

/// The exit code of a scan that could not tell.
const UNKNOWN: u8 = 2;

/// The connections have nothing to finish, so this is only a backstop.
const STOP_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Say why a deletion is stuck, or what keeps an object alive
    Why(why::Args),
    /// Say what a deletion would take with it
    Plan(plan::Args),
    /// Show an object's dependents or owners
    Tree(tree::Args),
    /// Look for bad references, stuck deletions and broken APIs; exit 0 if clean, 1 with findings, 2 if it cannot tell
    Scan(scan::Args),
}

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Cluster")]
struct Access {
    /// The namespace [default: the context's; for scan, all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Act as this user
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,

    /// Act as a member of this group (repeatable)
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,

    /// How long one request may take before its kind counts as unreadable; 0 for the API server's own limit
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = sexton_flags::duration)]
    request_timeout: Duration,
}

impl Access {
    async fn connect(&self, tasks: &Tasks) -> Result<Reader> {
        let connection = Connection::infer(self.kubeconfig.clone(), self.context.clone());
        let connection =
            self.user.iter().fold(connection, |each, user| each.impersonating(user.clone(), self.groups.clone()));
        Reader::connect(connection, tasks, self.request_timeout).await
    }

    /// So that a suggested command goes to the same cluster, as the same user.
    fn kubectl(&self) -> Kubectl {
        let kubeconfig = self.kubeconfig.iter().map(|path| format!("--kubeconfig={}", path.display()));
        let context = self.context.iter().map(|name| format!("--context={name}"));
        let user = self.user.iter().map(|name| format!("--as={name}"));
        let groups = self.groups.iter().map(|name| format!("--as-group={name}"));
        Kubectl::new(kubeconfig.chain(context).chain(user).chain(groups).collect())
    }
}

pub(crate) async fn run(command: Command) -> Result<ExitCode> {
    let tasks = Tasks::new();
    let outcome = match &command {
        Command::Why(args) => why::run(args, &tasks).await,
        Command::Plan(args) => plan::run(args, &tasks).await,
        Command::Tree(args) => tree::run(args, &tasks).await,
        Command::Scan(args) => scan::run(args, &tasks).await,
    };
    tasks.stop(tokio::time::Instant::now() + STOP_DEADLINE).await?;
    Ok(outcome.unwrap_or_else(|error| {
        format::note(&format!("error: {}\n", printable(&format!("{error:#}"))));
        if matches!(command, Command::Scan(_)) { ExitCode::from(UNKNOWN) } else { ExitCode::FAILURE }
    }))
}
