//! The watches of one process: each delivers in order, as late as its lag says, and lists again after a failure.

use std::sync::Arc;
use std::time::Duration;

use sexton_core::{Failure, KindId, Object, Resource, Shape, Time, WatchCommand};

use crate::Kind;
use crate::store::Change;
use crate::world::{Event, World};

pub(crate) struct Watch {
    kind: Kind,
    resource: Arc<Resource>,
    shape: Shape,
    /// Whatever was on its way under another number is lost.
    stream: u64,
    /// Whether changes to the store are sent down it.
    open: bool,
    last_delivery: Time,
    failures: u32,
}

pub(crate) enum Message {
    /// Not a delivery: the moment at which the list is read.
    List,
    Listed(Vec<Arc<Object>>, u64),
    Changed(Arc<Object>, bool, u64),
    Failed(Failure),
}

#[derive(Clone, Copy)]
pub(crate) struct Address {
    process: usize,
    id: KindId,
    stream: u64,
}

impl World {
    pub(crate) fn obey(&mut self, process: usize, command: WatchCommand) {
        let watches = &mut self.processes[process].watches;
        match command {
            WatchCommand::Start(id, resource, shape) => {
                let kind = Kind::of(&resource);
                watches.insert(
                    id,
                    Watch {
                        kind,
                        resource,
                        shape,
                        stream: 0,
                        open: false,
                        last_delivery: Time::default(),
                        failures: 0,
                    },
                );
                self.relist(process, id, Duration::ZERO);
            }
            WatchCommand::Retry(id) if watches.get(&id).is_some_and(|watch| !watch.open && watch.failures > 0) => {
                self.relist(process, id, Duration::ZERO);
            }
            WatchCommand::Retry(_) => {}
            WatchCommand::Stop(id) => {
                let stopped = watches.remove(&id).map(|watch| watch.kind);
                self.processes[process].seen.retain(|kind, (by, _)| Some(*kind) != stopped || *by != id);
            }
        }
    }

    fn relist(&mut self, process: usize, id: KindId, after: Duration) {
        self.streams += 1;
        let Some(watch) = self.processes[process].watches.get_mut(&id) else { return };
        (watch.stream, watch.open, watch.last_delivery) = (self.streams, false, Time::default());
        self.schedule(after, Event::Watch(Address { process, id, stream: self.streams }, Message::List));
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
        for (process, id) in self.watches_where(|_, watch| watch.kind == place.kind) {
            let object = new.view(self.processes[process].watches[&id].shape);
            self.send(process, id, Message::Changed(object, *removed, new.revision));
        }
    }

    /// A watch on a kind that is no longer served as it was ends, after the events that it has on the way.
    pub(crate) fn end_unreachable_watches(&mut self) {
        for (process, id) in self.watches_where(|_, watch| self.server.reach(&watch.resource).is_err()) {
            let Some(watch) = self.processes[process].watches.get_mut(&id) else { continue };
            watch.open = false;
            if let Err(failure) = self.server.reach(&watch.resource) {
                self.send(process, id, Message::Failed(failure));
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
        let now = self.now();
        let owner = &mut self.processes[process];
        let Some(watch) = owner.watches.get_mut(&id).filter(|watch| watch.stream == stream) else { return };
        let kind = watch.kind;
        match message {
            Message::List => {
                let store = &self.server.store;
                let listed = |_| {
                    Message::Listed(
                        store.list(kind, "").map(|(_, each)| each.view(watch.shape)).collect(),
                        store.revision,
                    )
                };
                let message = self.server.reach(&watch.resource).map_or_else(Message::Failed, listed);
                watch.open = matches!(message, Message::Listed(..));
                return self.send(process, id, message);
            }
            Message::Listed(objects, revision) => {
                watch.failures = 0;
                owner.seen.insert(kind, (id, revision));
                owner.engine.handle_listed(now, id, objects);
                self.note(|| format!("process {process} has listed {kind:?} at revision {revision}"));
            }
            Message::Changed(object, removed, revision) => {
                owner.seen.insert(kind, (id, revision));
                if removed {
                    owner.engine.handle_deleted(now, id, &object)
                } else {
                    owner.engine.handle_applied(now, id, object)
                }
                self.note(|| format!("process {process} sees revision {revision}"));
            }
            Message::Failed(failure) => {
                let delay = Duration::from_millis(100 << watch.failures.min(8));
                watch.failures += 1;
                owner.engine.handle_watch_failure(now, id, &failure);
                self.relist(process, id, delay);
                self.note(|| format!("process {process} cannot watch {kind:?}: {failure}"));
            }
        }
        self.drive(process);
    }
}
