//! The records of one watch, and the changes that each subscriber has still to take.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::{Poll, Waker};

use hashbrown::HashTable;

use super::view::Identity;
use crate::client::error::RequestError;

/// A subscriber that falls this far behind loses its backlog and gets the whole collection instead. It is far more than
/// one network read brings, so that only a subscriber that has stalled meets it.
const MAX_BACKLOG: usize = 8192;

/// What happened to a collection.
#[derive(Debug)]
#[non_exhaustive]
pub enum Change<T> {
    /// These are all its objects now. One that is missing may have been deleted, but this does not prove it.
    Listed(Vec<Arc<T>>),
    /// An object was added or modified.
    Applied(Arc<T>),
    /// An object was deleted; this is its last state.
    Deleted(Arc<T>),
    /// Listing or watching failed. Changes can be missed from now until the next [`Listed`](Self::Listed).
    Failed(RequestError),
    /// Only with [`Caches::supervised`](crate::Caches::supervised): the watch broke off, and nothing is missed. It waits
    /// for [`Cache::resume`](crate::Cache::resume) or [`Cache::relist`](crate::Cache::relist).
    #[doc(hidden)]
    Interrupted(RequestError),
    /// Only for a supervised watch: it is open again.
    #[doc(hidden)]
    Resumed,
    /// Only for a supervised watch: every change up to this resourceVersion has been given. One follows each list.
    #[doc(hidden)]
    Bookmark(String),
}

/// What the supervisor of a watch has asked of it.
#[derive(Clone, PartialEq)]
pub(super) enum Command {
    Resume(String),
    Relist,
}

struct Subscriber<T> {
    /// Whether it is to get the whole collection next, which makes a backlog needless.
    needs_list: bool,
    backlog: VecDeque<Change<T>>,
    waker: Option<Waker>,
}

pub(super) struct Store<T> {
    identity: for<'a> fn(&'a T) -> Identity<'a>,
    hasher: RandomState,
    records: HashTable<Arc<T>>,
    listed: bool,
    closed: bool,
    failure: Option<RequestError>,
    /// Whether the failure is one that the watch can resume from.
    is_interrupted: bool,
    /// The resourceVersion that the records stand at; `None` unless the watch is supervised.
    resource_version: Option<String>,
    pub(super) command: Option<Command>,
    subscribers: BTreeMap<u64, Subscriber<T>>,
    last_subscriber_id: u64,
}

impl<T> Store<T> {
    pub(super) fn new(identity: for<'a> fn(&'a T) -> Identity<'a>, is_supervised: bool) -> Self {
        Self {
            identity,
            hasher: RandomState::new(),
            records: HashTable::new(),
            listed: false,
            closed: false,
            failure: None,
            is_interrupted: false,
            resource_version: is_supervised.then(String::new),
            command: None,
            subscribers: BTreeMap::new(),
            last_subscriber_id: 0,
        }
    }

    /// From now until the next list, subscribers get nothing more of what the watch has brought.
    pub(super) fn request_relist(&mut self) {
        (self.command, self.listed, self.failure) = (Some(Command::Relist), false, None);
        self.subscribers
            .values_mut()
            .for_each(|subscriber| (subscriber.backlog, subscriber.needs_list) = (VecDeque::new(), false));
    }

    pub(super) fn set_resource_version(&mut self, resource_version: &str) {
        self.resource_version.iter_mut().for_each(|current| resource_version.clone_into(current));
    }

    pub(super) fn bookmark(&mut self, resource_version: &str) {
        if self.resource_version.is_some() {
            self.broadcast(|| Change::Bookmark(resource_version.into()));
        }
    }

    pub(super) fn resume(&mut self) {
        self.command.take_if(|command| *command != Command::Relist);
        self.failure = None;
        self.broadcast(|| Change::Resumed);
    }

    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        let wanted = (namespace, name);
        self.records.find(self.hasher.hash_one(wanted), |each| key(self.identity, each) == wanted).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<T>> {
        self.records.iter().cloned().collect()
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    fn remove(&mut self, record: &T) {
        let wanted = key(self.identity, record);
        if let Ok(entry) =
            self.records.find_entry(self.hasher.hash_one(wanted), |each| key(self.identity, each) == wanted)
        {
            entry.remove();
        }
    }

    fn insert(&mut self, record: Arc<T>) {
        self.remove(&record);
        let hash = |record: &Arc<T>| self.hasher.hash_one(key(self.identity, record));
        self.records.insert_unique(hash(&record), record, hash);
    }

    pub(super) fn replace(&mut self, records: Vec<Arc<T>>) {
        if self.command == Some(Command::Relist) {
            return;
        }
        self.records = HashTable::with_capacity(records.len());
        records.into_iter().for_each(|record| self.insert(record));
        (self.listed, self.failure) = (true, None);
        for subscriber in self.subscribers.values_mut() {
            subscriber.needs_list = true;
            subscriber.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    pub(super) fn apply(&mut self, record: Arc<T>) {
        self.insert(record.clone());
        self.broadcast(|| Change::Applied(record.clone()));
    }

    pub(super) fn delete(&mut self, record: Arc<T>) {
        self.remove(&record);
        if self.records.len() < self.records.capacity() / 8 {
            self.records.shrink_to_fit(|record| self.hasher.hash_one(key(self.identity, record)));
        }
        self.broadcast(|| Change::Deleted(record.clone()));
    }

    pub(super) fn fail(&mut self, error: &RequestError, is_interrupted: bool) {
        self.command.take_if(|command| *command != Command::Relist);
        (self.failure, self.is_interrupted) = (Some(error.clone()), is_interrupted);
        self.broadcast(|| failure_change(error, is_interrupted));
    }

    /// Frees the records, and ends every subscriber's stream.
    pub(super) fn close(&mut self) {
        (self.closed, self.records) = (true, HashTable::new());
        std::mem::take(&mut self.subscribers)
            .into_values()
            .filter_map(|subscriber| subscriber.waker)
            .for_each(Waker::wake);
    }

    fn broadcast(&mut self, change: impl Fn() -> Change<T>) {
        for subscriber in self.subscribers.values_mut().filter(|_| self.command != Some(Command::Relist)) {
            if subscriber.backlog.len() >= MAX_BACKLOG {
                (subscriber.backlog, subscriber.needs_list) = (VecDeque::new(), self.listed);
            }
            if !subscriber.needs_list {
                subscriber.backlog.push_back(change());
            }
            subscriber.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    pub(super) fn subscribe(&mut self) -> u64 {
        let backlog = self.failure.clone().filter(|_| !self.listed).map(Change::Failed).into_iter().collect();
        self.last_subscriber_id += 1;
        self.subscribers.insert(self.last_subscriber_id, Subscriber { needs_list: self.listed, backlog, waker: None });
        self.last_subscriber_id
    }

    pub(super) fn unsubscribe(&mut self, id: u64) {
        self.subscribers.remove(&id);
    }

    /// The backlog comes before a list, because a deletion event proves that an object is gone and a list does not.
    pub(super) fn poll(&mut self, id: u64, waker: &Waker) -> Poll<Option<Change<T>>> {
        let Some(subscriber) = self.subscribers.get_mut(&id).filter(|_| !self.closed) else { return Poll::Ready(None) };
        if let Some(change) = subscriber.backlog.pop_front() {
            return Poll::Ready(Some(change));
        }
        if std::mem::take(&mut subscriber.needs_list) {
            subscriber.backlog.extend(self.resource_version.clone().map(Change::Bookmark));
            subscriber.backlog.extend(self.failure.as_ref().map(|error| failure_change(error, self.is_interrupted)));
            return Poll::Ready(Some(Change::Listed(self.all())));
        }
        subscriber.backlog.shrink_to(4);
        subscriber.waker = Some(waker.clone());
        Poll::Pending
    }
}

fn failure_change<T>(error: &RequestError, is_interrupted: bool) -> Change<T> {
    if is_interrupted { Change::Interrupted(error.clone()) } else { Change::Failed(error.clone()) }
}

fn key<T>(identity: for<'a> fn(&'a T) -> Identity<'a>, record: &T) -> (&str, &str) {
    let Identity { namespace, name, .. } = identity(record);
    (namespace, name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store() -> Store<String> {
        Store::new(|name| Identity { namespace: "", name, resource_version: "" }, false)
    }

    fn drain(store: &mut Store<String>, subscriber: u64) -> Vec<String> {
        let next = || match store.poll(subscriber, Waker::noop()) {
            Poll::Ready(Some(Change::Listed(all))) => Some(format!("listed {}", all.len())),
            Poll::Ready(change) => change.map(|change| format!("{change:?}")),
            Poll::Pending => None,
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_stalled_subscriber_gets_a_list_and_holds_up_no_other() {
        let mut store = store();
        let (quick, stalled) = (store.subscribe(), store.subscribe());
        store.replace(Vec::new());
        assert_eq!([drain(&mut store, quick), drain(&mut store, stalled)], [["listed 0"], ["listed 0"]]);
        for number in 0..3 * MAX_BACKLOG {
            store.apply(Arc::new((number % 5).to_string()));
            assert_eq!(drain(&mut store, quick).len(), 1);
            assert!(store.subscribers[&stalled].backlog.len() <= MAX_BACKLOG);
        }
        assert_eq!(drain(&mut store, stalled), ["listed 5"]);
    }

    #[test]
    fn a_late_subscriber_learns_that_the_records_are_stale() {
        let mut store = store();
        store.replace(vec![Arc::new("a".into())]);
        store.fail(&RequestError::Unreachable("down".into()), false);
        let late = store.subscribe();
        assert_eq!(drain(&mut store, late), ["listed 1", "Failed(Unreachable(\"down\"))"]);
    }
}
