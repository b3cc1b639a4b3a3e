//! Records Events on the objects that Sexton reconciles.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde_json::json;
use sexton_runtime::printable;

use super::{Cluster, Error, Object};
use crate::decide::digest;

/// The API server's limit.
const MAX_MESSAGE_CHARS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EventType {
    Normal,
    Warning,
}

impl Cluster {
    /// Records an Event and logs it, unless the same Event still exists. A failure to write it does not stop the
    /// reconcile.
    pub(crate) async fn record_event<K: Object>(&self, object: &K, event_type: EventType, reason: &str, message: &str) {
        let message: String = printable(message).chars().take(MAX_MESSAGE_CHARS).collect();
        let now = format!("{:.0}", Timestamp::now());
        let event = json!({
            "metadata": {"name": format!("sexton-aws.{}", digest(&format!("{} {reason} {message}", object.uid())))},
            "involvedObject": {
                "apiVersion": K::API_VERSION,
                "kind": K::KIND,
                "namespace": object.namespace(),
                "name": object.name(),
                "uid": object.uid(),
            },
            "type": if event_type == EventType::Normal { "Normal" } else { "Warning" },
            "reason": reason,
            "message": message,
            "source": {"component": "sexton-aws"},
            "reportingComponent": "sexton-aws",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let namespace = if object.namespace().is_empty() { "default" } else { object.namespace() };
        let outcome = self.create::<Event>(namespace, &event).await;
        if outcome.as_ref().is_err_and(Error::is_conflict) {
            return;
        }
        let (kind, object) =
            (K::KIND, printable(format!("{}/{}", object.namespace(), object.name()).trim_start_matches('/')));
        match event_type {
            EventType::Normal => tracing::info!(%kind, %object, reason, "{message}"),
            EventType::Warning => tracing::warn!(%kind, %object, reason, "{message}"),
        }
        if let Err(error) = outcome {
            tracing::debug!("{error}");
        }
    }
}
