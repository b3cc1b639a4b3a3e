//! The annotations that say how a pod behaves.

use std::time::Duration;

use serde_json::Value;

use crate::json::items;

const OUTCOME: &str = "sexton/outcome";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Run,
    Unready,
    Succeed,
    Fail,
}

#[derive(Debug, PartialEq)]
pub(super) struct Behaviour {
    pub(super) outcome: Outcome,
    pub(super) start_delay: Duration,
    /// How long it runs before it succeeds or fails.
    pub(super) run_time: Duration,
    pub(super) stop_delay: Duration,
}

impl Behaviour {
    /// The error names the annotation that is wrong.
    pub(super) fn of(pod: &Value) -> Result<Self, String> {
        let annotation = |key: &str| pod["metadata"]["annotations"][key].as_str().map(str::trim);
        let duration = |key: &str| match annotation(key) {
            None | Some("0") => Ok(Duration::ZERO),
            Some(text) => (text.parse::<jiff::SignedDuration>().ok().and_then(|parsed| parsed.try_into().ok()))
                .ok_or_else(|| format!("{key} must be a duration such as 2s, not {text:?}")),
        };
        let can_end = pod["spec"]["restartPolicy"] != "Always";
        let is_task = items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == "Job")
            || annotation("helm.sh/hook").is_some();
        let outcome = match annotation(OUTCOME) {
            None if is_task && can_end => Outcome::Succeed,
            None | Some("run") => Outcome::Run,
            Some("unready") => Outcome::Unready,
            Some("succeed") if can_end => Outcome::Succeed,
            Some("succeed") => return Err(format!("{OUTCOME} is succeed, but the restartPolicy is Always")),
            Some("fail") => Outcome::Fail,
            Some(other) => return Err(format!("{OUTCOME} must be run, unready, succeed or fail, not {other:?}")),
        };
        Ok(Self {
            outcome,
            start_delay: duration("sexton/start-delay")?,
            run_time: duration("sexton/run-time")?,
            stop_delay: duration("sexton/stop-delay")?,
        })
    }
}
