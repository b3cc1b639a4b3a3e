//! Starting, resuming and stopping the watch on each kind, and keeping its history.

use super::Kinds;
use crate::model::{Failure, Name, Resource, Shape, Time, WatchEvent};
use crate::store::history::UniqueWrite;
use crate::store::kind::{Kind, Storage};
use crate::store::kind_id::KindId;
use crate::store::watch::{Interruption, SyncState, Watch, WatchCommand};

impl Kinds {
    /// Starts, replaces and stops watches so that they are those that `wanted` asks for. Returns the kinds that are
    /// no longer watched.
    pub(crate) fn choose_watches(&mut self, now: Time, wanted: impl Fn(&Resource) -> Option<Shape>) -> Vec<KindId> {
        let mut stopped = Vec::new();
        for (id, kind) in self.table.iter_mut().filter(|(_, kind)| kind.is_served()) {
            let watchable = kind.resource.verbs.list && kind.resource.verbs.watch;
            match (wanted(&kind.resource).filter(|_| watchable), &kind.watch) {
                // A CRD that is being deleted loses verbs, just when its watch brings the last DELETED events.
                (Some(shape), Some(watch)) if watch.shape == shape && watch.version == kind.resource.version => {}
                (Some(shape), _) => self.commands.push_back(start_watch(now, *id, kind, shape)),
                (None, Some(_)) => {
                    kind.watch = None;
                    self.commands.push_back(WatchCommand::Stop(*id));
                    stopped.push(*id);
                }
                (None, None) => {}
            }
        }
        stopped
    }

    /// Lists a kind again. The index keeps its objects until then.
    pub(crate) fn relist(&mut self, now: Time, id: KindId) {
        if let Some(kind) = self.table.get_mut(&id)
            && let Some(shape) = kind.watch.as_ref().map(|watch| watch.shape)
        {
            self.commands.push_back(start_watch(now, id, kind, shape));
        }
    }

    /// Lets an interrupted watch go on from its position.
    pub(crate) fn resume(&mut self, id: KindId) {
        if let Some(watch) = self.watch_mut(id) {
            watch.interruption = Some(Interruption::Resuming(watch.position));
            self.commands.push_back(WatchCommand::Retry(id));
        }
    }

    /// The watches of the kinds that are served or draining.
    pub(crate) fn watches(&self) -> impl Iterator<Item = (KindId, &Watch)> {
        self.table.iter().filter_map(|(id, kind)| Some((*id, kind.watch.as_ref()?)))
    }

    /// Removes and returns a removed kind whose watch has ended or run out of time.
    pub(crate) fn pop_drained(&mut self, now: Time) -> Option<KindId> {
        let drained = |kind: &Kind| {
            let may_go_on = matches!(kind.state(), Some(SyncState::Failed(Failure { status: None, .. })))
                && kind.interruption().is_some();
            !(kind.is_synced() || may_go_on) || kind.draining_until.is_some_and(|until| until <= now)
        };
        let id = *self.draining.iter().find(|id| self.table.get(id).is_none_or(drained))?;
        self.draining.remove(&id);
        if let Some(Kind { resource, watch: Some(watch), is_custom, .. }) = self.table.remove(&id) {
            let end = watch.history.end().filter(|_| is_custom);
            self.removed.extend(end.map(|end| (id, (resource.definition_name(), end))));
            self.commands.push_back(WatchCommand::Stop(id));
        }
        Some(id)
    }

    pub(crate) fn retry_failing(&mut self) {
        let failing = self.table.iter().filter(|(_, kind)| kind.is_failing() && kind.is_served());
        self.commands.extend(failing.map(|(id, _)| WatchCommand::Retry(*id)));
    }

    /// Adds an event to its kind's history.
    pub(crate) fn record_event(&mut self, id: KindId, event: WatchEvent, unique_write: Option<UniqueWrite>) {
        let Some((kind, revision)) = self.table.get_mut(&id).zip(event.revision()) else { return };
        let Some(watch) = &mut kind.watch else { return };
        watch.position = watch.position.max(Some(revision));
        match unique_write {
            _ if kind.storage == Storage::Aggregated => {}
            Some(unique_write) => {
                watch.history.record_unique_write(unique_write);
                if kind.storage == Storage::Local && !kind.is_custom {
                    self.last_unique_revision = self.last_unique_revision.max(revision);
                }
            }
            None => {
                watch.history.forget_until(self.last_unique_revision);
                watch.history.record_event(event);
            }
        }
    }

    /// Frees the history of the kinds that have had no recent events, or have gone.
    pub(crate) fn compact_histories(&mut self) {
        let watches = self.table.values_mut().filter_map(|kind| kind.watch.as_mut());
        watches.for_each(|watch| watch.history.forget_until(self.last_unique_revision));
        self.removed.retain(|_, (_, end)| *end > self.last_unique_revision);
    }

    /// The removed kinds that had events after this revision, with the names of their CRDs.
    pub(crate) fn removed_after(&self, revision: u64) -> impl Iterator<Item = (KindId, &Name)> {
        self.removed.iter().filter(move |(_, (_, end))| *end > revision).map(|(id, (name, _))| (*id, name))
    }

    pub(crate) fn watch_mut(&mut self, id: KindId) -> Option<&mut Watch> {
        self.table.get_mut(&id)?.watch.as_mut()
    }

    pub(crate) fn poll_command(&mut self) -> Option<WatchCommand> {
        self.commands.pop_front()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.draining.iter().filter_map(|id| self.table.get(id)?.draining_until).min()
    }
}

fn start_watch(now: Time, id: KindId, kind: &mut Kind, shape: Shape) -> WatchCommand {
    // The index keeps the old watch's objects until the list comes, so a restore check still needs their history.
    let earlier = kind.watch.take().filter(|watch| watch.ever_listed);
    kind.watch = Some(Watch {
        version: kind.resource.version.clone(),
        shape,
        state: SyncState::Listing,
        started: now,
        ever_listed: earlier.is_some(),
        position: None,
        history: earlier.map(|watch| watch.history).unwrap_or_default(),
        interruption: None,
    });
    WatchCommand::Start(id, kind.resource.clone(), shape)
}
