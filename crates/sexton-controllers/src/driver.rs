//! The one task that owns a cluster's engine: watch → engine → request → reply → engine.

use std::hash::{BuildHasher, RandomState};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use sexton_core::{Engine, KindId, Object};
use sexton_runtime::{Caches, Change, Client};
use tokio::sync::watch;

use crate::Options;
use crate::clock::Clock;
use crate::execute::{Executor, failure};
use crate::watches::Watches;

/// Changes that have already arrived are taken before anything is decided, up to this many at a time.
const CHANGES_PER_TURN: usize = 1024;

pub(crate) struct Driver {
    engine: Engine,
    clock: Clock,
    watches: Watches,
    executor: Executor,
    started: watch::Sender<bool>,
}

impl Driver {
    pub(crate) fn new(client: Client, caches: Caches, options: Options) -> Self {
        Self {
            engine: Engine::new(options.settings, RandomState::new().hash_one(())),
            clock: Clock::start(),
            watches: Watches::new(caches),
            executor: Executor::new(client, options.dry_run),
            started: watch::Sender::new(false),
        }
    }

    pub(crate) fn started(&self) -> watch::Receiver<bool> {
        self.started.subscribe()
    }

    pub(crate) async fn run(self) {
        let Self { mut engine, clock, mut watches, executor, started } = self;
        let executor = &executor;
        let mut in_flight = FuturesUnordered::new();
        let mut alarm = std::pin::pin!(tokio::time::sleep_until(clock.instant(clock.now())));
        engine.set_leading(clock.now(), true);
        loop {
            let now = clock.now();
            while let Some((id, request)) = engine.poll_request(now) {
                in_flight.push(async move { (id, executor.execute(&request).await) });
            }
            while let Some(command) = engine.poll_watch() {
                watches.obey(command);
            }
            if !*started.borrow() && engine.has_started() {
                tracing::info!(kinds = engine.report(now).kinds.len(), "watching");
                started.send_replace(true);
            }
            let deadline = engine.next_deadline(now).map(|deadline| clock.instant(deadline));
            if let Some(deadline) = deadline.filter(|deadline| *deadline != alarm.deadline()) {
                alarm.as_mut().reset(deadline);
            }
            tokio::select! {
                change = watches.next() => {
                    let arrived = std::iter::from_fn(|| watches.next().now_or_never()).take(CHANGES_PER_TURN);
                    std::iter::once(change).chain(arrived).for_each(|change| feed(&mut engine, &clock, change));
                }
                Some((id, reply)) = in_flight.next() => engine.handle_reply(clock.now(), id, reply),
                () = &mut alarm, if deadline.is_some() => {}
            }
            // Nothing above yields while there is more to do, and the connections must get their turn.
            tokio::task::consume_budget().await;
        }
    }
}

fn feed(engine: &mut Engine, clock: &Clock, (kind, change): (KindId, Change<Object>)) {
    let now = clock.now();
    match change {
        Change::Listed(objects) => engine.handle_listed(now, kind, objects),
        Change::Applied(object) => engine.handle_applied(now, kind, object),
        Change::Deleted(object) => engine.handle_deleted(now, kind, &object),
        Change::Failed(error) => engine.handle_watch_failure(now, kind, &failure(&error)),
        _ => {}
    }
}
