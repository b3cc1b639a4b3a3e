//! The `sexton` command line.

mod binaries;
mod election;
mod flags;
mod logging;
#[cfg(test)]
#[path = "../../sexton-core/tests/parsers/mangle.rs"]
mod mangle;
mod run;
mod selection;
mod up;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

/// Kubernetes lifecycle controllers: what should go, goes, and what should stay, stays
#[derive(Parser)]
#[command(version)]
enum Command {
    Run(Box<run::Args>),
    Up(Box<up::Args>),
    Binaries(binaries::Args),
}

fn main() -> ExitCode {
    execute(Command::parse()).unwrap_or_else(|error| {
        _ = writeln!(std::io::stderr(), "error: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    // One thread: the API server is the bottleneck, and each further thread costs memory.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Binaries(args) => binaries::run(args).await,
            Command::Run(args) => run::run(*args).await,
            Command::Up(args) => {
                logging::warnings_only();
                up::run(*args).await
            }
        }
    });
    // Every task has been joined. An auth provider's command that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
