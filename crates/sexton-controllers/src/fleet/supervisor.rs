//! Starts a member for each cluster that this replica is given, and joins it when the cluster is taken away.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sexton_runtime::internal::DISCONNECT_TIMEOUT;
use sexton_runtime::{Shards, TaskError, printable};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;
use tracing::Instrument;

use super::status::FleetStatus;
use super::{KubeconfigSource, Listing, member};
use crate::Options;

pub(super) struct StopRequest {
    pub(super) deadline: Instant,
    /// Gets the outcome, once every member has stopped.
    pub(super) done: oneshot::Sender<Result<(), TaskError>>,
}

pub(super) struct Supervisor {
    pub(super) shards: Shards,
    /// Their names cannot collide: only a Secret's has a slash.
    pub(super) listings: [watch::Receiver<Listing>; 2],
    pub(super) status: Arc<FleetStatus>,
    pub(super) options: Options,
    pub(super) fatal_error: watch::Sender<Option<TaskError>>,
}

impl Supervisor {
    pub(super) async fn run(self, mut stop: oneshot::Receiver<StopRequest>) {
        let Self { mut shards, listings: [mut files, mut secrets], status, options, fatal_error } = self;
        let (status, options) = (&*status, &options);
        // A member ends when its sender is dropped.
        let (mut sources, mut members) =
            (BTreeMap::<String, watch::Sender<KubeconfigSource>>::new(), FuturesUnordered::new());
        let mut has_changed = true;
        let StopRequest { deadline, done } = loop {
            if std::mem::take(&mut has_changed) {
                let listings = [files.borrow_and_update(), secrets.borrow_and_update()];
                let listed: BTreeMap<&String, &KubeconfigSource> =
                    listings.iter().flat_map(|listing| listing.iter().flatten()).collect();
                sources.retain(|name, _| listed.contains_key(name));
                for (name, source) in listed {
                    let sender = sources.entry(name.clone()).or_insert_with(|| watch::Sender::new(source.clone()));
                    sender.send_if_modified(|known| std::mem::replace(known, source.clone()) != *source);
                }
                // Replicas must agree on the clusters, so they wait for every source. A lone process need not.
                let is_complete = listings.iter().all(|listing| listing.is_some());
                if is_complete || options.election.is_none() {
                    shards.offer(sources.keys().cloned().collect());
                }
                status.set_known(is_complete.then_some(sources.len()));
            }
            tokio::select! {
                Ok(()) = files.changed() => has_changed = true,
                Ok(()) = secrets.changed() => has_changed = true,
                share = shards.next(), if fatal_error.borrow().is_none() => match share {
                    Ok(share) => members.extend(sources.get(share.key()).map(|source| {
                        let span = tracing::error_span!("in", cluster = %printable(share.key()));
                        member::run(share, source.subscribe(), status, options).instrument(span)
                    })),
                    Err(error) => drop(fatal_error.send_replace(Some(error))),
                },
                // A task that would not stop may still write, so this process must not go on as a replica.
                Some(outcome) = members.next() => drop(outcome.map_err(|error| fatal_error.send_replace(Some(error)))),
                request = &mut stop => match request {
                    Ok(request) => break request,
                    Err(_) => return,
                },
            }
        };
        sources.clear();
        let stopped = members.fold(Ok(()), |all, one| std::future::ready(all.and(one))).await;
        let outcome = fatal_error.borrow().clone().map_or(stopped, Err);
        // While a worker may still write, the Lease is left to expire.
        _ = done.send(if outcome.is_ok() { shards.resign(deadline - DISCONNECT_TIMEOUT).await } else { outcome });
    }
}
