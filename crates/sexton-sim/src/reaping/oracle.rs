//! When a pod may be forced out and a Job may expire. Like the other rules, these share no code with the core.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sexton_core::{Edit, Name, Propagation, Reason, Time, Uid};

use super::{Body, Phase, seconds};
use crate::oracle::{Writer, require};
use crate::store::{self, Change, Store, Stored};
use crate::world::MAX_FAULT_LAG;
use crate::{Kind, Place};

const QUARANTINE: Duration = Duration::from_secs(40);
/// Without faults, a read and the write that follows it are this close.
const ROUND_TRIP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
enum NodeState {
    Absent,
    InService,
    OutOfService,
}

#[derive(Clone, Default)]
pub(crate) struct Oracle {
    pub(crate) threshold: usize,
    /// Each with its place in the order of deletion.
    finished: BTreeMap<Uid, (bool, u64, Name)>,
    ever_surplus: BTreeSet<Uid>,
    nodes: BTreeMap<Name, Vec<(Time, NodeState)>>,
}

fn body(stored: &Stored) -> Option<&Body> {
    if let store::Body::Reaped(body) = &stored.body { Some(body) } else { None }
}

fn has_expired(job: &Stored, wall_clock: Time) -> bool {
    matches!(body(job), Some(Body::Job { ttl: Some(ttl), finished_at: Some(at) }) if *at + Duration::from_secs(*ttl) <= wall_clock)
}

impl Oracle {
    pub(crate) fn observe(&mut self, now: Time, Change { place, new, removed, .. }: &Change) {
        match body(new) {
            Some(Body::Pod { phase, .. }) => {
                self.finished.remove(&new.object.uid);
                if !removed && *phase != Phase::Running {
                    let rank = (*phase != Phase::Evicted, seconds(new.created.0), place.name.clone());
                    self.finished.insert(new.object.uid.clone(), rank);
                }
                self.ever_surplus.extend(self.surplus());
            }
            Some(&Body::Node { is_ready, is_tainted }) => {
                let present = if is_tainted && !is_ready { NodeState::OutOfService } else { NodeState::InService };
                self.nodes
                    .entry(place.name.clone())
                    .or_default()
                    .push((now, if *removed { NodeState::Absent } else { present }));
            }
            _ => {}
        }
    }

    fn surplus(&self) -> Vec<Uid> {
        let mut all = Vec::from_iter(&self.finished);
        all.sort_by_key(|(_, rank)| *rank);
        let count = if self.threshold == 0 { 0 } else { all.len().saturating_sub(self.threshold) };
        all[..count].iter().map(|(uid, _)| (*uid).clone()).collect()
    }

    /// The states that a node has had from `longest` ago until `shortest` ago.
    fn states(&self, node: &str, now: Time, longest: Duration, shortest: Duration) -> Vec<NodeState> {
        let changes = self.nodes.get(node).map_or(&[][..], Vec::as_slice);
        let (earlier, later) = changes.split_at(changes.partition_point(|(at, _)| *at + longest <= now));
        let later = later.iter().filter(|(at, _)| *at + shortest <= now).map(|(_, state)| *state);
        later.chain([earlier.last().map_or(NodeState::Absent, |(_, state)| *state)]).collect()
    }

    /// `None` for the writes of other controllers.
    pub(crate) fn judge(
        &self,
        now: Time,
        writer: &Writer,
        stored: &Stored,
        (edit, reason): (&Edit, Reason),
    ) -> Option<Result<(), &'static str>> {
        let (node, phase) =
            if let Some(&Body::Pod { node, phase }) = body(stored) { (node, phase) } else { ("", Phase::Running) };
        // The read comes before the write, and faults can hold either back.
        let lately = self.states(node, now, if writer.is_calm { ROUND_TRIP } else { MAX_FAULT_LAG }, Duration::ZERO);
        let is_due = match reason {
            Reason::Expired => has_expired(stored, writer.wall_clock) && *edit == Edit::Delete(Propagation::Foreground),
            Reason::OverThreshold => self.ever_surplus.contains(&stored.object.uid),
            Reason::NeverScheduled => node.is_empty() && stored.is_deleting(),
            Reason::NodeOutOfService => stored.is_deleting() && lately.contains(&NodeState::OutOfService),
            Reason::NodeGone => {
                let was_away =
                    self.states(node, now, QUARANTINE, ROUND_TRIP).iter().all(|state| *state == NodeState::Absent);
                !node.is_empty() && lately.contains(&NodeState::Absent) && (was_away || !writer.is_calm)
            }
            _ => return None,
        };
        let is_held = stored.is_deleting() && !stored.object.in_grace;
        Some(
            require(is_due, "only what is due is reaped")
                .and(require(!writer.is_unpinned, "what is reaped is pinned by its resourceVersion"))
                .and(require(
                    !stored.object.marks.is_protected || stored.is_deleting(),
                    "a protected object is never reaped",
                ))
                .and(require(
                    !is_held || matches!(edit, Edit::Status(_)),
                    "what only finalizers hold is not deleted again",
                ))
                .and(require(
                    (phase == Phase::Running) != (*edit == Edit::DeleteNow),
                    "a pod is failed, and then deleted",
                )),
        )
    }

    /// Something that should have been reaped, if nothing has changed since the wall clock showed this time.
    pub(crate) fn overdue(&self, store: &Store, wall_clock: Time) -> Option<Place> {
        let surplus = self.surplus();
        let is_overdue = |place: &Place, stored: &Stored| match body(stored) {
            _ if stored.object.marks.is_protected && !stored.is_deleting() => false,
            Some(&Body::Pod { node, phase }) => {
                let state =
                    self.nodes.get(node).and_then(|changes| changes.last()).map_or(NodeState::Absent, |last| last.1);
                let is_done = phase != Phase::Running && stored.is_deleting() && !stored.object.in_grace;
                let is_stranded = match state {
                    NodeState::Absent => !node.is_empty() || stored.is_deleting(),
                    NodeState::OutOfService => stored.is_deleting(),
                    NodeState::InService => false,
                };
                !is_done && (is_stranded || surplus.contains(&stored.object.uid))
            }
            _ => {
                let pod = store.get(&Place::new(Kind::Pod, &place.namespace, &place.name));
                has_expired(stored, wall_clock)
                    && !stored.is_deleting()
                    && !pod.is_some_and(|pod| pod.object.marks.is_protected)
            }
        };
        store.all().find(|(place, stored)| is_overdue(place, stored)).map(|(place, _)| place.clone())
    }
}
