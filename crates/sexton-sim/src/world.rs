//! The loop: one queue of events on a clock that jumps, with processes that each run the real engine.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use fastrand::Rng;
use sexton_core::{Catalog, Edit, Engine, KindId, Reply, Request, RequestId, Settings, Time};

use crate::faults::{Backup, RequestFate};
use crate::liveness;
use crate::oracle::{ORPHAN_WAIT, Oracle, REFUND_TIME, SETTLE_TIME, Writer};
use crate::scenario::Fault;
use crate::server::Server;
use crate::users::Pending;
use crate::watches::{Address, Message, Watch};
use crate::{Kind, Place, Scenario, Store, reaping};

const START: Time = Time::from_epoch(Duration::from_secs(1_000_000));
const RESYNC: Duration = Duration::from_secs(100);

/// Far more than any scenario needs, so reaching it means a loop that never settles.
const MAX_EVENTS: u64 = 200_000;

/// The longest that a create can be in admission, or a fault outlast its healing.
pub(crate) const MAX_FAULT_LAG: Duration = Duration::from_secs(22);

/// Without faults nothing may wait for a backstop, the shortest of which is 11 s.
pub(crate) const CALM_TIMEOUT: Duration = Duration::from_secs(5);
const CONVERGENCE_TIMEOUT: Duration = Duration::from_secs(120);

/// Longer than any table keeps what it no longer needs.
const MAX_RETENTION: Duration = Duration::from_secs(330);

pub(crate) enum Event {
    Admit(Box<Pending>),
    Availability,
    /// The servers are back after a restore, and catch up with this revision.
    Return(u64),
    Discovery(Catalog),
    Watch(Address, Message),
    Arrive(Sender, Box<(Request, RequestFate)>),
    Reply(Sender, Reply),
    Timer(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Sender {
    pub(crate) process: usize,
    incarnation: u32,
    id: RequestId,
}

pub(crate) struct Process {
    pub(crate) engine: Engine,
    pub(crate) watches: BTreeMap<KindId, Watch>,
    pub(crate) seen: BTreeMap<Kind, (KindId, u64)>,
    pub(crate) lags: BTreeMap<Kind, Duration>,
    pub(crate) crashes_after: Option<u32>,
    pub(crate) has_started: bool,
    incarnation: u32,
    leading: bool,
    timer: Option<(Time, u64)>,
}

/// What a run exercised.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Statistics {
    /// How many events were processed.
    pub events: u64,
    /// How many writes were applied, by their reason.
    pub writes: BTreeMap<&'static str, u64>,
}

impl std::ops::AddAssign for Statistics {
    fn add_assign(&mut self, other: Self) {
        self.events += other.events;
        other.writes.into_iter().for_each(|(reason, count)| *self.writes.entry(reason).or_default() += count);
    }
}

/// A broken rule, and what broke it.
pub(crate) struct Violation(pub(crate) &'static str, pub(crate) String);

fn require_none(rule: &'static str, culprit: Option<Place>) -> Result<(), Violation> {
    culprit.map_or(Ok(()), |place| Err(Violation(rule, format!("{place:?}"))))
}

pub(crate) struct World {
    pub(crate) server: Server,
    pub(crate) oracle: Oracle,
    pub(crate) processes: Vec<Process>,
    pub(crate) random: Rng,
    pub(crate) discovery_lag: Duration,
    pub(crate) flaky: (f64, Time),
    pub(crate) goaway: (f64, Time),
    /// Until when each kind's requests get no answer.
    pub(crate) hangs: BTreeMap<Kind, Time>,
    pub(crate) backup: Option<Backup>,
    pub(crate) down_until: Time,
    /// Since when requests may have failed.
    pub(crate) disturbed_since: Option<Time>,
    /// Whether the scenario has no faults at all.
    pub(crate) is_calm: bool,
    /// When a quota's limits or the watches last changed.
    pub(crate) quota_unsettled_at: Time,
    pub(crate) wall_clock: reaping::WallClock,
    pub(crate) streams: u64,
    pub(crate) statistics: Statistics,
    pub(crate) trace: Option<Vec<String>>,
    settings: Settings,
    pub(crate) queue: BTreeMap<(Time, u64), Box<Event>>,
    scheduled: u64,
    incarnations: u32,
    last_discovery: Time,
    /// What each request in flight may rely on: how far its sender had been shown each kind when it was sent.
    seen_when_sent: BTreeMap<(u32, RequestId), BTreeMap<Kind, (KindId, u64)>>,
}

/// Runs the real core on a store, without faults, until nothing moves.
///
/// # Panics
///
/// If the core breaks a rule of safety.
pub fn settle(store: Store) -> Store {
    let mut world = World::new(0, store, false, false);
    world.start_processes(1);
    if let Err(Violation(rule, detail)) = world.run_for(CONVERGENCE_TIMEOUT) {
        panic!("{rule}: {detail}");
    }
    world.server.store
}

impl World {
    pub(crate) fn new(seed: u64, mut store: Store, has_storage: bool, tracing: bool) -> Self {
        let mut random = Rng::with_seed(!seed);
        let mut settings = Settings::default();
        (settings.orphan_wait, settings.namespace_settle_time) = (ORPHAN_WAIT, SETTLE_TIME);
        (settings.namespace_sync_period, settings.resource_quota_sync_period) = (RESYNC, Duration::ZERO);
        (settings.protect_claims, settings.protect_volumes, settings.finish_pods) =
            (has_storage, has_storage, has_storage);
        settings.namespace_batch_time = Duration::from_millis(if seed.is_multiple_of(4) { 300 } else { 0 });
        settings.concurrent_gc_syncs = [1, 2, 20][random.usize(..3)];
        settings.concurrent_namespace_syncs = [1, 10][random.usize(..2)];
        store.now = store.now.max(START);
        let mut server = Server::new(store, has_storage);
        server.gives_bookmarks = random.bool();
        server.page_size = random.bool().then_some(2);
        let mut world = Self {
            server,
            oracle: Oracle::default(),
            processes: Vec::new(),
            random,
            discovery_lag: Duration::from_millis(30),
            flaky: Default::default(),
            goaway: Default::default(),
            hangs: BTreeMap::new(),
            backup: None,
            down_until: Time::default(),
            disturbed_since: None,
            is_calm: false,
            quota_unsettled_at: START,
            wall_clock: Default::default(),
            streams: 0,
            statistics: Statistics::default(),
            trace: None,
            settings,
            queue: BTreeMap::new(),
            scheduled: 0,
            incarnations: 0,
            last_discovery: START,
            seen_when_sent: BTreeMap::new(),
        };
        world.publish();
        world.trace = tracing.then(Vec::new);
        world
    }

    pub(crate) fn play(&mut self, scenario: &Scenario) -> Result<(), Violation> {
        let rivals = scenario.faults().any(|fault| matches!(fault, Fault::Leaders(_)));
        self.is_calm = scenario.faults().next().is_none();
        (self.settings.brake.max_deleted, self.oracle.brake.max_deleted) = (scenario.max_deleted, scenario.max_deleted);
        if let Some(threshold) = scenario.pod_threshold {
            (self.settings.collect_pods, self.settings.expire_jobs) = (true, true);
            self.settings.terminated_pod_gc_threshold = threshold;
            self.serve_reaped_kinds(threshold);
        }
        self.start_processes(2);
        if rivals {
            self.drive(1);
        }
        for (number, (pause, action)) in scenario.actions.iter().enumerate() {
            self.run_for(*pause)?;
            self.act(number, action.clone());
            self.publish();
        }
        let calm = self.is_calm;
        let last_pause = Duration::from_millis(self.random.u64(..10_000));
        self.run_for(last_pause)?;
        let broken = self.broken_kinds();
        if !broken.is_empty() {
            self.heal(&broken);
            self.run_for(MAX_FAULT_LAG + CONVERGENCE_TIMEOUT)?;
            require_none(
                "one kind's trouble stays that kind's",
                liveness::stalled_by(&self.server, &self.oracle, &broken),
            )?;
        }
        self.heal(&[]);
        self.run_for(MAX_FAULT_LAG)?;
        if scenario.pod_threshold.is_some() {
            self.finish_reaping(CONVERGENCE_TIMEOUT)?;
        }
        if scenario.max_deleted.is_none() && scenario.faults().all(|fault| matches!(fault, Fault::GoAway(..))) {
            require_none("GOAWAY loses no proof of absence", liveness::spared_garbage(&self.server, &self.oracle))?;
        }
        let is_harmless =
            |fault: &Fault| matches!(fault, Fault::GoAway(..) | Fault::Reset(_) | Fault::Lag(..) | Fault::Break(..));
        if scenario.faults().all(is_harmless) && self.processes[0].engine.restores() > 0 {
            return Err(Violation("only a restore is taken for one", String::new()));
        }
        // Finishing a CRD's deletion leaves new references that cannot be decided.
        while {
            let cleared = self.clear_obstacles();
            self.run_for(if calm { CALM_TIMEOUT } else { CONVERGENCE_TIMEOUT })?;
            cleared
        } {}
        self.require_finished(false)?;
        require_none("a create that lands late is removed", liveness::stranded(&self.server).filter(|_| calm))?;
        self.run_for(REFUND_TIME - MAX_FAULT_LAG)?;
        self.require_finished(true)?;
        self.run_for(MAX_RETENTION)?;
        self.require_finished(true)?;
        self.require_no_leak()
    }

    fn require_finished(&self, is_late: bool) -> Result<(), Violation> {
        let describe = |(rule, place)| Violation(rule, format!("{place:?} is {:?}", self.server.store.get(&place)));
        liveness::unfinished(&self.server, is_late).map(describe).map_or(Ok(()), Err)
    }

    fn require_no_leak(&mut self) -> Result<(), Violation> {
        let long_running = self.processes[0].engine.report(self.now()).entries;
        self.restart(0);
        self.run_for(CALM_TIMEOUT)?;
        let fresh = self.processes[0].engine.report(self.now()).entries;
        if long_running == fresh {
            Ok(())
        } else {
            Err(Violation("memory returns to that of a fresh start", format!("{long_running} entries against {fresh}")))
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.server.store.now
    }

    pub(crate) fn note(&mut self, line: impl FnOnce() -> String) {
        let elapsed = self.now().since(START);
        self.trace
            .iter_mut()
            .zip([line])
            .for_each(|(trace, line)| trace.push(format!("{:9.3} {}", elapsed.as_secs_f64(), line())));
    }

    pub(crate) fn latency(&mut self) -> Duration {
        Duration::from_micros(self.random.u64(100..8000))
    }

    pub(crate) fn schedule(&mut self, delay: Duration, event: Event) -> (Time, u64) {
        self.scheduled += 1;
        let key = (self.now() + delay, self.scheduled);
        self.queue.insert(key, Box::new(event));
        key
    }

    fn new_process(&mut self, leading: bool) -> Process {
        self.incarnations += 1;
        let mut engine = Engine::new(self.settings.clone(), self.random.u64(..));
        engine.set_leading(self.now(), leading);
        let (watches, seen, lags) = Default::default();
        Process {
            engine,
            watches,
            seen,
            lags,
            crashes_after: None,
            has_started: false,
            incarnation: self.incarnations,
            leading,
            timer: None,
        }
    }

    /// Only the first is driven, since most scenarios have no use for a second.
    pub(crate) fn start_processes(&mut self, count: usize) {
        self.processes = (0..count).map(|process| self.new_process(process == 0)).collect();
        self.drive(0);
    }

    fn restart(&mut self, process: usize) {
        self.note(|| format!("process {process} restarts"));
        let (fresh, lags) = (self.new_process(self.processes[process].leading), self.processes[process].lags.clone());
        self.processes[process] = Process { lags, timer: self.processes[process].timer, ..fresh };
        self.drive(process);
    }

    pub(crate) fn set_leading(&mut self, process: usize, leading: bool) {
        let (now, each) = (self.now(), &mut self.processes[process]);
        if std::mem::replace(&mut each.leading, leading) != leading {
            each.engine.set_leading(now, leading);
            self.drive(process);
        }
    }

    /// Sends all that an engine wants, as the real driver does.
    pub(crate) fn drive(&mut self, process: usize) {
        let now = self.now();
        self.processes[process].has_started = true;
        self.processes[process].engine.set_wall_clock(now, self.wall_clock.at(now));
        while let Some((id, request)) = self.processes[process].engine.poll_request(now) {
            let each = &mut self.processes[process];
            assert!(each.leading || !request.is_write(), "only a leader writes");
            let sender = Sender { process, incarnation: each.incarnation, id };
            if matches!(request, Request::Write { edit: Edit::Finalizers(_), .. }) {
                self.seen_when_sent.insert((sender.incarnation, id), each.seen.clone());
            }
            let crashes =
                each.crashes_after.as_mut().is_some_and(|left| left.checked_sub(1).map(|less| *left = less).is_none());
            let fate = self.draw_fate(&request);
            let delay = self.latency() + fate.extra_delay / 2;
            self.schedule(delay, Event::Arrive(sender, Box::new((request, fate))));
            if crashes {
                return self.restart(process);
            }
        }
        while let Some(command) = self.processes[process].engine.poll_watch() {
            self.apply_watch_command(process, command);
        }
        let deadline = self.processes[process].engine.next_deadline(now).map(|deadline| deadline.max(now));
        if deadline != self.processes[process].timer.map(|(at, _)| at) {
            self.processes[process].timer.take().and_then(|key| self.queue.remove(&key));
            self.processes[process].timer = deadline.map(|at| self.schedule(at.since(now), Event::Timer(process)));
        }
    }

    /// Lets the oracle, the watches and discovery know of what has changed in the store.
    pub(crate) fn publish(&mut self) {
        while !self.server.store.changes.is_empty() {
            for change in std::mem::take(&mut self.server.store.changes) {
                self.oracle.observe(&self.server.store, &change);
                self.note(|| {
                    let object = &change.new.object;
                    let owners: Vec<_> = object.owners.iter().map(|each| each.uid.to_string()).collect();
                    let state = if change.removed { "is removed" } else if change.new.is_deleting() { "is being deleted" } else { "is stored" };
                    let (revision, place, uid, finalizers) = (change.new.revision, &change.place, &object.uid, &object.finalizers);
                    format!("revision {revision}: {place:?} ({uid}) {state}, with owners {owners:?} and finalizers {finalizers:?}")
                });
                self.broadcast(&change);
                self.server.history.push(change.clone());
                if matches!(change.place.kind, Kind::CustomResourceDefinition | Kind::APIService) {
                    self.end_unreachable_watches();
                    self.last_discovery = self.last_discovery.max(self.now() + self.discovery_lag);
                    self.schedule(self.last_discovery.since(self.now()), Event::Discovery(self.server.true_catalog()));
                }
            }
            self.server.clean_up_definitions();
        }
    }

    pub(crate) fn run_for(&mut self, span: Duration) -> Result<(), Violation> {
        let end = self.now() + span;
        while let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), event) = next.remove_entry();
            self.server.store.now = at;
            self.statistics.events += 1;
            if self.statistics.events > MAX_EVENTS {
                return Err(Violation("the run comes to rest", format!("more than {MAX_EVENTS} events")));
            }
            self.handle(*event)?;
            self.publish();
        }
        self.server.store.now = end;
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<(), Violation> {
        match event {
            Event::Admit(pending) => self.admit(pending)?,
            Event::Return(revision) => self.catch_up(revision),
            Event::Availability => self.announce_availability(),
            Event::Discovery(catalog) => self.server.discovery = catalog,
            Event::Watch(address, message) => self.deliver(address, message),
            Event::Arrive(sender, parcel) => {
                let (request, fate) = *parcel;
                let reply = if fate.never_arrives { Reply::Done } else { self.serve(sender, &request)? };
                let (reply, mut delay) = (fate.reply.unwrap_or(reply), self.latency() + fate.extra_delay / 2);
                match (&request, &reply) {
                    (Request::Write { object, .. }, Reply::Failed(failure)) if failure.status == Some(409) => {
                        *self.oracle.conflicts.entry(object.uid.clone()).or_default() += 1;
                    }
                    (Request::NextEvent { .. }, Reply::Page { objects, version, .. }) if objects.is_empty() => {
                        delay +=
                            Duration::from_millis(if version.is_some() { self.random.u64(1000..2250) } else { 3000 });
                    }
                    (Request::Replay { count, .. }, Reply::Events(events)) if events.len() < *count => {
                        delay += Duration::from_secs(2);
                    }
                    _ => {}
                }
                self.note(|| format!("process {}: {}", sender.process, crate::shrink::describe(&request, &reply)));
                self.schedule(delay, Event::Reply(sender, reply));
            }
            Event::Reply(Sender { process, incarnation, id }, reply)
                if self.processes[process].incarnation == incarnation =>
            {
                let now = self.now();
                self.processes[process].engine.handle_reply(now, id, reply);
                self.drive(process);
            }
            Event::Reply(..) => {}
            Event::Timer(process) => {
                self.processes[process].timer = None;
                self.drive(process);
            }
        }
        Ok(())
    }

    fn serve(&mut self, Sender { process, incarnation, id }: Sender, request: &Request) -> Result<Reply, Violation> {
        let outcome = self.server.answer(process, request);
        self.publish();
        let (place, object, edit, reason) = match (outcome, request) {
            (Ok(ControlFlow::Continue(place)), Request::Write { object, edit, reason, .. }) => {
                (place, object, edit, *reason)
            }
            (outcome, _) => {
                return Ok(outcome.map_or_else(Reply::Failed, |flow| flow.break_value().unwrap_or(Reply::Done)));
            }
        };
        let shown = self.seen_when_sent.remove(&(incarnation, id)).unwrap_or_default();
        let seen = |kind| shown.get(&kind).map(|(_, revision)| *revision);
        let is_unpinned = object.resource_version.is_empty();
        let writer = Writer {
            seen: &seen,
            disturbed_since: self.disturbed_since,
            is_unpinned,
            is_calm: self.is_calm,
            wall_clock: self.wall_clock.latest_around(self.now()),
        };
        let verdict = self.oracle.judge(&self.server.store, &writer, &place, (edit, reason));
        verdict.map_err(|rule| {
            Violation(rule, format!("process {process}: {}", crate::shrink::describe(request, &Reply::Done)))
        })?;
        *self.statistics.writes.entry(reason.label()).or_default() += 1;
        self.server.write(&place, edit);
        Ok(Reply::Done)
    }
}
