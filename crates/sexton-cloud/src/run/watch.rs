//! Watches that trigger reconciles. A reconcile reads the object live, and never trusts the watch's copy.

use std::marker::PhantomData;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use sexton_runtime::internal::ObjectKey;
use sexton_runtime::{Caches, Change, Identity, View};

use crate::cluster::Object;

/// What is kept of an object.
pub struct Record<T> {
    pub(super) key: ObjectKey,
    pub(super) uid: String,
    resource_version: String,
    pub(super) data: T,
}

impl<T> Record<T> {
    pub fn of<K: Object>(object: &K) -> Self
    where
        T: for<'a> From<&'a K>,
    {
        Self {
            key: ObjectKey { namespace: object.namespace().into(), name: object.name().into() },
            uid: object.uid().into(),
            resource_version: object.metadata().resource_version.clone().unwrap_or_default(),
            data: T::from(object),
        }
    }
}

/// Whether any of Sexton's programs may have to reconcile an object. Each controller converts its own kinds into this.
pub(super) struct IsManaged(pub(super) bool);

struct Reduced<K, T>(PhantomData<(K, T)>);

impl<K: Object, T: for<'a> From<&'a K> + Send + Sync + 'static> View for Reduced<K, T> {
    type Wire = K;
    type Record = Record<T>;

    const METADATA_ONLY: bool = false;

    fn reduce(object: K) -> Record<T> {
        Record::of(&object)
    }

    fn identity(record: &Record<T>) -> Identity<'_> {
        Identity {
            namespace: &record.key.namespace,
            name: &record.key.name,
            resource_version: &record.resource_version,
        }
    }
}

/// The API server's watches, or a simulator's.
pub trait Watches {
    fn changes<K: Object, T>(&self) -> impl Stream<Item = Change<Record<T>>> + Unpin
    where
        T: for<'a> From<&'a K> + Send + Sync + 'static;
}

impl Watches for Caches {
    fn changes<K: Object, T>(&self) -> impl Stream<Item = Change<Record<T>>> + Unpin
    where
        T: for<'a> From<&'a K> + Send + Sync + 'static,
    {
        self.watch::<Reduced<K, T>>(K::collection()).changes()
    }
}

/// Yields each object that is listed, changed or deleted.
pub(super) fn objects<K: Object>(watches: &impl Watches) -> impl Stream<Item = Arc<Record<IsManaged>>> + Unpin
where
    IsManaged: for<'a> From<&'a K>,
{
    watches.changes::<K, IsManaged>().flat_map(|change| {
        futures::stream::iter(match change {
            Change::Listed(all) => all,
            Change::Applied(one) | Change::Deleted(one) => vec![one],
            _ => Vec::new(),
        })
    })
}
