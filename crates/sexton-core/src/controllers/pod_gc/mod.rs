//! Forces out pods that no kubelet will end, and finished pods beyond a threshold.

mod decode;
mod finished;
mod nodes;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use self::finished::{FinishedPods, Rank};
use self::nodes::{Node, Nodes};
use super::brake;
use crate::engine::{
    Action, Blocked, Context, ControllerDescriptor, Flag, FlagField, KcmAccount, KcmReads, PolicyRule, Rbac,
    ReconcileLoop, Reconciler, WaitType,
};
use crate::model::{
    Detail, Edit, Failure, GroupResource, Object, PODS, PodLife, Reason, Reply, Resource, Shape, Time, decode,
};
use crate::store::{Delta, ObjectKey};

const NAME: &str = "pod-garbage-collector-controller";
const NODES: GroupResource = GroupResource::core("nodes");

/// A kubelet that replaces its node, or whose pods were bound early, gets this long to register.
const QUARANTINE: Duration = Duration::from_secs(40);

/// A pod that is forced off its node counts as finished for a moment, and must not push another over the threshold.
const PAUSE_AFTER_FORCING: Duration = Duration::from_secs(2);

/// The API server deletes a pod in two writes. If the second has not come after this long, it was interrupted.
const REMOVAL_TIME: Duration = Duration::from_secs(10);

pub(super) const DESCRIPTOR: ControllerDescriptor = ControllerDescriptor {
    name: NAME,
    aliases: &["podgc"],
    switch: |settings| &mut settings.collect_pods,
    test_clusters_only: false,
    flags: &[Flag {
        name: "terminated-pod-gc-threshold",
        help: "How many finished pods the pod garbage collector keeps; 0 keeps all",
        field: FlagField::Threshold(|settings| &mut settings.terminated_pod_gc_threshold),
    }],
    rbac: Rbac {
        reads: &[PolicyRule::watch("", "pods"), PolicyRule::watch("", "nodes")],
        gets: &[PolicyRule::new("", "nodes", &["get"])],
        writes: &[PolicyRule::new("", "pods", &["delete"]), PolicyRule::new("", "pods/status", &["patch"])],
        ..Rbac::NONE
    },
    kcm_account: Some(KcmAccount { name: "pod-garbage-collector", reads: KcmReads::Only(&["nodes"]), may_patch: true }),
    decoders: &[(Shape::PodLife, decode::<decode::Pod>), (Shape::Node, decode::<decode::Node>)],
    watches: || Box::new(shape_for),
    new: |settings| ReconcileLoop::boxed(PodGc::new(settings.terminated_pod_gc_threshold)),
};

/// Pods are never selected by phase: one that left the selection would be reported as deleted.
fn shape_for(kind: &Resource) -> Option<Shape> {
    if PODS.matches(kind) { Some(Shape::PodLife) } else { NODES.matches(kind).then_some(Shape::Node) }
}

fn life(pod: &Object) -> Option<&PodLife> {
    pod.details().find_map(|detail| if let Detail::PodLife(life) = detail { Some(life) } else { None })
}

struct PodGc {
    finished: FinishedPods,
    nodes: Nodes,
    threshold_paused_until: Time,
}

impl PodGc {
    fn new(threshold: usize) -> Self {
        Self {
            finished: FinishedPods::new(threshold),
            nodes: Nodes::default(),
            threshold_paused_until: Time::default(),
        }
    }

    fn is_surplus(&self, cx: &Context, pod: &Object, life: &PodLife) -> bool {
        let rank = |(kind, _)| Rank::of(ObjectKey::of(kind, pod), pod, life);
        life.has_finished
            && cx.kinds.find_resource(PODS).and_then(rank).is_some_and(|rank| self.finished.is_surplus(&rank))
    }
}

impl Reconciler for PodGc {
    const KIND: GroupResource = PODS;
    const WAIT: Option<WaitType> = Some(WaitType::new(NAME, "PodCollectionWaiting"));

    fn reconcile(&self, cx: &Context, pod: &Object) -> Action {
        let Some(life) = life(pod) else { return Action::None };
        if let Some(deleted_at) = pod.deleted_at.filter(|_| !pod.in_grace) {
            let is_held = !pod.finalizers.is_empty();
            if is_held && life.has_finished {
                // Another delete would change nothing.
                return Action::None;
            }
            if !is_held && cx.wall_clock < deleted_at + REMOVAL_TIME {
                return Action::RequeueAfter(REMOVAL_TIME);
            }
        }
        let confirm = || Action::Get { kind: NODES, namespace: Default::default(), name: life.node.clone() };
        let action = match self.nodes.get(&life.node) {
            _ if self.is_surplus(cx, pod, life) => match brake::is_unsynced(cx, PODS) {
                // The pods that push it over may have gone.
                true => return Action::RequeueAfter(brake::SYNC_POLL_INTERVAL),
                false if cx.now < self.threshold_paused_until => {
                    return Action::RequeueAfter(self.threshold_paused_until.since(cx.now));
                }
                false => force_out(life, Reason::OverThreshold, cx.wall_clock),
            },
            None if pod.is_deleting() => force_out(life, Reason::NeverScheduled, cx.wall_clock),
            Some(node) if node.object.is_none() => match quarantine_left(cx, node) {
                Duration::ZERO => confirm(),
                left => return Action::RequeueAfter(left),
            },
            Some(node) if node.is_out_of_service() && pod.is_deleting() => confirm(),
            _ => return Action::None,
        };
        match brake::label(pod).filter(|_| !pod.is_deleting()) {
            Some(why) if life.has_finished => Action::Hold(format!("kept although it has finished, because {why}")),
            Some(why) => Action::Hold(format!("kept although its node is missing, because {why}")),
            None => action,
        }
    }

    /// A pod that is forced off a live node runs beside its successor, so each write follows a read of the node.
    fn handle_read(&self, cx: &Context, pod: &Object, nodes: &Resource, reply: Reply) -> Result<Action, Blocked> {
        let Some((life, node)) = life(pod).and_then(|life| Some((life, self.nodes.get(&life.node)?))) else {
            return Ok(Action::None);
        };
        let is_current = |live: &Arc<Object>| {
            node.object
                .as_ref()
                .is_some_and(|known| (&known.uid, &known.resource_version) == (&live.uid, &live.resource_version))
        };
        let failure = match reply {
            Reply::Failed(failure) if failure.proves_absent(nodes, &life.node) && node.object.is_none() => {
                let is_due = quarantine_left(cx, node).is_zero();
                return Ok(if is_due { force_out(life, Reason::NodeGone, cx.wall_clock) } else { Action::None });
            }
            Reply::Object(live) if is_current(&live) && node.is_out_of_service() && pod.is_deleting() => {
                return Ok(force_out(life, Reason::NodeOutOfService, cx.wall_clock));
            }
            Reply::Object(_) => Failure::refused(409, "the node has changed"),
            other => other.into_failure(),
        };
        let message = format!("waiting to learn the state of its node {}: {failure}", life.node);
        Err(Blocked { message, failure: Some(failure) })
    }

    fn track(&mut self, cx: &Context, delta: &Delta) -> Vec<ObjectKey> {
        let Some(latest) = delta.latest() else { return Vec::new() };
        // By detail and not by kind, since a kind leaves the table before its objects leave the index.
        if latest.details().any(|detail| matches!(detail, Detail::Node { .. })) {
            return self.nodes.track(cx.now, &latest.name, delta);
        }
        let [old, new] = [&delta.old, &delta.new].map(|pod| pod.as_deref().and_then(|pod| Some((pod, life(pod)?))));
        let [from, to] = [old, new].map(|pod| pod.map(|(_, life)| &life.node).filter(|node| !node.is_empty()));
        let has_ended = old.zip(new).is_some_and(|((_, old), (_, new))| !old.has_finished && new.has_finished);
        if has_ended && to.and_then(|name| self.nodes.get(name)).is_some_and(|node| !node.is_healthy()) {
            self.threshold_paused_until = cx.now + PAUSE_AFTER_FORCING;
        }
        self.nodes.move_pod(cx.now, &delta.key, from, to);
        let [old, new] = [old, new].map(|pod| pod.and_then(|(pod, life)| Rank::of(delta.key.clone(), pod, life)));
        Vec::from_iter(self.finished.replace(old, new))
    }

    fn entries(&self) -> usize {
        self.finished.entries() + self.nodes.entries()
    }

    fn concurrency(&self) -> usize {
        20
    }
}

/// Only the time for which the nodes have been watched without a gap counts.
fn quarantine_left(cx: &Context, node: &Node) -> Duration {
    let synced = cx.kinds.find_resource(NODES).filter(|(_, kind)| kind.is_synced());
    match synced.and_then(|(_, kind)| kind.watch.as_ref()) {
        Some(watch) => (node.missing_since.max(watch.started) + QUARANTINE).since(cx.now),
        None => brake::SYNC_POLL_INTERVAL,
    }
}

/// A pod that has not finished is failed first, or its Job would never count it.
fn force_out(life: &PodLife, reason: Reason, wall_clock: Time) -> Action {
    if life.has_finished {
        return Action::Write(Edit::DeleteNow, reason);
    }
    let mut status = json!({ "phase": "Failed", "observedGeneration": life.generation });
    if reason == Reason::NodeGone {
        // Pod failure policies match on this.
        status["conditions"] = json!([{
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "DeletionByPodGC",
            "message": "PodGC: node no longer exists",
            "observedGeneration": life.generation,
            "lastTransitionTime": wall_clock.to_rfc3339(),
        }]);
    }
    Action::Write(Edit::Status(status), reason)
}

#[cfg(test)]
mod tests;
