//! `sexton run`: the controllers, on a cluster that exists.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::ArgAction;
use sexton_controllers::{Controllers, Fleet, Options};
use sexton_core::Policy;
use sexton_flags::supervise;
use sexton_flags::{self as flags, election, logging};
use sexton_runtime::{Connection, Signals};

use crate::controller_flags::ControllerFlags;
use crate::{announce, clusters, selection};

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

    /// Which controllers run: `*` for the default ones, NAME to add one, -NAME to leave one out
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "*", allow_hyphen_values = true, action = ArgAction::Set)]
    controllers: Vec<String>,

    /// Change nothing: log what would be written, what admission would refuse, and what no other collector deletes
    #[arg(long, value_name = "BOOL", value_parser = flags::boolean, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    dry_run: bool,

    /// Have a dry run send its writes with dryRun=All, which needs the rights to write
    #[arg(long, value_name = "BOOL", value_parser = flags::boolean, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
    dry_run_checks_admission: bool,

    /// Hold a cascade that would delete more than this many objects, until someone releases or rescues it
    #[arg(long, value_name = "COUNT", value_parser = flags::positive)]
    max_deleted: Option<usize>,

    /// With data-loss, also hold a cascade that would destroy a volume's data. Protected objects are always kept
    #[arg(long, value_name = "RULES", value_delimiter = ',', value_parser = ["protected", "data-loss"], action = ArgAction::Set)]
    fail_on: Vec<String>,

    /// Have each controller act as kube-controller-manager's ServiceAccount for it, in kube-system
    #[arg(long, value_name = "BOOL", value_parser = flags::boolean, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    use_service_account_credentials: bool,

    /// Where to serve /healthz, /readyz and /metrics: IP:PORT, :PORT for every interface, or empty for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10270")]
    http_address: String,

    /// Quote the server's errors and name waiting objects in /readyz?verbose
    #[arg(long, default_value = "false", action = ArgAction::Set)]
    #[arg(value_name = "BOOL", value_parser = flags::boolean, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    http_show_names: bool,

    /// The most requests a second; 0 or less for no limit
    #[arg(long, value_name = "RATE", default_value = "0", value_parser = flags::rate, allow_negative_numbers = true)]
    kube_api_qps: f64,

    /// How many requests may exceed --kube-api-qps at once
    #[arg(long, value_name = "COUNT", default_value_t = 30)]
    kube_api_burst: u32,

    #[command(flatten)]
    controller_flags: ControllerFlags,

    #[command(flatten)]
    announce: announce::Args,

    #[command(flatten)]
    clusters: clusters::Args,

    #[command(flatten)]
    election: election::Args,

    #[command(flatten)]
    logging: logging::Args,
}

impl Args {
    pub(crate) fn has_many_clusters(&self) -> bool {
        self.clusters.sources().is_some()
    }

    fn options(&self) -> anyhow::Result<Options> {
        let mut options = Options::default();
        options.dry_run = self.dry_run;
        options.dry_run_skips_admission = !self.dry_run_checks_admission;
        options.use_service_account_credentials = self.use_service_account_credentials;
        options.election = self.election.election("sexton");
        options.http_address = flags::listen_address(&self.http_address)?;
        options.http_show_names = self.http_show_names;
        options.settings = self.controller_flags.0.clone();
        let settings = &mut options.settings;
        selection::apply(&self.controllers, settings)?;
        settings.qps = Some(self.kube_api_qps).filter(|qps| *qps > 0.0);
        settings.burst = self.kube_api_burst;
        settings.brake = Policy::new(self.fail_on.iter().flat_map(|rule| rule.parse()), self.max_deleted);
        Ok(options)
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.logging.install();
    args.logging.report(run_until_stopped(&args).await)
}

async fn run_until_stopped(args: &Args) -> anyhow::Result<ExitCode> {
    let options = args.options()?;
    let mut signals = Signals::listen()?;
    let mut connection = Connection::infer(args.kubeconfig.clone(), args.context.clone());
    tokio::select! {
        agreed = args.announce.start(&mut connection, args.clusters.sources(), args.dry_run) => agreed?,
        _ = signals.next() => return Ok(ExitCode::SUCCESS),
    }
    match args.clusters.sources() {
        None => {
            supervise(&mut signals, Controllers::start(connection, options), Controllers::failure, Controllers::stop)
                .await
        }
        Some(sources) => {
            clusters::raise_descriptor_limit();
            supervise(&mut signals, Fleet::start(connection, sources, options), Fleet::failure, Fleet::stop).await
        }
    }
}
