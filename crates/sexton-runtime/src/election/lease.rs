//! Reading and writing the Lease.

use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::watch::escape;
use crate::{Call, Client, Election, RequestError};

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) holder_identity: String,
    pub(super) lease_duration_seconds: u32,
    renew_time: Option<String>,
    lease_transitions: u32,
}

/// The Lease as it was read. It is written back whole, with its resourceVersion and whatever others put on it.
pub(super) struct Record {
    document: serde_json::Map<String, Value>,
    pub(super) spec: Spec,
}

pub(super) struct Lease {
    pub(super) client: Client,
    pub(super) election: Election,
    pub(super) ever_claimed: AtomicBool,
}

impl Lease {
    pub(super) fn collection(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", escape(&self.election.namespace))
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), escape(&self.election.name))
    }

    async fn exchange(&self, call: Call) -> Result<Record, RequestError> {
        let document: serde_json::Map<String, Value> = self.client.get_json(call.for_lease()).await?;
        let spec =
            document.get("spec").map(Spec::deserialize).transpose().map_err(|error| RequestError::malformed(&error))?;
        Ok(Record { spec: spec.unwrap_or_default(), document })
    }

    pub(super) async fn read(&self) -> Result<Option<Record>, RequestError> {
        match self.exchange(Call::new("GET", self.path())).await {
            Err(error) if error.proves_absent(&self.election.name) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Replaces `record`, or creates the Lease, with these fields of its spec changed.
    async fn write(&self, record: Option<Record>, changes: Value) -> Result<Record, RequestError> {
        let call = if record.is_some() { Call::new("PUT", self.path()) } else { Call::new("POST", self.collection()) };
        let fresh = || json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": self.election.name } });
        let mut document = record.map_or_else(fresh, |record| record.document.into());
        let spec = [&document["spec"], &changes].into_iter().filter_map(Value::as_object).flatten();
        document["spec"] = spec.map(|(field, value)| (field.clone(), value.clone())).collect();
        self.exchange(call.body("application/json", document.to_string())).await
    }

    pub(super) async fn claim(&self, record: Option<Record>) -> Result<Record, RequestError> {
        let (identity, seconds) = (&self.election.identity, self.election.lease_seconds());
        let now = format!("{:.6}", jiff::Timestamp::now());
        let mut changes = json!({ "holderIdentity": identity, "leaseDurationSeconds": seconds, "renewTime": now });
        if record.as_ref().is_none_or(|record| record.spec.holder_identity != *identity) {
            changes["acquireTime"] = now.into();
            changes["leaseTransitions"] =
                record.as_ref().map_or(0, |record| record.spec.lease_transitions.saturating_add(1)).into();
        }
        self.ever_claimed.store(true, Ordering::Relaxed);
        self.write(record, changes).await
    }

    pub(super) async fn release(&self) -> Result<(), RequestError> {
        while let Some(record) =
            self.read().await?.filter(|record| record.spec.holder_identity == self.election.identity)
        {
            match self.write(Some(record), json!({ "holderIdentity": "", "leaseDurationSeconds": 1 })).await {
                // Our own last renewal has landed meanwhile.
                Err(error) if error.code() == Some(409) => {}
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }
}
