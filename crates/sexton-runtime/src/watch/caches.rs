//! Starting, sharing and stopping the watches of one cluster.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::Resource;
use kube::core::{DynamicObject, PartialObjectMeta};
use serde::de::DeserializeOwned;

use super::cache::Cache;
use super::reflector::{Reflector, ReflectorContext};
use super::shared::{SharedWatch, SyncState};
use super::store::Store;
use super::view::{Decoder, FullObject, View};
use crate::client::Client;
use crate::collection::Collection;
use crate::sync::lock;
use crate::tasks::{Spawner, Tasks};

/// Requests with equal keys share a watch.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct WatchKey {
    collection: Collection,
    view: ViewId,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum ViewId {
    Type(TypeId),
    Name(String),
}

pub(crate) struct WatchRegistry {
    context: Arc<ReflectorContext>,
    spawner: Spawner,
    /// How long a watch outlives its last handle.
    linger: Duration,
    /// Handing a watch out and removing it both take this lock, so a watch that gets a new handle is never removed.
    watches: Mutex<BTreeMap<WatchKey, Arc<dyn Any + Send + Sync>>>,
}

/// The watches of one cluster. Clones share them.
///
/// Equal requests get handles to one watch. When its last handle has been gone for `linger`, the watch stops and
/// its records are freed; with the last watch, the client's connections close.
#[derive(Clone)]
pub struct Caches(pub(crate) Arc<WatchRegistry>);

impl Caches {
    /// The watches belong to `tasks`, and end when it stops.
    pub fn new(client: Client, tasks: &Tasks, linger: Duration) -> Self {
        Self::start(client, tasks, linger, false)
    }

    /// Watches that do not list again after a broken connection, but wait for their one reader to say whether they
    /// may resume. That reader must rule out a restore of etcd, after which a resumed watch stays silent.
    #[doc(hidden)]
    pub fn supervised(client: Client, tasks: &Tasks) -> Self {
        Self::start(client, tasks, Duration::ZERO, true)
    }

    fn start(client: Client, tasks: &Tasks, linger: Duration, is_supervised: bool) -> Self {
        let context = Arc::new(ReflectorContext::new(client, is_supervised));
        Self(Arc::new(WatchRegistry { context, spawner: tasks.spawner(), linger, watches: Mutex::default() }))
    }

    /// For requests other than watches.
    pub fn client(&self) -> &Client {
        &self.0.context.client
    }

    /// Whole objects of a type, in every namespace.
    pub fn typed<K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static>(&self) -> Cache<K> {
        self.objects(Collection::of::<K>(&()))
    }

    /// Whole objects of a type, where the collection has a namespace or a selector.
    pub fn objects<K: Resource + DeserializeOwned + Send + Sync + 'static>(&self, collection: Collection) -> Cache<K> {
        self.watch::<FullObject<K, false>>(collection)
    }

    /// Whole objects of a kind that has no type.
    pub fn dynamic(&self, collection: Collection) -> Cache<DynamicObject> {
        self.objects(collection)
    }

    /// Only metadata, which spares the network and memory.
    pub fn metadata(&self, collection: Collection) -> Cache<PartialObjectMeta> {
        self.watch::<FullObject<PartialObjectMeta, true>>(collection)
    }

    /// Only what the view `V` keeps of each object.
    pub fn watch<V: View>(&self, collection: Collection) -> Cache<V::Record> {
        self.open(WatchKey { collection, view: ViewId::Type(TypeId::of::<V>()) }, Decoder::of::<V>())
    }

    /// The same for a view that is chosen at run time. Requests share a watch if they give their decoders one name.
    #[doc(hidden)]
    pub fn watch_with<T: Send + Sync + 'static>(
        &self,
        collection: Collection,
        name: String,
        decoder: Decoder<T>,
    ) -> Cache<T> {
        self.open(WatchKey { collection, view: ViewId::Name(name) }, decoder)
    }

    fn open<T: Send + Sync + 'static>(&self, key: WatchKey, decoder: Decoder<T>) -> Cache<T> {
        let mut watches = lock(&self.0.watches);
        let running = watches.get(&key).and_then(|watch| watch.clone().downcast::<SharedWatch<T>>().ok());
        if let Some(shared) = running.filter(|shared| !self.0.linger.is_zero() || !shared.state.is_closed()) {
            shared.times_shared.fetch_add(1, Ordering::Relaxed);
            return Cache::new(shared);
        }
        let store = Store::new(decoder.identity, self.0.context.is_supervised);
        let shared = Arc::new(SharedWatch::new(key.collection.clone(), store));
        let (name, cache) = (format!("watch {}", key.collection), Cache::new(shared.clone()));
        watches.insert(key.clone(), shared.clone());
        // A runtime that has shut down drops the task at once, and its guard then takes the lock.
        drop(watches);
        let reflector = Box::pin(Reflector::new(self.0.context.clone(), shared.clone(), decoder).run());
        let guard = WatchGuard { registry: self.0.clone(), shared, key };
        self.0.spawner.spawn(name, async move {
            tokio::select! {
                biased;
                () = guard.until_unused() => {}
                () = reflector => {}
            }
        });
        cache
    }
}

/// Removes a watch from the registry and closes its store, however its task ends.
struct WatchGuard<T> {
    registry: Arc<WatchRegistry>,
    shared: Arc<SharedWatch<T>>,
    key: WatchKey,
}

impl<T> WatchGuard<T> {
    async fn until_unused(&self) {
        loop {
            self.shared.state.closed().await;
            let times_shared = self.shared.times_shared.load(Ordering::Relaxed);
            if !self.registry.linger.is_zero() {
                tokio::time::sleep(self.registry.linger).await;
            }
            if self.remove_if(|shared| {
                shared.state.is_closed() && shared.times_shared.load(Ordering::Relaxed) == times_shared
            }) {
                return;
            }
        }
    }

    fn remove_if(&self, condition: impl Fn(&SharedWatch<T>) -> bool) -> bool {
        let mut watches = lock(&self.registry.watches);
        let is_unused = condition(&self.shared);
        // A newer watch may have the same key.
        let is_registered = watches.get(&self.key).is_some_and(|each| std::ptr::addr_eq(&**each, &*self.shared));
        if is_unused && is_registered {
            watches.remove(&self.key);
            if watches.is_empty() {
                self.registry.context.client.disconnect();
            }
        }
        is_unused
    }
}

impl<T> Drop for WatchGuard<T> {
    fn drop(&mut self) {
        self.remove_if(|_| true);
        self.shared.state.send_replace(SyncState::Stopped);
        lock(&self.shared.store).close();
    }
}
