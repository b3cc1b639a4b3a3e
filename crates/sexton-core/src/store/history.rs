//! A watch's recent events, kept for the check that etcd was not restored.
//!
//! A restored etcd gives out the same revisions again, and controllers repeat their work on it. So finding a change in
//! etcd confirms the earlier ones only if that change cannot be repeated. The others must be compared one by one.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::{Object, WatchEvent};
use crate::store::kind_id::KindId;
use crate::store::record::Record;

/// The most events that are kept of one kind. kube-apiserver's own Lease brings a unique write every 10 s.
const MAX_EVENTS: usize = 8192;

/// A change that cannot be repeated, since it gave an object a new uid or a new time.
#[derive(Clone, Debug)]
pub(crate) struct UniqueWrite {
    pub(crate) kind: KindId,
    pub(crate) revision: u64,
    pub(crate) object: Arc<Object>,
}

impl UniqueWrite {
    /// `old` is what the index held of the object before.
    pub(crate) fn of_change(kind: KindId, old: Option<&Object>, new: &Arc<Object>) -> Option<Self> {
        let is_unique = old.is_none_or(|old| new.written_at > old.written_at || new.deleted_at != old.deleted_at);
        Some(Self { kind, revision: new.revision().filter(|_| is_unique)?, object: new.clone() })
    }

    /// The last write that a list shows.
    pub(crate) fn of_list(kind: KindId, records: &[Arc<Record>]) -> Option<Self> {
        let newest = records.iter().max_by_key(|record| record.resource_version().parse::<u64>().ok())?.unpack();
        Self::of_change(kind, None, &newest).filter(|_| !newest.is_undated)
    }

    pub(crate) fn is(&self, stored: &Object) -> bool {
        let seen = &self.object;
        (&stored.uid, stored.revision(), stored.written_at, stored.deleted_at)
            == (&seen.uid, Some(self.revision), seen.written_at, seen.deleted_at)
    }
}

/// One kind's history.
#[derive(Default)]
pub(crate) struct History {
    pub(crate) unique_write: Option<UniqueWrite>,
    /// The revision of the list, or of the last event that is not in `recent`.
    base: Option<u64>,
    /// Every event after `base`.
    recent: VecDeque<WatchEvent>,
}

impl History {
    pub(crate) fn of_list(unique_write: Option<UniqueWrite>) -> Self {
        Self { unique_write, ..Self::default() }
    }

    pub(crate) fn base(&self) -> Option<u64> {
        self.base
    }

    /// The revision of the last event, or else of the list.
    pub(crate) fn end(&self) -> Option<u64> {
        self.recent.back().and_then(WatchEvent::revision).or(self.base)
    }

    /// Only the first bookmark after a list counts, because it is the list's revision.
    pub(crate) fn record_bookmark(&mut self, revision: u64) {
        self.base.get_or_insert(revision);
    }

    pub(crate) fn record_unique_write(&mut self, unique_write: UniqueWrite) {
        (self.base, self.recent) = (Some(unique_write.revision), VecDeque::new());
        self.unique_write = Some(unique_write);
    }

    pub(crate) fn record_event(&mut self, event: WatchEvent) {
        if self.base.is_none() {
            self.base = event.revision();
            return;
        }
        self.recent.push_back(event);
        if self.recent.len() > MAX_EVENTS {
            self.base = self.recent.pop_front().and_then(|event| event.revision());
        }
    }

    /// Drops the events that a unique write of this revision would confirm.
    pub(crate) fn forget_until(&mut self, revision: u64) {
        while let Some(event) = self.recent.pop_front_if(|event| event.revision() <= Some(revision)) {
            self.base = event.revision();
        }
        if self.recent.is_empty() {
            self.recent.shrink_to_fit();
        }
    }

    /// The events after a revision, as far as they are kept, and the revision that they follow.
    pub(crate) fn after(&self, revision: u64) -> Option<(u64, Vec<WatchEvent>)> {
        let events: Vec<_> = self.recent.iter().filter(|event| event.revision() > Some(revision)).cloned().collect();
        Some((self.base?.max(revision), events)).filter(|(_, events)| !events.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Time;

    fn object(revision: u64, written_at: u32, deleted_at: Option<i64>) -> Arc<Object> {
        let (resource_version, deleted_at) = (revision.to_string().into(), deleted_at.map(Time::from_seconds));
        Arc::new(Object { resource_version, written_at, deleted_at, ..Object::default() })
    }

    #[test]
    fn only_a_new_uid_or_a_new_time_makes_a_unique_write() {
        let table = [
            (None, object(9, 5, None), true),
            (Some(object(8, 5, None)), object(9, 6, None), true),
            (Some(object(8, 5, None)), object(9, 5, Some(5)), true),
            (Some(object(8, 5, None)), object(9, 5, None), false),
            (Some(object(8, 5, Some(5))), object(9, 5, Some(5)), false),
            (Some(object(8, 5, None)), object(9, 4, None), false),
        ];
        for (old, new, expected) in table {
            let unique_write = UniqueWrite::of_change(KindId::FIRST, old.as_deref(), &new);
            assert_eq!(unique_write.is_some(), expected, "{old:?} {new:?}");
        }
    }

    #[test]
    fn what_is_dropped_moves_the_base() {
        let mut history = History::default();
        history.record_bookmark(10);
        let last = 20 + MAX_EVENTS as u64;
        (20..=last).for_each(|revision| history.record_event(WatchEvent::Deleted(object(revision, 0, None))));
        let after = |history: &History, revision| history.after(revision).map(|(from, events)| (from, events.len()));
        assert_eq!(after(&history, 15), Some((20, MAX_EVENTS)));
        assert_eq!(after(&history, last - 1), Some((last - 1, 1)));

        history.forget_until(last - 2);
        assert_eq!(after(&history, 15), Some((last - 2, 2)));
        history.forget_until(last + 5);
        assert_eq!((after(&history, 15), history.base(), history.end()), (None, Some(last), Some(last)));
    }
}
