//! Plans the next steps for a load balancer. Octavia takes one change at a time for each.

use std::collections::BTreeSet;

use sexton_cloud::decide::service::{Desired, Plan};

use super::{Address, Backend, Listener, LoadBalancer, LoadBalancerSpec, Member, Stack, Status};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    /// With all its listeners, pools, members and monitors.
    CreateLoadBalancer {
        spec: LoadBalancerSpec,
        targets: BTreeSet<String>,
    },
    CreatePool {
        load_balancer: String,
        backend: Backend,
    },
    AddMonitor {
        pool: String,
        backend: Backend,
    },
    SetMembers {
        pool: String,
        members: BTreeSet<Member>,
    },
    CreateListener {
        load_balancer: String,
        backend: Backend,
        pool: String,
        source_ranges: BTreeSet<String>,
    },
    UpdateListener {
        id: String,
        pool: Option<String>,
        source_ranges: BTreeSet<String>,
    },
    DeleteListener(String),
    DeletePool(String),
    DeleteLoadBalancer(String),
    CreateAddress {
        port: String,
    },
    MoveAddress {
        address: Address,
        port: String,
    },
    DeleteAddress(Address),
}

impl Stack {
    /// Leaves out an address that someone has moved to a port of their own. It is theirs to use.
    fn own_addresses(&self) -> impl Iterator<Item = &Address> {
        let is_ours = |port: &String| self.load_balancers.iter().any(|each| each.port == *port);
        self.addresses.iter().filter(move |address| address.port.as_ref().is_none_or(is_ours))
    }
}

/// A plan after which Octavia is busy.
fn pending(writes: Vec<Step>) -> Plan<Step> {
    Plan { is_pending: true, ..writes.into() }
}

fn delete_all<'a>(load_balancers: impl Iterator<Item = &'a LoadBalancer>) -> Vec<Step> {
    let idle = load_balancers.filter(|each| !each.is_shared && matches!(each.status, Status::Active | Status::Failed));
    idle.map(|each| Step::DeleteLoadBalancer(each.id.clone())).collect()
}

pub(super) fn plan_delete(stack: &Stack) -> Plan<Step> {
    if let Some(shared) = stack.load_balancers.iter().find(|each| each.is_shared) {
        let failure = format!("the load balancer {} stays for as long as another Service shares it", shared.id);
        return Plan { failure: Some(failure), ..Vec::new().into() };
    }
    let addresses: Vec<Step> = stack.own_addresses().cloned().map(Step::DeleteAddress).collect();
    match addresses.is_empty() && !stack.load_balancers.is_empty() {
        true => pending(delete_all(stack.load_balancers.iter())),
        false => addresses.into(),
    }
}

pub(super) fn plan_ensure(desired: &Desired<'_, LoadBalancerSpec>, stack: &Stack) -> Plan<Step> {
    let Desired { spec, targets, published, .. } = *desired;
    let published_port =
        stack.addresses.iter().find(|each| Some(&*each.ip) == published).and_then(|each| each.port.as_ref());
    let is_published = |each: &LoadBalancer| Some(&*each.ip) == published || Some(&each.port) == published_port;
    // A create whose reply was lost may have run twice. Keep the load balancer that clients already use.
    let usable = stack.load_balancers.iter().filter(|each| each.status != Status::Deleting);
    let usable = usable.filter(|each| each.status != Status::Failed || is_published(each));
    let Some(kept) = usable.min_by_key(|each| (!is_published(each), each.created, &each.id)) else {
        let failed = stack.load_balancers.iter().find(|each| each.status == Status::Failed);
        return match (failed, stack.load_balancers.is_empty()) {
            (_, true) => pending(vec![Step::CreateLoadBalancer { spec: spec.clone(), targets: targets.clone() }]),
            (failed, _) => Plan {
                failure: failed
                    .map(|_| "Octavia could not make the load balancer, so it is deleted and made again".into()),
                ..pending(delete_all(stack.load_balancers.iter()))
            },
        };
    };
    let change = match kept.status {
        Status::Active => next_change(kept, spec, targets),
        // It may still carry traffic, and a new one would have another internal address.
        Status::Failed => {
            let advice = "have an operator fail it over, or delete it to get a new one";
            return Plan {
                failure: Some(format!("the load balancer {} is in ERROR: {advice}", kept.id)),
                ..Vec::new().into()
            };
        }
        _ => return pending(Vec::new()),
    };
    let address = stack.own_addresses().filter(|_| spec.internet_facing);
    let address =
        address.min_by_key(|each| (each.port.as_ref() != Some(&kept.port), Some(&*each.ip) != published, &each.id));
    let surplus = stack.own_addresses().filter(|each| address != Some(each)).cloned().map(Step::DeleteAddress);
    let ip = match (change, address) {
        // A Service that is to be internal does not wait for that. Nothing is opened to the internet before the source
        // ranges are in force.
        (Some(change), _) => return pending(surplus.filter(|_| !spec.internet_facing).chain([change]).collect()),
        (None, None) if spec.internet_facing => return vec![Step::CreateAddress { port: kept.port.clone() }].into(),
        (None, Some(address)) if address.port.as_ref() != Some(&kept.port) => {
            return vec![Step::MoveAddress { address: address.clone(), port: kept.port.clone() }].into();
        }
        (None, address) => address.map_or(&kept.ip, |address| &address.ip),
    };
    let others = stack.load_balancers.iter().filter(|each| each.id != kept.id);
    Plan {
        publish: Some(ip.clone()).filter(|ip| published != Some(ip)),
        is_pending: stack.load_balancers.len() > 1,
        ..Vec::from_iter(surplus.chain(delete_all(others))).into()
    }
}

/// What closes access comes first, and what only tidies up comes last.
fn next_change(load_balancer: &LoadBalancer, spec: &LoadBalancerSpec, targets: &BTreeSet<String>) -> Option<Step> {
    let LoadBalancer { id: owner, listeners, pools, .. } = load_balancer;
    let serves = |listener: &Listener, backend: &Backend| {
        listener.port == backend.port.port && listener.protocol == backend.protocol()
    };
    let update = |listener: &Listener, pool: Option<&String>| Step::UpdateListener {
        id: listener.id.clone(),
        pool: pool.cloned(),
        source_ranges: spec.source_ranges.clone(),
    };
    if let Some(listener) = listeners.iter().find(|each| !spec.backends.iter().any(|backend| serves(each, backend))) {
        return Some(Step::DeleteListener(listener.id.clone()));
    }
    if let Some(listener) = listeners.iter().find(|each| each.source_ranges != spec.source_ranges) {
        return Some(update(listener, listener.pool.as_ref()));
    }
    for backend in spec.backends.iter().copied() {
        let listener = listeners.iter().find(|listener| serves(listener, &backend));
        let named = pools.iter().filter(|pool| pool.name == backend.pool_name());
        let in_use = listener.and_then(|listener| listener.pool.as_ref());
        let Some(pool) = named.min_by_key(|pool| (Some(&pool.id) != in_use, &pool.id)) else {
            return Some(Step::CreatePool { load_balancer: owner.clone(), backend });
        };
        let (members, source_ranges) = (backend.members(targets), spec.source_ranges.clone());
        return Some(match listener {
            _ if pool.members != members => Step::SetMembers { pool: pool.id.clone(), members },
            _ if !pool.has_monitor => Step::AddMonitor { pool: pool.id.clone(), backend },
            None => {
                Step::CreateListener { load_balancer: owner.clone(), backend, pool: pool.id.clone(), source_ranges }
            }
            Some(listener) if in_use != Some(&pool.id) => update(listener, Some(&pool.id)),
            Some(_) => continue,
        });
    }
    let unused = pools.iter().find(|pool| listeners.iter().all(|listener| listener.pool.as_ref() != Some(&pool.id)));
    unused.map(|pool| Step::DeletePool(pool.id.clone()))
}
