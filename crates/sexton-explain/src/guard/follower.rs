//! Keeps a graph of the cluster current, on the same watches as the controllers have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{AbortHandle, BoxStream, SelectAll};
use sexton_core::explain::Graph;
use sexton_core::internal::{Packer, Record};
use sexton_core::{Catalog, Resource, Shape};
use sexton_runtime::{Cache, Caches, Change, Discovery, Served};
use tokio::sync::Notify;

use crate::kinds::{API_SERVICES, CRDS, PVS};
use crate::report::KindNames;
use crate::source::{Live, Source};

/// Discovery trails a new CRD by a moment, so it is read at growing intervals after one, up to the longest.
const FIRST_DISCOVERY_DELAY: Duration = Duration::from_millis(50);
const MAX_DISCOVERY_DELAY: Duration = Duration::from_secs(15);

/// After a failure, it is read again within this.
const MAX_OUTAGE_DELAY: Duration = Duration::from_secs(2);

/// What the guard knows of the cluster.
pub(super) struct View {
    pub(super) graph: Graph,
    pub(super) names: Arc<KindNames>,
    /// Whether each kind has been listed once, or has failed to be.
    pub(super) is_ready: bool,
    /// Whether discovery answered when it was last read.
    pub(super) is_up: bool,
    /// The kinds whose first list is under way, and those whose watch has failed.
    pub(super) listing: BTreeSet<String>,
    pub(super) failing: BTreeSet<String>,
    pub(super) has_unavailable_apis: bool,
}

#[derive(Clone)]
pub(super) struct SharedView(Arc<Mutex<View>>);

impl SharedView {
    pub(super) fn new() -> Self {
        let (names, is_ready, is_up, listing, failing, has_unavailable_apis) = Default::default();
        Self(Arc::new(Mutex::new(View {
            graph: Graph::new(Catalog::default()),
            names,
            is_ready,
            is_up,
            listing,
            failing,
            has_unavailable_apis,
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, View> {
        // A panic stops the guard anyway.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Follower {
    caches: Caches,
    packer: Packer,
    view: SharedView,
    /// By `plural.group`.
    open: BTreeMap<String, (Cache<Record>, AbortHandle)>,
    changes: SelectAll<BoxStream<'static, (Arc<Resource>, Change<Record>)>>,
}

pub(super) async fn run(caches: Caches, view: SharedView) {
    let (discovery, definitions_changed) = (Discovery::new(caches.client().clone()), Notify::new());
    let readings = futures::stream::unfold(Duration::ZERO, async |delay| {
        let was_woken = tokio::time::timeout(delay, definitions_changed.notified()).await.is_ok();
        if was_woken {
            tokio::time::sleep(FIRST_DISCOVERY_DELAY).await;
        }
        let served = discovery.read().await;
        let longest = if served.is_ok() { MAX_DISCOVERY_DELAY } else { MAX_OUTAGE_DELAY };
        Some((
            served,
            if was_woken { FIRST_DISCOVERY_DELAY } else { (delay * 2).clamp(FIRST_DISCOVERY_DELAY, longest) },
        ))
    });
    let (mut readings, mut follower) = (
        readings.boxed(),
        Follower { caches, packer: Packer::default(), view, open: BTreeMap::new(), changes: SelectAll::new() },
    );
    loop {
        tokio::select! {
            Some(served) = readings.next() => {
                let was_up = std::mem::replace(&mut follower.view.lock().is_up, served.is_ok());
                match served {
                    Ok(served) => follower.choose_watches(&served),
                    Err(error) if was_up || follower.open.is_empty() => tracing::warn!(%error, "cannot read discovery"),
                    Err(_) => {}
                }
            }
            Some((resource, change)) = follower.changes.next() => {
                if CRDS.is(&resource) || API_SERVICES.is(&resource) {
                    definitions_changed.notify_one();
                }
                follower.apply(&resource, change);
                // A burst of events must not keep a review waiting.
                tokio::task::coop::consume_budget().await;
            }
        }
    }
}

impl Follower {
    fn choose_watches(&mut self, served: &Served) {
        let source = Live::new(self.caches.client().clone(), Duration::MAX, served);
        let (mut view, mut earlier) = (self.view.lock(), std::mem::take(&mut self.open));
        view.graph.set_catalog(source.catalog().clone());
        (view.names, view.has_unavailable_apis) =
            (Arc::new(KindNames::new(source.catalog())), !source.catalog().stale.is_empty());
        for resource in
            source.served_kinds().iter().filter(|kind| kind.is_collectable()).map(|kind| kind.resource.clone())
        {
            let (name, shape) = (resource.to_string(), if PVS.is(&resource) { Shape::Volume } else { Shape::Metadata });
            let cache = sexton_controllers::watch(&self.caches, &self.packer, &resource, shape);
            let same = earlier
                .get(&name)
                .is_some_and(|(running, _)| *running == cache)
                .then(|| earlier.remove(&name))
                .flatten();
            let watch = same.unwrap_or_else(|| {
                let (changes, abort) = futures::stream::abortable(cache.changes());
                self.changes.push(changes.map(move |change| (resource.clone(), change)).boxed());
                view.listing.insert(name.clone());
                (cache, abort)
            });
            self.open.insert(name, watch);
        }
        earlier.values().for_each(|(_, abort)| abort.abort());
        view.listing.retain(|kind| self.open.contains_key(kind));
        view.failing.retain(|kind| self.open.contains_key(kind));
        view.is_ready |= view.listing.is_empty();
    }

    fn apply(&self, resource: &Resource, change: Change<Record>) {
        let mut view = self.view.lock();
        match change {
            Change::Applied(record) => return view.graph.insert_record(resource, record),
            Change::Deleted(record) => return view.graph.remove(resource, &record.unpack()),
            Change::Listed(records) => {
                view.graph.replace(resource, records);
                view.failing.remove(&resource.to_string());
            }
            Change::Failed(error) if view.failing.insert(resource.to_string()) => {
                tracing::warn!(kind = %resource, %error, "cannot watch")
            }
            _ => {}
        }
        view.listing.remove(&resource.to_string());
        view.is_ready |= view.listing.is_empty();
    }
}
