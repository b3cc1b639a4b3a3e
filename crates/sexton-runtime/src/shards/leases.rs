//! The Leases of a shard group: their names, their labels, and each write.

use std::fmt::Write;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::client::Client;
use crate::client::error::RequestError;
use crate::collection::Collection;
use crate::election::config::Election;
use crate::lease::{self, Lease, LeaseClient, micro_time};
use crate::watch::view::{Identity, View};

/// Its value is the election's name.
const GROUP_LABEL: &str = "sexton/shards";
const KEY_ANNOTATION: &str = "sexton/key";

/// The key of a key Lease, or `None` for a member Lease.
pub(super) fn key_of(lease: &Lease) -> Option<&String> {
    lease.metadata.annotations.get(KEY_ANNOTATION)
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
    lease::collection(&election.namespace).with_labels(&format!("{GROUP_LABEL}={}", election.name))
}

/// A readable, valid and unique name. Replicas of different versions must agree on it, so it must never change.
fn lease_name(group: &str, role: &str, text: &str) -> String {
    let sanitize =
        |character: char| if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '-' };
    let mut name = format!("{group}-{role}-{}-", text.chars().take(63).map(sanitize).collect::<String>());
    Sha256::digest(text).iter().take(8).for_each(|byte| _ = write!(name, "{byte:02x}"));
    name
}

/// The writes of one member.
#[derive(Clone)]
pub(super) struct MemberLeases {
    client: LeaseClient,
    pub(super) election: Election,
    /// The member's `holderIdentity`, which is also the name of its member Lease.
    pub(super) identity: String,
}

/// Losing a race for a Lease is no error: the watch will show who changed or removed it first.
fn ignore_lost_race(outcome: Result<(), RequestError>) -> Result<(), RequestError> {
    outcome.or_else(|error| if matches!(error.code(), Some(404 | 409)) { Ok(()) } else { Err(error) })
}

impl MemberLeases {
    /// Picks a new identity. None is used twice, because anyone may take the keys of one that was released.
    pub(super) fn new(client: &Client, election: Election) -> Self {
        let identity = lease_name(&election.name, "member", &format!("{}-{:x}", election.identity, fastrand::u32(..)));
        Self { client: LeaseClient::new(client, &election.namespace), election, identity }
    }

    async fn create(&self, name: &str, annotations: Value, mut spec: Value) -> Result<(), RequestError> {
        (spec["holderIdentity"], spec["acquireTime"]) = (self.identity.clone().into(), micro_time().into());
        let metadata = json!({"name": name, "labels": {GROUP_LABEL: self.election.name}, "annotations": annotations});
        match self.client.create(metadata, spec).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) async fn join(&self) -> Result<(), RequestError> {
        self.create(&self.identity, json!({}), json!({"leaseDurationSeconds": self.election.lease_seconds()})).await
    }

    /// False if this member's Lease has been released or removed.
    pub(super) async fn renew(&self) -> Result<bool, RequestError> {
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            {"op": "add", "path": "/spec/renewTime", "value": micro_time()},
        ]);
        match self.client.json_patch(&self.identity, patch).await {
            Err(error)
                if error.code() == Some(422)
                    || error
                        .proves_absent_from(&crate::lease::collection(&self.election.namespace), &self.identity) =>
            {
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    async fn release(&self, name: &str, metadata: Value) -> Result<(), RequestError> {
        let patch = json!({"metadata": metadata, "spec": {"holderIdentity": ""}});
        ignore_lost_race(self.client.merge_patch(name, patch).await)
    }

    pub(super) async fn leave(&self) -> Result<(), RequestError> {
        self.release(&self.identity, json!({})).await
    }

    /// Releases another member's Lease, unless that member has renewed it since it was read.
    pub(super) async fn evict(&self, Lease { metadata, .. }: &Lease) -> Result<(), RequestError> {
        self.release(&metadata.name, json!({"resourceVersion": metadata.resource_version})).await
    }

    pub(super) async fn claim(&self, key: &str) -> Result<(), RequestError> {
        self.create(&lease_name(&self.election.name, "key", key), json!({KEY_ANNOTATION: key}), json!({})).await
    }

    pub(super) async fn delete(&self, lease: &Lease) -> Result<(), RequestError> {
        ignore_lost_race(self.client.delete(lease).await)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_keys_lease_has_a_name_that_never_changes() {
        assert_eq!(super::lease_name("sexton", "key", "Team/é"), "sexton-key-team---0a782d979805b3cf");
    }
}
