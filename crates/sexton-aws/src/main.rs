//! The `sexton-aws` command line.

mod aws;
mod cluster;
mod decide;
mod help;
mod run;
mod sweep;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use sexton_runtime::{Client, Connection, Tasks};

use crate::aws::Cloud;
use crate::cluster::Cluster;
use crate::decide::verdict::{Finding, Verdict};
use crate::sweep::{Deleter, Format};

/// The exit status under `--fail-on-leak`. 1 means a failure, and 2 bad usage.
const LEAKS_FOUND: u8 = 3;

/// Load balancers, addresses and volumes for Kubernetes on AWS that cannot leak, and a sweeper for those that have
#[derive(Parser)]
#[command(version, after_help = help::MAIN)]
enum Command {
    #[command(after_help = help::RUN)]
    Run(Box<run::Args>),
    /// Find the resources that any controller has leaked from a running cluster
    #[command(after_help = help::SWEEP)]
    Sweep {
        #[command(flatten)]
        kube: KubeArgs,
        /// Keep resources that are younger than this; 0s turns the check off
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = sexton_flags::duration)]
        min_age: Duration,
        #[command(flatten)]
        args: SweepArgs,
    },
    /// Find the resources that a deleted cluster has left behind
    #[command(after_help = help::TEARDOWN)]
    Teardown(SweepArgs),
}

#[derive(Debug, clap::Args)]
struct KubeArgs {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl KubeArgs {
    async fn client(&self, tasks: &Tasks) -> Result<Client> {
        Ok(Client::new(Connection::infer(self.kubeconfig.clone(), self.context.clone()), tasks).await?)
    }
}

// The flags that `sweep` and `teardown` share. clap would show a doc comment in their help.
#[derive(clap::Args)]
struct SweepArgs {
    /// The NAME in the tag kubernetes.io/cluster/NAME
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    cluster_name: String,

    /// Delete leaked resources other than volumes. Without this, nothing is written
    #[arg(long)]
    delete: bool,

    /// With --delete, also delete volumes. A retained volume whose PersistentVolume was removed can look leaked
    #[arg(long)]
    delete_volumes: bool,

    /// How long to try again while AWS says that a resource is in use
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = sexton_flags::duration)]
    retry_for: Duration,

    /// Exit with status 3 if a leak remains
    #[arg(long)]
    fail_on_leak: bool,

    /// The format of the report
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t = Format::Text)]
    output: Format,
}

/// EC2's filters would take `*` and `?` for wildcards.
fn cluster_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_.:/@+=".contains(character);
    let is_valid = (1..=100).contains(&text.len()) && text.chars().all(is_allowed);
    is_valid.then(|| text.into()).ok_or("expected up to 100 letters, digits and -_.:/@+=")
}

fn main() -> ExitCode {
    let command = Command::parse();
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

async fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(*args).await,
        Command::Sweep { kube, min_age, args } => {
            let (cloud, connections) = (args.connect().await?, Tasks::new());
            let cluster = Cluster::identify(kube.client(&connections).await?).await?;
            args.delete_and_report(&cloud, Some(&cluster), sweep::find_all(&cloud, &cluster, min_age).await?).await
        }
        Command::Teardown(args) => {
            let cloud = args.connect().await?;
            args.delete_and_report(&cloud, None, sweep::find_for_teardown(&cloud, args.delete).await?).await
        }
    }
}

impl SweepArgs {
    async fn connect(&self) -> Result<Cloud> {
        // Each deletion is logged as it happens, so that a run which is interrupted still leaves a record.
        sexton_flags::logging::plain();
        Cloud::from_environment(self.cluster_name.clone()).await
    }

    async fn delete_and_report(
        &self,
        cloud: &Cloud,
        cluster: Option<&Cluster>,
        mut findings: Vec<Finding>,
    ) -> Result<ExitCode> {
        if self.delete {
            Deleter { cloud, cluster, delete_volumes: self.delete_volumes, retry_for: self.retry_for }
                .apply(&mut findings)
                .await;
        }
        sweep::print(&findings, self.output)?;
        let count = |verdict| findings.iter().filter(|finding| finding.verdict == verdict).count();
        match count(Verdict::Failed) {
            0 if self.fail_on_leak && count(Verdict::Leaked) > 0 => Ok(ExitCode::from(LEAKS_FOUND)),
            0 => Ok(ExitCode::SUCCESS),
            failed => anyhow::bail!("{failed} of the resources failed; it is safe to run this again"),
        }
    }
}
