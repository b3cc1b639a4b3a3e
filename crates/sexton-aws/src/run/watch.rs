//! Watches, as streams of reasons to look at something. No decision rests on what they hold.

use std::marker::PhantomData;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use sexton_runtime::{Caches, Change, Identity, View};

use crate::cluster::Object;

/// What is kept of an object.
pub(super) struct Seen<T> {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    resource_version: String,
    pub(super) facts: T,
}

struct Reduced<K, T>(PhantomData<(K, T)>);

impl<K: Object, T: for<'a> From<&'a K> + Send + Sync + 'static> View for Reduced<K, T> {
    type Wire = K;
    type Record = Seen<T>;

    const METADATA_ONLY: bool = false;

    fn reduce(object: K) -> Seen<T> {
        Seen {
            namespace: object.namespace().into(),
            name: object.name().into(),
            uid: object.uid().into(),
            resource_version: object.metadata().resource_version.clone().unwrap_or_default(),
            facts: T::from(&object),
        }
    }

    fn identity(seen: &Seen<T>) -> Identity<'_> {
        Identity { namespace: &seen.namespace, name: &seen.name, resource_version: &seen.resource_version }
    }
}

pub(super) fn changes<K: Object, T>(caches: &Caches) -> sexton_runtime::Changes<Seen<T>>
where
    T: for<'a> From<&'a K> + Send + Sync + 'static,
{
    caches.watch::<Reduced<K, T>>(K::collection()).changes()
}

/// Each object as it is listed, changed or deleted.
pub(super) fn touched<K: Object, T>(caches: &Caches) -> impl Stream<Item = Arc<Seen<T>>> + Unpin + use<K, T>
where
    T: for<'a> From<&'a K> + Send + Sync + 'static,
{
    changes::<K, T>(caches).flat_map(|change| {
        futures::stream::iter(match change {
            Change::Listed(all) => all,
            Change::Applied(one) | Change::Deleted(one) => vec![one],
            _ => Vec::new(),
        })
    })
}
