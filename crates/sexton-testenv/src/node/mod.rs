//! A simulated node: the scheduler, the kubelet and the volume binder, without containers or disks.
//!
//! The submodules decide, as pure functions of the cached objects. This file watches, waits and sends.

mod behaviour;
mod pod;
mod pod_status;
mod registration;
mod step;
mod storage;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::Value;
use sexton_runtime::internal::{ObjectKey, Requeue, Trigger, WorkQueue};
use sexton_runtime::{Backoff, Cache, Caches, Call, Change, Client, RequestError, printable};
use tokio::time::Instant;

pub(crate) use self::registration::{NAME, check_registered};
use self::step::{Kind, Step, World, Write};
use crate::json::{Json, name, namespace, text, uid};

const WORKERS: usize = 8;
const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(10));
/// What waits for another object is woken by its change. This only keeps it in the queue.
const RESYNC_PERIOD: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub(crate) struct Options {
    /// Whether it also ends the deletion of pods that are bound to other nodes.
    pub(crate) finishes_other_pods: bool,
}

struct Node {
    client: Client,
    /// In the order of [`Kind::ALL`].
    caches: [Cache<Value>; 5],
    options: Options,
    addresses: AtomicU32,
}

/// The uid and the stage of a pod that takes its time, and when that stage began.
type Timer = Option<((String, &'static str), Instant)>;

pub(crate) async fn run(caches: Caches, options: Options) {
    let (client, caches) = (caches.client().clone(), Kind::ALL.map(|kind| caches.watch::<Json>(kind.collection())));
    let node = Node { client, caches, options, addresses: AtomicU32::new(0) };
    let changes = Kind::ALL.map(|kind| node.cache(kind).changes().map(move |change| (kind, change)));
    let triggers = stream::select_all(changes).flat_map(|(kind, change)| stream::iter(node.triggers(kind, change)));
    let reconcile = async |key: &str, object: Option<ObjectKey>, timer: &mut Timer| {
        let kind = Kind::ALL.into_iter().find(|kind| key.split('/').next() == Some(kind.plural()));
        match kind.zip(object) {
            Some((kind, object)) => node.reconcile(kind, &object, timer).await,
            None => Requeue::Never,
        }
    };
    WorkQueue::new(WORKERS, RETRY, RETRY).run(triggers, |_| {}, reconcile).await;
}

fn trigger(kind: Kind, namespace: &str, name: &str) -> Trigger {
    let key = format!("{}/{namespace}/{name}", kind.plural());
    Trigger::Object {
        key,
        object: Some(ObjectKey { namespace: namespace.into(), name: name.into() }),
        is_managed: true,
    }
}

impl Node {
    fn cache(&self, kind: Kind) -> &Cache<Value> {
        &self.caches[kind as usize]
    }

    fn triggers(&self, kind: Kind, change: Change<Value>) -> Vec<Trigger> {
        let own = |kind, object: &Value| trigger(kind, namespace(object), name(object));
        let object = match change {
            Change::Applied(object) | Change::Deleted(object) => object,
            Change::Listed(_) => {
                let all =
                    Kind::ALL.into_iter().flat_map(|kind| self.all(kind).into_iter().map(move |each| own(kind, &each)));
                return all.chain([trigger(Kind::Node, "", NAME)]).collect();
            }
            _ => return Vec::new(),
        };
        let mut triggers = vec![own(kind, &object)];
        match kind {
            Kind::Pod => {
                triggers.extend(pod::claims(&object).map(|claim| trigger(Kind::Claim, namespace(&object), &claim)))
            }
            Kind::Claim => {
                triggers.extend([trigger(Kind::Volume, "", text(&object["spec"]["volumeName"])), Trigger::All])
            }
            Kind::Volume | Kind::Class | Kind::Node => triggers.push(Trigger::All),
        }
        triggers
    }

    async fn reconcile(&self, kind: Kind, key: &ObjectKey, timer: &mut Timer) -> Requeue {
        // Each list triggers every object again.
        if self.caches.iter().any(|cache| cache.state() == sexton_runtime::SyncState::Listing) {
            return Requeue::Never;
        }
        let (object, now) = (self.get(kind, &key.namespace, &key.name), jiff::Timestamp::now());
        let step = match (kind, object.as_deref()) {
            (Kind::Node, node) if key.name == NAME => registration::next(node, now),
            (Kind::Pod, Some(pod)) => pod::next(pod, self, self.options, now),
            (Kind::Claim, Some(claim)) => storage::next_for_claim(claim, self),
            (Kind::Volume, Some(volume)) => storage::next_for_volume(volume, self),
            _ => Step::Done,
        };
        let (write, then) = match step {
            Step::Done => return Requeue::Never,
            Step::Blocked(None) => return Requeue::After(RESYNC_PERIOD),
            Step::Blocked(Some(write)) => (write, Requeue::After(RESYNC_PERIOD)),
            Step::Now(write) => (write, Requeue::Never),
            Step::After { stage, delay, write } => {
                let stage = (object.as_deref().map(uid).unwrap_or_default().to_owned(), stage);
                let began =
                    timer.take().filter(|(current, _)| *current == stage).map_or_else(Instant::now, |timer| timer.1);
                // It outlasts a write that fails.
                *timer = Some((stage, began));
                if let Some(left) = delay.checked_sub(began.elapsed()).filter(|left| !left.is_zero()) {
                    return Requeue::After(left.min(RESYNC_PERIOD));
                }
                (write, Requeue::Never)
            }
            Step::IfClaimIsGone { namespace, name, uid, write } => {
                match self.claim_is_gone(&namespace, &name, &uid).await {
                    Ok(true) => (write, Requeue::Never),
                    Ok(false) | Err(_) => return Requeue::Poll,
                }
            }
        };
        match self.send(&write).await {
            // If the write changed another object, this one's turn comes again with that change.
            Ok(()) if kind == Kind::Claim => Requeue::After(RESYNC_PERIOD),
            Ok(()) => {
                *timer = None;
                then
            }
            // The cache is behind.
            Err(error) if matches!(error.code(), Some(404 | 409)) => Requeue::Poll,
            Err(error) => {
                tracing::warn!(path = %printable(&write.path), %error, "the simulated node cannot write");
                Requeue::Failed
            }
        }
    }

    async fn claim_is_gone(&self, namespace: &str, name: &str, expected: &str) -> Result<bool, RequestError> {
        let claims = Kind::Claim.collection();
        match self.client.send(Call::new("GET", claims.path(namespace, name))).await {
            Ok(body) => Ok(serde_json::from_slice(&body).is_ok_and(|claim: Value| uid(&claim) != expected)),
            Err(error) if error.proves_absent_from(&claims, name) => Ok(true),
            Err(error) => Err(error),
        }
    }

    async fn send(&self, Write { method, path, body }: &Write) -> Result<(), RequestError> {
        let content_type = if *method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        self.client.send(Call::new(method, path).body(content_type, body.to_string())).await.map(drop)
    }
}

impl World for Node {
    fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Value>> {
        self.cache(kind).get(namespace, name)
    }

    fn all(&self, kind: Kind) -> Vec<Arc<Value>> {
        self.cache(kind).all()
    }

    fn next_address(&self) -> u32 {
        self.addresses.fetch_add(1, Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests;
