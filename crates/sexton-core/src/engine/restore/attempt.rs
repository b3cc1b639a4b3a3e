//! One attempt of a restore check: what it reads, in which order, and what it has confirmed so far.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::read::Read;
use crate::engine::restore::outcome::RestoreOutcome;
use crate::model::{Time, WatchEvent};
use crate::store::{Index, KindId, Kinds, ObjectKey, Storage, UniqueWrite};

/// A kind with no more objects than this is as cheap to list again as to replay.
const SMALL_KIND: usize = 25;

/// A longer run of revisions is unlikely to be all deletions of one kind, and a replay that falls short takes 2 s.
const MAX_REVISIONS_BEFORE_LIST: u64 = 1000;

pub(super) struct Attempt {
    /// The last one is being read.
    pub(super) reads: Vec<Read>,
    /// The highest revision that a watch had shown before the break.
    pub(super) newest: u64,
    /// Set while a read is in flight.
    pub(super) times_out_at: Option<Time>,
    pub(super) outcome: RestoreOutcome,
    /// The kinds that were listed before the break, and each of whose changes takes one revision of etcd.
    vouching_kinds: BTreeSet<KindId>,
    /// The revisions beyond the outcome's that are confirmed, but follow one that is not.
    confirmed: BTreeSet<u64>,
}

impl Attempt {
    /// Plans the reads for a connection that broke at `since`, when `interrupted` was the newest unique write.
    pub(super) fn new(
        now: Time,
        since: Time,
        interrupted: Option<&UniqueWrite>,
        unreadable: &BTreeSet<KindId>,
        kinds: &Kinds,
        index: &Index,
    ) -> Self {
        let is_readable = |id: KindId| !unreadable.contains(&id) && kinds.get(id).is_some_and(|kind| kind.is_served());
        let is_local = |id: KindId| kinds.get(id).is_some_and(|kind| kind.storage == Storage::Local);
        let is_usable = |unique_write: &&UniqueWrite| is_readable(unique_write.kind) && is_local(unique_write.kind);
        // A kind that was listed after the break may show the restored etcd.
        let earlier = || kinds.watches().filter(|(id, watch)| watch.started < since && is_local(*id));
        let newest = earlier().filter_map(|(_, watch)| watch.history.end()).max();
        let unique_write = earlier().filter_map(|(_, watch)| watch.history.unique_write.as_ref()).filter(is_usable);
        let mut unique_writes: Vec<_> =
            interrupted.filter(is_usable).into_iter().chain(unique_write.max_by_key(|each| each.revision)).collect();
        unique_writes.sort_by_key(|unique_write| unique_write.revision);
        unique_writes.dedup_by_key(|unique_write| (unique_write.kind, unique_write.revision));
        let revision = unique_writes.last().map_or(0, |unique_write| unique_write.revision);

        let outcome = RestoreOutcome { revision: Some(revision), as_of: now, ..RestoreOutcome::default() };
        // Many Events can expire in one revision, and they may have an etcd of their own.
        let is_event = |id: &KindId| kinds.get(*id).is_some_and(|kind| kind.resource.is_event());
        let mut attempt = Self {
            reads: Vec::new(),
            newest: newest.unwrap_or(0),
            times_out_at: None,
            outcome,
            vouching_kinds: earlier().map(|(id, _)| id).filter(|id| !is_event(id)).collect(),
            confirmed: BTreeSet::new(),
        };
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
        let before_list = unique_writes.last().and_then(|newest| attempt.read_before_list(newest, kinds, index));
        attempt.reads.extend(before_list);
        let last_deletion = deletions.into_iter().max_by_key(|(_, object)| object.revision());
        attempt.reads.extend(last_deletion.map(|(kind, object)| Read::Deleted(kind, object)));
        attempt.reads.extend(unique_writes.into_iter().cloned().map(Read::Current));
        attempt
    }

    /// Soon after a start, the last changes before the lists may be deletions, and no unique write has followed yet.
    /// Only the kind of the newest unique write is tried, as the likeliest to have had them.
    fn read_before_list(&self, newest: &UniqueWrite, kinds: &Kinds, index: &Index) -> Option<Read> {
        let UniqueWrite { kind, revision, .. } = *newest;
        let history = &kinds.get(kind).filter(|_| self.vouching_kinds.contains(&kind))?.watch.as_ref()?.history;
        let listed_at =
            history.base().filter(|base| (1..=MAX_REVISIONS_BEFORE_LIST).contains(&base.saturating_sub(revision)))?;
        if index.count(kind) <= SMALL_KIND {
            return None;
        }
        let later = history.after(listed_at).map(|(_, events)| events).unwrap_or_default();
        let listed = index.of_kind(kind).chain(later.iter().filter_map(WatchEvent::deleted).cloned());
        let listed = Arc::new(listed.map(|object| object.uid.clone()).collect());
        Some(Read::BeforeList { kind, revisions: revision + 1..=listed_at, listed })
    }

    /// Once every revision up to some point is confirmed, so is every kind that was listed up to that point.
    fn confirm_revisions(&mut self, revisions: impl Iterator<Item = u64>) {
        self.confirmed.extend(revisions);
        while let Some(next) = self.outcome.revision.and_then(|revision| self.confirmed.take(&revision.checked_add(1)?))
        {
            self.outcome.revision = Some(next);
        }
    }

    /// The current read agrees with what the watch had shown.
    pub(super) fn confirm(&mut self) {
        match self.reads.pop() {
            Some(Read::Replay { kind, events, .. }) => {
                self.outcome.replayed.extend(events.last().and_then(WatchEvent::revision).map(|end| (kind, end)));
                let deleted = events.iter().filter_map(WatchEvent::deleted);
                self.outcome.deleted.extend(deleted.map(|object| ObjectKey::of(kind, object)));
                if self.vouching_kinds.contains(&kind) {
                    self.confirm_revisions(events.iter().filter_map(WatchEvent::revision));
                }
            }
            Some(Read::BeforeList { revisions, .. }) => self.confirm_revisions(revisions),
            Some(Read::Definition(kind, _)) => _ = self.outcome.undefined.insert(kind),
            _ => {}
        }
    }

    /// The current read confirmed nothing, so the next best one takes its place.
    pub(super) fn fall_back(&mut self, kinds: &Kinds) {
        match self.reads.pop() {
            Some(Read::Current(unique_write)) => self.reads.push(Read::AtItsRevision(unique_write)),
            Some(Read::AtItsRevision(_)) => (self.reads, self.outcome) = Default::default(),
            Some(Read::Replay { kind, .. }) => self.give_up_on(kind, kinds),
            Some(Read::Definition(kind, _)) => _ = self.outcome.unconfirmed.insert(kind),
            Some(Read::Deleted(..) | Read::BeforeList { .. }) | None => {}
        }
    }

    /// The unique write that is being read, if one is.
    pub(super) fn unique_write(&self) -> Option<&UniqueWrite> {
        match self.reads.last()? {
            Read::Current(unique_write) | Read::AtItsRevision(unique_write) => Some(unique_write),
            _ => None,
        }
    }

    fn give_up_on(&mut self, id: KindId, kinds: &Kinds) {
        match kinds.get(id).filter(|kind| kind.is_custom) {
            Some(kind) => self.reads.push(Read::Definition(id, kind.resource.definition_name())),
            None => _ = self.outcome.unconfirmed.insert(id),
        }
    }
}
