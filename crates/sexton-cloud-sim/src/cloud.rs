//! A cloud as the controllers see it: the account, behind faults.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use sexton_cloud::cloud::{
    Calls, Cloud, Deletion, Error, ErrorKind, Provisioner, Repeat, Result, SearchScope, Stack, Write,
};
use sexton_cloud::decide::owner::Owner;
use sexton_cloud::decide::resource::{Created, Kind, Resource, Role};
use sexton_cloud::decide::service::Planner;
use sexton_cloud::decide::storage::{Disk, DiskState, FoundDisk, VolumeSpec, volume_name_for};
use sexton_cloud::decide::verdict::{ClusterView, Finding};
use sexton_cloud::decide::{OwnerIdentity, Profile};
use tokio::time::Instant;

use crate::Model;
use crate::account::{Account, Thing};
use crate::api_server::SimulatedApiServer;
use crate::faults::{Failure, Faults};
use crate::oracle::Oracle;

pub(crate) const VOLUME: Kind = Kind { order: u8::MAX, name: "volume", role: Role::Volume };

/// The longest that a create stays invisible.
const MAX_LAG: Duration = Duration::from_secs(30);

pub(crate) struct SimulatedCloud<M: Model> {
    pub(crate) account: RefCell<Account<M::Data>>,
    /// The data of each is its reclaim policy.
    pub(crate) disks: RefCell<Account<String>>,
    pub(crate) api: Rc<SimulatedApiServer>,
    pub(crate) faults: Rc<Faults>,
    pub(crate) oracle: Oracle,
    calls: Calls,
    started: Instant,
}

impl<M: Model> SimulatedCloud<M> {
    pub(crate) fn new(faults: Rc<Faults>) -> Self {
        let (account, disks, oracle, calls) = Default::default();
        let api = Rc::new(SimulatedApiServer::new(faults.clone()));
        Self { account, disks, api, faults, oracle, calls, started: Instant::now() }
    }

    fn wall_clock(&self, instant: Instant) -> Timestamp {
        Timestamp::UNIX_EPOCH + (instant - self.started)
    }

    async fn call<T>(&self, repeat: Repeat, effect: impl Fn() -> Result<T>) -> Result<T> {
        let checked = || {
            let outcome = effect();
            self.oracle.check_deletions(self);
            outcome
        };
        let attempt = async || {
            self.faults.call(checked).await.map_err(|failure| match failure {
                Failure::Throttled => Error::new(ErrorKind::Throttled, "throttled"),
                Failure::Unanswered => Error::new(ErrorKind::Unanswered, "no reply"),
            })?
        };
        self.calls.send("any", repeat, attempt).await
    }

    fn act_for<Data>(&self, account: &mut Account<Data>, owner: &OwnerIdentity) {
        let is_late = M::IS_EVENTUALLY_CONSISTENT && self.faults.below(3) == 0;
        (account.caller, account.lag) =
            (owner.clone(), if is_late { self.faults.up_to(MAX_LAG) } else { Duration::ZERO });
    }

    fn resource<Data>(&self, thing: &Thing<Data>, owner: Owner) -> Resource {
        let mut resource = Resource {
            owners: vec![owner],
            is_made_by_sexton: true,
            cluster_uid: Some(thing.owner.cluster_uid.clone()),
            created: Created::At(self.wall_clock(thing.created)),
            aliases: Vec::from_iter(thing.address.clone()),
            uses: thing.uses.clone(),
            ..Resource::new(thing.kind, &thing.id)
        };
        resource.in_use_if(thing.is_borrowed, "it is borrowed");
        resource
    }

    fn disk(&self, thing: &Thing<String>) -> Disk {
        Disk {
            id: thing.id.clone(),
            path: None,
            zone: "zone".into(),
            gibibytes: 1,
            state: if thing.is_busy() { DiskState::Creating } else { DiskState::Available },
            created: Some(self.wall_clock(thing.created)),
            reclaim_policy: Some(thing.data.clone()),
            is_copy: thing.is_borrowed,
        }
    }
}

fn is_for<Data>(thing: &Thing<Data>, owner: &OwnerIdentity) -> bool {
    thing.owner.uid == owner.uid && thing.owner.cluster_uid == owner.cluster_uid
}

impl<M: Model> Cloud for SimulatedCloud<M> {
    const PROFILE: Profile = M::PROFILE;

    type Dependencies = ();

    fn calls(&self) -> &Calls {
        &self.calls
    }

    async fn list(&self) -> Result<Vec<Resource>> {
        let of_service = |thing: &Thing<M::Data>| {
            let OwnerIdentity { uid, name, .. } = &thing.owner;
            self.resource(thing, Owner::SextonService { uid: uid.clone(), path: Some(format!("default/{name}")) })
        };
        let of_claim = |thing: &Thing<String>| {
            let mut resource = self.resource(thing, Owner::Claim { volume: volume_name_for(&thing.owner.uid) });
            resource.hold_if(thing.data == "Retain", "it is retained");
            resource
        };
        self.call(Repeat::Safe, || {
            let (account, disks) = (self.account.borrow(), self.disks.borrow());
            Ok(account.visible().map(of_service).chain(disks.visible().map(of_claim)).collect())
        })
        .await
    }

    async fn add_details(&self, _: &mut [Resource], _: &BTreeSet<String>) -> Result<()> {
        Ok(())
    }

    async fn attribute(&self, _: &mut [Resource], _: Option<&ClusterView>) -> anyhow::Result<()> {
        Ok(())
    }

    async fn sign_of_life(&self, _: &[Finding]) -> Result<Option<String>> {
        Ok(Some("a simulated cluster never ends".into()))
    }

    async fn dependencies(&self, _: &[&Resource]) -> Result<()> {
        Ok(())
    }

    async fn delete(&self, resource: &Resource, (): &()) -> Result<Deletion> {
        match resource.kind {
            VOLUME => self.delete_disk(&resource.id).await?,
            _ => self.call(Repeat::Safe, || self.account.borrow_mut().delete(&resource.id)).await?,
        }
        Ok(Deletion::Done)
    }

    fn now(&self) -> Timestamp {
        self.wall_clock(Instant::now())
    }
}

impl<M: Model> Provisioner for SimulatedCloud<M> {
    type Planner = M::Planner;

    async fn stack(&self, owner: &OwnerIdentity, _: SearchScope) -> Result<Stack<Self>> {
        let read = || Ok(M::stack(&Vec::from_iter(self.account.borrow().visible().filter(|each| is_for(each, owner)))));
        self.call(Repeat::Safe, read).await
    }

    async fn apply(&self, _: &M::Planner, owner: &OwnerIdentity, write: &Write<Self>) -> Result<Option<String>> {
        self.call(if M::Planner::is_create(write) { Repeat::Unsafe } else { Repeat::Safe }, || {
            let account = &mut self.account.borrow_mut();
            self.act_for(account, owner);
            M::apply(write, account)
        })
        .await
    }

    async fn disks(&self, owner: &OwnerIdentity) -> Result<Vec<Disk>> {
        let read = || {
            Ok(self.disks.borrow().visible().filter(|each| is_for(each, owner)).map(|each| self.disk(each)).collect())
        };
        self.call(Repeat::Safe, read).await
    }

    async fn disk_by_id(&self, id: &str, owner: &OwnerIdentity) -> Result<Option<FoundDisk>> {
        let found =
            |thing: &Thing<String>| FoundDisk { disk: self.disk(thing), is_for_claim: thing.owner.uid == owner.uid };
        self.call(Repeat::Safe, || Ok(self.disks.borrow().visible().find(|thing| thing.id == id).map(found))).await
    }

    async fn create_disk(
        &self,
        owner: &OwnerIdentity,
        spec: &VolumeSpec,
        _: Option<&str>,
        _: u32,
    ) -> Result<Option<String>> {
        self.call(Repeat::Unsafe, || {
            let disks = &mut self.disks.borrow_mut();
            self.act_for(disks, owner);
            let disk = disks.create(VOLUME, spec.reclaim_policy.clone());
            disk.busy_until += self.faults.up_to(Duration::from_secs(5));
            Ok(Some(disk.id.clone()))
        })
        .await
    }

    async fn record_reclaim_policy(&self, id: &str, policy: &str) -> Result<()> {
        self.call(Repeat::Safe, || self.disks.borrow_mut().get(id).map(|disk| disk.data = policy.into())).await
    }

    async fn delete_disk(&self, id: &str) -> Result<()> {
        self.call(Repeat::Safe, || self.disks.borrow_mut().delete(id)).await
    }
}
