//! The `sexton` command line.

mod announce;
#[cfg(unix)]
mod binaries;
mod clusters;
mod controller_flags;
mod explain;
mod guard;
mod help;
mod monitor;
mod run;
mod selection;
#[cfg(unix)]
mod testing;
#[cfg(windows)]
mod unsupported;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

#[cfg(unix)]
use crate::testing::{envtest, up};
#[cfg(windows)]
use crate::{unsupported as binaries, unsupported as envtest, unsupported as up};

/// What the main thread has on Linux and macOS, and so what the tests run with. Windows gives it 1 MiB.
const STACK_BYTES: usize = 8 << 20;

/// Kubernetes lifecycle controllers: what should go, goes, and what should stay, stays
#[derive(Parser)]
#[command(version, after_help = help::MAIN)]
enum Command {
    #[command(after_help = help::RUN)]
    Run(Box<run::Args>),
    #[command(after_help = help::UP)]
    Up(Box<up::Args>),
    #[command(after_help = help::ENVTEST)]
    Envtest(Box<envtest::Args>),
    #[command(after_help = help::BINARIES)]
    Binaries(binaries::Args),
    #[command(flatten)]
    Explain(Box<explain::Command>),
    #[command(after_help = help::MONITOR)]
    Monitor(Box<monitor::Args>),
    #[command(after_help = help::GUARD)]
    Guard(Box<guard::Args>),
    /// Print the completions for a shell
    #[command(after_help = help::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    if !cfg!(windows) {
        return parse_and_execute();
    }
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(parse_and_execute);
    thread.expect("a new process can start a thread").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn parse_and_execute() -> ExitCode {
    execute(Command::parse()).unwrap_or_else(|error| {
        _ = writeln!(std::io::stderr(), "error: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    // The API server is the bottleneck, and each thread costs memory. But one cluster must not hold up another.
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let has_many_clusters = match &command {
        Command::Run(args) => args.has_many_clusters(),
        Command::Monitor(args) => args.clusters.sources().is_some(),
        _ => false,
    };
    if has_many_clusters {
        builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8)));
    }
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Binaries(args) => binaries::run(args).await,
            Command::Run(args) => run::run(*args).await,
            Command::Guard(args) => guard::run(*args).await,
            Command::Monitor(args) => monitor::run(*args).await,
            Command::Explain(command) => explain::run(*command).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "sexton", &mut script);
                explain::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
            }
            Command::Up(args) => {
                sexton_flags::logging::warnings_only();
                up::run(*args).await
            }
            Command::Envtest(args) => {
                sexton_flags::logging::warnings_only();
                envtest::run(*args).await
            }
        }
    });
    // Every task has been joined. An auth provider's command that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_has_examples_that_parse() {
        let mut commands = vec![Command::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().unwrap_or_else(|| panic!("{command} has no examples")).to_string();
            let examples =
                help.lines().filter(|line| !line.contains('#')).filter_map(|line| line.split_once("sexton "));
            let parsed = examples.map(|(_, arguments)| {
                let words = std::iter::once("sexton").chain(arguments.trim_end_matches(')').split(' '));
                Command::try_parse_from(words).unwrap_or_else(|error| panic!("{arguments}: {error}"))
            });
            assert!(parsed.count() > 0, "{command}");
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
