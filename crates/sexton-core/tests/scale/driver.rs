//! An engine and a server, on a clock of their own.

use std::collections::BTreeMap;
use std::time::Duration;

use sexton_core::{Engine, KindId, Name, Propagation, Reply, Request, RequestId, Settings, Time, WatchCommand};

use crate::server::{Server, path};

/// Longer than anything is remembered on purpose.
const QUIET: Duration = Duration::from_secs(150);

pub(crate) struct Driver {
    pub(crate) server: Server,
    /// How long each request takes.
    pub(crate) latency: Duration,
    /// The reason of each Event, and its object's name.
    pub(crate) warnings: Vec<(&'static str, Name)>,
    /// The plural of a kind whose list comes only with [`list`](Self::list).
    pub(crate) slow_kind: &'static str,
    dry_run: bool,
    engine: Engine,
    now: Time,
    watches: BTreeMap<Name, KindId>,
    in_flight: Vec<(RequestId, Request)>,
    requests: usize,
    budget: usize,
}

impl Driver {
    /// Starts a leader, which fails the test by sending more than `budget` requests and a few for being idle.
    pub(crate) fn new(server: Server, budget: usize) -> Self {
        Self::with_settings(server, budget, Settings::default())
    }

    pub(crate) fn with_settings(mut server: Server, budget: usize, settings: Settings) -> Self {
        let dry_run = settings.dry_run;
        server.events = Default::default();
        let (mut engine, now) = (Engine::new(settings, 1), Time::from_epoch(Duration::from_secs(1 << 30)));
        engine.set_leading(now, true);
        let (watches, in_flight, latency) = (BTreeMap::new(), Vec::new(), Duration::from_millis(2));
        Self {
            server,
            latency,
            warnings: Vec::new(),
            slow_kind: "",
            dry_run,
            engine,
            now,
            watches,
            in_flight,
            requests: 0,
            budget: budget + 100,
        }
    }

    /// Like [`new`](Self::new), and runs until every kind is listed.
    pub(crate) fn started(server: Server, budget: usize) -> Self {
        let mut driver = Self::new(server, budget);
        driver.run_for(Duration::from_secs(1));
        assert!(driver.engine.has_started());
        driver
    }

    pub(crate) fn delete(&mut self, plural: &str, name: &str, propagation: Propagation) {
        self.server.delete(self.now, &path(plural, name), propagation);
    }

    pub(crate) fn list(&mut self, plural: &str) {
        self.engine.handle_listed(self.now, self.watches[plural], self.server.list(plural, "").cloned().collect());
    }

    /// How many entries the engine's tables hold.
    pub(crate) fn entries(&self) -> usize {
        self.engine.report(self.now).entries
    }

    fn poll(&mut self) {
        loop {
            while let Some(request) = self.engine.poll_request(self.now) {
                // Events go by the time that objects wait, and `waits.rs` tests their rate.
                self.requests += usize::from(!matches!(request.1, Request::Warn(_)));
                self.in_flight.push(request);
                assert!(self.requests <= self.budget, "over {} requests: {:?}", self.budget, self.in_flight.len());
            }
            match self.engine.poll_watch() {
                Some(WatchCommand::Start(kind, resource, _)) => {
                    self.watches.insert(resource.plural.clone(), kind);
                    if resource.plural != self.slow_kind {
                        self.list(&resource.plural);
                    }
                }
                Some(_) => {}
                None => return,
            }
        }
    }

    /// The engine is polled after each single event, which gives it the most chances to repeat work.
    fn step(&mut self, limit: Time) {
        self.poll();
        while let Some((plural, object, gone)) = self.server.events.pop_front() {
            match self.watches.get(&plural) {
                Some(kind) if gone => self.engine.handle_deleted(self.now, *kind, &object),
                Some(kind) => self.engine.handle_applied(self.now, *kind, object),
                None => {}
            }
            self.poll();
        }
        if self.in_flight.is_empty() {
            let next = self.engine.next_deadline(self.now).unwrap_or(limit).min(limit);
            self.now = next.max(self.now + Duration::from_millis(1));
            return;
        }
        self.now = self.now + self.latency;
        for (id, request) in std::mem::take(&mut self.in_flight) {
            if let Request::Warn(warning) = &request {
                self.warnings.push((warning.reason, warning.object.name.clone()));
            }
            let reply =
                if self.dry_run && request.is_write() { Reply::Done } else { self.server.serve(self.now, request) };
            self.engine.handle_reply(self.now, id, reply);
            self.poll();
        }
    }

    pub(crate) fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.step(end);
        }
    }

    pub(crate) fn run_until(&mut self, done: impl Fn(&Server) -> bool) {
        let limit = self.now + Duration::from_secs(3600);
        while !done(&self.server) {
            assert!(self.now < limit, "not done after an hour");
            self.step(limit);
        }
    }

    pub(crate) fn run_until_none(&mut self, plural: &str) {
        self.run_until(|server| server.list(plural, "").next().is_none());
    }

    /// Checks that the engine comes to hold no more than a new one does, and returns the number of requests.
    pub(crate) fn finish(mut self) -> usize {
        self.run_for(QUIET);
        let (entries, requests) = (self.entries(), self.requests);
        drop(self.engine);
        let fresh = Self::started(self.server, self.budget);
        assert_eq!(entries, fresh.entries());
        requests
    }
}
