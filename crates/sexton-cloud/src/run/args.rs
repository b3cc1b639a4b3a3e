//! The flags of `run`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ArgAction;
use sexton_flags::{Selection, election, logging};

use crate::command::{AccountArgs, KubeArgs, Program};

/// Each controller's name, and its short alias.
const CONTROLLERS: [[&str; 2]; 3] =
    [["service-lb-controller", "service"], ["volume-controller", "volume"], ["sweep-controller", "sweep"]];

/// Run the controllers that create and delete load balancers for Services and volumes for claims
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Args<P: Program> {
    #[command(flatten)]
    pub(super) kube: KubeArgs,

    #[command(flatten)]
    pub(super) account: AccountArgs<P>,

    #[command(flatten)]
    pub(super) cloud: P::RunArgs,

    /// Which of service, volume and sweep run: `*` for all, NAME to add one, -NAME to leave one out
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "*", allow_hyphen_values = true, action = ArgAction::Set)]
    controllers: Vec<String>,

    /// The time between sweeps, and between resyncs of an unchanged Service
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = sexton_flags::duration)]
    sweep_period: Duration,

    /// Where to serve /healthz, /readyz and /metrics: IP:PORT, :PORT for every interface, or empty for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10271")]
    http_address: String,

    #[command(flatten)]
    pub(super) election: election::Args,

    #[command(flatten)]
    pub(super) logging: logging::Args,
}

/// The validated flags.
pub(super) struct Config {
    pub(super) services: bool,
    pub(super) volumes: bool,
    pub(super) sweeps: bool,
    pub(super) period: Duration,
    pub(super) http_address: Option<SocketAddr>,
}

impl<P: Program> Args<P> {
    pub(super) fn config(&self) -> Result<Config> {
        let (selection, choices) = (Selection::new(&self.controllers), "choose from service, volume and sweep");
        if let Some((name, _)) = selection.named().find(|(name, _)| !CONTROLLERS.as_flattened().contains(name)) {
            bail!("--controllers: unknown controller {name:?}; {choices}");
        }
        let [services, volumes, sweeps] = CONTROLLERS.map(|names| selection.includes(&names, true));
        ensure!(services || volumes || sweeps, "--controllers leaves nothing to run; {choices}");
        if services && let Err(error) = P::check_service_args(&self.cloud) {
            bail!("{error}; or pass --controllers=*,-service");
        }
        ensure!(!self.sweep_period.is_zero(), "--sweep-period must be above zero; or pass --controllers=*,-sweep");
        Ok(Config {
            services,
            volumes,
            sweeps,
            period: self.sweep_period,
            http_address: sexton_flags::listen_address(&self.http_address)?,
        })
    }
}
