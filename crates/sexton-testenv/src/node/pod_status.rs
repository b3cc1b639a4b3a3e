//! A pod's status, as a kubelet would report it.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::step::{World, timestamp};
use crate::json::{items, text};

/// The start of 198.18.0.0/15, which is reserved for tests. Endpoints would refuse a loopback address.
const HOST: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const POD_ADDRESSES: u32 = (1 << 17) - 3;

/// All containers of a pod are in the same state.
#[derive(Clone, PartialEq)]
pub(super) enum State {
    Creating,
    Misconfigured(String),
    Running {
        is_ready: bool,
    },
    Crashing {
        restarts: u64,
    },
    /// With this exit code.
    Ended(u8),
}

/// The fields that the state sets. Times and addresses that the pod has already are kept.
pub(super) fn of(pod: &Value, state: State, world: &impl World, now: Timestamp) -> Value {
    let (spec, current, now) = (&pod["spec"], &pod["status"], timestamp(now));
    let phase = match state {
        State::Creating | State::Misconfigured(_) => text(&current["phase"]),
        State::Running { .. } | State::Crashing { .. } => "Running",
        State::Ended(0) => "Succeeded",
        State::Ended(_) => "Failed",
    };
    let has_started = phase != "Pending";
    let containers_are_ready = state == State::Running { is_ready: true };
    let is_open = |gate: &Value| {
        items(&current["conditions"]).any(|each| each["type"] == gate["conditionType"] && each["status"] == "True")
    };
    let unready = match state {
        State::Ended(0) => Some("PodCompleted"),
        State::Ended(_) => Some("PodFailed"),
        _ => (!containers_are_ready).then_some("ContainersNotReady"),
    };
    let gated = (!items(&spec["readinessGates"]).all(is_open)).then_some("ReadinessGatesNotReady");
    let is_initialized = has_started || spec["initContainers"].is_null();
    let conditions = [
        ("PodScheduled", None),
        ("Initialized", (!is_initialized).then_some("ContainersNotInitialized")),
        ("ContainersReady", unready),
        ("Ready", unready.or(gated)),
    ];
    let conditions = conditions.map(|(kind, reason)| condition(pod, kind, reason, &now));
    let mut status = json!({
        "phase": phase,
        "conditions": with_conditions(pod, conditions),
        "startTime": kept(&current["startTime"], &now),
        "hostIP": HOST,
        "hostIPs": [{ "ip": HOST }],
    });
    if has_started && current["podIP"].is_null() {
        let own = || Ipv4Addr::from_bits(HOST.to_bits() + 1 + world.next_address() % POD_ADDRESSES);
        let address = if spec["hostNetwork"] == true { HOST } else { own() };
        (status["podIP"], status["podIPs"]) = (json!(address), json!([{ "ip": address }]));
    }
    for (list, statuses) in [("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")] {
        let describe = |container: &Value| {
            let runs_once = list == "initContainers" && container["restartPolicy"] != "Always";
            let state = if runs_once && has_started { &State::Ended(0) } else { &state };
            let before = items(&current[statuses]).find(|each| each["name"] == container["name"]);
            let mut status = container_status(container, state, before.unwrap_or(&Value::Null), &now);
            if runs_once {
                status["ready"] = has_started.into();
            }
            status
        };
        if spec[list].is_array() {
            status[statuses] = items(&spec[list]).map(describe).collect();
        }
    }
    status
}

pub(super) fn unschedulable(pod: &Value, message: &str, now: Timestamp) -> Value {
    let mut scheduled = condition(pod, "PodScheduled", Some("Unschedulable"), &timestamp(now));
    scheduled["message"] = message.into();
    json!({ "conditions": with_conditions(pod, [scheduled]) })
}

fn kept<'a>(time: &'a Value, now: &'a Value) -> &'a Value {
    if time.is_null() { now } else { time }
}

/// It is true unless there is a reason.
fn condition(pod: &Value, kind: &str, reason: Option<&str>, now: &Value) -> Value {
    let status = if reason.is_none() { "True" } else { "False" };
    let same = items(&pod["status"]["conditions"]).find(|each| each["type"] == kind && each["status"] == status);
    let since = same.map_or(now, |same| kept(&same["lastTransitionTime"], now));
    let mut condition = json!({ "type": kind, "status": status, "lastProbeTime": null, "lastTransitionTime": since });
    if let Some(reason) = reason {
        condition["reason"] = reason.into();
    }
    condition
}

/// The pod's conditions, with these in the place of their namesakes.
fn with_conditions(pod: &Value, ours: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut all: Vec<Value> = items(&pod["status"]["conditions"]).cloned().collect();
    for condition in ours {
        match all.iter_mut().find(|each| each["type"] == condition["type"]) {
            Some(place) => *place = condition,
            None => all.push(condition),
        }
    }
    all
}

fn container_status(container: &Value, state: &State, before: &Value, now: &Value) -> Value {
    let started = kept(&before["state"]["running"]["startedAt"], now);
    let ended = |code: u8| {
        let reason = if code == 0 { "Completed" } else { "Error" };
        json!({ "terminated": { "exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now } })
    };
    let mut status = json!({
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": *state == State::Running { is_ready: true },
        "started": matches!(state, State::Running { .. }),
        "restartCount": before["restartCount"].as_u64().unwrap_or_default(),
        "lastState": kept(&before["lastState"], &json!({})),
    });
    status["state"] = match state {
        State::Creating => json!({ "waiting": { "reason": "ContainerCreating" } }),
        State::Misconfigured(why) => json!({ "waiting": { "reason": "CreateContainerConfigError", "message": why } }),
        State::Running { .. } => json!({ "running": { "startedAt": started } }),
        State::Crashing { restarts } => {
            (status["restartCount"], status["lastState"]) = ((*restarts).into(), ended(1));
            json!({ "waiting": { "reason": "CrashLoopBackOff" } })
        }
        State::Ended(_) if before["state"]["terminated"].is_object() => before["state"].clone(),
        State::Ended(code) => ended(*code),
    };
    status
}
