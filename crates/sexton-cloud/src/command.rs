//! The command line that every cloud's program has.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use sexton_runtime::{Client, Connection, Tasks};

use crate::cloud::{self, Provisioner};
use crate::cluster::Cluster;
use crate::decide::verdict::Verdict;
use crate::run;
use crate::sweep::{self, Deleter, Format, Survey};

/// The exit status under `--fail-on-leak`. 1 means a failure, and 2 bad usage.
const LEAKS_FOUND: u8 = 3;

/// What `--help` says of one program. Each command's examples follow its flags.
pub struct Help {
    pub about: &'static str,
    pub cluster_name: &'static str,
    pub examples: &'static str,
    pub run_examples: &'static str,
    pub sweep_examples: &'static str,
    pub teardown_examples: &'static str,
}

/// For a program that adds no flags to a command.
#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct NoArgs {}

/// A cloud, as a program.
#[expect(async_fn_in_trait, reason = "each program runs on one thread, so no future has to be Send")]
pub trait Program: Provisioner + Sized + 'static {
    const HELP: Help;

    /// Its own flags: for every command, for `sweep` and `teardown`, and for `run`.
    type ConnectArgs: clap::Args;
    type SweepArgs: clap::Args + Default;
    type RunArgs: clap::Args;

    /// Reads the credentials and the configuration.
    async fn connect(cluster_name: &str, args: &Self::ConnectArgs, sweep: Self::SweepArgs) -> Result<Self>;

    /// Fails if the flags are not enough for the Service controller.
    fn check_service_args(args: &Self::RunArgs) -> Result<()>;

    /// Fails unless `run` may work on this cluster with these credentials. It is tried again after a transient error.
    async fn check_cluster(&self, _: &Cluster) -> cloud::Result<()> {
        Ok(())
    }

    /// Checks the networks that the flags name. It is tried again after a transient error.
    async fn planner(&self, args: &Self::RunArgs) -> cloud::Result<Self::Planner>;
}

#[derive(clap::Parser)]
#[command(name = P::PROFILE.program, version, about = P::HELP.about, after_help = P::HELP.examples)]
enum Command<P: Program> {
    #[command(after_help = P::HELP.run_examples)]
    Run(Box<run::Args<P>>),
    /// Find the resources that any controller has leaked from a running cluster
    #[command(after_help = P::HELP.sweep_examples)]
    Sweep {
        #[command(flatten)]
        kube: KubeArgs,
        /// Keep resources that are younger than this; 0s turns the check off
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = sexton_flags::duration)]
        min_age: Duration,
        #[command(flatten)]
        args: SweepArgs<P>,
    },
    /// Find the resources that a deleted cluster has left behind
    #[command(after_help = P::HELP.teardown_examples)]
    Teardown(SweepArgs<P>),
}

// clap would show a doc comment in the help of each command that has these.
#[derive(clap::Args)]
pub(crate) struct AccountArgs<P: Program> {
    #[arg(long, value_name = "NAME", value_parser = cluster_name, help = P::HELP.cluster_name)]
    cluster_name: String,

    #[command(flatten)]
    cloud: P::ConnectArgs,
}

impl<P: Program> AccountArgs<P> {
    pub(crate) async fn connect(&self, sweep: P::SweepArgs) -> Result<P> {
        P::connect(&self.cluster_name, &self.cloud, sweep).await
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct KubeArgs {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl KubeArgs {
    pub(crate) async fn client(&self, tasks: &Tasks) -> Result<Client> {
        Ok(Client::new(Connection::infer(self.kubeconfig.clone(), self.context.clone()), tasks).await?)
    }
}

// The flags that `sweep` and `teardown` share.
#[derive(clap::Args)]
#[group(skip)]
struct SweepArgs<P: Program> {
    #[command(flatten)]
    account: AccountArgs<P>,

    /// Delete leaked resources other than volumes. Without this, nothing is written
    #[arg(long)]
    delete: bool,

    /// With --delete, also delete volumes. A retained volume whose PersistentVolume was removed can look leaked
    #[arg(long)]
    delete_volumes: bool,

    #[command(flatten)]
    cloud: P::SweepArgs,

    /// How long to try again while the cloud says that a resource is in use
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = sexton_flags::duration)]
    retry_for: Duration,

    /// Exit with status 3 if a leak remains
    #[arg(long)]
    fail_on_leak: bool,

    /// The format of the report
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t = Format::Text)]
    output: Format,
}

/// A cloud's filters may take `*` and `?` for wildcards, and a comma for a separator.
pub fn cluster_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_.:/@+=".contains(character);
    let is_valid = (1..=100).contains(&text.len()) && text.chars().all(is_allowed);
    is_valid.then(|| text.into()).ok_or("expected up to 100 letters, digits and -_.:/@+=")
}

pub fn main<P: Program>() -> ExitCode {
    let command = Command::<P>::parse();
    let outcome = tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| {
        let outcome = runtime.block_on(Box::pin(execute(command)));
        // A credential command that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| Err(error.into())).unwrap_or_else(|error| {
        _ = writeln!(std::io::stderr(), "error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn execute<P: Program>(command: Command<P>) -> Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(*args).await,
        Command::Sweep { kube, min_age, mut args } => {
            let (cloud, connections) = (args.connect().await?, Tasks::new());
            let cluster = Cluster::identify(Rc::new(kube.client(&connections).await?), P::PROFILE).await?;
            args.delete_and_report(&cloud, Some(&cluster), sweep::find_all(&cloud, &cluster, min_age).await?).await
        }
        Command::Teardown(mut args) => {
            let cloud = args.connect().await?;
            let survey = sweep::find_for_teardown(&cloud, &args.account.cluster_name, args.delete).await?;
            args.delete_and_report(&cloud, None, survey).await
        }
    }
}

impl<P: Program> SweepArgs<P> {
    async fn connect(&mut self) -> Result<P> {
        sexton_flags::logging::plain();
        self.account.connect(std::mem::take(&mut self.cloud)).await
    }

    async fn delete_and_report(&self, cloud: &P, cluster: Option<&Cluster>, mut survey: Survey) -> Result<ExitCode> {
        if self.delete {
            let deleter = Deleter { cloud, cluster, delete_volumes: self.delete_volumes, retry_for: self.retry_for };
            deleter.apply(&mut survey).await;
        }
        sweep::print(&survey.findings, self.output)?;
        let count = |verdict| survey.findings.iter().filter(|finding| finding.verdict == verdict).count();
        match count(Verdict::Failed) {
            0 if self.fail_on_leak && count(Verdict::Leaked) > 0 => Ok(ExitCode::from(LEAKS_FOUND)),
            0 => Ok(ExitCode::SUCCESS),
            failed => anyhow::bail!("{failed} of the resources failed; it is safe to run this again"),
        }
    }
}

/// Fails with the first example in the program's help that does not parse. Each program's tests call this.
pub fn check_examples<P: Program>() -> Result<()> {
    let (root, start) = (Command::<P>::command(), format!("  {} ", P::PROFILE.program));
    for command in root.get_subcommands().chain([&root]) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        anyhow::ensure!(help.contains(&start), "{} has no examples", command.get_name());
        for example in help.lines().filter(|line| line.starts_with(&start)) {
            let parsed = root.clone().try_get_matches_from(example.split_whitespace());
            parsed.map_err(|error| anyhow::anyhow!("{example}: {error}"))?;
        }
    }
    Ok(())
}
