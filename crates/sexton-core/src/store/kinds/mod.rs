//! The table of served kinds, which follows discovery.

mod watches;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Catalog, Detail, GroupResource, Name, Object, OwnerRef, Reason, Resource, Time};
use crate::store::kind::{Kind, Storage};
use crate::store::kind_id::KindId;
use crate::store::watch::WatchCommand;

/// How long the watch on a removed kind stays open for its last DELETED events, which are the only proof that its
/// objects went. The server normally closes it sooner.
const DRAIN_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Kinds {
    table: BTreeMap<KindId, Kind>,
    /// Served kinds by group and kind, as references spell them; `None` where that is ambiguous.
    owners: BTreeMap<(Name, Name), Option<KindId>>,
    /// Served kinds by group and plural.
    plurals: BTreeMap<(Name, Name), KindId>,
    draining: BTreeSet<KindId>,
    /// Who stores each API, by the name of its APIService.
    storage: BTreeMap<Name, Storage>,
    /// The names of the CRDs.
    definitions: BTreeSet<Name>,
    /// The custom kinds that have left the table, with their CRDs' names and the revisions of their last events.
    removed: BTreeMap<KindId, (Name, u64)>,
    /// The revision of the newest unique write of a kind that cannot be removed. No event up to it needs to be kept.
    pub(crate) last_unique_revision: u64,
    commands: VecDeque<WatchCommand>,
    issued: u64,
    /// What discovery listed last. Each foreground deletion refreshes it, nearly always with no change.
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

    pub(crate) fn record_api_service(&mut self, name: &Name, current: Option<&Object>) {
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

    pub(crate) fn record_definition(&mut self, name: &Name, exists: bool) {
        if !exists {
            self.definitions.remove(name);
        } else if self.definitions.insert(name.clone()) {
            let (plural, group) = name.split_once('.').unwrap_or_default();
            let defined = self.table.values_mut().filter(|kind| kind.resource.is(group, plural));
            defined.for_each(|kind| kind.is_custom = true);
        }
    }

    /// Takes a refresh of discovery, and says whether anything changed.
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
}

fn api_service(resource: &Resource) -> Name {
    smol_str::format_smolstr!("{}.{}", resource.version, resource.group)
}
