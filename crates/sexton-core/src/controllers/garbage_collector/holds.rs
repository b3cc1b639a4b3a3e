//! The collector's brake: holds a cascade that breaks the policy, until a person releases or rescues it.
//!
//! A cascade is known by the uid of its owner, which has gone or is being deleted in the foreground.
//!
//! | State | Reached when | Its dependents |
//! |---|---|---|
//! | Allowed | It breaks no rule | Go |
//! | Held | It breaks one | Stay, even if it shrinks: someone may be saving them one by one |
//! | Released | The owner or a dependent has the confirmation | Go, with all below them |
//! | Rescued | A dependent has the annotation for that | Lose the reference, and stay |
//!
//! Each state but the first is stored as an empty Lease before anything else is written, for the next process.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::verdict::Verdict;
use super::work_queue::WorkQueue;
use super::{NAME, orphan_records};
use crate::controllers::brake::{self, CASCADE_HELD, HELD_PREFIX, HELD_WORDS, RELEASED_PREFIX, RESCUED_PREFIX};
use crate::engine::{Context, WaitType};
use crate::model::{
    CLAIMS, CONFIRM_ANNOTATION, Edit, NAMESPACES, Object, OwnerRef, Policy, RESCUE_ANNOTATION, Reason, Resource, Time,
    Uid, VOLUMES,
};
use crate::store::{self, Delta, ObjectKey};

const HELD: WaitType = WaitType::new(NAME, CASCADE_HELD).after(Duration::ZERO);
const PROTECTED: WaitType = WaitType::new(NAME, brake::DELETION_PROTECTED).after(Duration::from_secs(1));

/// How often the cascades that have ended are forgotten, while there are any.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

/// A record outlasts its cascade by this long, in case a watch has yet to show more of it.
const RECORD_TTL: Duration = Duration::from_secs(30);

/// A later one overrides an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    #[default]
    Allowed,
    Held,
    Released,
    Rescued,
}

const RECORDS: [(State, &str); 3] =
    [(State::Held, HELD_PREFIX), (State::Released, RELEASED_PREFIX), (State::Rescued, RESCUED_PREFIX)];

#[derive(Default)]
struct Cascade {
    state: State,
    /// The latest state that is known to be stored.
    recorded: State,
    /// The dependent that stores the record, and has the Event. The others wait for it.
    speaker: Option<ObjectKey>,
    /// While it is allowed: the dependents that were counted, and how many objects they come to with their owner.
    counted: BTreeSet<Uid>,
    size: usize,
    objection: Option<String>,
}

/// A record in the index.
struct Record {
    owner: Uid,
    state: State,
    /// Since when its cascade has seemed to be over.
    unused_since: Option<Time>,
}

pub(super) struct Holds {
    policy: Policy,
    cascades: BTreeMap<Uid, Cascade>,
    records: BTreeMap<ObjectKey, Record>,
    /// Objects that wait for a kind to be listed, or for a change to a volume or a protected object.
    stalled: BTreeSet<ObjectKey>,
    sweep_at: Option<Time>,
}

impl Holds {
    pub(super) fn new(policy: Policy) -> Self {
        Self { policy, cascades: BTreeMap::new(), records: BTreeMap::new(), stalled: BTreeSet::new(), sweep_at: None }
    }

    /// Takes the collector's verdict on an object, and returns what is done instead.
    pub(super) fn review(
        &mut self,
        cx: &mut Context,
        queue: &WorkQueue,
        key: &ObjectKey,
        object: &Arc<Object>,
        verdict: Verdict,
    ) -> Verdict {
        let is_deletion = matches!(verdict, Verdict::Write(Edit::Delete(_), _));
        if verdict == Verdict::Wait {
            return verdict;
        }
        let protection = is_deletion
            .then(|| {
                brake::protection(cx, key.kind, object).or_else(|| brake::protection_of_content(cx, key.kind, object))
            })
            .flatten();
        cx.set_wait(
            key,
            PROTECTED,
            protection.as_ref().map(|why| format!("kept although its owners are gone, because {why}")),
        );
        self.stalled.remove(key);
        let (mut instead, mut message) = (None, None);
        if is_deletion && brake::is_on(&self.policy) {
            (instead, message) = self.apply_brake(cx, queue, key, object);
        }
        cx.set_wait(key, HELD, message);
        if instead.is_none() && protection.is_some() {
            self.stall(cx, key);
            return Verdict::Keep;
        }
        instead.unwrap_or(verdict)
    }

    /// The object has a live owner again, or none.
    pub(super) fn forget(&mut self, cx: &mut Context, key: &ObjectKey) {
        self.stalled.remove(key);
        [HELD, PROTECTED].into_iter().for_each(|wait_type| cx.set_wait(key, wait_type, None));
    }

    fn stall(&mut self, cx: &Context, key: &ObjectKey) {
        self.stalled.extend(cx.index.get(key).map(|_| key.clone()));
    }

    /// The verdict that replaces the deletion, if one does, and the message for the object's Event.
    fn apply_brake(
        &mut self,
        cx: &Context,
        queue: &WorkQueue,
        key: &ObjectKey,
        object: &Arc<Object>,
    ) -> (Option<Verdict>, Option<String>) {
        if !brake::can_judge(cx, &self.policy) {
            self.stall(cx, key);
            return (Some(Verdict::Keep), None);
        }
        let states = object.owners.iter().map(|owner| (self.state_for(cx, key, object, &owner.uid), owner));
        // One owner's release does not lift the hold on another's cascade.
        let precedence = |state: State| {
            [State::Allowed, State::Released, State::Held, State::Rescued].iter().position(|each| *each == state)
        };
        let states = Vec::from_iter(states);
        // Each decision is stored, since the annotation can name only one owner at a time.
        let is_unrecorded = |state: State, owner: &OwnerRef| {
            self.cascades.get(&owner.uid).is_some_and(|each| each.recorded < state)
                && record(cx, state, &owner.uid).is_some()
        };
        let first = states.into_iter().max_by_key(|(state, owner)| (is_unrecorded(*state, owner), precedence(*state)));
        let Some((state, owner)) = first else { return (None, None) };
        let cascade = self.cascades.entry(owner.uid.clone()).or_default();
        let can_speak = |speaker: &ObjectKey| {
            let names_owner = cx
                .index
                .get(speaker)
                .is_some_and(|each| !each.is_deleting() && each.owners.iter().any(|it| it.uid == owner.uid));
            names_owner && (cascade.recorded >= state || queue.stage(speaker).is_some())
        };
        let is_speaker =
            *cascade.speaker.insert(cascade.speaker.clone().filter(can_speak).unwrap_or(key.clone())) == *key;
        let message = (is_speaker && state == State::Held)
            .then(|| held_message(cx, key, object, owner, cascade.objection.as_deref()));
        let verdict = match state {
            _ if cascade.recorded < state
                && let Some(record) = record(cx, state, &owner.uid) =>
            {
                Some(if is_speaker { record } else { Verdict::Keep })
            }
            State::Allowed => None,
            State::Held => Some(Verdict::Keep),
            State::Released => self.pass_release_on(cx, key, object),
            State::Rescued => Some(Verdict::Write(Edit::Owners(Vec::new()), Reason::Orphaned)),
        };
        (verdict, message)
    }

    fn state_for(&mut self, cx: &Context, key: &ObjectKey, object: &Arc<Object>, owner: &Uid) -> State {
        self.sweep_at.get_or_insert(cx.now + SWEEP_INTERVAL);
        let cascade = self.cascades.entry(owner.clone()).or_default();
        cascade.state = cascade.state.max(wish(object, owner));
        let dependents = || cx.index.dependents(owner).filter_map(|key| cx.index.get(key));
        let prediction = if cascade.size == 0 {
            let is_confirmed = cx.index.with_uid(owner).any(|owner| owner.marks.is_confirmed);
            let wishes = dependents().map(|each| wish(&each, owner)).chain(is_confirmed.then_some(State::Released));
            (cascade.state, cascade.size) = (wishes.fold(cascade.state, State::max), 1);
            brake::predict(cx, |walk| walk.collect_dependents_of(owner))
        } else if cascade.state == State::Allowed && !cascade.counted.contains(&object.uid) {
            // Its watch was behind when the cascade was counted.
            brake::predict(cx, |walk| {
                cx.kinds.resource(key.kind).into_iter().for_each(|kind| walk.delete(kind, object, None))
            })
        } else {
            return cascade.state;
        };
        cascade.objection = brake::objection(&self.policy, &prediction, cascade.size);
        if cascade.objection.is_some() && !goes_with_its_namespace(cx, object) {
            cascade.state = cascade.state.max(State::Held);
        }
        cascade.size += prediction.doomed.len();
        match cascade.state {
            State::Allowed => cascade.counted.extend(prediction.doomed.iter().map(|each| each.object.uid.clone())),
            _ => cascade.counted.clear(),
        }
        cascade.state
    }

    /// Once an object has gone, nothing shows which cascade it was part of. So if its own would be held, the release
    /// is stored for it first.
    fn pass_release_on(&mut self, cx: &Context, key: &ObjectKey, object: &Arc<Object>) -> Option<Verdict> {
        let kind = cx.kinds.resource(key.kind)?;
        if self.cascades.get(&object.uid).is_none_or(|own| own.state < State::Released) {
            brake::objection(&self.policy, &brake::predict(cx, |walk| walk.delete(kind, object, None)), 0)?;
        }
        let own = self.cascades.entry(object.uid.clone()).or_default();
        own.state = own.state.max(State::Released);
        record(cx, own.state, &object.uid).filter(|_| own.recorded < own.state)
    }

    /// Takes the reply to a record's creation, and gives the owner whose dependents can go on.
    pub(super) fn handle_recorded(&mut self, cx: &Context, name: &str, is_stored: bool) -> Option<Uid> {
        let leases = orphan_records::resource(cx.kinds)?;
        let (state, owner) = record_in(&leases, orphan_records::NAMESPACE, name)?;
        // A person has decided. Without the record, the next process would only ask again.
        let cascade = self.cascades.get_mut(&owner).filter(|_| is_stored || state != State::Held)?;
        cascade.recorded = cascade.recorded.max(state);
        Some(owner)
    }

    /// Follows the index, and gives the objects that must be judged again.
    pub(super) fn track(&mut self, cx: &Context, delta: &Delta) -> Vec<ObjectKey> {
        let Some((resource, object)) = cx.kinds.resource(delta.key.kind).zip(delta.latest()) else { return Vec::new() };
        if delta.is_lifecycle_unchanged() && !VOLUMES.matches(resource) {
            return Vec::new();
        }
        let (mut wishes, mut due) = (Vec::new(), Vec::new());
        if delta.new.is_none() {
            self.stalled.remove(&delta.key);
            // If it was removed too soon, it is stored again.
            if let Some(Record { owner, state, .. }) = self.records.remove(&delta.key)
                && let Some(cascade) = self.cascades.get_mut(&owner).filter(|cascade| cascade.recorded == state)
            {
                cascade.recorded = State::Allowed;
                due.extend(cx.index.dependents(&owner).cloned());
            }
        } else if let Some((state, owner)) = record_in(resource, &object.namespace, &object.name) {
            self.records.insert(delta.key.clone(), Record { owner: owner.clone(), state, unused_since: None });
            let cascade = self.cascades.entry(owner.clone()).or_default();
            cascade.recorded = cascade.recorded.max(state);
            wishes.push((owner, state));
        }
        if brake::is_on(&self.policy) {
            let known = object.owners.iter().filter(|owner| self.cascades.contains_key(&owner.uid));
            wishes.extend(known.map(|owner| (owner.uid.clone(), wish(object, &owner.uid))));
            let is_going = delta.new.is_none() || object.is_deleting();
            if object.marks.is_confirmed && is_going && cx.index.has_dependents(&object.uid) {
                wishes.push((object.uid.clone(), State::Released));
            }
        }
        let was_protected = delta.old.as_ref().is_some_and(|old| old.marks.is_protected);
        if was_protected || VOLUMES.matches(resource) || (CLAIMS.matches(resource) && delta.new.is_none()) {
            due.extend(self.take_stalled());
        }
        for (owner, state) in wishes {
            self.sweep_at.get_or_insert(cx.now + SWEEP_INTERVAL);
            let cascade = self.cascades.entry(owner.clone()).or_default();
            if state > cascade.state {
                cascade.state = state;
                due.extend(cx.index.dependents(&owner).cloned());
            }
        }
        due
    }

    pub(super) fn take_stalled(&mut self) -> Vec<ObjectKey> {
        std::mem::take(&mut self.stalled).into_iter().collect()
    }

    pub(super) fn is_obsolete(&self, cx: &Context, key: &ObjectKey) -> bool {
        let is_spent = |record: &Record| record.unused_since.is_some_and(|since| cx.now >= since + RECORD_TTL);
        self.records.get(key).is_some_and(|record| is_spent(record) && sees_all(cx) && has_ended(cx, &record.owner))
    }

    /// Forgets the cascades that have ended, and gives the objects that must be judged again.
    pub(super) fn handle_time(&mut self, cx: &Context, queue: &WorkQueue) -> Vec<ObjectKey> {
        if self.sweep_at.take_if(|at| *at <= cx.now).is_none() {
            return Vec::new();
        }
        // A release is stored for an owner before that is deleted.
        let is_over = |owner: &Uid| !queue.has_uid(owner) && has_ended(cx, owner);
        let mut due = Vec::new();
        for (key, Record { owner, unused_since, .. }) in &mut self.records {
            *unused_since = unused_since.or(Some(cx.now)).filter(|_| is_over(owner));
            due.extend(unused_since.filter(|since| cx.now >= *since + RECORD_TTL).map(|_| key.clone()));
        }
        let recorded = BTreeSet::from_iter(self.records.values().map(|record| &record.owner));
        self.cascades.retain(|owner, cascade| match cascade.state {
            State::Allowed => cx.index.dependents(owner).any(|dependent| queue.stage(dependent).is_some()),
            _ => recorded.contains(owner) || !is_over(owner) || !sees_all(cx),
        });
        for (owner, cascade) in &mut self.cascades {
            // Another dependent takes over from one that was saved or deleted.
            if cascade
                .speaker
                .take_if(|speaker| {
                    !cx.index.dependents(owner).any(|each| each == speaker)
                        || cx.index.get(speaker).is_some_and(|each| each.is_deleting())
                })
                .is_some()
            {
                due.extend(cx.index.dependents(owner).cloned());
            }
        }
        self.sweep_at = (!self.cascades.is_empty() || !self.records.is_empty()).then_some(cx.now + SWEEP_INTERVAL);
        due
    }

    /// A restore may have taken back records and decisions. Those that are left are read again.
    pub(super) fn invalidate(&mut self) {
        self.cascades.clear();
        for Record { owner, state, .. } in self.records.values() {
            let cascade = self.cascades.entry(owner.clone()).or_default();
            (cascade.state, cascade.recorded) = (cascade.state.max(*state), cascade.recorded.max(*state));
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.sweep_at
    }

    pub(super) fn entries(&self) -> usize {
        self.cascades.values().map(|cascade| 1 + cascade.counted.len()).sum::<usize>()
            + self.records.len()
            + self.stalled.len()
    }
}

/// What a dependent's annotations ask for its owner's cascade.
fn wish(dependent: &Object, owner: &Uid) -> State {
    let names = |position: Option<u8>| {
        position.and_then(|at| dependent.owners.get(usize::from(at))).is_some_and(|each| each.uid == *owner)
    };
    match () {
        () if names(dependent.marks.rescues) => State::Rescued,
        () if names(dependent.marks.releases) => State::Released,
        () => State::Allowed,
    }
}

/// A kind that is not synced may hide dependents.
fn sees_all(cx: &Context) -> bool {
    cx.kinds.served().all(|(_, kind)| kind.watch.is_none() || kind.is_synced())
}

/// A reference with a wrong name or namespace makes a cascade of an owner that is alive, and that one ends too.
fn has_ended(cx: &Context, owner: &Uid) -> bool {
    let names_live_owner = |dependent: &store::Record, reference: &OwnerRef| {
        let key = cx.kinds.of_owner(reference).map(|(kind, _)| ObjectKey { uid: owner.clone(), kind });
        key.and_then(|key| cx.index.record(&key)).is_some_and(|found| {
            *found.name() == reference.name
                && (found.namespace().is_empty() || found.namespace() == dependent.namespace())
        })
    };
    let is_sound =
        |dependent: &store::Record| dependent.references_to(owner).all(|each| names_live_owner(dependent, each));
    !cx.index.with_uid(owner).any(|each| each.is_deleting())
        && cx.index.dependents(owner).filter_map(|key| cx.index.record(key)).all(is_sound)
}

/// Whether its namespace's deletion was released, which takes it anyway.
fn goes_with_its_namespace(cx: &Context, object: &Object) -> bool {
    let namespace = cx.kinds.find_resource(NAMESPACES).and_then(|(kind, _)| cx.index.find(kind, &object.namespace));
    namespace
        .is_some_and(|each| each.is_deleting() && (each.marks.is_confirmed || brake::has_release_record(cx, &each.uid)))
}

fn record(cx: &Context, state: State, owner: &Uid) -> Option<Verdict> {
    let (_, prefix) = RECORDS.iter().find(|(each, _)| *each == state)?;
    orphan_records::resource(cx.kinds).and(orphan_records::name_with(prefix, owner, "")).map(Verdict::CreateRecord)
}

fn record_in(resource: &Resource, namespace: &str, name: &str) -> Option<(State, Uid)> {
    RECORDS
        .iter()
        .find_map(|(state, prefix)| Some((*state, orphan_records::owner_with(prefix, resource, namespace, name)?.0)))
}

fn held_message(
    cx: &Context,
    key: &ObjectKey,
    object: &Object,
    OwnerRef { kind, name, uid, .. }: &OwnerRef,
    objection: Option<&str>,
) -> String {
    let because = objection.map(|words| format!(", because {words}")).unwrap_or_default();
    let resource = cx.kinds.resource(key.kind).map(ToString::to_string).unwrap_or_default();
    format!(
        "the cascade of its owner {kind} {name} is {HELD_WORDS}{because}. To keep all its dependents, annotate {resource} {} \
         with {RESCUE_ANNOTATION}={uid}; to delete them, with {CONFIRM_ANNOTATION}={uid}. sexton why gives the commands",
        object.path()
    )
}
