//! The planner of Octavia's load balancers under the shared simulator. A load balancer is busy for a while after each
//! change, and some creates end in `ERROR`.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use sexton_cloud::cloud::{Error, ErrorKind, Result};
use sexton_cloud::decide::Profile;
use sexton_cloud_sim::{Account, Model, Thing};
use tokio::time::Instant;

use crate::load_balancer::{Address, Backend, Listener, LoadBalancer, OctaviaPlanner, Pool, Stack, Status, Step};
use crate::profile::{ADDRESS, LOAD_BALANCER, PROFILE};

const BUSY_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
enum Data {
    /// Its port has its id.
    LoadBalancer(LoadBalancer),
    Address(Option<String>),
}

struct Octavia;

fn in_use<T>(why: &str) -> Result<T> {
    Err(Error::new(ErrorKind::InUse, why))
}

fn new_pool(owner: &str, backend: &Backend) -> Pool {
    let id = format!("{owner}/{}-{:?}", backend.pool_name(), Instant::now());
    Pool { id, name: backend.pool_name(), has_monitor: false, members: BTreeSet::new() }
}

fn new_listener(pool: &str, backend: &Backend, source_ranges: &BTreeSet<String>) -> Listener {
    let (protocol, source_ranges) = (backend.protocol().into(), source_ranges.clone());
    Listener {
        id: format!("{pool}/listener"),
        protocol,
        port: backend.port.port,
        pool: Some(pool.into()),
        source_ranges,
    }
}

/// The load balancer that has this id or part, which is busy from now on.
fn unlock<'a>(account: &'a mut Account<Data>, id: &str) -> Result<&'a mut LoadBalancer> {
    let thing = account.get(id.split('/').next().unwrap())?;
    if thing.is_busy() {
        return in_use("it is immutable");
    }
    thing.busy_until = Instant::now() + BUSY_TIME;
    let Data::LoadBalancer(load_balancer) = &mut thing.data else { panic!("{id} is no load balancer") };
    Ok(load_balancer)
}

fn pool<'a>(account: &'a mut Account<Data>, id: &'a str) -> Result<impl Iterator<Item = &'a mut Pool>> {
    Ok(unlock(account, id)?.pools.iter_mut().filter(move |pool| pool.id == id))
}

/// Gives the thing an address that follows from its id, and returns its number.
fn number(thing: &mut Thing<Data>, network: u8) -> u16 {
    let number: u16 = thing.id.rsplit('-').next().unwrap().parse().unwrap();
    thing.address = Some(format!("10.{network}.{}.{}", number / 256, number % 256));
    number
}

fn attach(account: &mut Account<Data>, address: Option<&str>, port: &str) -> Result<String> {
    if !account.get(port)?.uses.is_empty() {
        return in_use("the port has an address");
    }
    let thing = match address {
        Some(id) => account.get(id)?,
        None => account.create(ADDRESS, Data::Address(None)),
    };
    (_, thing.data) = (number(thing, 2), Data::Address(Some(port.into())));
    Ok(thing.id.clone())
}

fn write(step: &Step, account: &mut Account<Data>) -> Result<Option<String>> {
    match step {
        Step::CreateLoadBalancer { spec, targets } => {
            let thing = account.create(LOAD_BALANCER, Data::Address(None));
            let status = if number(thing, 1).is_multiple_of(7) { Status::Failed } else { Status::Active };
            let mut made = LoadBalancer { status, ..LoadBalancer::default() };
            for backend in &spec.backends {
                let pool =
                    Pool { has_monitor: true, members: backend.members(targets), ..new_pool(&thing.id, backend) };
                made.listeners.push(new_listener(&pool.id, backend, &spec.source_ranges));
                made.pools.push(pool);
            }
            (thing.data, thing.busy_until) = (Data::LoadBalancer(made), Instant::now() + 4 * BUSY_TIME);
            return Ok(Some(thing.id.clone()));
        }
        Step::CreateAddress { port } => return attach(account, None, port).map(Some),
        Step::MoveAddress { address, port } => drop(attach(account, Some(&address.id), port)?),
        Step::CreatePool { load_balancer, backend } => {
            unlock(account, load_balancer)?.pools.push(new_pool(load_balancer, backend))
        }
        Step::AddMonitor { pool: id, .. } => pool(account, id)?.for_each(|pool| pool.has_monitor = true),
        Step::SetMembers { pool: id, members } => pool(account, id)?.for_each(|pool| pool.members = members.clone()),
        Step::CreateListener { load_balancer, backend, pool, source_ranges } => {
            unlock(account, load_balancer)?.listeners.push(new_listener(pool, backend, source_ranges));
        }
        Step::UpdateListener { id, pool, source_ranges } => {
            for listener in unlock(account, id)?.listeners.iter_mut().filter(|listener| listener.id == *id) {
                (listener.pool, listener.source_ranges) = (pool.clone(), source_ranges.clone());
            }
        }
        Step::DeleteListener(id) => unlock(account, id)?.listeners.retain(|listener| listener.id != *id),
        Step::DeletePool(id) => unlock(account, id)?.pools.retain(|pool| pool.id != *id),
        Step::DeleteLoadBalancer(id) | Step::DeleteAddress(Address { id, .. }) => account.delete(id)?,
    }
    Ok(None)
}

impl Model for Octavia {
    const PROFILE: Profile = PROFILE;
    const IS_EVENTUALLY_CONSISTENT: bool = false;

    type Planner = OctaviaPlanner;
    type Data = Data;

    fn planner() -> OctaviaPlanner {
        OctaviaPlanner { floating_network: Some("public".into()), ..OctaviaPlanner::default() }
    }

    fn annotations() -> Vec<Value> {
        vec![json!({}), json!({"sexton/scheme": "internet-facing"})]
    }

    fn provider_id(server: &str) -> String {
        format!("openstack:///00000000-0000-4000-8000-{server:0>12}")
    }

    fn stack(things: &[&Thing<Data>]) -> Stack {
        let mut stack = Stack::default();
        for thing in things {
            let (id, ip) = (thing.id.clone(), thing.address.clone().unwrap());
            match thing.data.clone() {
                Data::LoadBalancer(rest) => {
                    let status = if thing.is_busy() { Status::Pending } else { rest.status };
                    stack.load_balancers.push(LoadBalancer { port: id.clone(), id, ip, status, ..rest });
                }
                Data::Address(port) => {
                    let port = port.filter(|port| things.iter().any(|thing| thing.id == *port));
                    stack.addresses.push(Address { id, ip, port, revision: None });
                }
            }
        }
        stack
    }

    fn apply(step: &Step, account: &mut Account<Data>) -> Result<Option<String>> {
        let created = write(step, account)?;
        let ports = account.things.values().filter_map(|thing| match &thing.data {
            Data::Address(port) => Some((thing.id.clone(), port.clone()?)),
            Data::LoadBalancer(_) => None,
        });
        let ports: Vec<(String, String)> = ports.collect();
        for thing in account.things.values_mut() {
            thing.uses =
                ports.iter().filter(|(_, port)| *port == thing.id).map(|(address, _)| address.clone()).collect();
        }
        Ok(created)
    }

    fn routes(account: &Account<Data>, address: &str) -> BTreeSet<(i32, i32, BTreeSet<String>)> {
        let entry = account.things.values().find(|thing| thing.address.as_deref() == Some(address));
        let data = entry.and_then(|entry| match &entry.data {
            Data::Address(port) => Some(&account.things.get(port.as_ref()?)?.data),
            data => Some(data),
        });
        let Some(Data::LoadBalancer(LoadBalancer { status: Status::Active, listeners, pools, .. })) = data else {
            return BTreeSet::new();
        };
        assert_eq!(listeners.len(), pools.len(), "a pool has leaked");
        let routes = listeners.iter().filter_map(|listener| {
            let members = &pools.iter().find(|pool| Some(&pool.id) == listener.pool.as_ref())?.members;
            Some((listener.port, members.first()?.port, members.iter().map(|member| member.address.clone()).collect()))
        });
        routes.collect()
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_leaks_and_nothing_in_use_goes() {
    sexton_cloud_sim::run_seeds::<Octavia>(200).await;
}
