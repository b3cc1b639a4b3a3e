//! `sexton run`: the controllers, on a cluster that exists.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ArgAction;
use sexton_controllers::{Controllers, Options};
use sexton_runtime::{Connection, Signals};

use crate::{flags, logging, selection};

/// Run the controllers on a cluster, in place of kube-controller-manager's
#[derive(Debug, clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Args {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Which controllers run: `*` for all, NAME to add one, -NAME to leave one out
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "*", allow_hyphen_values = true, action = ArgAction::Set)]
    controllers: Vec<String>,

    /// Log what would be written, and write nothing
    #[arg(long, value_name = "BOOL", value_parser = flags::boolean, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    dry_run: bool,

    /// Not there yet
    #[arg(long, value_name = "BOOL", value_parser = flags::boolean, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    leader_elect: bool,

    /// Not there yet
    #[arg(long, value_name = "ADDRESS")]
    http_address: Option<String>,

    /// The most requests a second; 0 or less for no limit
    #[arg(long, value_name = "RATE", default_value_t = 0.0, allow_negative_numbers = true)]
    kube_api_qps: f64,

    /// How many requests may exceed --kube-api-qps at once
    #[arg(long, value_name = "COUNT", default_value_t = 30)]
    kube_api_burst: u32,

    /// The most requests that the garbage collector has in flight
    #[arg(long, value_name = "COUNT", default_value = "20", value_parser = flags::positive)]
    concurrent_gc_syncs: usize,

    /// How long an orphaning deletion waits while a kind that could hold dependents is unreadable
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration)]
    orphan_wait: Duration,

    #[command(flatten)]
    logging: logging::Args,
}

impl Args {
    fn options(&self) -> anyhow::Result<Options> {
        let mut options = Options::default();
        options.dry_run = self.dry_run;
        let settings = &mut options.settings;
        selection::apply(&self.controllers, settings)?;
        settings.qps = Some(self.kube_api_qps).filter(|qps| *qps > 0.0);
        settings.burst = self.kube_api_burst;
        settings.concurrent_gc_syncs = self.concurrent_gc_syncs;
        settings.orphan_wait = self.orphan_wait;
        if self.leader_elect || self.http_address.is_some() {
            tracing::warn!("--leader-elect and --http-address are not there yet, and have no effect");
        }
        Ok(options)
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.logging.install();
    let options = args.options()?;
    let mut signals = Signals::listen()?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), dry_run = args.dry_run, "starting");
    let controllers = tokio::select! {
        started = Controllers::start(Connection::infer(args.kubeconfig, args.context), options) => started?,
        _ = signals.next() => return Ok(ExitCode::SUCCESS),
    };
    // Stopping reports a task's death too.
    tokio::select! {
        _ = controllers.failure() => {}
        _ = signals.next() => tracing::info!("stopping"),
    }
    tokio::select! {
        stopped = controllers.stop() => Ok(stopped.map(|()| ExitCode::SUCCESS)?),
        second = signals.next() => Ok(ExitCode::from(128 + second)),
    }
}
