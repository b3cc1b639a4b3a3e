//! `sexton guard`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use sexton_core::{Policy, Rule};
use sexton_explain::guard::{Guard, Mode, Options};
use sexton_flags::supervise;
use sexton_flags::{self as flags, logging};
use sexton_runtime::{Connection, Signals};

use crate::clusters;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum ModeArg {
    Warn,
    Enforce,
}

/// Serve an admission webhook that warns of a deletion, or refuses it, for what its cascade would reach
#[derive(Debug, clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Args {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Whether a deletion that breaks a rule gets a warning, or is refused
    #[arg(long, value_enum, default_value = "warn")]
    mode: ModeArg,

    /// The rules beside protected, which is always in force: data-loss, stuck and partial
    #[arg(long, value_name = "RULES", value_delimiter = ',')]
    fail_on: Vec<Rule>,

    /// The most objects that one deletion may take
    #[arg(long, value_name = "COUNT")]
    max_deleted: Option<usize>,

    /// Apply only the rule protected to this user; * stands for any text (repeatable)
    #[arg(long, value_name = "USER")]
    exempt_user: Vec<String>,

    /// The same for the members of this group (repeatable)
    #[arg(long, value_name = "GROUP")]
    exempt_group: Vec<String>,

    /// Where to serve POST /validate: IP:PORT, or :PORT for every interface
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9443")]
    webhook_address: String,

    /// The webhook's certificate in PEM, which is read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert_file: PathBuf,

    /// Its key in PEM
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: PathBuf,

    /// Where to serve /healthz, /readyz and /metrics, or empty for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10273")]
    http_address: String,

    #[command(flatten)]
    logging: logging::Args,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.logging.install();
    args.logging.report(run_until_stopped(&args).await)
}

async fn run_until_stopped(args: &Args) -> anyhow::Result<ExitCode> {
    let address = flags::listen_address(&args.webhook_address)?.context("--webhook-address is empty")?;
    let mut options = Options::new(address, args.tls_cert_file.clone(), args.tls_private_key_file.clone());
    options.http_address = flags::listen_address(&args.http_address)?;
    options.mode = match args.mode {
        ModeArg::Warn => Mode::Warn,
        ModeArg::Enforce => Mode::Enforce,
    };
    options.policy = Policy::new(args.fail_on.iter().copied(), args.max_deleted);
    (options.exempt_users, options.exempt_groups) = (args.exempt_user.clone(), args.exempt_group.clone());
    clusters::raise_descriptor_limit();
    let connection = Connection::infer(args.kubeconfig.clone(), args.context.clone());
    supervise(&mut Signals::listen()?, Guard::start(connection, options), Guard::failure, Guard::stop).await
}
