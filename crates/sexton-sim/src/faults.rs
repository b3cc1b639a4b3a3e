//! What goes wrong.

use std::time::Duration;

use sexton_core::{Failure, Reply, Request};

use crate::oracle::Oracle;
use crate::scenario::Fault;
use crate::server::refusal;
use crate::world::{Event, World};
use crate::{Kind, Place, Store};

/// All that a restore brings back, and what the oracle knew of it.
pub(crate) struct Backup(Store, Oracle);

/// Longer than any run.
const FOR_GOOD: Duration = Duration::from_secs(86_400);

/// What becomes of one request.
#[derive(Default)]
pub(crate) struct RequestFate {
    pub(crate) extra_delay: Duration,
    pub(crate) never_arrives: bool,
    /// Replaces the server's reply.
    pub(crate) reply: Option<Reply>,
}

impl World {
    pub(crate) fn inject(&mut self, fault: Fault) {
        let now = self.now();
        if !matches!(fault, Fault::Lag(..) | Fault::Crash(..) | Fault::Leaders(_) | Fault::Backup | Fault::GoAway(..)) {
            self.disturbed_since.get_or_insert(now);
        }
        match fault {
            Fault::GoAway(share, span) => {
                self.goaway = (share, now + span);
                // The watches have moved, and their old connection ends.
                self.processes[0].engine.handle_connection_loss(now);
                self.drive(0);
            }
            Fault::Reset(process) => self.reset(process, false),
            Fault::Hang(kind, span) => _ = self.hangs.insert(kind, now + span),
            Fault::Break(kind, status) => self.inject(Fault::Refuse(kind, status, FOR_GOOD)),
            Fault::Compact => self.server.compacted = (self.server.store.revision, self.server.store.revision),
            Fault::Backup => self.backup = Some(Backup(self.server.store.clone(), self.oracle.clone())),
            Fault::Restore(downtime, catches_up) => self.restore(downtime, catches_up),
            Fault::Lag(process, kind, lag) => _ = self.processes[process].lags.insert(kind, lag),
            Fault::Relist(process, kind, after, silently) => {
                let failure = [refusal(410), Failure::unreachable("reset")][self.random.usize(..2)].clone();
                self.break_watch(process, kind, after, (!silently).then_some(failure));
            }
            Fault::StaleDiscovery(lag) => self.discovery_lag = lag,
            Fault::Refuse(kind, status, span) => {
                self.server.refusals.insert(kind, (status, now + span));
                self.end_unreachable_watches();
                if kind == Kind::Thing {
                    self.announce_availability();
                    (span < FOR_GOOD).then(|| self.schedule(span, Event::Availability));
                }
            }
            Fault::Flaky(share, span) => self.flaky = (share, now + span),
            Fault::Crash(process, requests) => self.processes[process].crashes_after = Some(requests),
            Fault::Leaders(leaders) => (0..2).for_each(|process| self.set_leading(process, leaders[process])),
        }
    }

    /// Requests in flight lose their replies, and have no effect either if the server has gone.
    fn reset(&mut self, process: usize, server_has_gone: bool) {
        for event in self.queue.values_mut() {
            let lost = Reply::Failed(Failure::unreachable("reset"));
            match &mut **event {
                Event::Arrive(sender, parcel) if sender.process == process => {
                    parcel.1 = RequestFate {
                        never_arrives: parcel.1.never_arrives || server_has_gone,
                        reply: Some(lost),
                        ..RequestFate::default()
                    }
                }
                Event::Reply(sender, reply) if sender.process == process => *reply = lost,
                _ => {}
            }
        }
        if self.processes[process].has_started {
            self.cut_watches(process);
        }
    }

    fn restore(&mut self, downtime: Duration, catches_up: bool) {
        let Some(Backup(mut store, oracle)) = self.backup.take() else { return };
        let (now, lost) = (self.now(), self.server.store.revision);
        (store.now, store.created, self.down_until) = (now, self.server.store.created, now + downtime);
        // A real restore takes over a second, so no write after it bears the time of one before.
        store.earliest_written_at = now + Duration::from_secs(1);
        self.server.history.retain(|change| change.new.revision <= store.revision);
        self.server.compacted = (self.server.compacted.0.min(store.revision), store.revision);
        (self.server.store, self.oracle) = (store, oracle);
        self.oracle.charging.clear();
        self.queue.retain(|_, event| !matches!(**event, Event::Admit(_) | Event::Discovery(_)));
        self.server.discovery = self.server.true_catalog();
        for process in 0..self.processes.len() {
            self.processes[process].seen.clear();
            self.reset(process, true);
        }
        self.schedule(downtime, Event::Return(if catches_up { lost } else { 0 }));
    }

    /// The servers are back, and others write until the revision is this high, before any process gets through.
    pub(crate) fn catch_up(&mut self, revision: u64) {
        while self.server.store.revision <= revision {
            let places = self.server.store.all().map(|(place, _)| place);
            match self.random.choice(places.filter(|place| place.kind.is_namespaced()).collect::<Vec<_>>()).cloned() {
                Some(place) if self.random.bool() => self.server.store.touch(&place),
                _ => self.server.store.revision += 1,
            }
        }
        self.announce_availability();
    }

    pub(crate) fn is_down(&self) -> bool {
        self.now() <= self.down_until
    }

    /// The aggregator notes a change of availability in the APIService.
    pub(crate) fn announce_availability(&mut self) {
        self.server.store.touch(&Place::of_definition(Kind::Thing));
    }

    pub(crate) fn draw_fate(&mut self, request: &Request) -> RequestFate {
        if self.is_down() {
            return RequestFate {
                never_arrives: true,
                reply: Some(Reply::Failed(Failure::unreachable("down"))),
                ..RequestFate::default()
            };
        }
        let hang = match request {
            Request::Get { resource, .. }
            | Request::List { resource, .. }
            | Request::ListOne { resource, .. }
            | Request::Replay { resource, .. }
            | Request::Write { resource, .. } => {
                self.hangs.get(&Kind::of(resource)).map(|until| until.since(self.now()))
            }
            _ => None,
        };
        if let Some(extra_delay) = hang.filter(|delay| !delay.is_zero()) {
            return RequestFate { extra_delay, ..RequestFate::default() };
        }
        if self.now() < self.goaway.1 && self.random.f64() < self.goaway.0 {
            return RequestFate { extra_delay: 4 * self.latency(), ..RequestFate::default() };
        }
        let (share, until) = self.flaky;
        if self.now() >= until || self.random.f64() >= share {
            return RequestFate::default();
        }
        let failed = |failure| Some(Reply::Failed(failure));
        let extra_delay = Duration::from_millis(self.random.u64(..3000));
        match self.random.u8(..10) {
            0 => RequestFate {
                never_arrives: true,
                reply: failed(Failure::unreachable("refused")),
                ..RequestFate::default()
            },
            1 => RequestFate { reply: failed(Failure::unreachable("reset")), ..RequestFate::default() },
            2 => RequestFate { reply: failed(refusal(504)), extra_delay, ..RequestFate::default() },
            3 | 4 => RequestFate { extra_delay, ..RequestFate::default() },
            _ => {
                let status = [403, 404, 409, 429, 500, 503][self.random.usize(..6)];
                RequestFate { never_arrives: true, reply: failed(refusal(status)), ..RequestFate::default() }
            }
        }
    }

    /// The kinds that are broken for good.
    pub(crate) fn broken_kinds(&self) -> Vec<Kind> {
        let lasting = self.server.refusals.iter().filter(|(_, (_, until))| *until > self.now() + FOR_GOOD / 2);
        lasting.map(|(kind, _)| *kind).collect()
    }

    /// Ends every fault but those of the kinds that are spared, and leaves the first process as the only leader.
    pub(crate) fn heal(&mut self, spared: &[Kind]) {
        (self.flaky, self.goaway, self.discovery_lag) = (Default::default(), Default::default(), Duration::ZERO);
        if self.server.refusals.extract_if(.., |kind, _| !spared.contains(kind)).count() > 0 {
            self.announce_availability();
        }
        for process in 0..self.processes.len() {
            self.processes[process].lags.clear();
            self.processes[process].crashes_after = None;
            self.set_leading(process, process == 0);
        }
        self.publish();
    }
}
