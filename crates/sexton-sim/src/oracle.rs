//! When a write is allowed, by the store's true state. It shares no code with the core.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sexton_core::{Amounts, Edit, Name, OwnerRef, Quantity, Reason, Time, Uid};

use crate::admission::Charges;
use crate::store::{Body, Change, FOREGROUND, ORPHAN, Store, Stored};
use crate::{Kind, Place};

pub(crate) const ORPHAN_WAIT: Duration = Duration::from_secs(8);
pub(crate) const SETTLE_TIME: Duration = Duration::from_secs(1);

/// Who sends a write.
pub(crate) struct Writer<'a> {
    /// Changes with each restart.
    pub(crate) incarnation: u32,
    /// The revision up to which it has been shown each kind; `None` for a kind that it never listed.
    pub(crate) seen: &'a dyn Fn(Kind) -> Option<u64>,
    /// Whether no request has failed since the start.
    pub(crate) undisturbed: bool,
}

#[derive(Default)]
pub(crate) struct Oracle {
    /// The revision since which a dependent has had a reference, and since which that has blocked.
    referenced_since: BTreeMap<(Uid, Uid), u64>,
    blocking_since: BTreeMap<(Uid, Uid), u64>,
    /// Each pair of an owner and a dependent that ever blocked it.
    ever_blocked: BTreeSet<(Uid, Uid)>,
    deleted_at: BTreeMap<Uid, u64>,
    /// The revision at which an owner's foreground deletion ended; the largest number while it lasts.
    foreground_until: BTreeMap<Uid, u64>,
    ever_orphaning: BTreeSet<Uid>,
    /// Pairs of an owner and a dependent that is promised its life; and, once the wait was waived, by whom.
    to_orphan: BTreeMap<(Uid, Uid), Option<u32>>,
    /// What each object and each create under way was charged.
    pub(crate) charged: BTreeMap<Uid, Charges>,
    pub(crate) charging: BTreeMap<usize, Charges>,
}

fn require(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(rule) }
}

impl Oracle {
    pub(crate) fn observe(&mut self, store: &Store, Change { place, old, new, removed }: &Change) {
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
            self.to_orphan.extend(dependents.map(|(_, each)| ((uid.clone(), each.object.uid.clone()), None)));
        }
    }

    /// A DELETE with another policy takes the promise back.
    pub(crate) fn cancel_orphaning(&mut self, owner: &Uid) {
        self.to_orphan.retain(|(each, _), _| each != owner);
    }

    /// A user who rewrites an object's references decides its fate anew.
    pub(crate) fn cancel_orphaning_of(&mut self, dependent: &Uid) {
        self.to_orphan.retain(|(_, each), _| each != dependent);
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
        match edit {
            Edit::Delete(_) | Edit::Finalizers(_)
                if matches!(reason, Reason::NamespaceDeleting | Reason::NamespaceGone) =>
            {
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
            // Only the process that waived the wait remembers the owner.
            let promised =
                self.to_orphan.get(&pair).is_some_and(|waiver| waiver.is_none_or(|by| by == writer.incarnation));
            require(condemned || !promised, "nothing is deleted that was to be orphaned")?;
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

    fn judge_release(
        &mut self,
        store: &Store,
        writer: &Writer,
        owner: &Stored,
        kept: &[Name],
    ) -> Result<(), &'static str> {
        let uid = &owner.object.uid;
        let removed: Vec<&str> =
            owner.object.finalizers.iter().filter(|each| !kept.contains(each)).map(Name::as_str).collect();
        match (removed.as_slice(), owner.object.deleted_at) {
            ([ORPHAN], Some(deleted_at)) => {
                for (_, waiver) in
                    self.to_orphan.range_mut((uid.clone(), Uid::default())..).take_while(|((each, _), _)| each == uid)
                {
                    require(
                        store.now >= deleted_at + ORPHAN_WAIT && !writer.undisturbed,
                        "an orphaning owner outlasts the references to it",
                    )?;
                    *waiver = Some(writer.incarnation);
                }
                Ok(())
            }
            ([FOREGROUND], Some(_)) => {
                let must_wait = |(place, each): (&Place, &Stored)| {
                    let Some(since) = self.blocking_since.get(&(uid.clone(), each.object.uid.clone())) else {
                        return false;
                    };
                    // A synced watch is trusted, so a dependent counts once it was shown. A kind never listed is listed.
                    let knowable = (writer.seen)(place.kind)
                        .map_or(writer.undisturbed && !place.kind.is_custom(), |seen| seen >= *since);
                    knowable && place.kind != Kind::Event && Some(since) < self.deleted_at.get(uid)
                };
                require(!store.all().any(must_wait), "a foreground owner outlasts its blocking dependents")
            }
            _ => Err("only the collector's own finalizers are removed, from objects that are being deleted"),
        }
    }

    fn judge_usage(&self, stored: &Stored, used: &Amounts) -> Result<(), &'static str> {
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
