//! `sexton-aws run`: the controllers' process.

mod args;
mod claims;
mod nodes;
mod queue;
mod services;
mod status;
mod sweeper;
mod volumes;
mod watch;

use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result};
use sexton_runtime::{Backoff, Caches, Client, Elector, Leadership, Signals, StatusServer, Tasks};
use tokio::time::Instant;

pub(crate) use self::args::Args;
use self::args::Plan;
use self::nodes::Nodes;
use self::status::Board;
use crate::aws::{self, Cause, Cloud, Stamp, Subnets};
use crate::cluster::Cluster;

/// As for `sexton run`: all of shutdown, and the part of it that releasing the Lease cannot take.
const STOP_DEADLINE: Duration = Duration::from_millis(1500);
const CLOSING_TIME: Duration = Duration::from_millis(250);

const START_RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));

/// What the controllers share.
struct Shared<'a> {
    cloud: &'a Cloud,
    cluster: &'a Cluster,
    caches: &'a Caches,
    board: &'a Board,
    /// Of the sweep, and of the look at each Service that nothing has changed.
    period: Duration,
    nodes: Nodes,
}

impl Shared<'_> {
    fn stamp(&self, owner_uid: &str) -> Stamp {
        Stamp::new(self.cloud.cluster(), &self.cluster.uid, owner_uid)
    }
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    args.logging.install();
    args.logging.report(run_until_stopped(&args).await)
}

async fn run_until_stopped(args: &Args) -> Result<ExitCode> {
    let (plan, mut signals) = (args.plan()?, Signals::listen()?);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let [watches, server, connections] = std::array::from_fn(|_| Tasks::new());
    let configure = async {
        anyhow::Ok((args.access.client(&connections).await?, Cloud::from_environment(args.cluster_name.clone()).await?))
    };
    let (client, cloud) = tokio::select! {
        configured = configure => configured?,
        _ = signals.next() => return Ok(ExitCode::SUCCESS),
    };
    // Bound first, so that a process which cannot start never holds the Lease.
    let listen =
        |address| StatusServer::bind(address).with_context(|| format!("cannot serve health and metrics on {address}"));
    let status_server = plan.http_address.map(listen).transpose()?;
    let elector = Elector::start(&client, args.election.election("sexton-aws"))?;
    let board = Arc::new(Board::new(cloud, client.clone(), elector.leadership()));
    if let Some(status_server) = status_server {
        tracing::info!(address = %status_server.address(), "serving health and metrics");
        let board = board.clone();
        status_server.serve(&server, move |page| std::future::ready(board.render(page)));
    }

    // The work is this future and no task, so it has ended before the Lease is released.
    let caches = Caches::new(client.clone(), &watches, Duration::ZERO);
    let outcome = tokio::select! {
        error = work(&plan, &board, client, &caches, elector.leadership()) => Err(error),
        _ = futures::future::select_all([&watches, &server, &connections].map(|group| Box::pin(group.failure()))) => Ok(()),
        _ = elector.failure() => Ok(()),
        _ = signals.next() => Ok(()),
    };
    tracing::info!("stopping");
    let deadline = Instant::now() + STOP_DEADLINE;
    let stop = async {
        let others = watches.stop(deadline).await.and(server.stop(deadline).await);
        others.and(elector.resign(deadline - CLOSING_TIME).await).and(connections.stop(deadline).await)
    };
    tokio::select! {
        stopped = stop => outcome.and(stopped.map_err(Into::into)).map(|()| ExitCode::SUCCESS),
        second = signals.next() => Ok(ExitCode::from(128 + second)),
    }
}

/// Ends only if the configuration is unusable.
async fn work(
    plan: &Plan,
    board: &Board,
    client: Client,
    caches: &Caches,
    mut leadership: Leadership,
) -> anyhow::Error {
    let (cluster, subnets) = match prepare(plan, board, client).await {
        Ok(prepared) => prepared,
        Err(error) => return error,
    };
    loop {
        while leadership.held_until().is_none() {
            leadership.changed().await;
        }
        let shared =
            &Shared { cloud: &board.cloud, cluster: &cluster, caches, board, period: plan.period, nodes: Nodes::new() };
        let services =
            futures::future::OptionFuture::from(subnets.as_ref().map(|subnets| services::run(shared, subnets)));
        let claims = futures::future::OptionFuture::from(plan.volumes.then(|| claims::run(shared)));
        let sweeper = futures::future::OptionFuture::from(plan.sweeps.then(|| sweeper::run(shared)));
        let nodes = futures::future::OptionFuture::from(
            (subnets.is_some() || plan.volumes).then(|| shared.nodes.follow(caches)),
        );
        tracing::info!("working");
        while_leading(&mut leadership, Box::pin(async { _ = tokio::join!(services, claims, sweeper, nodes) })).await;
        board.forget_work();
    }
}

/// Waits out a cluster or a cloud that does not answer.
async fn prepare(plan: &Plan, board: &Board, client: Client) -> Result<(Cluster, Option<Subnets>)> {
    let mut backoff = START_RETRY;
    let cluster = loop {
        match Cluster::identify(client.clone()).await {
            Ok(cluster) => break cluster,
            Err(error) => tracing::warn!("{error:#}"),
        }
        tokio::time::sleep(backoff.delay()).await;
    };
    let subnets = loop {
        let Some((internal, public)) = plan.subnets.clone() else { break None };
        match board.cloud.subnets(internal, public).await {
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(aws::Error { cause: Cause::Throttled | Cause::Unanswered, .. })
                ) =>
            {
                tracing::warn!("{error:#}");
            }
            outcome => break Some(outcome.context("cannot use --subnets")?),
        }
        tokio::time::sleep(backoff.delay()).await;
    };
    board.set_ready();
    Ok((cluster, subnets))
}

/// Drops `work` when the Lease lapses. The clock is read before each of its steps, so it takes none after a freeze.
async fn while_leading(leadership: &mut Leadership, mut work: impl Future<Output = ()> + Unpin) {
    while let Some(until) = leadership.held_until() {
        let (view, mut lapse) = (leadership.clone(), pin!(tokio::time::sleep_until(until)));
        let guarded = std::future::poll_fn(|cx| {
            if lapse.as_mut().poll(cx).is_ready() || view.held_until().is_none() {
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
