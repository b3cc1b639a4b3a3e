//! `sexton monitor`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use sexton_explain::monitor::{Ignore, Monitor, Options};
use sexton_flags::supervise;
use sexton_flags::{self as flags, logging};
use sexton_runtime::{Connection, Signals};

use crate::clusters;

/// Watch clusters, and export stuck deletions and other findings as metrics; it changes nothing
#[derive(Debug, clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Args {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// The label `cluster` of its metrics; a fleet's clusters have their own names
    #[arg(long, value_name = "NAME", default_value = "local")]
    cluster_name: String,

    /// Count a deletion once it has been stuck this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration)]
    older_than: Duration,

    /// Do not count what fits all parts of KEY=PATTERN,...; the keys are namespace, kind, name, cause, finalizer and problem (repeatable)
    #[arg(long, value_name = "RULE")]
    ignore: Vec<Ignore>,

    /// The most series of one metric for one cluster; the smallest are merged into one
    #[arg(long, value_name = "COUNT", default_value = "500")]
    max_series: NonZeroUsize,

    /// Where to serve /healthz, /readyz and /metrics: IP:PORT, or :PORT for every interface
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10272", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    http_address: String,

    #[command(flatten)]
    pub(crate) clusters: clusters::Args,

    #[command(flatten)]
    logging: logging::Args,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.logging.install();
    args.logging.report(run_until_stopped(&args).await)
}

async fn run_until_stopped(args: &Args) -> anyhow::Result<ExitCode> {
    let mut options = Options::default();
    options.sources = args.clusters.sources().inspect(|_| clusters::raise_descriptor_limit());
    options.cluster_name = args.cluster_name.clone();
    options.older_than = args.older_than;
    options.ignore = args.ignore.clone();
    options.max_series = args.max_series.get();
    options.http_address = flags::listen_address(&args.http_address)?;
    let connection = Connection::infer(args.kubeconfig.clone(), args.context.clone());
    supervise(&mut Signals::listen()?, Monitor::start(connection, options), Monitor::failure, Monitor::stop).await
}
