//! The kinds that are served, and the state of the watch on each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::model::{
    Catalog, Detail, Failure, GroupResource, Name, Object, OwnerRef, Reason, Resource, Shape, Time, WatchEvent,
};
use crate::store::history::UniqueWrite;
use crate::store::kind_id::KindId;
use crate::store::watch::{Interruption, SyncState, Watch, WatchCommand};

/// How long the watch on a removed kind stays open for its last DELETED events, which are the only proof that its
/// objects went. The server normally closes it sooner.
const DRAIN_TIME: Duration = Duration::from_secs(30);

/// Who stores a kind, by its APIService.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Storage {
    /// kube-apiserver does, so its resourceVersions are etcd's revisions.
    Local,
    Aggregated,
    Unknown,
}

pub(crate) struct Kind {
    pub(crate) resource: Arc<Resource>,
    pub(crate) watch: Option<Watch>,
    /// It outlives the APIService, which a removed kind loses before its last events have come.
    pub(crate) storage: Storage,
    /// Whether a CRD defines it, or has.
    pub(crate) is_custom: bool,
    pub(crate) refusals: BTreeMap<&'static str, u64>,
    /// Counted here, so that the counts go with the kind.
    pub(crate) deletions: BTreeMap<Reason, u64>,
    /// Set once discovery no longer lists it.
    draining_until: Option<Time>,
}

impl Kind {
    pub(crate) fn state(&self) -> Option<&SyncState> {
        self.watch.as_ref().map(|watch| &watch.state)
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.state() == Some(&SyncState::Synced)
    }

    pub(crate) fn is_failing(&self) -> bool {
        matches!(self.state(), Some(SyncState::Failed(_)))
    }

    pub(crate) fn is_served(&self) -> bool {
        self.draining_until.is_none()
    }

    /// The revision at which the index is its state, if revisions can be compared.
    pub(crate) fn position(&self) -> Option<u64> {
        self.watch.as_ref().filter(|_| self.storage == Storage::Local)?.position
    }

    pub(crate) fn interruption(&self) -> Option<Interruption> {
        self.watch.as_ref()?.interruption
    }
}

#[derive(Default)]
pub(crate) struct Kinds {
    table: BTreeMap<KindId, Kind>,
    /// Served kinds by group and kind, as references spell them; `None` where that is ambiguous.
    owners: BTreeMap<(Name, Name), Option<KindId>>,
    /// Served kinds by group and plural.
    plurals: BTreeMap<(Name, Name), KindId>,
    draining: BTreeSet<KindId>,
    /// By the names of the APIServices.
    storage: BTreeMap<Name, Storage>,
    /// The names of the CRDs.
    definitions: BTreeSet<Name>,
    /// The custom kinds that have left the table, with their CRDs' names and the revisions of their last events.
    removed: BTreeMap<KindId, (Name, u64)>,
    /// The revision of the newest witness of a kind that cannot be removed. No event up to it needs to be kept.
    pub(crate) last_unique_revision: u64,
    commands: VecDeque<WatchCommand>,
    issued: u64,
    /// The last reading of discovery. Each foreground deletion brings another, which is nearly always the same.
    last_listed: Vec<Resource>,
    pub(crate) stale: Vec<Name>,
    /// Whether discovery has been read at all.
    pub(crate) discovered: bool,
}

impl Kinds {
    pub(crate) fn get(&self, id: KindId) -> Option<&Kind> {
        self.table.get(&id)
    }

    pub(crate) fn resource(&self, id: KindId) -> Option<&Arc<Resource>> {
        self.get(id).map(|kind| &kind.resource)
    }

    pub(crate) fn served(&self) -> impl Iterator<Item = (KindId, &Kind)> {
        self.table.iter().filter(|(_, kind)| kind.is_served()).map(|(id, kind)| (*id, kind))
    }

    pub(crate) fn find(&self, group: &Name, plural: &Name) -> Option<(KindId, &Kind)> {
        let id = *self.plurals.get(&(group.clone(), plural.clone()))?;
        Some((id, self.get(id)?))
    }

    pub(crate) fn find_resource(&self, GroupResource { group, plural }: GroupResource) -> Option<(KindId, &Kind)> {
        self.find(&Name::new_static(group), &Name::new_static(plural))
    }

    /// The kind that a reference names, whatever version it gives.
    pub(crate) fn of_owner(&self, reference: &OwnerRef) -> Option<(KindId, &Kind)> {
        let id = (*self.owners.get(&(reference.group().into(), reference.kind.clone()))?)?;
        Some((id, self.get(id)?))
    }

    /// Whether the server of this kind is known to check the preconditions of a write. Aggregated APIs may not.
    pub(crate) fn honours_preconditions(&self, resource: &Resource) -> bool {
        self.storage.get(&api_service(resource)) == Some(&Storage::Local)
    }

    pub(crate) fn note_api_service(&mut self, name: &Name, current: Option<&Object>) {
        match current.and_then(|object| object.details().next()) {
            Some(Detail::ApiService { local }) => {
                let storage = if *local { Storage::Local } else { Storage::Aggregated };
                if self.storage.insert(name.clone(), storage) != Some(storage) {
                    let (version, group) = name.split_once('.').unwrap_or_default();
                    let served = self.table.values_mut().filter(|kind| kind.resource.group == group);
                    served.filter(|kind| kind.resource.version == version).for_each(|kind| kind.storage = storage);
                }
            }
            _ => _ = self.storage.remove(name),
        }
    }

    pub(crate) fn note_definition(&mut self, name: &Name, exists: bool) {
        if !exists {
            self.definitions.remove(name);
        } else if self.definitions.insert(name.clone()) {
            let (plural, group) = name.split_once('.').unwrap_or_default();
            let defined = self.table.values_mut().filter(|kind| kind.resource.is(group, plural));
            defined.for_each(|kind| kind.is_custom = true);
        }
    }

    /// A watch has shown an event, which may be a witness.
    pub(crate) fn note_event(&mut self, id: KindId, event: WatchEvent, unique_write: Option<UniqueWrite>) {
        let Some((kind, revision)) = self.table.get_mut(&id).zip(event.revision()) else { return };
        let Some(watch) = &mut kind.watch else { return };
        watch.position = watch.position.max(Some(revision));
        match unique_write {
            _ if kind.storage == Storage::Aggregated => {}
            Some(unique_write) => {
                watch.history.note_unique_write(unique_write);
                if kind.storage == Storage::Local && !kind.is_custom {
                    self.last_unique_revision = self.last_unique_revision.max(revision);
                }
            }
            None => {
                watch.history.forget_until(self.last_unique_revision);
                watch.history.note_event(event);
            }
        }
    }

    /// Frees the history of the kinds that have fallen quiet or gone.
    pub(crate) fn compact_histories(&mut self) {
        let watches = self.table.values_mut().filter_map(|kind| kind.watch.as_mut());
        watches.for_each(|watch| watch.history.forget_until(self.last_unique_revision));
        self.removed.retain(|_, (_, end)| *end > self.last_unique_revision);
    }

    /// The removed kinds that had events after this revision, with the names of their CRDs.
    pub(crate) fn removed_after(&self, revision: u64) -> impl Iterator<Item = (KindId, &Name)> {
        self.removed.iter().filter(move |(_, (_, end))| *end > revision).map(|(id, (name, _))| (*id, name))
    }

    /// Takes in a reading of discovery, and says whether it differs from the last.
    pub(crate) fn apply(&mut self, now: Time, catalog: &Catalog) -> bool {
        let mut changed = !self.discovered || self.stale != catalog.stale;
        if !changed && self.last_listed == catalog.resources {
            return false;
        }
        self.last_listed.clone_from(&catalog.resources);
        self.discovered = true;
        self.stale.clone_from(&catalog.stale);

        let storage_of = |resource: &Resource| match self.storage.get(&api_service(resource)) {
            // APIServices have none of their own.
            None if resource.group.is_empty() || resource.is_api_service() => Storage::Local,
            known => known.copied().unwrap_or(Storage::Unknown),
        };
        let mut unlisted: BTreeMap<_, _> =
            catalog.resources.iter().map(|resource| (resource.identity(), resource)).collect();
        for (id, kind) in &mut self.table {
            let known = kind.resource.clone();
            match unlisted.remove(&known.identity()) {
                Some(resource) if *resource == *known && kind.is_served() => {}
                Some(resource) => {
                    (kind.resource, kind.draining_until, changed) = (Arc::new(resource.clone()), None, true);
                    kind.storage = storage_of(resource);
                    self.draining.remove(id);
                }
                // A stale group lists no resources, but they have not gone.
                None if !kind.is_served() || known.is_among(&catalog.stale) => {}
                None => {
                    (kind.draining_until, changed) = (Some(now + DRAIN_TIME), true);
                    self.draining.insert(*id);
                }
            }
        }
        for resource in unlisted.into_values() {
            let kind = Kind {
                resource: Arc::new(resource.clone()),
                watch: None,
                storage: storage_of(resource),
                is_custom: self.definitions.contains(&resource.definition_name()),
                refusals: BTreeMap::new(),
                deletions: BTreeMap::new(),
                draining_until: None,
            };
            self.table.insert(KindId(self.issued), kind);
            self.issued += 1;
            changed = true;
        }
        if changed {
            self.rebuild_lookups();
        }
        changed
    }

    fn rebuild_lookups(&mut self) {
        let mut owners = BTreeMap::new();
        for (id, Kind { resource, .. }) in self.served() {
            if resource.verbs.get {
                // kube-controller-manager also accepts a kind in lower case.
                for spelling in BTreeSet::from([resource.kind.clone(), resource.kind.to_lowercase().into()]) {
                    owners
                        .entry((resource.group.clone(), spelling))
                        .and_modify(|seen| *seen = None)
                        .or_insert(Some(id));
                }
            }
        }
        self.owners = owners;
        self.plurals =
            self.served().map(|(id, kind)| ((kind.resource.group.clone(), kind.resource.plural.clone()), id)).collect();
    }

    /// Starts, replaces and stops watches so that they are those that `wanted` asks for. Returns the kinds that are
    /// no longer watched.
    pub(crate) fn choose_watches(&mut self, now: Time, wanted: impl Fn(&Resource) -> Option<Shape>) -> Vec<KindId> {
        let mut stopped = Vec::new();
        for (id, kind) in self.table.iter_mut().filter(|(_, kind)| kind.is_served()) {
            let watchable = kind.resource.verbs.list && kind.resource.verbs.watch;
            match (wanted(&kind.resource).filter(|_| watchable), &kind.watch) {
                // A CRD that is being deleted loses verbs, just when its watch brings the last DELETED events.
                (Some(shape), Some(watch)) if watch.shape == shape && watch.version == kind.resource.version => {}
                (Some(shape), _) => self.commands.push_back(start_watch(now, *id, kind, shape)),
                (None, Some(_)) => {
                    kind.watch = None;
                    self.commands.push_back(WatchCommand::Stop(*id));
                    stopped.push(*id);
                }
                (None, None) => {}
            }
        }
        stopped
    }

    /// Has a kind listed anew. The index keeps its objects until then.
    pub(crate) fn relist(&mut self, now: Time, id: KindId) {
        if let Some(kind) = self.table.get_mut(&id)
            && let Some(shape) = kind.watch.as_ref().map(|watch| watch.shape)
        {
            self.commands.push_back(start_watch(now, id, kind, shape));
        }
    }

    /// Lets an interrupted watch go on from its position.
    pub(crate) fn resume(&mut self, id: KindId) {
        if let Some(watch) = self.watch_mut(id) {
            watch.interruption = Some(Interruption::Resuming(watch.position));
            self.commands.push_back(WatchCommand::Retry(id));
        }
    }

    /// The watches of the kinds that are served or draining.
    pub(crate) fn watches(&self) -> impl Iterator<Item = (KindId, &Watch)> {
        self.table.iter().filter_map(|(id, kind)| Some((*id, kind.watch.as_ref()?)))
    }

    /// Removes and returns a removed kind whose watch has nothing more to tell.
    pub(crate) fn pop_drained(&mut self, now: Time) -> Option<KindId> {
        let drained = |kind: &Kind| {
            let may_go_on = matches!(kind.state(), Some(SyncState::Failed(Failure { status: None, .. })))
                && kind.interruption().is_some();
            !(kind.is_synced() || may_go_on) || kind.draining_until.is_some_and(|until| until <= now)
        };
        let id = *self.draining.iter().find(|id| self.table.get(id).is_none_or(drained))?;
        self.draining.remove(&id);
        if let Some(Kind { resource, watch: Some(watch), is_custom, .. }) = self.table.remove(&id) {
            let end = watch.history.end().filter(|_| is_custom);
            self.removed.extend(end.map(|end| (id, (resource.definition_name(), end))));
            self.commands.push_back(WatchCommand::Stop(id));
        }
        Some(id)
    }

    pub(crate) fn retry_failing(&mut self) {
        let failing = self.table.iter().filter(|(_, kind)| kind.is_failing() && kind.is_served());
        self.commands.extend(failing.map(|(id, _)| WatchCommand::Retry(*id)));
    }

    pub(crate) fn count_deletion(&mut self, id: KindId, reason: Reason) {
        if let Some(kind) = self.table.get_mut(&id) {
            *kind.deletions.entry(reason).or_default() += 1;
        }
    }

    pub(crate) fn count_refusal(&mut self, id: KindId, controller: &'static str) {
        if let Some(kind) = self.table.get_mut(&id) {
            *kind.refusals.entry(controller).or_default() += 1;
        }
    }

    pub(crate) fn watch_mut(&mut self, id: KindId) -> Option<&mut Watch> {
        self.table.get_mut(&id)?.watch.as_mut()
    }

    pub(crate) fn poll_command(&mut self) -> Option<WatchCommand> {
        self.commands.pop_front()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.draining.iter().filter_map(|id| self.table.get(id)?.draining_until).min()
    }
}

fn api_service(resource: &Resource) -> Name {
    smol_str::format_smolstr!("{}.{}", resource.version, resource.group)
}

fn start_watch(now: Time, id: KindId, kind: &mut Kind, shape: Shape) -> WatchCommand {
    // The index keeps what the earlier watch has shown until the list comes, and a restore can take that back.
    let earlier = kind.watch.take().filter(|watch| watch.ever_listed);
    kind.watch = Some(Watch {
        version: kind.resource.version.clone(),
        shape,
        state: SyncState::Listing,
        started: now,
        ever_listed: earlier.is_some(),
        position: None,
        history: earlier.map(|watch| watch.history).unwrap_or_default(),
        interruption: None,
    });
    WatchCommand::Start(id, kind.resource.clone(), shape)
}
