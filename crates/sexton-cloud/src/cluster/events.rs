//! Records Events on the objects that Sexton reconciles.

use std::time::UNIX_EPOCH;

use sexton_core::Time;
use sexton_core::internal::Event;
use sexton_runtime::printable;

use super::{Cluster, Object};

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
        let component = self.profile.program;
        let event = Event {
            component,
            api_version: K::API_VERSION,
            kind: K::KIND,
            namespace: object.namespace(),
            name: object.name(),
            uid: object.uid(),
            is_warning: event_type == EventType::Warning,
            reason,
            message: &message,
            at: Time::from_epoch(UNIX_EPOCH.elapsed().unwrap_or_default()),
        };
        let mut body = event.body();
        body["reportingComponent"] = component.into();
        let outcome = self.api.request("POST", event.path(), Some(body)).await;
        if outcome.as_ref().is_err_and(|error| error.code() == Some(409)) {
            return;
        }
        let (kind, object) =
            (K::KIND, printable(format!("{}/{}", object.namespace(), object.name()).trim_start_matches('/')));
        match event_type {
            EventType::Normal => tracing::info!(%kind, %object, reason, "{message}"),
            EventType::Warning => tracing::warn!(%kind, %object, reason, "{message}"),
        }
        if let Err(error) = outcome {
            tracing::debug!("cannot record an Event: {error}");
        }
    }
}
