//! Pods, nodes and Jobs, for the pod garbage collector and the TTL-after-finished controller.

mod oracle;

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use sexton_core::{Detail, OwnerRef, Shape, Time, wire};

pub(crate) use self::oracle::Oracle;
use crate::scenario::{self, HOLD, NAMESPACES};
use crate::world::{MAX_FAULT_LAG, Violation, World};
use crate::{Kind, Place, store};

const NODES: [&str; 2] = ["m", "n"];
const NAMES: [&str; 5] = ["p", "q", "r", "s", "t"];
const HOUR: Duration = Duration::from_secs(3600);
/// The last outlasts every run, even on a clock that is ahead.
const TTLS: [Option<u64>; 6] = [None, Some(0), Some(2), Some(30), Some(3300), Some(100_000)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    Running,
    Succeeded,
    Failed,
    Evicted,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    Pod { node: &'static str, phase: Phase },
    Node { is_ready: bool, is_tainted: bool },
    Job { ttl: Option<u64>, finished_at: Option<Time> },
}

impl Body {
    /// What the core makes of its JSON.
    pub(crate) fn detail(&self, shape: Shape, created_at: Time) -> Option<Box<Detail>> {
        let text = |time: Time| jiff::Timestamp::from_second(seconds(time) as i64).expect("it is in range").to_string();
        let (spec, status) = match *self {
            Self::Pod { node, phase: Phase::Evicted } => {
                (json!({ "nodeName": node }), json!({ "phase": "Failed", "reason": "Evicted" }))
            }
            Self::Pod { node, phase } => (json!({ "nodeName": node }), json!({ "phase": format!("{phase:?}") })),
            Self::Node { is_ready, is_tainted } => (
                json!({ "taints": [{ "key": if is_tainted { "node.kubernetes.io/out-of-service" } else { "other" } }] }),
                json!({ "conditions": [{ "type": "Ready", "status": if is_ready { "True" } else { "Unknown" } }] }),
            ),
            Self::Job { ttl, finished_at } => {
                let end = finished_at
                    .map(|at| json!({ "type": "Complete", "status": "True", "lastTransitionTime": text(at) }));
                (json!({ "ttlSecondsAfterFinished": ttl }), json!({ "conditions": Vec::from_iter(end) }))
            }
        };
        let object = json!({ "metadata": { "name": "", "creationTimestamp": text(created_at) }, "spec": spec, "status": status });
        wire::decode_object(shape, &object.to_string()).expect("it is valid").detail.clone()
    }
}

fn seconds(time: Time) -> u64 {
    time.since(Time::default()).as_secs()
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Creates the object, perhaps with a finalizer, or else changes what can change. A pod belongs to the Job of its
    /// name if there is one.
    Put(Place, Body, bool),
    FinishJob(Place),
    /// From now on the processes' wall clocks are this many hours ahead.
    SetClock(i8),
}

pub(crate) fn draw(random: &mut Rng) -> scenario::Action {
    fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
        choices[random.usize(..choices.len())]
    }
    let kind = pick(random, &[Kind::Pod, Kind::Pod, Kind::Node, Kind::Job]);
    let place = Place::new(kind, NAMESPACES[0], pick(random, if kind == Kind::Node { &NODES } else { &NAMES }));
    let phases = [Phase::Running, Phase::Running, Phase::Succeeded, Phase::Evicted];
    let body = match kind {
        Kind::Pod => {
            Body::Pod { node: pick(random, &["", NODES[0], NODES[0], NODES[1]]), phase: pick(random, &phases) }
        }
        Kind::Node => Body::Node { is_ready: random.bool(), is_tainted: random.bool() },
        _ => Body::Job { ttl: pick(random, &TTLS), finished_at: None },
    };
    match random.u8(..20) {
        0..4 => scenario::Action::Delete(place, None),
        4 => scenario::Action::Release(place),
        5 => scenario::Action::Protect(place, random.u8(..4) > 0),
        6 => scenario::Action::Reaping(Action::SetClock(random.i8(-1..=1))),
        7..12 if kind == Kind::Job => scenario::Action::Reaping(Action::FinishJob(place)),
        _ => scenario::Action::Reaping(Action::Put(place, body, random.u8(..4) == 0)),
    }
}

/// Each setting of the processes' wall clocks, after the time at which it was made.
#[derive(Default)]
pub(crate) struct WallClock(Vec<(Time, i8)>);

impl WallClock {
    pub(crate) fn at(&self, now: Time) -> Time {
        shifted(now, self.0.last().map_or(0, |(_, hours)| *hours))
    }

    /// A request can be under way while the clock is set back.
    pub(crate) fn latest_around(&self, now: Time) -> Time {
        let recent = self.0.partition_point(|(at, _)| *at + MAX_FAULT_LAG < now);
        let before = self.0[..recent].last().map_or(0, |(_, hours)| *hours);
        shifted(now, self.0[recent..].iter().map(|(_, hours)| *hours).fold(before, i8::max))
    }
}

fn shifted(time: Time, hours: i8) -> Time {
    let (time, shift) = (time.since(Time::default()), HOUR * hours.unsigned_abs().into());
    Time::from_epoch(if hours < 0 { time - shift } else { time + shift })
}

impl World {
    pub(crate) fn serve_reaped_kinds(&mut self, threshold: usize) {
        let local = store::Body::ApiService { local: true };
        self.server.store.create_with(Place::of_definition(Kind::Job), Vec::new(), &[], local);
        (self.server.has_reaping, self.oracle.reaping.threshold) = (true, threshold);
        self.server.discovery = self.server.true_catalog();
        self.publish();
    }

    pub(crate) fn act_for_reaping(&mut self, action: Action) {
        let (now, store) = (self.now(), &mut self.server.store);
        match action {
            Action::SetClock(hours) => self.wall_clock.0.push((now, hours)),
            Action::FinishJob(place) => store.update(&place, |stored| {
                if let store::Body::Reaped(Body::Job { finished_at, .. }) = &mut stored.body {
                    finished_at.get_or_insert(Time::from_epoch(Duration::from_secs(seconds(now))));
                }
            }),
            Action::Put(place, new, _) if store.get(&place).is_some() => {
                store.update(&place, |stored| match (&mut stored.body, new) {
                    (
                        store::Body::Reaped(Body::Pod { phase: phase @ Phase::Running, .. }),
                        Body::Pod { phase: new, .. },
                    ) => *phase = new,
                    (store::Body::Reaped(Body::Job { ttl, .. }), Body::Job { ttl: new, .. }) => *ttl = new,
                    (store::Body::Reaped(node), new @ Body::Node { .. }) => *node = new,
                    _ => {}
                })
            }
            Action::Put(place, body, is_held) => {
                let job = store
                    .get(&Place::new(Kind::Job, &place.namespace, &place.name))
                    .filter(|_| place.kind == Kind::Pod);
                let owner = job.map(|job| {
                    let mut owner = OwnerRef::default();
                    (owner.api_version, owner.kind, owner.name) = ("batch/v1".into(), "Job".into(), place.name.clone());
                    (owner.uid, owner.block_owner_deletion) = (job.object.uid.clone(), Some(true));
                    owner
                });
                let is_scheduled = matches!(body, Body::Pod { node, .. } if !node.is_empty());
                let finalizers: &[&str] = if is_held { &[HOLD] } else { &[] };
                store.create_with(place.clone(), Vec::from_iter(owner), finalizers, store::Body::Reaped(body));
                if is_scheduled {
                    store.schedule(&place);
                }
            }
        }
    }

    /// Checks that all has gone that should have, with and then without the protecting labels. Then takes away what
    /// the two controllers work on, and ends what only a kubelet would.
    pub(crate) fn finish_reaping(&mut self, timeout: Duration) -> Result<(), Violation> {
        for round in 0..2 {
            let wall_clock = self.wall_clock.at(self.now());
            self.run_for(timeout)?;
            let store = &mut self.server.store;
            if let Some(place) = self.oracle.reaping.overdue(store, wall_clock) {
                return Err(Violation("what is due is reaped", format!("{place:?} is {:?}", store.get(&place))));
            }
            for place in Vec::from_iter(store.all().map(|(place, _)| place.clone())) {
                store.update(&place, |stored| {
                    stored.object.marks.is_protected = false;
                    if round == 1 {
                        (stored.is_scheduled, stored.object.in_grace) = (false, false);
                    }
                });
                if round == 1 && matches!(place.kind, Kind::Pod | Kind::Job) {
                    store.delete(&place, None);
                }
            }
            self.publish();
        }
        Ok(())
    }
}
