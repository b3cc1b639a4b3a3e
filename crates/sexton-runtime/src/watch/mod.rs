//! Watches that are shared, and that stop when nobody holds them.

mod follow;
mod frames;
mod list;
mod store;
mod view;

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};

use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::follow::Follower;
pub(crate) use self::list::list_all;
pub use self::store::Change;
use self::store::Store;
use self::view::Codec;
pub(crate) use self::view::escape;
pub use self::view::{Collection, Identity, View};
use crate::tasks::Spawner;
use crate::{Client, Tasks, lock};

/// Paged lists under way at once. Each holds a page in memory, and more would only queue at the server.
const CONCURRENT_LISTS: usize = 8;

/// What the watches of one cluster share.
struct Source {
    client: Client,
    spawner: Spawner,
    list_turns: Semaphore,
    /// False once the server has shown that it cannot stream a list.
    streams_lists: AtomicBool,
    watches: Mutex<BTreeMap<(Collection, TypeId), Weak<dyn Any + Send + Sync>>>,
}

/// What a watch's task and its handles share.
struct Shared<T> {
    collection: Collection,
    store: Mutex<Store<T>>,
    retry: Notify,
}

/// The watches of one cluster.
#[derive(Clone)]
pub struct Caches(Arc<Source>);

impl Caches {
    /// The watches belong to `tasks`, and end when it stops.
    pub fn new(client: Client, tasks: &Tasks) -> Self {
        let (list_turns, streams_lists) = (Semaphore::new(CONCURRENT_LISTS), AtomicBool::new(true));
        Self(Arc::new(Source {
            client,
            spawner: tasks.spawner(),
            list_turns,
            streams_lists,
            watches: Mutex::default(),
        }))
    }

    /// A handle to the watch on `collection` through the view `V`, which is started unless it is running.
    pub fn watch<V: View>(&self, collection: Collection) -> Cache<V::Record> {
        let mut watches = lock(&self.0.watches);
        watches.retain(|_, watch| watch.strong_count() > 0);
        let key = (collection.clone(), TypeId::of::<V>());
        if let Some(running) = watches.get(&key).and_then(Weak::upgrade).and_then(|watch| watch.downcast().ok()) {
            return Cache(running);
        }
        let watch = self.start(collection, Codec::of::<V>());
        watches.insert(key, Arc::downgrade(&watch) as _);
        Cache(watch)
    }

    fn start<T: Send + Sync + 'static>(&self, collection: Collection, codec: Codec<T>) -> Arc<Watch<T>> {
        let name = format!("watch {collection}");
        let shared =
            Arc::new(Shared { collection, store: Mutex::new(Store::new(codec.identity)), retry: Notify::new() });
        let follower = Follower {
            source: self.0.clone(),
            shared: shared.clone(),
            codec,
            resource_version: String::new(),
            may_stream: true,
        };
        let unused = CancellationToken::new();
        let watch = Arc::new(Watch { shared, _stop: unused.clone().drop_guard() });
        let follow = Box::pin(follower.run());
        self.0.spawner.spawn(name, async move { _ = unused.run_until_cancelled(follow).await });
        watch
    }
}

struct Watch<T> {
    shared: Arc<Shared<T>>,
    _stop: DropGuard,
}

/// Keeps a watch running. When its last handle is dropped, the watch stops and its records are freed.
#[must_use = "dropping the last handle stops the watch"]
pub struct Cache<T>(Arc<Watch<T>>);

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Cache<T> {
    /// The collection as it is, once it has been listed, and every change from then on.
    pub fn changes(&self) -> Changes<T> {
        Changes { reader: lock(&self.0.shared.store).add_reader(), cache: self.clone() }
    }

    /// Cuts short the wait after a failure, when there is reason to think that its cause has passed.
    pub fn retry(&self) {
        self.0.shared.retry.notify_waiters();
    }
}

/// An endless stream of [`Change`]s, which keeps its watch running. Cancel safe.
///
/// A reader that falls far behind holds up no other and takes no more memory: it gets a [`Change::Listed`] in place
/// of what it missed.
#[must_use = "streams do nothing unless polled"]
pub struct Changes<T> {
    cache: Cache<T>,
    reader: u64,
}

impl<T> futures::Stream for Changes<T> {
    type Item = Change<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Change<T>>> {
        lock(&self.cache.0.shared.store).poll(self.reader, cx.waker()).map(Some)
    }
}

impl<T> Drop for Changes<T> {
    fn drop(&mut self) {
        lock(&self.cache.0.shared.store).remove_reader(self.reader);
    }
}
