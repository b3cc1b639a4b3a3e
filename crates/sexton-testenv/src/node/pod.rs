//! A pod's way from creation to deletion.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::behaviour::{Behaviour, Outcome};
use super::pod_status::{self, State};
use super::step::{Kind, Step, World, Write};
use super::{NAME, Options};
use crate::json::{is_deleting, items, name, namespace, text, uid};

/// A hundredth of the kubelet's, so that a Job reaches its backoffLimit in seconds.
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const MAX_BACK_OFF: Duration = Duration::from_secs(300);
/// What a container exits with when SIGTERM ends it. A Job must not count that as a success.
const TERMINATED: u8 = 143;

pub(super) fn next(pod: &Value, world: &impl World, options: Options, now: Timestamp) -> Step {
    let grace = pod["metadata"]["deletionGracePeriodSeconds"].as_u64().map(Duration::from_secs).unwrap_or_default();
    let remove = || if grace.is_zero() { Step::Done } else { Step::Now(Write::delete(Kind::Pod, pod)) };
    let has_ended = matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
    let enter = |state| Write::status(Kind::Pod, pod, pod_status::of(pod, state, world, now));
    match text(&pod["spec"]["nodeName"]) {
        "" if is_deleting(pod) || has_ended => Step::Done,
        "" => schedule(pod, world, now),
        NAME if has_ended => remove(),
        NAME if is_deleting(pod) => {
            let delay = Behaviour::of(pod).map_or(Duration::ZERO, |behaviour| behaviour.stop_delay.min(grace));
            after("stopping", delay, enter(State::Ended(TERMINATED)))
        }
        NAME => match Behaviour::of(pod) {
            Ok(behaviour) => run(pod, &behaviour, enter),
            Err(message) => enter(State::Misconfigured(message)).map_or(Step::Done, Step::Now),
        },
        _ if options.finishes_other_pods => remove(),
        _ => Step::Done,
    }
}

fn after(stage: &'static str, delay: Duration, write: Option<Write>) -> Step {
    write.map_or(Step::Done, |write| Step::After { stage, delay, write })
}

fn run(pod: &Value, behaviour: &Behaviour, enter: impl Fn(State) -> Option<Write>) -> Step {
    let running = State::Running { is_ready: behaviour.outcome != Outcome::Unready };
    if pod["status"]["phase"] != "Running" {
        let creating = enter(State::Creating).filter(|_| !behaviour.start_delay.is_zero());
        // A pod that fails at once is never ready, or a rollout would take it for a success.
        let fails_at_once = behaviour.outcome == Outcome::Fail && behaviour.run_time.is_zero();
        let first = if fails_at_once { State::Running { is_ready: false } } else { running };
        return creating.map_or_else(|| after("starting", behaviour.start_delay, enter(first)), Step::Now);
    }
    let container = &pod["status"]["containerStatuses"][0];
    let restarts = container["restartCount"].as_u64().unwrap_or_default();
    match behaviour.outcome {
        Outcome::Run | Outcome::Unready => enter(running).map_or(Step::Done, Step::Now),
        Outcome::Succeed => after("running", behaviour.run_time, enter(State::Ended(0))),
        Outcome::Fail if pod["spec"]["restartPolicy"] == "Never" => {
            after("running", behaviour.run_time, enter(State::Ended(1)))
        }
        Outcome::Fail if container["state"]["waiting"].is_null() => {
            after("running", behaviour.run_time, enter(State::Crashing { restarts: restarts + 1 }))
        }
        Outcome::Fail => {
            let delay = (FIRST_BACK_OFF * (1 << restarts.min(16))).min(MAX_BACK_OFF);
            after("backing off", delay, enter(State::Crashing { restarts: restarts + 1 }))
        }
    }
}

fn schedule(pod: &Value, world: &impl World, now: Timestamp) -> Step {
    let spec = &pod["spec"];
    if items(&spec["schedulingGates"]).next().is_some() || spec["schedulerName"] != "default-scheduler" {
        return Step::Done;
    }
    if let Some(obstacle) = obstacle(pod, world) {
        return Step::Blocked(Write::status(Kind::Pod, pod, pod_status::unschedulable(pod, &obstacle, now)));
    }
    let body =
        json!({ "metadata": { "name": name(pod), "uid": uid(pod) }, "target": { "kind": "Node", "name": NAME } });
    Step::Now(Write { method: "POST", path: format!("{}/binding", Kind::Pod.path(pod)), body })
}

fn obstacle(pod: &Value, world: &impl World) -> Option<String> {
    let spec = &pod["spec"];
    // This is how a DaemonSet names each pod's node.
    let terms =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    let names_another = |field: &Value| field["operator"] == "In" && !items(&field["values"]).any(|each| each == NAME);
    if items(terms).next().is_some() && items(terms).all(|term| items(&term["matchFields"]).any(names_another)) {
        return Some(format!("the pod asks for another node than {NAME}"));
    }
    let tolerates_cordon = items(&spec["tolerations"]).any(|each| each["key"] == "node.kubernetes.io/unschedulable");
    if !tolerates_cordon && world.get(Kind::Node, "", NAME).is_some_and(|node| node["spec"]["unschedulable"] == true) {
        return Some(format!("the node {NAME} is cordoned"));
    }
    // Only kube-controller-manager makes the claims of ephemeral volumes, so those are not waited for.
    let mut named = items(&spec["volumes"]).filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    named.find_map(|claim| match world.get(Kind::Claim, namespace(pod), claim) {
        None => Some(format!("the claim {claim} does not exist")),
        Some(found) if is_deleting(&found) => Some(format!("the claim {claim} is being deleted")),
        Some(found) => (found["status"]["phase"] != "Bound").then(|| format!("the claim {claim} is not bound")),
    })
}

/// The names of the claims that it mounts.
pub(super) fn claims(pod: &Value) -> impl Iterator<Item = String> {
    items(&pod["spec"]["volumes"]).filter_map(|volume| match volume["persistentVolumeClaim"]["claimName"].as_str() {
        Some(claim) => Some(claim.to_owned()),
        None => volume["ephemeral"].is_object().then(|| format!("{}-{}", name(pod), text(&volume["name"]))),
    })
}
