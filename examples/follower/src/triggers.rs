//! Turns the changes in a Follow's caches into reconciliations of that Follow.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use futures::stream::{AbortHandle, BoxStream, SelectAll};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::reflector::ObjectRef;
use sexton_runtime::Cache;
use tokio::sync::mpsc;

use crate::Follow;

type Trigger = BoxStream<'static, ObjectRef<Follow>>;

/// Dropping it ends its stream, and so lets go of its watch.
struct Subscription {
    cache: Cache<ConfigMap>,
    stream: AbortHandle,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.stream.abort();
    }
}

pub(crate) struct Triggers {
    new_streams: mpsc::UnboundedSender<Trigger>,
    /// By Follow and by cluster.
    subscriptions: Mutex<HashMap<ObjectRef<Follow>, BTreeMap<String, Subscription>>>,
}

impl Triggers {
    /// Also gives the stream to hand to the `Controller`.
    pub(crate) fn new() -> (Self, impl Stream<Item = ObjectRef<Follow>> + Send) {
        let ((new_streams, mut arrivals), mut streams) = (mpsc::unbounded_channel::<Trigger>(), SelectAll::new());
        let merged = futures::stream::poll_fn(move |cx| {
            while let std::task::Poll::Ready(Some(stream)) = arrivals.poll_recv(cx) {
                streams.push(stream);
            }
            match streams.poll_next_unpin(cx) {
                std::task::Poll::Ready(None) => std::task::Poll::Pending,
                polled => polled,
            }
        });
        (Self { new_streams, subscriptions: Mutex::default() }, merged)
    }

    /// Makes these the caches that trigger `follow`. A new stream starts with a list, so only new caches get one.
    pub(crate) fn set(&self, follow: ObjectRef<Follow>, caches: BTreeMap<String, Cache<ConfigMap>>) {
        let mut all = self.subscriptions.lock().unwrap();
        let own = all.entry(follow.clone()).or_default();
        own.retain(|cluster, subscription| caches.get(cluster) == Some(&subscription.cache));
        for (cluster, cache) in caches {
            own.entry(cluster).or_insert_with(|| {
                let ((changes, stream), follow) = (futures::stream::abortable(cache.changes()), follow.clone());
                _ = self.new_streams.send(changes.map(move |_| follow.clone()).boxed());
                Subscription { cache, stream }
            });
        }
    }

    pub(crate) fn retain(&self, exists: impl Fn(&ObjectRef<Follow>) -> bool) {
        self.subscriptions.lock().unwrap().retain(|follow, _| exists(follow));
    }
}
