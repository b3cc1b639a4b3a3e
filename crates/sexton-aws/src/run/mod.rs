//! `sexton-aws run`: the controllers' process.

mod args;
mod claims;
mod error;
mod nodes;
mod services;
mod status;
mod sweeper;
mod volumes;
mod watch;
mod work_queue;

use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use sexton_runtime::{Backoff, Caches, Client, Elector, Leadership, Signals, StatusServer, Tasks};
use tokio::time::Instant;

pub(crate) use self::args::Args;
use self::args::Config;
use self::error::ReconcileError;
use self::nodes::NodeCache;
use self::status::Status;
use crate::aws::{Cloud, ErrorKind, OwnerTags, Subnets};
use crate::cluster::{Cluster, EventType, Object};

/// As in `sexton run`: the time limit for shutdown, and the part of it that is kept for closing connections.
const STOP_TIMEOUT: Duration = Duration::from_millis(1500);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(250);

const START_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));

/// What the controllers share.
struct ControllerContext<'a> {
    cloud: &'a Cloud,
    cluster: &'a Cluster,
    caches: &'a Caches,
    status: &'a Status,
    /// The time between sweeps, and between resyncs of an unchanged Service.
    period: Duration,
    nodes: NodeCache,
}

impl ControllerContext<'_> {
    fn owner_tags(&self, owner_uid: &str) -> OwnerTags {
        OwnerTags::new(self.cloud.cluster(), &self.cluster.uid, owner_uid)
    }

    /// Records an Event for a failed reconcile. A conflict gets none: it only means that the object has changed.
    async fn record_error<K: Object>(&self, object: &K, reason: &str, error: &ReconcileError) {
        if error.is_in_use() {
            self.cluster.record_event(object, EventType::Normal, "Waiting", &error.to_string()).await;
        } else if !error.is_conflict() {
            self.cluster.record_event(object, EventType::Warning, reason, &error.to_string()).await;
        }
    }
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    args.logging.install();
    args.logging.report(run_until_stopped(&args).await)
}

async fn run_until_stopped(args: &Args) -> Result<ExitCode> {
    let (config, mut signals) = (args.config()?, Signals::listen()?);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let [watches, server, connections] = std::array::from_fn(|_| Tasks::new());
    let configure = async {
        anyhow::Ok((args.kube.client(&connections).await?, Cloud::from_environment(args.cluster_name.clone()).await?))
    };
    let (client, cloud) = tokio::select! {
        configured = configure => configured?,
        _ = signals.next() => return Ok(ExitCode::SUCCESS),
    };
    // Bound first, so that a process which cannot start never holds the Lease.
    let listen =
        |address| StatusServer::bind(address).with_context(|| format!("cannot serve health and metrics on {address}"));
    let status_server = config.http_address.map(listen).transpose()?;
    let elector = Elector::start(&client, args.election.election("sexton-aws"))?;
    let status = Arc::new(Status::new(cloud, client.clone(), elector.leadership()));
    if let Some(status_server) = status_server {
        tracing::info!(address = %status_server.address(), "serving health and metrics");
        let status = status.clone();
        status_server.serve(&server, move |page| std::future::ready(status.render(page)));
    }

    // The controllers run in this future and not in a task, so they have stopped before the Lease is released.
    let caches = Caches::new(client.clone(), &watches, Duration::ZERO);
    let outcome = tokio::select! {
        error = run_controllers(&config, &status, client, &caches, elector.leadership()) => Err(error),
        _ = futures::future::select_all([&watches, &server, &connections].map(|group| Box::pin(group.failure()))) => Ok(()),
        _ = elector.failure() => Ok(()),
        _ = signals.next() => Ok(()),
    };
    tracing::info!("stopping");
    let deadline = Instant::now() + STOP_TIMEOUT;
    let stop = async {
        let others = watches.stop(deadline).await.and(server.stop(deadline).await);
        others.and(elector.resign(deadline - CLOSE_TIMEOUT).await).and(connections.stop(deadline).await)
    };
    tokio::select! {
        stopped = stop => outcome.and(stopped.map_err(Into::into)).map(|()| ExitCode::SUCCESS),
        second = signals.next() => Ok(ExitCode::from(128 + second)),
    }
}

/// Runs the controllers whenever this process leads. Returns only if the configuration is unusable.
async fn run_controllers(
    config: &Config,
    status: &Status,
    client: Client,
    caches: &Caches,
    mut leadership: Leadership,
) -> anyhow::Error {
    let (cluster, subnets) = match prepare(config, status, client).await {
        Ok(prepared) => prepared,
        Err(error) => return error,
    };
    loop {
        while leadership.held_until().is_none() {
            leadership.changed().await;
        }
        let context = &ControllerContext {
            cloud: &status.cloud,
            cluster: &cluster,
            caches,
            status,
            period: config.period,
            nodes: NodeCache::new(),
        };
        let services = OptionFuture::from(subnets.as_ref().map(|subnets| services::run(context, subnets)));
        let claims = OptionFuture::from(config.volumes.then(|| claims::run(context)));
        let sweeper = OptionFuture::from(config.sweeps.then(|| sweeper::run(context)));
        let nodes = OptionFuture::from((subnets.is_some() || config.volumes).then(|| context.nodes.watch(caches)));
        tracing::info!("starting the controllers");
        while_leading(&mut leadership, Box::pin(async { _ = tokio::join!(services, claims, sweeper, nodes) })).await;
        status.clear_leader_state();
    }
}

/// Identifies the cluster and checks the subnets, retrying while either API does not answer.
async fn prepare(config: &Config, status: &Status, client: Client) -> Result<(Cluster, Option<Subnets>)> {
    let mut backoff = START_BACKOFF;
    let cluster = loop {
        match Cluster::identify(client.clone()).await {
            Ok(cluster) => break cluster,
            Err(error) => tracing::warn!("{error:#}"),
        }
        tokio::time::sleep(backoff.delay()).await;
    };
    let subnets = loop {
        let Some(ids) = &config.subnets else { break None };
        match status.cloud.subnets(ids).await {
            Err(error) if matches!(error.kind, ErrorKind::Throttled | ErrorKind::Unanswered) => {
                tracing::warn!("{error}")
            }
            outcome => break Some(outcome.context("cannot use --subnets")?),
        }
        tokio::time::sleep(backoff.delay()).await;
    };
    status.set_ready();
    Ok((cluster, subnets))
}

/// Drops `work` when the Lease expires. The Lease is checked before each poll, so a process that was frozen past the
/// expiry does no more work.
async fn while_leading(leadership: &mut Leadership, mut work: impl Future<Output = ()> + Unpin) {
    while let Some(until) = leadership.held_until() {
        let (view, mut expiry) = (leadership.clone(), pin!(tokio::time::sleep_until(until)));
        let guarded = std::future::poll_fn(|cx| {
            if expiry.as_mut().poll(cx).is_ready() || view.held_until().is_none() {
                return Poll::Ready(());
            }
            std::pin::Pin::new(&mut work).poll(cx)
        });
        tokio::select! {
            () = guarded => {}
            () = leadership.changed() => {}
        }
    }
}
