//! The client for Leases, which leader election and sharding both use.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use sexton_core::internal::escape;

use crate::client::Client;
use crate::client::call::Call;
use crate::client::error::RequestError;
use crate::client::response::Response;
use crate::collection::Collection;

/// The fields of a Lease that Sexton reads.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Lease {
    pub(crate) metadata: Metadata,
    pub(crate) spec: LeaseSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LeaseSpec {
    /// Empty once the Lease is released.
    pub(crate) holder_identity: String,
    pub(crate) lease_duration_seconds: u32,
    pub(crate) renew_time: Option<String>,
    pub(crate) lease_transitions: u32,
}

/// A Lease with all of its JSON, so that an update keeps its resourceVersion and whatever others have put on it.
pub(crate) struct FullLease {
    json: Map<String, Value>,
    pub(crate) spec: LeaseSpec,
}

pub(crate) fn collection(namespace: &str) -> Collection {
    Collection::new("coordination.k8s.io", "v1", "leases").in_namespace(namespace)
}

/// The current time, in the format of `acquireTime` and `renewTime`.
pub(crate) fn micro_time() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

/// The Leases of one namespace. Its requests have their own connection, so that other traffic cannot delay a renewal.
#[derive(Clone)]
pub(crate) struct LeaseClient {
    client: Client,
    namespace: String,
}

impl LeaseClient {
    pub(crate) fn new(client: &Client, namespace: &str) -> Self {
        Self { client: client.clone(), namespace: namespace.into() }
    }

    /// `None` only if the server says that this Lease does not exist.
    pub(crate) async fn get(&self, name: &str) -> Result<Option<FullLease>, RequestError> {
        match self.send_for_lease(self.call("GET", name)).await {
            Err(error) if error.proves_absent_from(&collection(&self.namespace), name) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub(crate) async fn create(&self, metadata: Value, spec: Value) -> Result<FullLease, RequestError> {
        let lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
        self.send_for_lease(self.call("POST", "").json(&lease)).await
    }

    /// Writes `lease` back with these fields of its spec changed. It is a conflict if someone else wrote it first.
    pub(crate) async fn update(&self, name: &str, lease: FullLease, changes: Value) -> Result<FullLease, RequestError> {
        let mut json = Value::from(lease.json);
        let fields = [&json["spec"], &changes].into_iter().filter_map(Value::as_object).flatten();
        json["spec"] = fields.map(|(field, value)| (field.clone(), value.clone())).collect();
        self.send_for_lease(self.call("PUT", name).json(&json)).await
    }

    pub(crate) async fn merge_patch(&self, name: &str, patch: Value) -> Result<(), RequestError> {
        self.send(self.call("PATCH", name).body("application/merge-patch+json", patch.to_string())).await
    }

    pub(crate) async fn json_patch(&self, name: &str, patch: Value) -> Result<(), RequestError> {
        self.send(self.call("PATCH", name).body("application/json-patch+json", patch.to_string())).await
    }

    /// It is a conflict if the Lease has changed since it was read.
    pub(crate) async fn delete(&self, Lease { metadata, .. }: &Lease) -> Result<(), RequestError> {
        let options = json!({"preconditions": {"uid": metadata.uid, "resourceVersion": metadata.resource_version}});
        self.send(self.call("DELETE", &metadata.name).json(&options)).await
    }

    /// Watches one Lease. The first event is its current state.
    pub(crate) async fn watch(&self, name: &str) -> Result<Response, RequestError> {
        let path = collection(&self.namespace)
            .query(format_args!("watch=true&resourceVersion=0&fieldSelector=metadata.name%3D{}", escape(name)));
        self.client.watch(Call::new("GET", path)).await
    }

    fn call(&self, method: &'static str, name: &str) -> Call {
        Call::new(method, collection(&self.namespace).path(&self.namespace, name)).for_lease()
    }

    async fn send(&self, call: Call) -> Result<(), RequestError> {
        self.client.send(call).await.map(drop)
    }

    async fn send_for_lease(&self, call: Call) -> Result<FullLease, RequestError> {
        let json: Map<String, Value> = self.client.send_for_json(call).await?;
        let spec = json.get("spec").map(LeaseSpec::deserialize).transpose().map_err(RequestError::malformed)?;
        Ok(FullLease { spec: spec.unwrap_or_default(), json })
    }
}
