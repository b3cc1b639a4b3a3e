//! The one task that owns a cluster's engine: watch → engine → request → reply → engine.

use std::hash::{BuildHasher, RandomState};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use sexton_core::internal::Record;
use sexton_core::{Engine, Failure, KindId, Report, Request};
use sexton_runtime::{Caches, Change, Client, ConnectionEpoch, Leadership};
use tokio::sync::{mpsc, oneshot, watch};

use crate::Options;
use crate::clock::{Clock, wall_clock};
use crate::execute::{Executor, RequestContext};
use crate::watches::Watches;

/// Changes that have already arrived are taken before anything is decided, up to this many at a time.
const CHANGES_PER_TURN: usize = 1024;

/// A handle through which other tasks get the engine's report.
#[derive(Clone)]
pub(crate) struct Reporter {
    queries: mpsc::Sender<oneshot::Sender<Report>>,
    started: watch::Receiver<bool>,
}

impl Reporter {
    /// `None` once the driver has ended.
    pub(crate) async fn report(&self) -> Option<Report> {
        let (reply, report) = oneshot::channel();
        self.queries.send(reply).await.ok()?;
        report.await.ok()
    }

    pub(crate) fn has_started(&self) -> bool {
        *self.started.borrow()
    }

    pub(crate) async fn started(&self) {
        _ = self.started.clone().wait_for(|started| *started).await;
    }
}

pub(crate) struct Driver {
    engine: Engine,
    watches: Watches,
    executor: Executor,
    leadership: Leadership,
    queries: mpsc::Receiver<oneshot::Sender<Report>>,
    started: watch::Sender<bool>,
}

impl Driver {
    pub(crate) fn new(caches: Caches, leadership: Leadership, options: &Options) -> (Self, Reporter) {
        let ((ask, queries), (started, has_started)) = (mpsc::channel(1), watch::channel(false));
        caches.client().batch_idle_events();
        let mut settings = options.settings.clone();
        settings.dry_run = options.dry_run;
        let engine = Engine::new(settings, RandomState::new().hash_one(()));
        let (executor, watches) = (Executor::new(caches.client().clone(), options), Watches::new(caches));
        (
            Self { engine, watches, executor, leadership, queries, started },
            Reporter { queries: ask, started: has_started },
        )
    }

    pub(crate) async fn run(self) {
        let Self { mut engine, mut watches, executor, mut leadership, mut queries, started } = self;
        let (clock, executor) = (Clock::start(), &executor);
        let (mut outage, mut restores) = (OutageLog::default(), 0);
        let mut in_flight = FuturesUnordered::new();
        let mut timer = std::pin::pin!(tokio::time::sleep_until(clock.instant(clock.now())));
        let mut epoch = executor.client.connection_epoch();
        loop {
            let (now, held_until) = (clock.now(), leadership.held_until());
            check_connection(&mut engine, &clock, &mut epoch, &executor.client);
            engine.set_wall_clock(now, wall_clock());
            engine.set_leading(now, held_until.is_some());
            while let Some((id, request)) = engine.poll_request(now) {
                let is_local = matches!(&request, Request::Write { resource, .. } if engine.is_local(resource));
                let context =
                    RequestContext { controller: engine.controller_of(id), held_until, epoch: epoch.clone(), is_local };
                in_flight.push(async move { (id, executor.execute(&request, &context).await) });
            }
            while let Some(command) = engine.poll_watch() {
                watches.apply(command, &mut engine);
            }
            if !*started.borrow() && engine.has_started() {
                tracing::info!(kinds = engine.report(now).kinds.len(), "watching");
                started.send_replace(true);
            }
            if std::mem::replace(&mut restores, engine.restores()) < restores {
                tracing::warn!("etcd may have been restored, so every kind is listed again");
            }
            outage.note(engine.outage());
            let deadline = engine.next_deadline(now).map(|deadline| clock.instant(deadline));
            if let Some(deadline) = deadline.filter(|deadline| *deadline != timer.deadline()) {
                timer.as_mut().reset(deadline);
            }
            tokio::select! {
                change = watches.next() => {
                    // The engine must learn of a lost connection before it sees a change from the next one.
                    check_connection(&mut engine, &clock, &mut epoch, &executor.client);
                    let arrived = std::iter::from_fn(|| watches.next().now_or_never()).take(CHANGES_PER_TURN);
                    std::iter::once(change).chain(arrived).for_each(|change| handle_change(&mut engine, &clock, change));
                }
                Some((id, reply)) = in_flight.next() => engine.handle_reply(clock.now(), id, reply),
                Some(reply) = queries.recv() => drop(reply.send(engine.report(clock.now()))),
                () = leadership.changed() => {}
                () = &mut timer, if deadline.is_some() => {}
            }
            // Nothing above yields while there is more to do, and the connections must get their turn.
            tokio::task::consume_budget().await;
        }
    }
}

fn check_connection(engine: &mut Engine, clock: &Clock, epoch: &mut ConnectionEpoch, client: &Client) {
    if !epoch.is_current() {
        *epoch = client.connection_epoch();
        engine.handle_connection_loss(clock.now());
    }
}

/// Logs an outage when it begins and when it ends, and not each request that fails in it.
#[derive(Default)]
struct OutageLog {
    is_down: bool,
}

impl OutageLog {
    fn note(&mut self, outage: Option<&Failure>) {
        match (std::mem::replace(&mut self.is_down, outage.is_some()), outage) {
            (false, Some(error)) => tracing::warn!(%error, "cannot use the API server, and will keep trying"),
            (true, None) => tracing::info!("the API server answers again"),
            _ => {}
        }
    }
}

fn handle_change(engine: &mut Engine, clock: &Clock, (kind, change): (KindId, Change<Record>)) {
    let now = clock.now();
    match change {
        Change::Listed(records) => engine.handle_listed_records(now, kind, records),
        Change::Applied(record) => engine.handle_applied_record(now, kind, record),
        Change::Deleted(record) => engine.handle_deleted(now, kind, &record.unpack()),
        Change::Failed(error) => engine.handle_watch_failure(now, kind, &error.to_failure()),
        Change::Interrupted(error) => engine.handle_watch_interrupted(now, kind, &error.to_failure()),
        Change::Resumed => engine.handle_watch_resumed(now, kind),
        Change::Bookmark(resource_version) => engine.handle_bookmark(kind, &resource_version),
        _ => {}
    }
}
