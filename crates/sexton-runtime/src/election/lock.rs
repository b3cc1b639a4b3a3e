//! The writes that acquire, renew and release the leader's Lease, like client-go's `LeaseLock`.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::config::Election;
use crate::client::Client;
use crate::client::error::RequestError;
use crate::client::response::Response;
use crate::lease::{FullLease, LeaseClient, micro_time};

pub(super) struct LeaseLock {
    leases: LeaseClient,
    pub(super) election: Election,
    has_tried_to_acquire: AtomicBool,
}

impl LeaseLock {
    pub(super) fn new(client: &Client, election: Election) -> Self {
        Self { leases: LeaseClient::new(client, &election.namespace), election, has_tried_to_acquire: false.into() }
    }

    pub(super) async fn get(&self) -> Result<Option<FullLease>, RequestError> {
        self.leases.get(&self.election.name).await
    }

    pub(super) async fn watch(&self) -> Result<Response, RequestError> {
        self.leases.watch(&self.election.name).await
    }

    /// Makes this candidate the holder of `current`, or creates the Lease if there is none.
    pub(super) async fn acquire_or_renew(&self, current: Option<FullLease>) -> Result<FullLease, RequestError> {
        let Election { name, identity, .. } = &self.election;
        let (seconds, now) = (self.election.lease_seconds(), micro_time());
        let mut spec = json!({"holderIdentity": identity, "leaseDurationSeconds": seconds, "renewTime": now});
        if current.as_ref().is_none_or(|lease| lease.spec.holder_identity != *identity) {
            spec["acquireTime"] = now.into();
            spec["leaseTransitions"] =
                current.as_ref().map_or(0, |lease| lease.spec.lease_transitions.saturating_add(1)).into();
        }
        self.has_tried_to_acquire.store(true, Ordering::Relaxed);
        match current {
            Some(lease) => self.leases.update(name, lease, spec).await,
            None => self.leases.create(json!({"name": name}), spec).await,
        }
    }

    /// True after any attempt to acquire, because a write can take effect although its response is lost.
    pub(super) fn may_be_held(&self) -> bool {
        self.has_tried_to_acquire.load(Ordering::Relaxed)
    }

    pub(super) async fn release(&self) -> Result<(), RequestError> {
        let Election { name, identity, .. } = &self.election;
        while let Some(lease) = self.get().await?.filter(|lease| lease.spec.holder_identity == *identity) {
            match self.leases.update(name, lease, json!({"holderIdentity": "", "leaseDurationSeconds": 1})).await {
                // This candidate's last renewal has landed meanwhile.
                Err(error) if error.is_conflict() => {}
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }
}
