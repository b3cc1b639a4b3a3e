//! The watches of one process: each delivers in order, as late as its lag says, and after a failure resumes or
//! lists again, as it is told.

use std::sync::Arc;
use std::time::Duration;

use sexton_core::{Failure, KindId, Object, Resource, Shape, Time, WatchCommand};

use crate::Kind;
use crate::store::Change;
use crate::world::{Event, Process, World};

pub(crate) struct Watch {
    kind: Kind,
    resource: Arc<Resource>,
    shape: Shape,
    /// Whatever was on its way under another number is lost.
    stream: u64,
    /// Whether changes to the store are sent down it.
    open: bool,
    /// It gives nothing up to this revision.
    after: u64,
    last_delivery: Time,
    failures: u32,
    /// Whether it needs a list, and so cannot resume.
    is_listing: bool,
}

pub(crate) enum Message {
    /// Not a delivery: the moment at which the list is read.
    List,
    Listed(Vec<Arc<Object>>, u64),
    Changed(Arc<Object>, bool, u64),
    Bookmark(u64),
    Failed(Failure),
    /// Not a delivery: the moment at which it is opened again, from this revision.
    Resume(u64),
    Resumed,
    Interrupted(Failure),
}

#[derive(Clone, Copy)]
pub(crate) struct Address {
    process: usize,
    id: KindId,
    stream: u64,
}

impl World {
    pub(crate) fn apply_watch_command(&mut self, process: usize, command: WatchCommand) {
        let now = self.now();
        let Process { watches, engine, seen, .. } = &mut self.processes[process];
        match command {
            WatchCommand::Start(id, resource, shape) => {
                let kind = Kind::of(&resource);
                let failures =
                    watches.get(&id).filter(|each| each.resource == resource).map_or(0, |each| each.failures);
                let (stream, open, after, last_delivery) = Default::default();
                watches.insert(
                    id,
                    Watch { kind, resource, shape, stream, open, after, last_delivery, failures, is_listing: true },
                );
                seen.remove(&kind);
                self.quota_unsettled_at = now;
                self.restart_watch(process, id, backoff(failures), Message::List);
            }
            WatchCommand::Retry(id) => match (watches.get(&id), engine.take_resume_point(id)) {
                (Some(watch), Some(from)) if !watch.is_listing && !watch.open => {
                    let delay = backoff(watch.failures);
                    self.restart_watch(process, id, delay, Message::Resume(from))
                }
                (Some(watch), _) if watch.is_listing && watch.failures > 0 => self.relist(process, id, Duration::ZERO),
                _ => {}
            },
            WatchCommand::Stop(id) => {
                let stopped = watches.remove(&id).map(|watch| watch.kind);
                self.processes[process].seen.retain(|kind, (by, _)| Some(*kind) != stopped || *by != id);
            }
        }
    }

    fn relist(&mut self, process: usize, id: KindId, after: Duration) {
        self.processes[process].watches.get_mut(&id).into_iter().for_each(|watch| watch.is_listing = true);
        self.restart_watch(process, id, after, Message::List);
    }

    /// Loses whatever is on its way.
    fn restart_watch(&mut self, process: usize, id: KindId, after: Duration, next: Message) {
        self.streams += 1;
        let Some(watch) = self.processes[process].watches.get_mut(&id) else { return };
        (watch.stream, watch.open, watch.last_delivery) = (self.streams, false, Time::default());
        self.schedule(after, Event::Watch(Address { process, id, stream: self.streams }, next));
    }

    fn send(&mut self, process: usize, id: KindId, message: Message) {
        let (now, latency) = (self.now(), self.latency());
        let owner = &mut self.processes[process];
        let Some(watch) = owner.watches.get_mut(&id) else { return };
        watch.last_delivery =
            watch.last_delivery.max(now + latency + owner.lags.get(&watch.kind).copied().unwrap_or_default());
        let (delay, address) = (watch.last_delivery.since(now), Address { process, id, stream: watch.stream });
        self.schedule(delay, Event::Watch(address, message));
    }

    fn watches_where(&self, chosen: impl Fn(usize, &Watch) -> bool) -> Vec<(usize, KindId)> {
        let all = self
            .processes
            .iter()
            .enumerate()
            .flat_map(|(number, process)| process.watches.iter().map(move |each| (number, each)));
        all.filter(|(process, (_, watch))| watch.open && chosen(*process, watch))
            .map(|(process, (id, _))| (process, *id))
            .collect()
    }

    pub(crate) fn broadcast(&mut self, Change { place, new, removed, .. }: &Change) {
        for (process, id) in self.watches_where(|_, watch| watch.kind == place.kind && watch.after < new.revision) {
            let object = new.view(self.processes[process].watches[&id].shape);
            self.send(process, id, Message::Changed(object, *removed, new.revision));
        }
    }

    pub(crate) fn send_bookmarks(&mut self) {
        let revision = self.server.store.revision;
        for (process, id) in self.watches_where(|_, watch| watch.after < revision) {
            self.send(process, id, Message::Bookmark(revision));
        }
    }

    /// The connection of a process's watches breaks, with all that is on its way.
    pub(crate) fn cut_watches(&mut self, process: usize) {
        let (now, failure) = (self.now(), Failure::unreachable("reset"));
        self.processes[process].engine.handle_connection_loss(now);
        for id in self.processes[process].watches.keys().copied().collect::<Vec<_>>() {
            let watch = &self.processes[process].watches[&id];
            let message =
                if watch.is_listing { Message::Failed(failure.clone()) } else { Message::Interrupted(failure.clone()) };
            let delay = self.latency() / 8;
            self.restart_watch(process, id, delay, message);
        }
        self.drive(process);
    }

    /// A watch on a kind that is no longer served as it was ends, after the events that it has on the way.
    pub(crate) fn end_unreachable_watches(&mut self) {
        for (process, id) in self.watches_where(|_, watch| self.server.reach(&watch.resource).is_err()) {
            let Some(watch) = self.processes[process].watches.get_mut(&id) else { continue };
            watch.open = false;
            if let Err(failure) = self.server.reach(&watch.resource) {
                self.send(process, id, Message::Interrupted(failure));
            }
        }
    }

    /// Loses whatever is on its way and whatever happens until the next list.
    pub(crate) fn break_watch(&mut self, number: usize, kind: Kind, after: Duration, failure: Option<Failure>) {
        for (process, id) in self.watches_where(|process, watch| process == number && watch.kind == kind) {
            self.relist(process, id, after);
            if let Some(failure) = &failure {
                let now = self.now();
                self.processes[process].engine.handle_watch_failure(now, id, failure);
                self.drive(process);
            }
        }
    }

    pub(crate) fn deliver(&mut self, Address { process, id, stream }: Address, message: Message) {
        let (now, is_down) = (self.now(), self.is_down());
        let owner = &mut self.processes[process];
        let Some(watch) = owner.watches.get_mut(&id).filter(|watch| watch.stream == stream) else { return };
        let kind = watch.kind;
        match message {
            Message::List | Message::Resume(_)
                if let Some(until) = self.hangs.get(&kind).filter(|until| now < **until) =>
            {
                self.schedule(until.since(now), Event::Watch(Address { process, id, stream }, message));
                return;
            }
            Message::List if is_down => return self.send(process, id, Message::Failed(Failure::unreachable("down"))),
            Message::Resume(_) if is_down => {
                return self.send(process, id, Message::Interrupted(Failure::unreachable("down")));
            }
            Message::Resume(from) => {
                let replay = |kind| {
                    let changed =
                        |each: &Change| Message::Changed(each.new.view(watch.shape), each.removed, each.new.revision);
                    Ok([Message::Resumed]
                        .into_iter()
                        .chain(self.server.changes_after(kind, from)?.map(changed))
                        .collect())
                };
                let messages: Vec<_> = self.server.reach(&watch.resource).and_then(replay).unwrap_or_else(|failure| {
                    vec![if failure.status == Some(410) {
                        Message::Failed(failure)
                    } else {
                        Message::Interrupted(failure)
                    }]
                });
                (watch.open, watch.after) = (matches!(messages[0], Message::Resumed), from);
                return messages.into_iter().for_each(|message| self.send(process, id, message));
            }
            Message::Resumed => {
                watch.failures = 0;
                owner.engine.handle_watch_resumed(now, id);
                self.note(|| format!("process {process} has resumed {kind:?}"));
            }
            Message::Interrupted(failure) => {
                (watch.open, watch.failures) = (false, watch.failures + u32::from(failure.status.is_some()));
                owner.engine.handle_watch_interrupted(now, id, &failure);
                self.note(|| format!("process {process} is interrupted on {kind:?}: {failure}"));
            }
            Message::Bookmark(revision) => owner.engine.handle_bookmark(id, &revision.to_string()),
            Message::List => {
                let store = &self.server.store;
                let listed = |_| {
                    Message::Listed(
                        store.list(kind, "").map(|(_, each)| each.view(watch.shape)).collect(),
                        store.revision,
                    )
                };
                let message = self.server.reach(&watch.resource).map_or_else(Message::Failed, listed);
                (watch.open, watch.after) = (matches!(message, Message::Listed(..)), 0);
                return self.send(process, id, message);
            }
            Message::Listed(objects, revision) => {
                (watch.failures, watch.is_listing) = (0, false);
                owner.seen.insert(kind, (id, revision));
                owner.engine.handle_listed(now, id, objects);
                owner.engine.handle_bookmark(id, &revision.to_string());
                self.note(|| format!("process {process} has listed {kind:?} at revision {revision}"));
            }
            Message::Changed(object, removed, revision) => {
                owner.seen.insert(kind, (id, revision));
                if removed {
                    let seen = |kind| owner.seen.get(&kind).map(|(_, revision)| *revision);
                    self.oracle.note_proof(&self.server.store, kind, &object, &seen);
                    owner.engine.handle_deleted(now, id, &object)
                } else {
                    owner.engine.handle_applied(now, id, object)
                }
                self.note(|| format!("process {process} sees revision {revision}"));
            }
            Message::Failed(failure) => {
                watch.failures += 1;
                let delay = backoff(if failure.status.is_some() { watch.failures } else { watch.failures.min(5) });
                owner.engine.handle_watch_failure(now, id, &failure);
                self.relist(process, id, delay);
                self.note(|| format!("process {process} cannot watch {kind:?}: {failure}"));
            }
        }
        self.drive(process);
    }
}

fn backoff(failures: u32) -> Duration {
    Duration::from_millis(if failures == 0 { 0 } else { 50 << failures.min(9) })
}
