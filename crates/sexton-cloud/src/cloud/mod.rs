//! What the shared code needs of a cloud.
#![expect(async_fn_in_trait, reason = "each program runs on one thread, so no future has to be Send")]

mod calls;
mod error;

use std::collections::BTreeSet;

use jiff::Timestamp;

pub use self::calls::{CallLabels, Calls, Repeat};
pub use self::error::{Error, ErrorKind, Result, ignore};
use crate::decide::resource::Resource;
use crate::decide::service::Planner;
use crate::decide::storage::{Disk, FoundDisk, VolumeSpec};
use crate::decide::verdict::{ClusterView, Finding};
use crate::decide::{OwnerIdentity, Profile};

/// How far a deletion has come when its call returns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deletion {
    Done,
    /// The cloud has accepted it, and [`Cloud::is_gone`] tells when it has ended.
    Begun,
}

/// What `sweep` and `teardown` need.
pub trait Cloud {
    const PROFILE: Profile;

    /// What is read once for all deletions of one kind.
    type Dependencies;

    fn calls(&self) -> &Calls;

    /// The cluster's resources, and every other resource that may use one of them. It is complete, or it fails.
    async fn list(&self) -> Result<Vec<Resource>>;

    /// Finds the owners that only the cluster's own identities reveal. A teardown has no cluster.
    fn add_owners(&self, _: &mut [Resource], _: Option<&ClusterView>) -> anyhow::Result<()> {
        Ok(())
    }

    /// Adds what costs a call for each resource, to the `candidates` for deletion.
    async fn add_details(&self, resources: &mut [Resource], candidates: &BTreeSet<String>) -> Result<()>;

    /// Fails unless the cluster runs in this account, and holds what may belong to another cluster with the same name.
    /// A teardown has no cluster.
    async fn attribute(&self, resources: &mut [Resource], cluster: Option<&ClusterView>) -> anyhow::Result<()>;

    /// Why a cluster that should be gone seems to exist.
    async fn sign_of_life(&self, findings: &[Finding]) -> Result<Option<String>>;

    /// Fails if `teardown --delete` needs more from the user.
    fn confirm_teardown(&self) -> anyhow::Result<()> {
        Ok(())
    }

    async fn dependencies(&self, doomed: &[&Resource]) -> Result<Self::Dependencies>;

    /// Logs the deletion, so that a run which is interrupted still leaves a record. "Not found" is success.
    async fn delete(&self, resource: &Resource, dependencies: &Self::Dependencies) -> Result<Deletion>;

    async fn is_gone(&self, _: &Resource) -> Result<bool> {
        Ok(true)
    }

    /// Records on a resource without a creation time since when it has had no owner, or erases that.
    async fn set_first_seen(&self, resource: &Resource, _: Option<Timestamp>) -> Result<()> {
        Err(Error::new(ErrorKind::Refused, format!("the cloud gave no creation time for {}", resource.id)))
    }

    /// The wall clock, which a simulator replaces.
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

/// Where to look for a Service's resources, on a cloud that cannot filter by their marks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SearchScope {
    /// Only among those whose name Sexton would have chosen.
    ByName,
    All,
}

pub type Stack<C> = <<C as Provisioner>::Planner as Planner>::Stack;
pub type Write<C> = <<C as Provisioner>::Planner as Planner>::Write;

/// What `run` needs. Each create must put the owner's marks on the resource in the same call.
pub trait Provisioner: Cloud {
    type Planner: Planner;

    /// All that carries one Service's marks.
    async fn stack(&self, owner: &OwnerIdentity, scope: SearchScope) -> Result<Stack<Self>>;

    /// Leaves out the targets that the cloud would refuse.
    async fn usable_targets(
        &self,
        _: &Self::Planner,
        targets: BTreeSet<String>,
        _: &Stack<Self>,
    ) -> Result<BTreeSet<String>> {
        Ok(targets)
    }

    /// Returns the id of the resource that the write created, if any.
    async fn apply(
        &self,
        planner: &Self::Planner,
        owner: &OwnerIdentity,
        write: &Write<Self>,
    ) -> Result<Option<String>>;

    /// The volumes with one claim's marks.
    async fn disks(&self, owner: &OwnerIdentity) -> Result<Vec<Disk>>;

    /// Looks a volume up by id, whatever its marks.
    async fn disk_by_id(&self, id: &str, owner: &OwnerIdentity) -> Result<Option<FoundDisk>>;

    /// Returns the volume's id. `None` means that an earlier volume has spoilt this `attempt`'s idempotency token.
    async fn create_disk(
        &self,
        owner: &OwnerIdentity,
        spec: &VolumeSpec,
        zone: Option<&str>,
        attempt: u32,
    ) -> Result<Option<String>>;

    async fn record_reclaim_policy(&self, id: &str, policy: &str) -> Result<()>;

    async fn delete_disk(&self, id: &str) -> Result<()>;
}
