//! The `sexton-aws` command line.

mod aws;
mod cluster;
mod decide;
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
use crate::sweep::{Format, Removal};

/// Apart from 1 for failures and 2 for bad usage.
const LEAKS_FOUND: u8 = 3;

/// Load balancers, addresses and volumes for Kubernetes on AWS that cannot leak, and a sweeper for those that have
#[derive(Parser)]
#[command(version)]
enum Command {
    Run(Box<run::Args>),
    /// Find what any controller has leaked from a cluster that exists
    Sweep {
        #[command(flatten)]
        access: Access,
        /// Hold what is younger than this; 0s holds nothing
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = sexton_flags::duration)]
        min_age: Duration,
        #[command(flatten)]
        common: Common,
    },
    /// Find what a cluster that no longer exists has left behind
    Teardown(Common),
}

#[derive(Debug, clap::Args)]
struct Access {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Access {
    async fn client(&self, tasks: &Tasks) -> Result<Client> {
        Ok(Client::new(Connection::infer(self.kubeconfig.clone(), self.context.clone()), tasks).await?)
    }
}

#[derive(clap::Args)]
struct Common {
    /// The NAME in the tag kubernetes.io/cluster/NAME
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    cluster_name: String,

    /// Delete what has leaked, other than volumes. Without this, nothing is written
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
    let fits = (1..=100).contains(&text.len()) && text.chars().all(is_allowed);
    fits.then(|| text.into()).ok_or("expected up to 100 letters, digits and -_.:/@+=")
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
        Command::Sweep { access, min_age, common } => {
            let (cloud, connections) = (common.begin().await?, Tasks::new());
            let cluster = Cluster::identify(access.client(&connections).await?).await?;
            common.finish(&cloud, Some(&cluster), sweep::of_cluster(&cloud, &cluster, min_age).await?).await
        }
        Command::Teardown(common) => {
            let cloud = common.begin().await?;
            common.finish(&cloud, None, sweep::of_remains(&cloud, common.delete).await?).await
        }
    }
}

impl Common {
    async fn begin(&self) -> Result<Cloud> {
        // Each deletion is logged as it happens, so that a run which is interrupted still leaves a record.
        sexton_flags::logging::plain();
        Cloud::from_environment(self.cluster_name.clone()).await
    }

    async fn finish(&self, cloud: &Cloud, cluster: Option<&Cluster>, mut findings: Vec<Finding>) -> Result<ExitCode> {
        if self.delete {
            Removal { cloud, cluster, volumes: self.delete_volumes, patience: self.retry_for }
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
