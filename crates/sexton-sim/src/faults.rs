//! What goes wrong.

use std::time::Duration;

use sexton_core::{Failure, Reply};

use crate::scenario::Fault;
use crate::server::refusal;
use crate::world::{Event, World};
use crate::{Kind, Place};

/// What becomes of one request.
#[derive(Default)]
pub(crate) struct Fate {
    pub(crate) extra_delay: Duration,
    pub(crate) never_arrives: bool,
    /// Replaces the server's reply.
    pub(crate) reply: Option<Reply>,
}

impl World {
    pub(crate) fn inject(&mut self, fault: Fault) {
        let now = self.now();
        match fault {
            Fault::Lag(process, kind, lag) => _ = self.processes[process].lags.insert(kind, lag),
            Fault::Relist(process, kind, after, silently) => {
                let failure = [refusal(410), Failure::unreachable("reset")][self.random.usize(..2)].clone();
                self.break_watch(process, kind, after, (!silently).then_some(failure));
            }
            Fault::StaleDiscovery(lag) => (self.discovery_lag, self.undisturbed) = (lag, false),
            Fault::Refuse(kind, status, span) => {
                self.server.refusals.insert(kind, (status, now + span));
                self.undisturbed = false;
                self.end_unreachable_watches();
                if kind == Kind::Thing {
                    self.announce_availability();
                    self.schedule(span, Event::Availability);
                }
            }
            Fault::Flaky(share, span) => (self.flaky, self.undisturbed) = ((share, now + span), false),
            Fault::Crash(process, requests) => self.processes[process].crashes_after = Some(requests),
            Fault::Leaders(leaders) => (0..2).for_each(|process| self.set_leading(process, leaders[process])),
        }
    }

    /// The aggregator notes a change of availability in the APIService.
    pub(crate) fn announce_availability(&mut self) {
        self.server.store.touch(&Place::of_definition(Kind::Thing));
    }

    pub(crate) fn draw_fate(&mut self) -> Fate {
        let (share, until) = self.flaky;
        if self.now() >= until || self.random.f64() >= share {
            return Fate::default();
        }
        let failed = |failure| Some(Reply::Failed(failure));
        let extra_delay = Duration::from_millis(self.random.u64(..3000));
        match self.random.u8(..10) {
            0 => Fate { never_arrives: true, reply: failed(Failure::unreachable("refused")), ..Fate::default() },
            1 => Fate { reply: failed(Failure::unreachable("reset")), ..Fate::default() },
            2 => Fate { reply: failed(refusal(504)), extra_delay, ..Fate::default() },
            3 | 4 => Fate { extra_delay, ..Fate::default() },
            _ => {
                let status = [403, 404, 409, 429, 500, 503][self.random.usize(..6)];
                Fate { never_arrives: true, reply: failed(refusal(status)), ..Fate::default() }
            }
        }
    }

    /// Ends every fault, and leaves the first process as the only leader.
    pub(crate) fn heal(&mut self) {
        (self.flaky, self.discovery_lag) = (Default::default(), Duration::ZERO);
        if !std::mem::take(&mut self.server.refusals).is_empty() {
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
