//! What `/healthz`, `/readyz` and `/metrics` say.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use sexton_runtime::internal::QueueStats;
use sexton_runtime::{Client, Leadership, Metrics, Page};

use crate::cloud::{CallLabels, Calls};
use crate::decide::MetricNames;
use crate::decide::resource::Kind;
use crate::decide::verdict::{Finding, Verdict};

#[derive(Default)]
struct State {
    is_ready: bool,
    queues: BTreeMap<&'static str, QueueStats>,
    swept_at: Option<Timestamp>,
    swept: BTreeMap<(Kind, Verdict), usize>,
}

/// The state that the controllers report, for the health and metrics endpoints.
#[derive(Default)]
pub struct Status(Mutex<State>);

impl Status {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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

    /// What answers a request for a page.
    pub(super) fn pages(
        self: &Arc<Self>,
        names: MetricNames,
        calls: Calls,
        client: Client,
        leadership: Leadership,
    ) -> impl Fn(Page) -> Result<String, String> + Clone + use<> {
        let (status, names) = (self.clone(), Arc::new(names));
        move |page| match (page, leadership.held_until().is_some()) {
            (Page::Metrics, is_leading) => Ok(status.metrics(&names, &calls, &client, is_leading).to_string()),
            (Page::Readiness { .. }, _) if !status.state().is_ready => {
                Err("not ready: the cluster or the cloud has not been read\n".into())
            }
            (Page::Readiness { verbose: true }, true) => Ok("ok\nleading\n".into()),
            (Page::Readiness { verbose: true }, false) => Ok("ok\nstanding by\n".into()),
            _ => Ok("ok\n".into()),
        }
    }

    fn metrics(&self, names: &MetricNames, calls: &Calls, client: &Client, is_leading: bool) -> Metrics {
        let (mut metrics, state) = (Metrics::of_process(env!("CARGO_PKG_VERSION")), self.state());
        metrics.add("sexton_leader", "Whether this process leads.", &[], u8::from(is_leading));
        metrics.add_requests(client, &[]);
        for (CallLabels { action, outcome }, count) in calls.counts().iter() {
            metrics.add(names.calls, "Calls to the cloud.", &[("action", action), ("outcome", outcome)], count);
        }
        for (controller, QueueStats { depth, failing }) in &state.queues {
            let labels = [("controller", *controller)];
            metrics.add("sexton_queue_depth", "Tasks that wait for their turn.", &labels, depth);
            metrics.add(names.failing_objects, "Objects whose last attempt failed.", &labels, failing);
        }
        for ((kind, verdict), count) in &state.swept {
            let labels = [("kind", kind.name), ("verdict", &*verdict.to_string())];
            metrics.add(names.swept_resources, "What the last sweep found.", &labels, count);
        }
        if let Some(time) = state.swept_at {
            metrics.add(names.last_sweep, "When the last sweep ended.", &[], time.as_second());
        }
        metrics
    }
}
