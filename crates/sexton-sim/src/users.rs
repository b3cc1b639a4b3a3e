//! What the scenario's users do to the store.

use std::time::Duration;

use sexton_core::{OwnerRef, Propagation, Quota, Time, Uid};

use crate::liveness::is_undecidable;
use crate::oracle::user_of;
use crate::scenario::{Action, Creation, Fault, Flaw, HOLD, NAMESPACES, Reference};
use crate::server::CLEANUP;
use crate::store::{Body, Store};
use crate::world::{Event, Violation, World};
use crate::{Kind, Place};
use crate::{admission, brake};

/// How long after a change to its limits or to the watches a quota may still refuse what fits.
const QUOTA_SETTLING: Duration = Duration::from_secs(8);

/// A create on its way through admission.
pub(crate) struct Pending {
    number: usize,
    creation: Creation,
    owners: Vec<OwnerRef>,
    charged: bool,
    written_at: u32,
}

impl World {
    /// `number` is the action's position in the scenario.
    pub(crate) fn act(&mut self, number: usize, action: Action) {
        self.note(|| format!("user: {action:?}"));
        let (is_down, now) = (self.is_down(), self.now());
        if matches!(action, Action::SetQuota(..) | Action::Define(_) | Action::Undefine(_)) {
            self.quota_unsettled_at = now;
        }
        let store = &mut self.server.store;
        match action {
            Action::Fault(Fault::Backup | Fault::Restore(..)) if is_down => {}
            Action::Fault(fault) => self.inject(fault),
            _ if is_down => {}
            Action::Create(creation) if admission::namespace_admits(store, &creation.place) => {
                let (delay, owners) = (creation.delays.0, self.resolve(&creation.owners));
                let written_at = u32::try_from(self.now().since(Time::default()).as_secs()).unwrap_or(u32::MAX);
                self.schedule(
                    delay,
                    Event::Admit(Box::new(Pending { number, creation, owners, charged: false, written_at })),
                );
            }
            Action::Create(_) => {}
            Action::Reaping(action) => self.act_for_reaping(action),
            Action::Reparent(place, references) => {
                let owners = self.resolve(&references);
                self.reparent(&place, owners);
            }
            Action::Delete(place, policy) => {
                if let Some(stored) =
                    store.get(&place).filter(|_| policy.is_some_and(|policy| policy != Propagation::Orphan))
                {
                    self.oracle.cancel_orphaning(&stored.object.uid);
                }
                // Events take no finalizers, whatever the policy.
                store.delete(&place, policy.filter(|_| place.kind != Kind::Event));
            }
            Action::Release(place) => store.update(&place, |stored| stored.remove_finalizer(HOLD)),
            // No watch shows the label come off an Event, so its namespace would wait for the next list.
            Action::Protect(place, _) if place.kind == Kind::Event => {}
            Action::Protect(place, is_on) => store.update(&place, |stored| stored.object.marks.is_protected = is_on),
            Action::Decide(place, releases) => store.update(&place, |stored| {
                let owner = stored.object.owners.first().map(|owner| owner.uid.clone());
                stored.object.marks.is_confirmed |= releases;
                *(if releases { &mut stored.releases } else { &mut stored.rescues }) = owner;
            }),
            Action::Touch(place) => store.touch(&place),
            // The controllers of pods on nodes, claims and volumes pin their writes, as kube-controller-manager's do.
            Action::KeepBusy(place) if place.kind == Kind::Pod || place.kind.is_storage() => {}
            Action::KeepBusy(place) => _ = self.server.busy.insert(place),
            Action::Bookmarks => {
                store.revision += 1;
                self.send_bookmarks();
            }
            Action::SetQuota(namespace, limits) => {
                let place = Place::new(Kind::ResourceQuota, namespace, "quota");
                let mut quota = if let Some(Body::Quota(quota)) = store.get(&place).map(|each| &each.body) {
                    quota.clone()
                } else {
                    Quota::default()
                };
                quota.hard =
                    limits.into_iter().map(|(entry, limit)| (entry.into(), limit.to_string().into())).collect();
                if admission::namespace_admits(store, &place) {
                    store.create_with(place.clone(), Vec::new(), &[], Body::Quota(quota.clone()));
                }
                store.update(&place, |stored| stored.body = Body::Quota(quota));
            }
            Action::Define(kind) => {
                let (place, version) =
                    (Place::of_definition(kind), if self.server.version(kind) == Some("v1") { "v2" } else { "v1" });
                self.server.store.create_with(place.clone(), Vec::new(), &[CLEANUP], Body::Definition(version));
                self.server.store.update(&place, |stored| stored.body = Body::Definition(version));
            }
            Action::Undefine(kind) => store.delete(&Place::of_definition(kind), None),
        }
    }

    pub(crate) fn admit(&mut self, mut pending: Box<Pending>) -> Result<(), Violation> {
        let Creation { place, finalizers, cpu, fails, delays, .. } = &pending.creation;
        let store = &mut self.server.store;
        if !pending.charged {
            if let Some(charges) = admission::charge(store, place, *cpu) {
                self.oracle.charging.insert(pending.number, charges);
                pending.charged = true;
                self.schedule(delays.1, Event::Admit(pending));
            } else if self.is_calm
                && is_served(store, place)
                && store.now > self.quota_unsettled_at + QUOTA_SETTLING
                && self.oracle.fits(store, place, *cpu)
            {
                return Err(Violation("a quota refuses nothing that fits", format!("{place:?}")));
            }
            return Ok(());
        }
        let charges = self.oracle.charging.remove(&pending.number).unwrap_or_default();
        let served = is_served(store, place);
        store.next_written_at = Some(pending.written_at);
        let created = match place.kind {
            _ if *fails || !served => None,
            Kind::Pod => store.create_with(place.clone(), pending.owners, finalizers, Body::Pod(*cpu)),
            Kind::PersistentVolume => {
                let claim = store.get(&Place::new(Kind::PersistentVolumeClaim, NAMESPACES[0], &place.name));
                let body = Body::Volume(claim.map(|claim| claim.object.uid.clone()));
                store.create_with(place.clone(), pending.owners, finalizers, body)
            }
            _ => store.create(place.clone(), pending.owners, finalizers),
        };
        store.next_written_at = None;
        match created {
            Some(uid) => {
                self.oracle.charged.insert(uid, charges);
                if place.kind == Kind::Pod && self.server.has_storage && self.random.bool() {
                    store.schedule(place);
                }
            }
            None => self.oracle.note_failed_create(store.now, place, *cpu),
        }
        Ok(())
    }

    /// References to the objects that are now at those places.
    fn resolve(&self, references: &[Reference]) -> Vec<OwnerRef> {
        let resolve = |Reference { owner, blocks, flaw }: &Reference| {
            let kind = if *flaw == Some(Flaw::Kind) && owner.kind != Kind::Secret { Kind::Secret } else { owner.kind };
            let mut reference = OwnerRef::default();
            reference.api_version = kind.resource(self.server.version(kind)?).api_version().into();
            reference.kind = if *flaw == Some(Flaw::UnknownKind) { "Unheard" } else { kind.names().1 }.into();
            reference.name = if *flaw == Some(Flaw::Name) { "other".into() } else { owner.name.clone() };
            reference.uid = if *flaw == Some(Flaw::Uid) {
                "never".into()
            } else {
                self.server.store.get(owner)?.object.uid.clone()
            };
            reference.block_owner_deletion = Some(*blocks);
            Some(reference)
        };
        // The server refuses a reference to an Event.
        references.iter().filter(|reference| reference.owner.kind != Kind::Event).filter_map(resolve).collect()
    }

    fn reparent(&mut self, place: &Place, owners: Vec<OwnerRef>) {
        self.server.store.update(place, |stored| {
            self.oracle.cancel_orphaning_of(&stored.object.uid);
            stored.object.owners = owners.into();
        });
    }

    /// Takes an object's label off, and releases a cascade that holds it.
    fn lift_brake(&mut self, place: &Place) {
        let store = &mut self.server.store;
        let is_released = |uid: &Uid| store.get(&brake::record("released", uid)).is_some();
        let owners = store.get(place).into_iter().flat_map(|stored| &stored.object.owners);
        let is_held =
            |owner: &&OwnerRef| store.get(&brake::record("held", &owner.uid)).is_some() && !is_released(&owner.uid);
        let held = owners.into_iter().find(is_held).map(|owner| owner.uid.clone());
        store.update(place, |stored| {
            stored.object.marks.is_protected = false;
            stored.object.marks.is_confirmed |= place.kind == Kind::Namespace;
            stored.releases = held.or(stored.releases.take());
        });
    }

    /// Takes away what the controllers rightly wait for: foreign finalizers, users of storage, and references that
    /// cannot be decided.
    /// Says whether there was any.
    pub(crate) fn clear_obstacles(&mut self) -> bool {
        let before = self.server.store.revision;
        let all: Vec<_> =
            self.server.store.all().map(|(place, stored)| (place.clone(), stored.object.owners.clone())).collect();
        for (place, owners) in all {
            let decidable: Vec<_> =
                owners.iter().filter(|each| !is_undecidable(&self.server, &place, each)).cloned().collect();
            if decidable.len() < owners.len() {
                self.reparent(&place, decidable);
            }
            self.server.store.update(&place, |stored| stored.remove_finalizer(HOLD));
            if self.oracle.brake.max_deleted.is_some() {
                self.lift_brake(&place);
            }
            let user = self
                .server
                .store
                .get(&place)
                .filter(|each| each.is_deleting())
                .and_then(|_| user_of(&self.server.store, &place));
            match user.map(|(user, stored)| (user.clone(), stored.is_deleting())) {
                Some((user, false)) => self.server.store.delete(&user, None),
                // A user that is deleted in the foreground can wait for the storage that it holds, as under KCM.
                Some((_, true)) if self.server.store.get(&place).is_some_and(|each| !each.object.owners.is_empty()) => {
                    self.reparent(&place, Vec::new());
                }
                _ => {}
            }
            self.publish();
        }
        self.server.store.revision != before
    }
}

fn is_served(store: &Store, place: &Place) -> bool {
    !place.kind.is_custom() || store.get(&Place::of_definition(place.kind)).is_some_and(|each| !each.is_deleting())
}
