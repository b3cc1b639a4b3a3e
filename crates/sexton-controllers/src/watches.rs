//! The engine's watches, as one stream.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::{AbortHandle, BoxStream, SelectAll};
use sexton_core::internal::protobuf::Schema;
use sexton_core::internal::{Packer, Record, read_object};
use sexton_core::{Engine, KindId, Resource, Shape, WatchCommand};
use sexton_runtime::{Cache, Caches, Change, Collection, Decoder, Identity, SyncState};

/// Watches a kind. The cache keeps the core's own records, so that it shares each one with an index.
pub fn watch(caches: &Caches, packer: &Packer, resource: &Resource, shape: Shape) -> Cache<Record> {
    let packer = packer.clone();
    let decoder = Decoder {
        metadata_only: shape == Shape::Metadata,
        protobuf: Schema::of(shape),
        decode: Box::new(move |encoded| read_object(shape, encoded).map(|object| packer.pack(object))),
        identity: |record| Identity {
            namespace: record.namespace(),
            name: record.name(),
            resource_version: record.resource_version(),
        },
    };
    let collection = Collection::new(&*resource.group, &*resource.version, &*resource.plural);
    caches.watch_with(collection, format!("{shape:?}"), decoder)
}

pub(crate) struct Watches {
    caches: Caches,
    packer: Packer,
    open: BTreeMap<KindId, (Cache<Record>, AbortHandle)>,
    changes: SelectAll<BoxStream<'static, (KindId, Change<Record>)>>,
}

impl Watches {
    pub(crate) fn new(caches: Caches) -> Self {
        Self { caches, packer: Packer::default(), open: BTreeMap::new(), changes: SelectAll::new() }
    }

    pub(crate) fn apply(&mut self, command: WatchCommand, engine: &mut Engine) {
        let replaced = match command {
            WatchCommand::Start(kind, resource, shape) => {
                let cache = watch(&self.caches, &self.packer, &resource, shape);
                if self.open.get(&kind).is_some_and(|(running, _)| *running == cache) {
                    return cache.relist();
                }
                // A watch that was just stopped may not have ended yet, and may be waiting to resume.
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
    pub(crate) async fn next(&mut self) -> (KindId, Change<Record>) {
        match self.changes.next().await {
            Some(change) => change,
            None => std::future::pending().await,
        }
    }
}
