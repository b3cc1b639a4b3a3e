//! The engine's watches, as one stream.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use futures::StreamExt;
use futures::stream::{AbortHandle, BoxStream, SelectAll};
use serde::de::DeserializeOwned;
use sexton_core::{Engine, KindId, Object, Shape, WatchCommand, wire};
use sexton_runtime::{Cache, Caches, Change, Collection, Identity, SyncState, View};

/// Reads objects as `W`. The cache and the engine's index then share each record.
struct Slim<W, const METADATA_ONLY: bool>(PhantomData<W>);

impl<W: DeserializeOwned + Into<Object> + 'static, const METADATA_ONLY: bool> View for Slim<W, METADATA_ONLY> {
    type Wire = W;
    type Record = Object;

    const METADATA_ONLY: bool = METADATA_ONLY;

    fn reduce(wire: W) -> Object {
        wire.into()
    }

    fn identity(object: &Object) -> Identity<'_> {
        Identity { namespace: &object.namespace, name: &object.name, resource_version: &object.resource_version }
    }
}

pub(crate) struct Watches {
    caches: Caches,
    open: BTreeMap<KindId, (Cache<Object>, AbortHandle)>,
    changes: SelectAll<BoxStream<'static, (KindId, Change<Object>)>>,
}

impl Watches {
    pub(crate) fn new(caches: Caches) -> Self {
        Self { caches, open: BTreeMap::new(), changes: SelectAll::new() }
    }

    pub(crate) fn obey(&mut self, command: WatchCommand, engine: &mut Engine) {
        let replaced = match command {
            WatchCommand::Start(kind, resource, shape) => {
                let collection = Collection::new(&*resource.group, &*resource.version, &*resource.plural);
                let cache = match shape {
                    Shape::ApiService => self.caches.watch::<Slim<wire::ApiService, false>>(collection),
                    Shape::Namespace => self.caches.watch::<Slim<wire::Namespace, false>>(collection),
                    Shape::Quota => self.caches.watch::<Slim<wire::Quota, false>>(collection),
                    Shape::Pod => self.caches.watch::<Slim<wire::Pod, false>>(collection),
                    Shape::Service => self.caches.watch::<Slim<wire::Service, false>>(collection),
                    Shape::VolumeClaim => self.caches.watch::<Slim<wire::VolumeClaim, false>>(collection),
                    Shape::DeviceClaim => self.caches.watch::<Slim<wire::DeviceClaim, false>>(collection),
                    Shape::DeviceClass => self.caches.watch::<Slim<wire::DeviceClass, false>>(collection),
                    Shape::Volume => self.caches.watch::<Slim<wire::Volume, false>>(collection),
                    _ => self.caches.watch::<Slim<wire::Metadata, true>>(collection),
                };
                if self.open.get(&kind).is_some_and(|(running, _)| *running == cache) {
                    return cache.relist();
                }
                // It may be one that has just been stopped and has not ended yet, and that waits to be resumed.
                if cache.state() != SyncState::Listing {
                    cache.relist();
                }
                let (changes, abort) = futures::stream::abortable(cache.changes());
                self.changes.push(changes.map(move |change| (kind, change)).boxed());
                self.open.insert(kind, (cache, abort))
            }
            WatchCommand::Retry(kind) => {
                return match (self.open.get(&kind), engine.take_resume_point(kind)) {
                    (Some((cache, _)), Some(revision)) => cache.resume(revision.to_string()),
                    (Some((cache, _)), None) => cache.retry(),
                    (None, _) => {}
                };
            }
            WatchCommand::Stop(kind) => self.open.remove(&kind),
        };
        replaced.into_iter().for_each(|(_, abort)| abort.abort());
    }

    /// Kinds take turns. Cancel safe.
    pub(crate) async fn next(&mut self) -> (KindId, Change<Object>) {
        match self.changes.next().await {
            Some(change) => change,
            None => std::future::pending().await,
        }
    }
}
