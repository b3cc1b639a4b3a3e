//! Events on the objects that Sexton works for.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde_json::json;
use sexton_runtime::printable;

use super::{Cluster, Object, is_conflict};
use crate::aws::{self, Cause};
use crate::decide::digest;

/// The API server's limit.
const LONGEST_MESSAGE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tone {
    Normal,
    Warning,
}

impl Cluster {
    /// Tells of an error, unless it only means that the object has changed.
    pub(crate) async fn tell_of<K: Object>(&self, object: &K, reason: &str, error: &anyhow::Error) {
        match error.downcast_ref() {
            _ if is_conflict(error) => {}
            Some(aws::Error { cause: Cause::InUse, .. }) => {
                self.tell(object, Tone::Normal, "Waiting", &format!("{error:#}")).await
            }
            _ => self.tell(object, Tone::Warning, reason, &format!("{error:#}")).await,
        }
    }

    /// Says each thing once for as long as the server keeps its Event. Work goes on if the Event cannot be written.
    pub(crate) async fn tell<K: Object>(&self, object: &K, tone: Tone, reason: &str, message: &str) {
        let message: String = printable(message).chars().take(LONGEST_MESSAGE).collect();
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
            "type": if tone == Tone::Normal { "Normal" } else { "Warning" },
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
        if outcome.as_ref().is_err_and(is_conflict) {
            return;
        }
        let (kind, object) =
            (K::KIND, printable(format!("{}/{}", object.namespace(), object.name()).trim_start_matches('/')));
        match tone {
            Tone::Normal => tracing::info!(%kind, %object, reason, "{message}"),
            Tone::Warning => tracing::warn!(%kind, %object, reason, "{message}"),
        }
        if let Err(error) = outcome {
            tracing::debug!("{error:#}");
        }
    }
}
