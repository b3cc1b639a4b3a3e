//! Takes watch events, and decides whether a broken watch resumes or lists again.

use std::sync::Arc;

use super::Engine;
use super::requests::SURVIVOR;
use crate::engine::controller::{Notification, SyncChange};
use crate::engine::restore::RestoreOutcome;
use crate::engine::waits::{WRITE_FAILING, WRITE_REFUSED};
use crate::model::{Failure, Object, Resource, Shape, Time, WatchEvent};
use crate::store::{
    Delta, History, Interruption, KindId, ObjectKey, Record, Storage, SyncState, UniqueWrite, WatchCommand,
};

impl Engine {
    /// A watch listed its kind: these are all of its objects. Pass the list's resourceVersion to
    /// [`handle_bookmark`](Self::handle_bookmark) next, or proofs about the kind will need lists of their own.
    pub fn handle_listed(&mut self, now: Time, kind: KindId, objects: Vec<Arc<Object>>) {
        let records = objects.into_iter().map(|object| self.shared.index.packer.pack_shared(object)).collect();
        self.handle_listed_records(now, kind, records);
    }

    /// The same for a caller that keeps the records too, and has the index share them.
    #[doc(hidden)]
    pub fn handle_listed_records(&mut self, now: Time, kind: KindId, records: Vec<Arc<Record>>) {
        let Some(watch) = self.shared.kinds.watch_mut(kind) else { return };
        if std::mem::replace(&mut watch.state, SyncState::Synced) == SyncState::Synced {
            self.restore_check.open(now, Some(watch));
        }
        watch.history = History::of_list(UniqueWrite::of_list(kind, &records));
        (watch.started, watch.ever_listed, watch.position, watch.interruption) = (now, true, None, None);
        let deltas = self.shared.index.replace(kind, records);
        self.dispatch(now, deltas.into_iter().map(Delta::unpack), None);
        self.notify(now, Notification::WatchChanged(kind, SyncChange::Listed));
    }

    /// A watch has shown every change to its kind up to this resourceVersion.
    pub fn handle_bookmark(&mut self, kind: KindId, resource_version: &str) {
        if let (Some(watch), Ok(revision)) = (self.shared.kinds.watch_mut(kind), resource_version.parse()) {
            watch.position = watch.position.max(Some(revision));
            watch.history.record_bookmark(revision);
        }
    }

    /// A watch showed an object as added or modified.
    pub fn handle_applied(&mut self, now: Time, kind: KindId, object: Arc<Object>) {
        self.handle_applied_record(now, kind, self.shared.index.packer.pack_shared(object));
    }

    /// The same for a caller that keeps the record too.
    #[doc(hidden)]
    pub fn handle_applied_record(&mut self, now: Time, kind: KindId, record: Arc<Record>) {
        if self.shared.kinds.watch_mut(kind).is_some() {
            let object = record.unpack();
            let delta = self.shared.index.insert(kind, record).map(|Delta { key, old, .. }| Delta {
                key,
                old: old.as_deref().map(Record::unpack),
                new: Some(object.clone()),
            });
            let unique_write =
                UniqueWrite::of_change(kind, delta.as_ref().and_then(|delta| delta.old.as_deref()), &object);
            let event = object.revision().unwrap_or(u64::MAX);
            self.shared.kinds.record_event(kind, WatchEvent::Applied(object), unique_write);
            self.dispatch(now, delta, Some(event));
        }
    }

    /// An unfiltered watch showed an object as deleted.
    pub fn handle_deleted(&mut self, now: Time, kind: KindId, object: &Object) {
        let delta = self.shared.index.remove(ObjectKey::of(kind, object));
        self.shared.kinds.record_event(kind, WatchEvent::Deleted(Arc::new(object.clone())), None);
        self.dispatch(now, delta.map(Delta::unpack), Some(object.revision().unwrap_or(u64::MAX)));
    }

    /// A kind's list or watch failed. It is not synced until it is listed again.
    pub fn handle_watch_failure(&mut self, now: Time, kind: KindId, failure: &Failure) {
        self.handle_break(now, kind, failure, None);
    }

    /// A kind's watch broke off, or could not be resumed, and waits for a [`WatchCommand`]: `Retry` to resume it, or
    /// `Start` to list it again.
    pub fn handle_watch_interrupted(&mut self, now: Time, kind: KindId, failure: &Failure) {
        self.handle_break(now, kind, failure, Some(Interruption::AwaitingCheck));
    }

    /// An interrupted watch is open again.
    pub fn handle_watch_resumed(&mut self, now: Time, kind: KindId) {
        if let Some(watch) = self.shared.kinds.watch_mut(kind).filter(|watch| watch.interruption.is_some()) {
            (watch.state, watch.interruption) = (SyncState::Synced, None);
            self.notify(now, Notification::WatchChanged(kind, SyncChange::Resumed));
        }
    }

    /// A connection to the API server has ended, and the next may lead to a restored etcd.
    pub fn handle_connection_loss(&mut self, now: Time) {
        let kinds = &self.shared.kinds;
        let local = kinds.watches().filter(|(id, _)| kinds.get(*id).is_some_and(|kind| kind.storage == Storage::Local));
        let newest = local
            .max_by_key(|(_, watch)| watch.history.unique_write.as_ref().map(|unique_write| unique_write.revision));
        self.restore_check.open(now, newest.map(|(_, watch)| watch));
    }

    /// The next change to the set of watches.
    pub fn poll_watch(&mut self) -> Option<WatchCommand> {
        self.shared.kinds.poll_command()
    }

    /// After a [`WatchCommand::Retry`]: the revision from which the kind's interrupted watch may go on, once.
    pub fn take_resume_point(&mut self, kind: KindId) -> Option<u64> {
        match &mut self.shared.kinds.watch_mut(kind)?.interruption {
            Some(Interruption::Resuming(from)) => from.take(),
            _ => None,
        }
    }

    fn handle_break(&mut self, now: Time, id: KindId, failure: &Failure, interruption: Option<Interruption>) {
        let Some(kind) = self.shared.kinds.get(id) else { return };
        let concerns_only_this_kind = match kind.storage {
            Storage::Aggregated => failure.status.is_some(),
            _ => failure.status == Some(404) && !kind.resource.group.is_empty(),
        };
        let is_local = kind.storage == Storage::Local;
        let Some(watch) = self.shared.kinds.watch_mut(id) else { return };
        let before = std::mem::replace(&mut watch.state, SyncState::Failed(failure.clone()));
        // A kind that was told to list again may first report the end of its old watch.
        watch.interruption = interruption.filter(|_| before != SyncState::Listing);
        let (is_waiting, can_resume) = (watch.interruption.is_some(), is_local && watch.position.is_some());
        // A proxy answers with these for a server that has gone.
        let may_be_gone = matches!(failure.status, None | Some(502..=504));
        if !concerns_only_this_kind && (before == SyncState::Synced || (is_waiting && may_be_gone)) {
            self.restore_check.open(now, Some(&*watch).filter(|_| is_local && failure.status.is_none()));
        } else if is_waiting && self.restore_check.open_since().is_none() {
            if can_resume { self.shared.kinds.resume(id) } else { self.shared.kinds.relist(now, id) }
        }
        if failure.status == Some(404) && !matches!(before, SyncState::Failed(Failure { status: Some(404), .. })) {
            self.discovery.invalidate(now);
        }
        if !matches!(before, SyncState::Failed(_)) {
            self.notify(now, Notification::WatchChanged(id, SyncChange::Failed));
        }
    }

    /// Resumes the watches that a restore check has confirmed. The other kinds are dropped from the index and listed
    /// again, because a restored etcd can reuse a resourceVersion for other content.
    pub(super) fn handle_restore_outcome(&mut self, now: Time, outcome: &RestoreOutcome) {
        let (kinds, mut unconfirmed) = (&mut self.shared.kinds, Vec::new());
        for (id, interruption) in kinds.watches().map(|(id, watch)| (id, watch.interruption)).collect::<Vec<_>>() {
            if let Some(watch) = kinds.watch_mut(id) {
                // A bookmark may come from after the point to which etcd was restored.
                watch.position = watch.position.min(watch.history.end().max(outcome.revision));
            }
            match interruption {
                _ if outcome.revision.is_none() || outcome.unconfirmed.contains(&id) => unconfirmed.push(id),
                Some(_) if outcome.includes_kind(kinds, id) => kinds.resume(id),
                None if !outcome.leaves_unconfirmed(kinds, id) => {}
                _ => unconfirmed.push(id),
            }
        }
        kinds.last_unique_revision = kinds.last_unique_revision.min(outcome.revision.unwrap_or(0));
        for id in &unconfirmed {
            kinds.watch_mut(*id).into_iter().for_each(|watch| watch.ever_listed = false);
            kinds.relist(now, *id);
        }
        if outcome.revision.is_none() {
            self.restores += 1;
            self.discovery.invalidate(now);
        }
        unconfirmed.into_iter().for_each(|id| self.forget_kind(now, id));
        self.shared.barrier.invalidate(now, outcome, &self.shared.kinds, &self.shared.index);
        self.notify(now, Notification::RestoreChecked(outcome));
    }

    /// `event` is the revision of the watch event that brought the changes, if one did.
    fn dispatch(&mut self, now: Time, deltas: impl IntoIterator<Item = Delta>, event: Option<u64>) {
        let mut demand_changed = false;
        for delta in deltas {
            let delta = &delta;
            let resource = self.shared.kinds.resource(delta.key.kind);
            if let Some((resource, object)) = resource.filter(|resource| resource.defines_kinds()).zip(delta.latest()) {
                match resource.is_api_service() {
                    true => self.shared.kinds.record_api_service(&object.name, delta.new.as_deref()),
                    false => self.shared.kinds.record_definition(&object.name, delta.new.is_some()),
                }
                self.discovery.invalidate(now);
                self.definitions_changed = true;
            }
            if delta.new.is_none() {
                self.shared.waits.end_all(&delta.key);
            } else if !delta.is_lifecycle_unchanged() {
                let outdated = [WRITE_REFUSED, WRITE_FAILING, SURVIVOR];
                outdated.into_iter().for_each(|reason| self.shared.waits.end(&delta.key, reason));
            }
            self.notify(now, Notification::Delta(delta, event));
            self.controllers.iter_mut().for_each(|each| demand_changed |= each.watches.handle_delta(now, delta));
        }
        if demand_changed {
            self.choose_watches(now);
        }
    }

    pub(super) fn choose_watches(&mut self, now: Time) {
        let wanted = |resource: &Resource| match resource {
            _ if resource.is_api_service() => Some(Shape::ApiService),
            _ if resource.defines_kinds() => Some(Shape::Metadata),
            _ => self.controllers.iter().filter_map(|each| each.watches.shape_for(resource)).reduce(Shape::union),
        };
        for kind in self.shared.kinds.choose_watches(now, wanted) {
            self.forget_kind(now, kind);
        }
    }

    pub(super) fn forget_kind(&mut self, now: Time, kind: KindId) {
        let deltas = self.shared.index.replace(kind, Vec::new());
        self.dispatch(now, deltas.into_iter().map(Delta::unpack), None);
    }
}
