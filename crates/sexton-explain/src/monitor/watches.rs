//! A watch of every kind that can be deleted, with the records that the controllers keep.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sexton_core::internal::{Packer, Record};
use sexton_core::{Failure, Name, Object, Resource, Shape};
use sexton_runtime::{Cache, Caches, SyncState};

use super::quotas;
use crate::kinds::{GroupResource, QUOTAS};
use crate::source::Source;

/// An observation waits this long for a new watch's list, so that its kind's series do not flicker.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Watch {
    pub(super) resource: Arc<Resource>,
    pub(super) shape: Shape,
    pub(super) cache: Cache<Record>,
}

impl Watch {
    pub(super) fn objects(&self) -> impl Iterator<Item = Arc<Object>> + use<> {
        self.cache.all().into_iter().map(|record| record.unpack())
    }

    pub(super) fn is_synced(&self) -> bool {
        self.cache.state() == SyncState::Synced
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        if let SyncState::Failed(error) = self.cache.state() { Some(error.to_failure()) } else { None }
    }
}

#[derive(Default)]
pub(super) struct Watches {
    /// By group and plural.
    open: BTreeMap<(Name, Name), Watch>,
    packer: Packer,
}

impl Watches {
    /// Opens and closes watches to match discovery. Those that stay go on as they are.
    pub(super) async fn update(&mut self, caches: &Caches, source: &dyn Source) {
        let kinds = || source.served_kinds().iter().filter(|kind| kind.is_collectable()).map(|kind| &kind.resource);
        // Quotas come first, because they say how much is read of other kinds.
        let quotas = self.open(caches, kinds().filter(|resource| QUOTAS.is(resource)), |_| Shape::Quota);
        quotas.wait_for_lists(self).await;
        let all = quotas.open.values().flat_map(|watch| watch.objects()).collect::<Vec<_>>();
        let shapes = quotas::Shapes::new(&all);
        let watches =
            self.open(caches, kinds(), |resource| if QUOTAS.is(resource) { Shape::Quota } else { shapes.of(resource) });
        drop(all);
        let earlier = std::mem::replace(self, watches);
        self.wait_for_lists(&earlier).await;
    }

    fn open<'a>(
        &self,
        caches: &Caches,
        kinds: impl Iterator<Item = &'a Arc<Resource>>,
        shape: impl Fn(&Resource) -> Shape,
    ) -> Self {
        let open = |resource: &Arc<Resource>| {
            let shape = shape(resource);
            let watch = Watch {
                resource: resource.clone(),
                shape,
                cache: sexton_controllers::watch(caches, &self.packer, resource, shape),
            };
            ((resource.group.clone(), resource.plural.clone()), watch)
        };
        Self { open: kinds.map(open).collect(), packer: self.packer.clone() }
    }

    /// A list that hangs is waited for only once.
    async fn wait_for_lists(&self, earlier: &Self) {
        let new =
            self.open.iter().filter(|(key, watch)| earlier.open.get(key).is_none_or(|old| old.cache != watch.cache));
        _ = tokio::time::timeout(LIST_TIMEOUT, join_all(Vec::from_iter(new.map(|(_, watch)| watch.cache.listed()))))
            .await;
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Watch> {
        self.open.values()
    }

    pub(super) fn synced(&self) -> impl Iterator<Item = &Watch> {
        self.all().filter(|watch| watch.is_synced())
    }

    pub(super) fn of(&self, kind: GroupResource) -> Option<&Watch> {
        self.open.get(&(kind.group.into(), kind.plural.into())).filter(|watch| watch.is_synced())
    }

    /// Whether a watch that is synced has no object of this name.
    pub(super) fn lacks(&self, kind: GroupResource, name: &str) -> bool {
        !name.is_empty() && self.of(kind).is_some_and(|watch| watch.cache.get("", name).is_none())
    }
}
