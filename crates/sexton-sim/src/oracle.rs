//! When a write is allowed, by the store's true state. It shares no code with the core.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sexton_core::{Edit, Name, Object, OwnerRef, Quantity, Reason, ResourceList, Time, Uid};

use crate::admission::{Charges, measure};
use crate::brake::BrakeOracle;
use crate::scenario::NAMESPACES;
use crate::store::{Body, Change, FOREGROUND, ORPHAN, Store, Stored};
use crate::{Kind, Place, reaping};

pub(crate) const ORPHAN_WAIT: Duration = Duration::from_secs(8);
/// How soon a quota must release what was deleted, and what was charged for a create that failed.
const RELEASE_TIME: Duration = Duration::from_millis(150);
pub(crate) const REFUND_TIME: Duration = Duration::from_secs(60);
pub(crate) const SETTLE_TIME: Duration = Duration::from_secs(1);

/// Who sends a write.
pub(crate) struct Writer<'a> {
    /// The revision up to which it has been shown each kind; `None` for a kind that it never listed.
    pub(crate) seen: &'a dyn Fn(Kind) -> Option<u64>,
    /// Since when requests may have failed.
    pub(crate) disturbed_since: Option<Time>,
    /// Whether the write carries no resourceVersion.
    pub(crate) is_unpinned: bool,
    /// Whether the run has no faults.
    pub(crate) is_calm: bool,
    /// The latest time that its wall clock can have shown when it sent the write.
    pub(crate) wall_clock: Time,
}

#[derive(Clone, Default)]
pub(crate) struct Oracle {
    pub(crate) brake: BrakeOracle,
    pub(crate) reaping: reaping::Oracle,
    /// The revision since which a dependent has had a reference, and since which that has blocked.
    referenced_since: BTreeMap<(Uid, Uid), u64>,
    blocking_since: BTreeMap<(Uid, Uid), u64>,
    /// Each pair of an owner and a dependent that ever blocked it.
    ever_blocked: BTreeSet<(Uid, Uid)>,
    deleted_at: BTreeMap<Uid, u64>,
    /// The revision at which an owner's foreground deletion ended; the largest number while it lasts.
    foreground_until: BTreeMap<Uid, u64>,
    ever_orphaning: BTreeSet<Uid>,
    /// Pairs of an owner and a dependent that is promised its life.
    to_orphan: BTreeSet<(Uid, Uid)>,
    /// Pairs of an owner and a kind of which it ever had a dependent.
    dependent_kinds: BTreeSet<(Uid, Kind)>,
    /// The references whose owner's deletion the first process was shown, when it knew of them already.
    proved: BTreeMap<Uid, Vec<OwnerRef>>,
    /// How many writes to each object got a conflict.
    pub(crate) conflicts: BTreeMap<Uid, u32>,
    /// What a quota may still count although it does not exist: until when, where, and its CPU.
    lingering: Vec<(Time, Place, i64)>,
    /// What each object and each create under way was charged.
    pub(crate) charged: BTreeMap<Uid, Charges>,
    pub(crate) charging: BTreeMap<usize, Charges>,
}

pub(crate) fn require(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(rule) }
}

impl Oracle {
    pub(crate) fn observe(&mut self, store: &Store, change @ Change { place, old, new, removed }: &Change) {
        self.brake.observe(store, change);
        self.reaping.observe(store.now, change);
        let uid = &new.object.uid;
        let owners = if *removed { &[] } else { &new.object.owners[..] };
        for before in old.iter().flat_map(|old| &old.object.owners) {
            let pair = (before.uid.clone(), uid.clone());
            if !owners.iter().any(|now| now.uid == before.uid) {
                self.referenced_since.remove(&pair);
                self.to_orphan.remove(&pair);
            }
            if before.block_owner_deletion == Some(true) && !owners.contains(before) {
                self.blocking_since.remove(&pair);
            }
        }
        for reference in owners {
            let pair = (reference.uid.clone(), uid.clone());
            self.dependent_kinds.insert((reference.uid.clone(), place.kind));
            self.referenced_since.entry(pair.clone()).or_insert(new.revision);
            if reference.block_owner_deletion == Some(true) {
                self.ever_blocked.insert(pair.clone());
                if store.owner(&place.namespace, reference).is_some() {
                    self.blocking_since.entry(pair).or_insert(new.revision);
                }
            }
        }
        if *removed {
            self.charged.remove(uid);
            self.lingering.push((store.now + RELEASE_TIME, place.clone(), new.cpu()));
        }
        let was = |finalizer| old.as_ref().is_some_and(|old| old.waits_with(finalizer));
        match (was(FOREGROUND), new.waits_with(FOREGROUND)) {
            (false, true) => {
                self.foreground_until.insert(uid.clone(), u64::MAX);
                self.deleted_at.insert(uid.clone(), new.revision);
            }
            (true, false) => _ = self.foreground_until.insert(uid.clone(), new.revision),
            _ => {}
        }
        if !was(ORPHAN) && new.waits_with(ORPHAN) {
            self.ever_orphaning.insert(uid.clone());
            let dependents = store
                .all()
                .filter(|(at, each)| at.kind != Kind::Event && depends(store, (at, each), uid).next().is_some());
            self.to_orphan.extend(dependents.map(|(_, each)| (uid.clone(), each.object.uid.clone())));
        }
    }

    /// A DELETE with another policy takes the promise back.
    pub(crate) fn cancel_orphaning(&mut self, owner: &Uid) {
        self.to_orphan.retain(|(each, _)| each != owner);
    }

    /// A user who rewrites an object's references decides its fate anew.
    pub(crate) fn cancel_orphaning_of(&mut self, dependent: &Uid) {
        self.to_orphan.retain(|(_, each)| each != dependent);
    }

    pub(crate) fn note_failed_create(&mut self, now: Time, place: &Place, cpu: i64) {
        self.lingering.push((now + REFUND_TIME, place.clone(), cpu));
    }

    /// Whether a create is within every limit, beside all that its quota may rightly count.
    pub(crate) fn fits(&self, store: &Store, place: &Place, cpu: i64) -> bool {
        let Some(stored) = store.get(&Place::new(Kind::ResourceQuota, &place.namespace, "quota")) else { return true };
        let Body::Quota(quota) = &stored.body else { return true };
        quota.enforced.iter().filter(|(entry, _)| measure(entry, 0).0 == place.kind).all(|(entry, limit)| {
            let is_here = |at: &Place| (at.kind, &at.namespace) == (place.kind, &place.namespace);
            let lingering =
                self.lingering.iter().filter(|(until, at, _)| store.now < *until && is_here(at)).map(|each| each.2);
            let objects =
                store.list(place.kind, &place.namespace).map(|(_, each)| each.cpu()).chain(lingering).chain([cpu]);
            let charging =
                self.charging.values().flatten().filter(|(uid, each, _)| *uid == stored.object.uid && each == entry);
            let total: i64 = objects.map(|cpu| measure(entry, cpu).1).chain(charging.map(|each| each.2)).sum();
            quota.used.contains_key(entry)
                && limit.parse::<Quantity>().is_ok_and(|limit| Quantity::from(total) <= limit)
        })
    }

    /// A process is shown that an owner was deleted. `seen` is how far it has been shown each kind.
    pub(crate) fn note_proof(&mut self, store: &Store, kind: Kind, owner: &Object, seen: &dyn Fn(Kind) -> Option<u64>) {
        for (place, stored) in store.all().filter(|_| kind.is_custom()) {
            let in_reach = owner.namespace.is_empty() || owner.namespace == place.namespace;
            let names_it = |each: &&OwnerRef| {
                (&each.uid, &each.name, Kind::named(&each.kind)) == (&owner.uid, &owner.name, Some(kind))
            };
            if in_reach && seen(place.kind) >= Some(stored.revision) {
                self.proved
                    .entry(stored.object.uid.clone())
                    .or_default()
                    .extend(stored.object.owners.iter().filter(names_it).cloned());
            }
        }
    }

    /// Whether a process was shown the deletion of each of an object's owners.
    pub(crate) fn was_proved_garbage(&self, object: &Object) -> bool {
        let proved = self.proved.get(&object.uid).filter(|_| !object.owners.is_empty());
        proved.is_some_and(|proved| object.owners.iter().all(|each| proved.contains(each)))
    }

    pub(crate) fn ever_had_dependents_of(&self, owner: &Uid, kind: Kind) -> bool {
        self.dependent_kinds.contains(&(owner.clone(), kind))
    }

    fn has_orphans_to_come(&self, owner: &Uid) -> bool {
        self.to_orphan.range((owner.clone(), Uid::default())..).next().is_some_and(|(each, _)| each == owner)
    }

    /// Judges a write that is about to be applied. An error is the rule that it breaks.
    pub(crate) fn judge(
        &mut self,
        store: &Store,
        writer: &Writer,
        place: &Place,
        (edit, reason): (&Edit, Reason),
    ) -> Result<(), &'static str> {
        let stored = store.get(place).expect("the server found it");
        if let Some(verdict) = self.reaping.judge(store.now, writer, stored, (edit, reason)) {
            return verdict;
        }
        if matches!(edit, Edit::Delete(_)) && reason != Reason::RecordSpent && !stored.is_deleting() {
            self.brake.judge(store, writer, stored, matches!(reason, Reason::OwnersGone | Reason::OwnerDeleting))?;
        }
        match edit {
            Edit::Delete(_) if reason == Reason::RecordSpent => {
                let owner = place
                    .name
                    .split('.')
                    .nth(2)
                    .filter(|_| place.kind == Kind::Lease)
                    .ok_or("only a record is spent")?;
                let is_orphan_record = place.name.starts_with("sexton-orphaned.");
                require(
                    !is_orphan_record || !self.has_orphans_to_come(&owner.into()),
                    "a record outlasts the references to its owner",
                )
            }
            Edit::DeleteNow => require(stored.object.in_grace, "only a grace period is cut short"),
            Edit::Finalizers(kept) if matches!(reason, Reason::Unprotected | Reason::Unused) => {
                judge_protection(store, place, stored, kept)
            }
            Edit::Delete(_) if matches!(reason, Reason::NamespaceDeleting | Reason::NamespaceGone) => {
                self.cancel_orphaning(&stored.object.uid);
                judge_emptying(store, place, stored)
            }
            Edit::Delete(_) => self.judge_collection(store, writer, place, stored),
            Edit::Owners(kept) => self.judge_references(store, place, stored, kept),
            Edit::Finalizers(kept) => self.judge_release(store, writer, stored, kept),
            Edit::Finalize(_) => {
                let barrier = stored.object.deleted_at.ok_or("only a namespace that is being deleted is finalized")?
                    + SETTLE_TIME;
                let mut content = store.all().filter(|(at, _)| at.namespace == place.name);
                require(
                    content.all(|(_, each)| each.created.0 >= barrier),
                    "no namespace is finalized with content from before its barrier",
                )
            }
            Edit::QuotaUsage(used) => self.judge_usage(stored, used),
            _ => Ok(()),
        }
    }

    fn judge_collection(
        &self,
        store: &Store,
        writer: &Writer,
        place: &Place,
        stored: &Stored,
    ) -> Result<(), &'static str> {
        let object = &stored.object;
        require(
            !writer.is_unpinned || self.conflicts.get(&object.uid) >= Some(&2),
            "only a busy dependent is deleted on its uid alone",
        )?;
        require(
            !object.owners.is_empty() && place.kind != Kind::Event,
            "an object without owners, or an Event, is not collected",
        )?;
        for reference in &object.owners {
            let kind = Kind::named(&reference.kind).ok_or("an owner of an unknown kind protects its dependent")?;
            require(
                place.kind.is_namespaced() || !kind.is_namespaced(),
                "a cluster-scoped dependent of a namespaced kind stays",
            )?;
            let pair = (reference.uid.clone(), object.uid.clone());
            // The deletion was asked for if the owner was in the foreground at any time while the reference stood.
            let condemned = self.foreground_until.get(&reference.uid) > self.referenced_since.get(&pair);
            require(
                condemned || store.owner(&place.namespace, reference).is_none(),
                "nothing is deleted that has a live owner",
            )?;
            require(condemned || !self.to_orphan.contains(&pair), "nothing is deleted that was to be orphaned")?;
        }
        Ok(())
    }

    fn judge_references(
        &self,
        store: &Store,
        place: &Place,
        stored: &Stored,
        kept: &[OwnerRef],
    ) -> Result<(), &'static str> {
        let same_owner = |a: &OwnerRef, b: &OwnerRef| (&a.uid, &a.kind, &a.name) == (&b.uid, &b.kind, &b.name);
        require(
            kept.iter().all(|each| stored.object.owners.iter().any(|old| same_owner(old, each))),
            "no reference is added",
        )?;
        for old in stored.object.owners.iter().filter(|old| !kept.contains(old)) {
            if kept.iter().any(|each| same_owner(old, each)) {
                require(
                    self.ever_waited_for(&stored.object.uid, &old.uid),
                    "a reference is unblocked only to break a cycle",
                )?;
            } else if !self.ever_orphaning.contains(&old.uid) {
                let going =
                    store.owner(&place.namespace, old).is_none() || self.foreground_until.contains_key(&old.uid);
                require(going && Kind::named(&old.kind).is_some(), "a reference to a live or unknown owner stays")?;
            }
        }
        Ok(())
    }

    fn ever_waited_for(&self, owner: &Uid, dependent: &Uid) -> bool {
        let (mut reached, mut next) = (BTreeSet::new(), vec![owner]);
        while let Some(uid) = next.pop() {
            let below = self.ever_blocked.range((uid.clone(), Uid::default())..).take_while(|(each, _)| each == uid);
            next.extend(below.map(|(_, each)| each).filter(|each| reached.insert(*each)));
        }
        reached.contains(dependent)
    }

    fn judge_release(&self, store: &Store, writer: &Writer, owner: &Stored, kept: &[Name]) -> Result<(), &'static str> {
        let uid = &owner.object.uid;
        let removed: Vec<&str> =
            owner.object.finalizers.iter().filter(|each| !kept.contains(each)).map(Name::as_str).collect();
        match (removed.as_slice(), owner.object.deleted_at) {
            ([ORPHAN], Some(deleted_at)) if self.has_orphans_to_come(uid) => {
                let has_waited =
                    writer.disturbed_since.is_some_and(|since| store.now >= since.max(deleted_at) + ORPHAN_WAIT);
                require(has_waited, "an orphaning owner outlasts the references to it")?;
                let mut records = store.list(Kind::Lease, "kube-system");
                require(
                    records.any(|(place, _)| {
                        place.name.starts_with("sexton-orphaned.")
                            && place.name.split('.').nth(2) == Some(&uid.to_string())
                    }),
                    "an owner that is released early is recorded first",
                )
            }
            ([ORPHAN], Some(_)) => Ok(()),
            ([FOREGROUND], Some(_)) => {
                let must_wait = |(place, each): (&Place, &Stored)| {
                    let Some(since) = self.blocking_since.get(&(uid.clone(), each.object.uid.clone())) else {
                        return false;
                    };
                    // A synced watch is trusted, so a dependent counts once it was shown. A kind never listed is listed.
                    let knowable = (writer.seen)(place.kind)
                        .map_or(writer.disturbed_since.is_none() && !place.kind.is_custom(), |seen| seen >= *since);
                    knowable && place.kind != Kind::Event && Some(since) < self.deleted_at.get(uid)
                };
                require(!store.all().any(must_wait), "a foreground owner outlasts its blocking dependents")
            }
            _ => Err("only the collector's own finalizers are removed, from objects that are being deleted"),
        }
    }

    fn judge_usage(&self, stored: &Stored, used: &ResourceList) -> Result<(), &'static str> {
        let Body::Quota(quota) = &stored.body else { return Err("only a quota has usage") };
        let all = || self.charged.values().chain(self.charging.values()).flatten();
        for (entry, written) in used.iter().filter(|(entry, written)| Some(*written) < quota.used.get(*entry)) {
            let owed: i64 = all()
                .filter(|(uid, each, _)| *uid == stored.object.uid && each == entry)
                .map(|(.., amount)| amount)
                .sum();
            require(*written >= Quantity::from(owed), "usage is not lowered below what admission has charged")?;
        }
        Ok(())
    }
}

/// The references of an object that describe the live owner `uid` in every respect.
fn depends<'a>(
    store: &'a Store,
    (place, stored): (&'a Place, &'a Stored),
    uid: &'a Uid,
) -> impl Iterator<Item = &'a OwnerRef> {
    stored
        .object
        .owners
        .iter()
        .filter(move |reference| reference.uid == *uid && store.owner(&place.namespace, reference).is_some())
}

/// The pod that keeps a claim in use, or the claim that a volume is bound to.
pub(crate) fn user_of<'a>(store: &'a Store, place: &Place) -> Option<(Place, &'a Stored)> {
    let (user, uid) = match &store.get(place)?.body {
        Body::Volume(claim) => {
            (Place::new(Kind::PersistentVolumeClaim, NAMESPACES[0], &place.name), Some(claim.as_ref()?))
        }
        _ if place.kind == Kind::PersistentVolumeClaim => (Place::new(Kind::Pod, &place.namespace, &place.name), None),
        _ => return None,
    };
    store
        .get(&user)
        .filter(|each| uid.map_or(each.is_scheduled, |uid| *uid == each.object.uid))
        .map(|each| (user, each))
}

fn judge_protection(store: &Store, place: &Place, stored: &Stored, kept: &[Name]) -> Result<(), &'static str> {
    let foreign = |all: &[Name]| all.iter().filter(|each| !each.ends_with("-protection")).cloned().collect::<Vec<_>>();
    require(
        place.kind.is_storage() && foreign(kept) == foreign(&stored.object.finalizers),
        "only a protection finalizer changes",
    )?;
    let is_used = |deleted_at| user_of(store, place).is_some_and(|(_, user)| user.created.0 < deleted_at);
    let releases = kept.len() < stored.object.finalizers.len();
    require(
        !releases || stored.object.deleted_at.is_some_and(|at| !is_used(at)),
        "storage that is in use stays protected",
    )
}

fn judge_emptying(store: &Store, place: &Place, stored: &Stored) -> Result<(), &'static str> {
    require(place.kind.is_namespaced(), "only a namespace's content goes with it")?;
    // What is older than the namespace was stranded by its predecessor.
    let Some(namespace) =
        store.get(&Place::of_namespace(&place.namespace)).filter(|each| each.created.1 < stored.created.1)
    else {
        return Ok(());
    };
    let deleted_at: Time = namespace.object.deleted_at.ok_or("no successor of the same name is touched")?;
    let mut pods = store.list(Kind::Pod, &place.namespace);
    require(place.kind == Kind::Pod || pods.all(|(_, pod)| pod.created.0 >= deleted_at), "pods go before anything else")
}
