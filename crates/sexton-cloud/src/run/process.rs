//! The process of `run`: its start, its election and its end.

use std::cell::Cell;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sexton_flags::supervise;
use sexton_runtime::internal::shut_down;
use sexton_runtime::{Backoff, Caches, Client, Elector, Signals, StatusServer, Tasks};

use super::args::{Args, Config};
use super::{Controllers, Status};
use crate::cloud::{self, ErrorKind};
use crate::cluster::Cluster;
use crate::command::Program;

const START_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));

pub(crate) async fn run<P: Program>(args: Args<P>) -> Result<ExitCode> {
    args.logging.install();
    let supervised = async {
        let (config, mut signals) = (args.config()?, Signals::listen()?);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
        supervise(&mut signals, Process::start(&args, config), Process::work, Process::stop).await
    };
    args.logging.report(supervised.await)
}

struct Process<'a, P: Program> {
    args: &'a P::RunArgs,
    config: Config,
    cloud: P,
    client: Client,
    status: Arc<Status>,
    elector: Elector,
    watches: Tasks,
    server: Tasks,
    connections: Tasks,
    /// Why the controllers could not start.
    refusal: Cell<Option<anyhow::Error>>,
}

impl<'a, P: Program> Process<'a, P> {
    async fn start(args: &'a Args<P>, config: Config) -> Result<Self> {
        let [watches, server, connections] = std::array::from_fn(|_| Tasks::new());
        let (client, cloud) = (args.kube.client(&connections).await?, args.account.connect(Default::default()).await?);
        // Bound first, so that a process which cannot start never holds the Lease.
        let listen = |address| {
            StatusServer::bind(address).with_context(|| format!("cannot serve health and metrics on {address}"))
        };
        let status_server = config.http_address.map(listen).transpose()?;
        let elector = Elector::start(&client, args.election.election(P::PROFILE.program))?;
        let status = Arc::<Status>::default();
        if let Some(status_server) = status_server {
            tracing::info!(address = %status_server.address(), "serving health and metrics");
            let pages = status.pages(P::PROFILE.metrics, cloud.calls().clone(), client.clone(), elector.leadership());
            status_server.serve(&server, move |page| std::future::ready(pages(page)));
        }
        let refusal = Cell::default();
        Ok(Self { args: &args.cloud, config, cloud, client, status, elector, watches, server, connections, refusal })
    }

    /// Resolves only on a failure. The controllers run in this future and not in a task, so they have stopped before
    /// the Lease is released.
    async fn work(&self) {
        let groups = [&self.watches, &self.server, &self.connections].map(|group| Box::pin(group.failure()));
        tokio::select! {
            outcome = self.run_whenever_leading() => self.refusal.set(outcome.err()),
            _ = futures::future::select_all(groups) => {}
            _ = self.elector.failure() => {}
        }
    }

    async fn stop(self) -> Result<()> {
        let Self { watches, server, elector, connections, refusal, .. } = self;
        let stopped = shut_down(|deadline| watches.stop(deadline), &server, elector, &connections).await;
        refusal.take().map_or(stopped.map_err(Into::into), Err)
    }

    /// Returns only if the configuration is unusable.
    async fn run_whenever_leading(&self) -> Result<()> {
        let (Self { cloud, status, config, .. }, mut backoff) = (self, START_BACKOFF);
        let cluster = &loop {
            match Cluster::identify(Rc::new(self.client.clone()), P::PROFILE).await {
                Ok(cluster) => break cluster,
                Err(error) => tracing::warn!("{error:#}"),
            }
            tokio::time::sleep(backoff.delay()).await;
        };
        until_answered(async || cloud.check_cluster(cluster).await).await?;
        let planner = match config.services {
            true => Some(until_answered(async || cloud.planner(self.args).await).await?),
            false => None,
        };
        status.set_ready();
        let Config { volumes, sweeps, period, .. } = *config;
        let controllers = Controllers { cloud, cluster, status, planner: planner.as_ref(), volumes, sweeps, period };
        let caches = Caches::new(self.client.clone(), &self.watches, Duration::ZERO);
        let mut leadership = self.elector.leadership();
        loop {
            while leadership.held_until().is_none() {
                leadership.changed().await;
            }
            tracing::info!("starting the controllers");
            leadership.while_held(controllers.run(&caches)).await;
            status.clear_leader_state();
        }
    }
}

async fn until_answered<T>(ask: impl AsyncFn() -> cloud::Result<T>) -> cloud::Result<T> {
    let mut backoff = START_BACKOFF;
    loop {
        match ask().await {
            Err(error) if matches!(error.kind, ErrorKind::Throttled | ErrorKind::Unanswered) => {
                tracing::warn!("{error}")
            }
            outcome => return outcome,
        }
        tokio::time::sleep(backoff.delay()).await;
    }
}
