//! Watches that are shared, and that stop when nobody holds them.

mod cache;
mod collection;
mod follow;
mod frames;
mod list;
mod page;
mod store;
mod view;

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::Resource;
use kube::core::{DynamicObject, PartialObjectMeta};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, Semaphore, watch};

pub use self::cache::{Cache, Changes, SyncState};
pub use self::collection::Collection;
pub(crate) use self::collection::escape;
use self::follow::Follower;
pub(crate) use self::list::list_all;
pub use self::page::PageEnd;
pub use self::store::Change;
use self::store::{Order, Store};
use self::view::{Codec, Whole};
pub use self::view::{Identity, View};
use crate::tasks::Spawner;
use crate::{Client, Tasks, lock};

/// Paged lists under way at once. More would only queue at the server.
const CONCURRENT_LISTS: usize = 8;

type Key = (Collection, TypeId);

/// What the watches of one cluster share.
pub(crate) struct Source {
    client: Client,
    spawner: Spawner,
    linger: Duration,
    is_supervised: bool,
    list_turns: Semaphore,
    /// False once the server has shown that it cannot stream a list.
    streams_lists: AtomicBool,
    /// A watch is handed out, and retired, only under this lock. So none is retired between the two.
    watches: Mutex<BTreeMap<Key, Arc<dyn Any + Send + Sync>>>,
}

/// What a watch's task and its handles share.
struct Shared<T> {
    collection: Collection,
    store: Mutex<Store<T>>,
    /// Each handle holds a receiver, which is how they are counted.
    state: watch::Sender<SyncState>,
    /// How often it has been asked for.
    requests: AtomicU64,
    retry: Notify,
    /// Wakes when the store gets an order.
    ordered: Notify,
}

impl<T> Shared<T> {
    /// Waits for an order that `wanted` takes. Cancel safe.
    async fn order<R>(&self, wanted: impl Fn(&Order) -> Option<R>) -> R {
        loop {
            let ordered = self.ordered.notified();
            if let Some(order) = lock(&self.store).order.as_ref().and_then(&wanted) {
                return order;
            }
            ordered.await;
        }
    }
}

/// The watches of one cluster. Clones share them.
///
/// Equal requests get handles to one watch. When its last handle has been gone for the linger, the watch stops and
/// its records are freed; with the last watch, the client's connections close.
#[derive(Clone)]
pub struct Caches(pub(crate) Arc<Source>);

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
        let (list_turns, streams_lists) = (Semaphore::new(CONCURRENT_LISTS), AtomicBool::new(true));
        let (spawner, watches) = (tasks.spawner(), Mutex::default());
        Self(Arc::new(Source { client, spawner, linger, is_supervised, list_turns, streams_lists, watches }))
    }

    /// For requests other than watches.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Whole objects of a type, in every namespace.
    pub fn typed<K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static>(&self) -> Cache<K> {
        self.objects(Collection::of::<K>(&()))
    }

    /// Whole objects of a type, where the collection has a namespace or a selector.
    pub fn objects<K: Resource + DeserializeOwned + Send + Sync + 'static>(&self, collection: Collection) -> Cache<K> {
        self.watch::<Whole<K, false>>(collection)
    }

    /// Whole objects of a kind that has no type.
    pub fn dynamic(&self, collection: Collection) -> Cache<DynamicObject> {
        self.objects(collection)
    }

    /// Only metadata, which spares the network and memory.
    pub fn metadata(&self, collection: Collection) -> Cache<PartialObjectMeta> {
        self.watch::<Whole<PartialObjectMeta, true>>(collection)
    }

    /// Only what the view `V` keeps of each object.
    pub fn watch<V: View>(&self, collection: Collection) -> Cache<V::Record> {
        self.open((collection, TypeId::of::<V>()), Codec::of::<V>())
    }

    fn open<T: Send + Sync + 'static>(&self, key: Key, codec: Codec<T>) -> Cache<T> {
        let mut watches = lock(&self.0.watches);
        let running = watches.get(&key).and_then(|watch| watch.clone().downcast::<Shared<T>>().ok());
        if let Some(shared) = running.filter(|shared| !self.0.linger.is_zero() || !shared.state.is_closed()) {
            shared.requests.fetch_add(1, Ordering::Relaxed);
            return Cache::new(shared);
        }
        let shared = Arc::new(Shared {
            collection: key.0.clone(),
            store: Mutex::new(Store::new(codec.identity).supervised(self.0.is_supervised)),
            state: watch::Sender::new(SyncState::Listing),
            requests: AtomicU64::new(0),
            retry: Notify::new(),
            ordered: Notify::new(),
        });
        let (name, cache) = (format!("watch {}", key.0), Cache::new(shared.clone()));
        watches.insert(key.clone(), shared.clone());
        // A runtime that has shut down drops the task at once, and its end takes the lock.
        drop(watches);
        let follow = Box::pin(Follower::new(self.0.clone(), shared.clone(), codec).run());
        let life = Life { source: self.0.clone(), shared, key };
        self.0.spawner.spawn(name, async move {
            tokio::select! {
                biased;
                () = life.until_unused() => {}
                () = follow => {}
            }
        });
        cache
    }
}

/// Ends a watch however its task ends.
struct Life<T> {
    source: Arc<Source>,
    shared: Arc<Shared<T>>,
    key: Key,
}

impl<T> Life<T> {
    async fn until_unused(&self) {
        loop {
            self.shared.state.closed().await;
            let requests = self.shared.requests.load(Ordering::Relaxed);
            if !self.source.linger.is_zero() {
                tokio::time::sleep(self.source.linger).await;
            }
            if self.retire_if(|shared| shared.state.is_closed() && shared.requests.load(Ordering::Relaxed) == requests)
            {
                return;
            }
        }
    }

    fn retire_if(&self, is_unused: impl Fn(&Shared<T>) -> bool) -> bool {
        let mut watches = lock(&self.source.watches);
        let retires = is_unused(&self.shared);
        // A successor may have taken its place.
        let is_listed = watches.get(&self.key).is_some_and(|each| std::ptr::addr_eq(&**each, &*self.shared));
        if retires && is_listed {
            watches.remove(&self.key);
            if watches.is_empty() {
                self.source.client.disconnect();
            }
        }
        retires
    }
}

impl<T> Drop for Life<T> {
    fn drop(&mut self) {
        self.retire_if(|_| true);
        self.shared.state.send_replace(SyncState::Stopped);
        lock(&self.shared.store).close();
    }
}
