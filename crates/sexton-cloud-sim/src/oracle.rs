//! What must hold of the true state. It shares no decision with the controllers.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use sexton_cloud::decide::resource::Role;
use tokio::time::Instant;

use crate::Model;
use crate::account::Thing;
use crate::api_server::{CLAIMS, SERVICES, VOLUMES, is_deleted, name_of};
use crate::cloud::SimulatedCloud;

pub(crate) const CLUSTER_UID: &str = "this-cluster";

/// A write that was decided before a user's edit may arrive this long after it, through retries and late listings.
const EDIT_GRACE: Duration = Duration::from_secs(180);

#[derive(Default)]
pub(crate) struct Oracle {
    pub(crate) violations: RefCell<Vec<String>>,
    /// When a user last changed each Service, by UID.
    pub(crate) edits: RefCell<BTreeMap<String, Instant>>,
    /// The disks of the PersistentVolumes that went, or are to go, with the policy Retain.
    pub(crate) retained: RefCell<BTreeSet<String>>,
}

pub(crate) fn handle(volume: &Value) -> &str {
    volume["spec"]["csi"]["volumeHandle"].as_str().unwrap()
}

fn published(service: &Value) -> Option<&str> {
    let first = &service["status"]["loadBalancer"]["ingress"][0];
    first["hostname"].as_str().or(first["ip"].as_str())
}

fn wants_load_balancer(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer" && !is_deleted(service)
}

fn is_off_limits<Data>(thing: &Thing<Data>) -> bool {
    thing.is_borrowed || thing.owner.cluster_uid != CLUSTER_UID
}

impl Oracle {
    fn require(&self, holds: bool, violation: impl FnOnce() -> String) {
        self.violations.borrow_mut().extend((!holds).then(violation));
    }

    /// Nothing in use goes.
    pub(crate) fn check_deletions<M: Model>(&self, cloud: &SimulatedCloud<M>) {
        let removed = std::mem::take(&mut cloud.account.borrow_mut().removed);
        for thing in removed {
            self.require(!is_off_limits(&thing), || format!("{} was someone else's", thing.id));
            let owner = cloud.api.all(SERVICES).into_iter().find(|each| each["metadata"]["uid"] == *thing.owner.uid);
            let is_settled = self.edits.borrow().get(&thing.owner.uid).is_none_or(|edit| edit.elapsed() > EDIT_GRACE);
            let Some(address) =
                owner.as_ref().filter(|each| wants_load_balancer(each) && is_settled).and_then(published)
            else {
                continue;
            };
            let account = cloud.account.borrow();
            let is_entry = |each: &Thing<M::Data>| each.address.as_deref() == Some(address);
            let entry = account.things.values().find(|each| is_entry(each));
            let is_linked = entry.is_some_and(|entry| entry.uses.contains(&thing.id) || thing.uses.contains(&entry.id));
            self.require(!is_entry(&thing) && !is_linked, || format!("{} served {address}", thing.id));
        }
        let removed = std::mem::take(&mut cloud.disks.borrow_mut().removed);
        for disk in removed {
            let claim = cloud.api.all(CLAIMS).into_iter().find(|each| each["metadata"]["uid"] == *disk.owner.uid);
            let has_claim = claim.is_some_and(|claim| !is_deleted(&claim));
            let has_volume = cloud.api.all(VOLUMES).iter().any(|volume| handle(volume) == disk.id);
            let is_in_use = has_volume && has_claim || self.retained.borrow().contains(&disk.id);
            self.require(!is_off_limits(&disk) && !is_in_use, || format!("{} held data", disk.id));
        }
    }

    /// Nothing leaks, nothing is doubled, and each owner is served. `targets` are those of the nodes.
    pub(crate) fn check_rest<M: Model>(&self, cloud: &SimulatedCloud<M>, targets: &BTreeSet<String>) {
        let (account, services) = (cloud.account.borrow(), cloud.api.all(SERVICES));
        let mut needed: BTreeSet<&String> = BTreeSet::new();
        for service in &services {
            if !wants_load_balancer(service) {
                let is_free = service["metadata"]["finalizers"][0].is_null();
                self.require(is_free, || format!("the Service {} keeps its finalizer", name_of(service)));
                continue;
            }
            let (address, number) =
                (published(service).unwrap_or_default(), |value: &Value| value.as_i64().unwrap() as i32);
            let ports = service["spec"]["ports"].as_array().unwrap().iter();
            let expected =
                ports.map(|port| (number(&port["port"]), number(&port[M::TARGET_PORT]), targets.clone())).collect();
            let routes = M::routes(&account, address);
            self.require(routes == expected, || format!("{service} has the routes {routes:?}"));
            let leads_there =
                |id: &String| account.things.get(id).is_some_and(|it| it.address.as_deref() == Some(address));
            let load_balancer = account.things.values().filter(|thing| thing.kind.role == Role::LoadBalancer);
            let mut load_balancer =
                load_balancer.filter(|thing| leads_there(&thing.id) || thing.uses.iter().any(leads_there));
            needed.extend(load_balancer.next().map(|thing| &thing.id));
        }
        needed.extend(account.things.values().filter(|thing| is_off_limits(thing)).map(|thing| &thing.id));
        let mut pending = Vec::from_iter(needed.iter().copied());
        while let Some(id) = pending.pop() {
            pending
                .extend(account.things.get(id).iter().flat_map(|thing| &thing.uses).filter(|part| needed.insert(part)));
        }
        for thing in account.things.values() {
            self.require(needed.contains(&thing.id), || format!("{} of {} has leaked", thing.id, thing.owner.name));
        }

        let (disks, volumes) = (cloud.disks.borrow(), cloud.api.all(VOLUMES));
        for claim in cloud.api.all(CLAIMS) {
            let volume = volumes.iter().find(|volume| claim["spec"]["volumeName"] == name_of(volume));
            let has_disk = volume.is_some_and(|volume| disks.things.contains_key(handle(volume)));
            self.require(has_disk && claim["metadata"]["finalizers"][0].is_null(), || format!("{claim} is not served"));
        }
        for volume in volumes.iter().filter(|volume| volume["status"]["phase"] == "Released") {
            let is_kept = volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain" && !is_deleted(volume);
            self.require(is_kept, || format!("{volume} stays"));
        }
        for disk in disks.things.values().filter(|disk| !is_off_limits(disk)) {
            let is_needed =
                volumes.iter().any(|volume| handle(volume) == disk.id) || self.retained.borrow().contains(&disk.id);
            // If it shows only after its claim and the process have gone, nothing tells it from data that is to be kept.
            let looks_retained = disk.data == "Retain" && disk.visible_at > disk.created;
            self.require(is_needed || looks_retained, || format!("{disk:?} has leaked"));
        }
    }
}
