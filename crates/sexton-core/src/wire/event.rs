//! An Event, as the API server takes it.

use serde_json::{Value, json};

use super::encode::escape;
use crate::engine::EVENT_RENEWAL;
use crate::model::Time;

/// What `component` has to say about one object.
#[expect(missing_docs, reason = "the fields are those of a Kubernetes Event")]
pub struct Event<'a> {
    pub component: &'a str,
    pub api_version: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub is_warning: bool,
    pub reason: &'a str,
    pub message: &'a str,
    pub at: Time,
}

impl Event<'_> {
    fn home(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { self.namespace }
    }

    /// Where to POST it.
    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/events", escape(self.home()))
    }

    /// The same Event gets the same name, so the server drops repeats, even across restarts. A reminder gets another,
    /// since a repeat would not keep the Event from expiring.
    pub fn body(&self) -> Value {
        let Self { component, uid, reason, message, at, .. } = self;
        let period = at.since(Time::default()).as_secs() / EVENT_RENEWAL.as_secs();
        let digest = format!("{uid}{reason}{message}{period}")
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": format!("{component}.{digest:016x}"), "namespace": self.home() },
            "involvedObject": {
                "apiVersion": self.api_version,
                "kind": self.kind,
                "namespace": self.namespace,
                "name": self.name,
                "uid": uid,
            },
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "source": { "component": component },
            "count": 1,
            "firstTimestamp": at.to_rfc3339(),
            "lastTimestamp": at.to_rfc3339(),
        })
    }
}
