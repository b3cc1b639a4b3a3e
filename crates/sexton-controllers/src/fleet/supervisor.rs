//! Starts a member for each cluster that this replica is given, and joins it when the cluster is taken away.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sexton_runtime::{Shards, TaskError, printable};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;
use tracing::Instrument;

use super::pages::Pages;
use super::{Listing, Origin, member};
use crate::{CLOSING_TIME, Options};

pub(super) struct Supervisor {
    pub(super) shards: Shards,
    /// Their names cannot collide: only a Secret's has a slash.
    pub(super) listings: [watch::Receiver<Listing>; 2],
    pub(super) pages: Arc<Pages>,
    pub(super) options: Options,
    pub(super) breaks: watch::Sender<Option<TaskError>>,
}

impl Supervisor {
    pub(super) async fn run(self, mut stop: oneshot::Receiver<(Instant, oneshot::Sender<Result<(), TaskError>>)>) {
        let Self { mut shards, listings: [mut files, mut secrets], pages, options, breaks } = self;
        let (pages, options) = (&*pages, &options);
        // A member ends when its sender is dropped.
        let (mut origins, mut members) = (BTreeMap::<String, watch::Sender<Origin>>::new(), FuturesUnordered::new());
        let mut has_changed = true;
        let (deadline, done) = loop {
            if std::mem::take(&mut has_changed) {
                let listings = [files.borrow_and_update(), secrets.borrow_and_update()];
                let listed: BTreeMap<&String, &Origin> =
                    listings.iter().flat_map(|listing| listing.iter().flatten()).collect();
                origins.retain(|name, _| listed.contains_key(name));
                for (name, origin) in listed {
                    let sender = origins.entry(name.clone()).or_insert_with(|| watch::Sender::new(origin.clone()));
                    sender.send_if_modified(|known| std::mem::replace(known, origin.clone()) != *origin);
                }
                // Replicas must agree on the clusters, so half a list is not offered. Alone, nothing need wait.
                let is_whole = listings.iter().all(|listing| listing.is_some());
                if is_whole || options.election.is_none() {
                    shards.offer(origins.keys().cloned().collect());
                }
                pages.set_known(is_whole.then_some(origins.len()));
            }
            tokio::select! {
                Ok(()) = files.changed() => has_changed = true,
                Ok(()) = secrets.changed() => has_changed = true,
                share = shards.next(), if breaks.borrow().is_none() => match share {
                    Ok(share) => members.extend(origins.get(share.key()).map(|origin| {
                        let span = tracing::error_span!("in", cluster = %printable(share.key()));
                        member::run(share, origin.subscribe(), pages, options).instrument(span)
                    })),
                    Err(error) => drop(breaks.send_replace(Some(error))),
                },
                // A task that would not stop may still write, so this process must not go on as a replica.
                Some(outcome) = members.next() => drop(outcome.map_err(|error| breaks.send_replace(Some(error)))),
                order = &mut stop => match order {
                    Ok(order) => break order,
                    Err(_) => return,
                },
            }
        };
        origins.clear();
        let stopped = members.fold(Ok(()), |all, one| std::future::ready(all.and(one))).await;
        let outcome = breaks.borrow().clone().map_or(stopped, Err);
        // While a worker may still write, the Lease is left to expire.
        _ = done.send(if outcome.is_ok() { shards.resign(deadline - CLOSING_TIME).await } else { outcome });
    }
}
