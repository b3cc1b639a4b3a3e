//! The records of one watch, and the changes that each reader has still to take.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::{Poll, Waker};

use hashbrown::HashTable;

use crate::{Identity, RequestError};

/// A reader that falls this far behind loses its backlog and gets the whole collection instead. It is far more than
/// one network read brings, so that only a reader that has stalled meets it.
const BACKLOG: usize = 8192;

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
    /// Likewise: it is open again.
    #[doc(hidden)]
    Resumed,
    /// Likewise: every change up to this resourceVersion has been given. One follows each list.
    #[doc(hidden)]
    Bookmark(String),
}

/// What the supervisor of a watch has asked of it.
#[derive(Clone, PartialEq)]
pub(super) enum Order {
    Resume(String),
    Relist,
}

struct Reader<T> {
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
    position: Option<String>,
    pub(super) order: Option<Order>,
    readers: BTreeMap<u64, Reader<T>>,
    issued: u64,
}

impl<T> Store<T> {
    pub(super) fn new(identity: for<'a> fn(&'a T) -> Identity<'a>) -> Self {
        let (hasher, records, listed, closed, failure, is_interrupted, position, order, readers, issued) =
            Default::default();
        Self { identity, hasher, records, listed, closed, failure, is_interrupted, position, order, readers, issued }
    }

    pub(super) fn supervised(self, is_supervised: bool) -> Self {
        Self { position: is_supervised.then(String::new), ..self }
    }

    /// From now until the next list, readers get nothing more of what the watch has brought.
    pub(super) fn order_relist(&mut self) {
        (self.order, self.listed, self.failure) = (Some(Order::Relist), false, None);
        self.readers.values_mut().for_each(|reader| (reader.backlog, reader.needs_list) = (VecDeque::new(), false));
    }

    pub(super) fn advance(&mut self, resource_version: &str) {
        self.position.iter_mut().for_each(|position| resource_version.clone_into(position));
    }

    pub(super) fn bookmark(&mut self, resource_version: &str) {
        if self.position.is_some() {
            self.announce(|| Change::Bookmark(resource_version.into()));
        }
    }

    pub(super) fn resume(&mut self) {
        self.order.take_if(|order| *order != Order::Relist);
        self.failure = None;
        self.announce(|| Change::Resumed);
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

    fn take(&mut self, record: &T) {
        let wanted = key(self.identity, record);
        if let Ok(entry) =
            self.records.find_entry(self.hasher.hash_one(wanted), |each| key(self.identity, each) == wanted)
        {
            entry.remove();
        }
    }

    fn put(&mut self, record: Arc<T>) {
        self.take(&record);
        let hash = |record: &Arc<T>| self.hasher.hash_one(key(self.identity, record));
        self.records.insert_unique(hash(&record), record, hash);
    }

    pub(super) fn replace(&mut self, records: Vec<Arc<T>>) {
        if self.order == Some(Order::Relist) {
            return;
        }
        self.records = HashTable::with_capacity(records.len());
        records.into_iter().for_each(|record| self.put(record));
        (self.listed, self.failure) = (true, None);
        for reader in self.readers.values_mut() {
            reader.needs_list = true;
            reader.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    pub(super) fn apply(&mut self, record: Arc<T>) {
        self.put(record.clone());
        self.announce(|| Change::Applied(record.clone()));
    }

    pub(super) fn delete(&mut self, record: Arc<T>) {
        self.take(&record);
        if self.records.len() < self.records.capacity() / 8 {
            self.records.shrink_to_fit(|record| self.hasher.hash_one(key(self.identity, record)));
        }
        self.announce(|| Change::Deleted(record.clone()));
    }

    pub(super) fn fail(&mut self, error: &RequestError, is_interrupted: bool) {
        self.order.take_if(|order| *order != Order::Relist);
        (self.failure, self.is_interrupted) = (Some(error.clone()), is_interrupted);
        self.announce(|| failure(error, is_interrupted));
    }

    /// Frees the records, and ends every reader's stream.
    pub(super) fn close(&mut self) {
        (self.closed, self.records) = (true, HashTable::new());
        std::mem::take(&mut self.readers).into_values().filter_map(|reader| reader.waker).for_each(Waker::wake);
    }

    fn announce(&mut self, change: impl Fn() -> Change<T>) {
        for reader in self.readers.values_mut().filter(|_| self.order != Some(Order::Relist)) {
            if reader.backlog.len() >= BACKLOG {
                (reader.backlog, reader.needs_list) = (VecDeque::new(), self.listed);
            }
            if !reader.needs_list {
                reader.backlog.push_back(change());
            }
            reader.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    pub(super) fn add_reader(&mut self) -> u64 {
        let backlog = self.failure.clone().filter(|_| !self.listed).map(Change::Failed).into_iter().collect();
        self.issued += 1;
        self.readers.insert(self.issued, Reader { needs_list: self.listed, backlog, waker: None });
        self.issued
    }

    pub(super) fn remove_reader(&mut self, id: u64) {
        self.readers.remove(&id);
    }

    /// The backlog comes before a list, since its deletions are proofs that the list cannot give.
    pub(super) fn poll(&mut self, id: u64, waker: &Waker) -> Poll<Option<Change<T>>> {
        let Some(reader) = self.readers.get_mut(&id).filter(|_| !self.closed) else { return Poll::Ready(None) };
        if let Some(change) = reader.backlog.pop_front() {
            return Poll::Ready(Some(change));
        }
        if std::mem::take(&mut reader.needs_list) {
            reader.backlog.extend(self.position.clone().map(Change::Bookmark));
            reader.backlog.extend(self.failure.as_ref().map(|error| failure(error, self.is_interrupted)));
            return Poll::Ready(Some(Change::Listed(self.all())));
        }
        reader.backlog.shrink_to(4);
        reader.waker = Some(waker.clone());
        Poll::Pending
    }
}

fn failure<T>(error: &RequestError, is_interrupted: bool) -> Change<T> {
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
        Store::new(|name| Identity { namespace: "", name, resource_version: "" })
    }

    fn drain(store: &mut Store<String>, reader: u64) -> Vec<String> {
        let next = || match store.poll(reader, Waker::noop()) {
            Poll::Ready(Some(Change::Listed(all))) => Some(format!("listed {}", all.len())),
            Poll::Ready(change) => change.map(|change| format!("{change:?}")),
            Poll::Pending => None,
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_stalled_reader_gets_a_list_and_holds_up_no_other() {
        let mut store = store();
        let (quick, stalled) = (store.add_reader(), store.add_reader());
        store.replace(Vec::new());
        assert_eq!([drain(&mut store, quick), drain(&mut store, stalled)], [["listed 0"], ["listed 0"]]);
        for number in 0..3 * BACKLOG {
            store.apply(Arc::new((number % 5).to_string()));
            assert_eq!(drain(&mut store, quick).len(), 1);
            assert!(store.readers[&stalled].backlog.len() <= BACKLOG);
        }
        assert_eq!(drain(&mut store, stalled), ["listed 5"]);
    }

    #[test]
    fn a_late_reader_learns_that_the_records_are_stale() {
        let mut store = store();
        store.replace(vec![Arc::new("a".into())]);
        store.fail(&RequestError::Unreachable("down".into()), false);
        let late = store.add_reader();
        assert_eq!(drain(&mut store, late), ["listed 1", "Failed(Unreachable(\"down\"))"]);
    }
}
