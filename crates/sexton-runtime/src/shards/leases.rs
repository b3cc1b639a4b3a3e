//! The Leases of a division: their names, what is read of them, and each write.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Call, Client, Collection, Election, Identity, RequestError, View};

/// Its value is the election's name.
const GROUP_LABEL: &str = "sexton/shards";
/// Only a key's Lease has it.
const KEY_ANNOTATION: &str = "sexton/key";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Lease {
    pub(super) metadata: Metadata,
    pub(super) spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) resource_version: String,
    pub(super) annotations: Annotations,
}

#[derive(Debug, Default, Deserialize)]
pub(super) struct Annotations {
    #[serde(rename = "sexton/key")]
    pub(super) key: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    /// A member's identity, which is the name of its Lease too. Empty once that Lease is released.
    pub(super) holder_identity: String,
    pub(super) lease_duration_seconds: u32,
}

impl View for Lease {
    type Wire = Self;
    type Record = Self;

    const METADATA_ONLY: bool = false;

    fn reduce(lease: Self) -> Self {
        lease
    }

    fn identity(Self { metadata, .. }: &Self) -> Identity<'_> {
        Identity { namespace: "", name: &metadata.name, resource_version: &metadata.resource_version }
    }
}

pub(super) fn collection(election: &Election) -> Collection {
    let leases = Collection::new("coordination.k8s.io", "v1", "leases");
    leases.in_namespace(&election.namespace).with_labels(&format!("{GROUP_LABEL}={}", election.name))
}

/// Readable, valid and unique. Replicas of different versions must agree on it, so it must never change.
fn lease_name(group: &str, role: &str, text: &str) -> String {
    let tame = |character: char| if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '-' };
    let mut name = format!("{group}-{role}-{}-", text.chars().take(63).map(tame).collect::<String>());
    Sha256::digest(text).iter().take(8).for_each(|byte| _ = write!(name, "{byte:02x}"));
    name
}

/// The writes of one member.
#[derive(Clone)]
pub(super) struct Leases {
    client: Client,
    pub(super) election: Election,
    pub(super) me: String,
}

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

/// The Lease was changed or removed first, which the watch will show.
fn unless_beaten(outcome: Result<Vec<u8>, RequestError>) -> Result<(), RequestError> {
    match outcome {
        Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
        _ => Ok(()),
    }
}

impl Leases {
    /// No identity is used twice, since the keys of one that was released are anybody's.
    pub(super) fn new(client: Client, election: Election) -> Self {
        let me = lease_name(&election.name, "member", &format!("{}-{:x}", election.identity, fastrand::u32(..)));
        Self { client, election, me }
    }

    fn path(&self, name: &str) -> String {
        collection(&self.election).path(&self.election.namespace, name)
    }

    async fn create(&self, name: &str, annotations: Value, mut spec: Value) -> Result<(), RequestError> {
        (spec["holderIdentity"], spec["acquireTime"]) = (self.me.clone().into(), now().into());
        let metadata = json!({"name": name, "labels": {GROUP_LABEL: self.election.name}, "annotations": annotations});
        let lease = json!({"metadata": metadata, "spec": spec}).to_string();
        match self.client.send(Call::new("POST", self.path("")).body("application/json", lease).for_lease()).await {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) async fn join(&self) -> Result<(), RequestError> {
        self.create(&self.me, json!({}), json!({"leaseDurationSeconds": self.election.lease_seconds()})).await
    }

    /// False if this member's Lease has been released or removed.
    pub(super) async fn renew(&self) -> Result<bool, RequestError> {
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": self.me},
            {"op": "add", "path": "/spec/renewTime", "value": now()},
        ]);
        let call = Call::new("PATCH", self.path(&self.me)).body("application/json-patch+json", patch.to_string());
        match self.client.send(call.for_lease()).await {
            Err(error) if error.code() == Some(422) || error.proves_absent(&self.me) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    async fn release(&self, name: &str, metadata: Value) -> Result<(), RequestError> {
        let patch = json!({"metadata": metadata, "spec": {"holderIdentity": ""}}).to_string();
        unless_beaten(
            self.client.send(Call::new("PATCH", self.path(name)).body("application/merge-patch+json", patch)).await,
        )
    }

    pub(super) async fn leave(&self) -> Result<(), RequestError> {
        self.release(&self.me, json!({})).await
    }

    /// Fails to if the member has renewed since `lease` was read.
    pub(super) async fn expel(&self, Lease { metadata, .. }: &Lease) -> Result<(), RequestError> {
        self.release(&metadata.name, json!({"resourceVersion": metadata.resource_version})).await
    }

    pub(super) async fn claim(&self, key: &str) -> Result<(), RequestError> {
        self.create(&lease_name(&self.election.name, "key", key), json!({KEY_ANNOTATION: key}), json!({})).await
    }

    pub(super) async fn delete(&self, Lease { metadata, .. }: &Lease) -> Result<(), RequestError> {
        let options = json!({"preconditions": {"uid": metadata.uid, "resourceVersion": metadata.resource_version}});
        let call = Call::new("DELETE", self.path(&metadata.name)).body("application/json", options.to_string());
        unless_beaten(self.client.send(call).await)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_keys_lease_has_a_name_that_never_changes() {
        assert_eq!(super::lease_name("sexton", "key", "Team/é"), "sexton-key-team---0a782d979805b3cf");
    }
}
