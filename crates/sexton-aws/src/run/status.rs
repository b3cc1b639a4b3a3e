//! What `/healthz`, `/readyz` and `/metrics` say.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use sexton_runtime::{Client, Leadership, Metrics, Page};

use crate::aws::{CallLabels, Cloud};
use crate::decide::resource::Kind;
use crate::decide::verdict::{Finding, Verdict};

/// How many objects of one controller are waiting for a worker, and how many failed their last reconcile.
#[derive(Clone, Copy)]
pub(super) struct QueueStats {
    pub(super) depth: usize,
    pub(super) failing: usize,
}

#[derive(Default)]
struct State {
    is_ready: bool,
    queues: BTreeMap<&'static str, QueueStats>,
    swept_at: Option<Timestamp>,
    swept: BTreeMap<(Kind, Verdict), usize>,
}

/// The state that the controllers report, for the health and metrics endpoints.
pub(super) struct Status {
    pub(super) cloud: Cloud,
    client: Client,
    leadership: Leadership,
    state: Mutex<State>,
}

impl Status {
    pub(super) fn new(cloud: Cloud, client: Client, leadership: Leadership) -> Self {
        Self { cloud, client, leadership, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn set_ready(&self) {
        self.state().is_ready = true;
    }

    pub(super) fn set_queue_stats(&self, controller: &'static str, stats: QueueStats) {
        self.state().queues.insert(controller, stats);
    }

    /// Called when leadership is lost: a standby has no queues, and its last sweep is out of date.
    pub(super) fn clear_leader_state(&self) {
        *self.state() = State { is_ready: true, ..State::default() };
    }

    pub(super) fn record_sweep(&self, findings: &[Finding]) {
        let mut state = self.state();
        (state.swept_at, state.swept) = (Some(Timestamp::now()), BTreeMap::new());
        findings
            .iter()
            .for_each(|finding| *state.swept.entry((finding.resource.kind, finding.verdict)).or_default() += 1);
    }

    pub(super) fn render(&self, page: Page) -> Result<String, String> {
        match page {
            Page::Metrics => Ok(self.metrics().to_string()),
            Page::Readiness { .. } if !self.state().is_ready => {
                Err("not ready: the cluster or the subnets have not been read\n".into())
            }
            Page::Readiness { verbose: true } if self.leadership.held_until().is_some() => Ok("ok\nleading\n".into()),
            Page::Readiness { verbose: true } => Ok("ok\nstanding by\n".into()),
            _ => Ok("ok\n".into()),
        }
    }

    fn metrics(&self) -> Metrics {
        let (mut metrics, state) = (Metrics::of_process(env!("CARGO_PKG_VERSION")), self.state());
        metrics.add(
            "sexton_leader",
            "Whether this process leads.",
            &[],
            u8::from(self.leadership.held_until().is_some()),
        );
        metrics.add_requests(&self.client, &[]);
        for (CallLabels { action, outcome }, count) in self.cloud.call_counts() {
            metrics.add("sexton_aws_calls_total", "Calls to AWS.", &[("action", action), ("outcome", outcome)], count);
        }
        for (controller, QueueStats { depth, failing }) in &state.queues {
            let labels = [("controller", *controller)];
            metrics.add("sexton_queue_depth", "Tasks that wait for their turn.", &labels, depth);
            metrics.add("sexton_aws_failing_objects", "Objects whose last attempt failed.", &labels, failing);
        }
        for ((kind, verdict), count) in &state.swept {
            let labels = [("kind", &*kind.to_string()), ("verdict", &*verdict.to_string())];
            metrics.add("sexton_aws_swept_resources", "What the last sweep found.", &labels, count);
        }
        if let Some(time) = state.swept_at {
            metrics.add("sexton_aws_last_sweep_timestamp_seconds", "When the last sweep ended.", &[], time.as_second());
        }
        metrics
    }
}
