//! One attempt at the answer: what it reads, in which order, and what it has verified so far.

use std::collections::BTreeSet;

use super::Verified;
use super::read::Read;
use crate::history::Witness;
use crate::index::Key;
use crate::kinds::{Kinds, Storage};
use crate::{KindId, Time, WatchEvent};

pub(super) struct Attempt {
    /// The last one is being read.
    pub(super) reads: Vec<Read>,
    /// The highest revision that a watch had shown before the break.
    pub(super) newest: u64,
    /// Set while a read is in flight.
    pub(super) times_out_at: Option<Time>,
    pub(super) verified: Verified,
}

impl Attempt {
    /// For a break at `since`, at which `interrupted` was the newest witness.
    pub(super) fn new(
        now: Time,
        since: Time,
        interrupted: Option<&Witness>,
        unreadable: &BTreeSet<KindId>,
        kinds: &Kinds,
    ) -> Self {
        let is_readable = |id: KindId| !unreadable.contains(&id) && kinds.get(id).is_some_and(|kind| kind.is_served());
        let is_local = |id: KindId| kinds.get(id).is_some_and(|kind| kind.storage == Storage::Local);
        let is_usable = |witness: &&Witness| is_readable(witness.kind) && is_local(witness.kind);
        // A kind that was listed after the break may show the restored etcd.
        let earlier = || kinds.watches().filter(|(id, watch)| watch.started < since && is_local(*id));
        let newest = earlier().filter_map(|(_, watch)| watch.history.end()).max();
        let witness = earlier().filter_map(|(_, watch)| watch.history.witness.as_ref()).filter(is_usable);
        let mut witnesses: Vec<_> =
            interrupted.filter(is_usable).into_iter().chain(witness.max_by_key(|each| each.revision)).collect();
        witnesses.sort_by_key(|witness| witness.revision);
        witnesses.dedup_by_key(|witness| (witness.kind, witness.revision));
        let revision = witnesses.last().map_or(0, |witness| witness.revision);

        let verified = Verified { revision: Some(revision), as_of: now, ..Verified::default() };
        let mut attempt = Self { reads: Vec::new(), newest: newest.unwrap_or(0), times_out_at: None, verified };
        let mut deletions = Vec::new();
        for (kind, watch) in kinds.watches() {
            match watch.history.after(revision) {
                _ if unreadable.contains(&kind) => attempt.give_up_on(kind, kinds),
                _ if !is_readable(kind) && watch.history.end() > Some(revision) => attempt.give_up_on(kind, kinds),
                Some((after, events)) => {
                    let last = events.iter().rev().find_map(WatchEvent::deleted);
                    deletions.extend(last.map(|object| (kind, object.clone())));
                    attempt.reads.push(Read::Replay { kind, after, events });
                }
                None => {}
            }
        }
        attempt.reads.extend(kinds.removed_after(revision).map(|(kind, name)| Read::Definition(kind, name.clone())));
        let last_deletion = deletions.into_iter().max_by_key(|(_, object)| object.revision());
        attempt.reads.extend(last_deletion.map(|(kind, object)| Read::Deleted(kind, object)));
        attempt.reads.extend(witnesses.into_iter().cloned().map(Read::Current));
        attempt
    }

    /// The current read has borne out what was seen.
    pub(super) fn confirm(&mut self) {
        match self.reads.pop() {
            Some(Read::Replay { kind, events, .. }) => {
                self.verified.replayed.extend(events.last().and_then(WatchEvent::revision).map(|end| (kind, end)));
                let deleted = events.iter().filter_map(WatchEvent::deleted);
                self.verified.deleted.extend(deleted.map(|object| Key::of(kind, object)));
            }
            Some(Read::Definition(kind, _)) => _ = self.verified.undefined.insert(kind),
            _ => {}
        }
    }

    /// The current read has not, and the next best takes its place.
    pub(super) fn fall_back(&mut self, kinds: &Kinds) {
        match self.reads.pop() {
            Some(Read::Current(witness)) => self.reads.push(Read::AtItsRevision(witness)),
            Some(Read::AtItsRevision(_)) => (self.reads, self.verified) = Default::default(),
            Some(Read::Replay { kind, .. }) => self.give_up_on(kind, kinds),
            Some(Read::Definition(kind, _)) => _ = self.verified.unconfirmed.insert(kind),
            Some(Read::Deleted(..)) | None => {}
        }
    }

    /// The witness that is being read, if one is.
    pub(super) fn witness(&self) -> Option<&Witness> {
        match self.reads.last()? {
            Read::Current(witness) | Read::AtItsRevision(witness) => Some(witness),
            _ => None,
        }
    }

    fn give_up_on(&mut self, id: KindId, kinds: &Kinds) {
        match kinds.get(id).filter(|kind| kind.is_custom) {
            Some(kind) => self.reads.push(Read::Definition(id, kind.resource.definition_name())),
            None => _ = self.verified.unconfirmed.insert(id),
        }
    }
}
