//! The owners that the first list of their kind may still bring.
//!
//! At a start, most dependents are listed before their owners. Queueing them all would take more memory than the index,
//! and the allocator would keep it. So only their owners' uids are noted, until the list has come.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::engine::Context;
use crate::model::{Time, Uid};
use crate::store::{KindId, SyncState};

/// A list that takes longer than this is not waited for, and its owners are looked up one by one.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// Until when the first list of a kind is waited for, if it still is.
pub(super) fn awaited_until(cx: &Context, kind: KindId) -> Option<Time> {
    let watch = cx.kinds.get(kind)?.watch.as_ref()?;
    let is_first_list = watch.state == SyncState::Listing && !watch.ever_listed;
    Some(watch.started + FIRST_LIST_TIMEOUT).filter(|until| is_first_list && cx.now < *until)
}

#[derive(Default)]
pub(super) struct AwaitedOwners(BTreeMap<KindId, (Time, BTreeSet<Uid>)>);

impl AwaitedOwners {
    pub(super) fn insert(&mut self, kind: KindId, until: Time, owner: Uid) {
        self.0.entry(kind).or_insert_with(|| (until, BTreeSet::new())).1.insert(owner);
    }

    /// The owners whose list has come, failed or stopped, or whose time is up.
    pub(super) fn take_due(&mut self, cx: &Context) -> Vec<Uid> {
        let due = self.0.extract_if(.., |kind, (until, _)| awaited_until(cx, *kind) != Some(*until));
        due.flat_map(|(_, (_, owners))| owners).collect()
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.0.values().map(|(until, _)| *until).min()
    }

    pub(super) fn entries(&self) -> usize {
        self.0.values().map(|(_, owners)| owners.len()).sum()
    }
}
