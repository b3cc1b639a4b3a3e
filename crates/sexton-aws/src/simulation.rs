//! The planner of NLBs under the shared simulator. Where AWS and moto differ, the model takes the harsher of the two: a
//! repeated create makes a second load balancer, listener or address.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sexton_cloud::cloud::{Error, ErrorKind, Result};
use sexton_cloud::decide::Profile;
use sexton_cloud::decide::service::name_for;
use sexton_cloud_sim::{Account, Model, Thing};

use crate::load_balancer::{Listener, LoadBalancer, NlbPlanner, SecurityGroup, Stack, Step, TargetGroup};
use crate::profile::{ADDRESS, LOAD_BALANCER, PROFILE, SECURITY_GROUP, TARGET_GROUP};

#[derive(Clone)]
enum Data {
    LoadBalancer(LoadBalancer),
    TargetGroup { group: TargetGroup, node_port: i32 },
    SecurityGroup(SecurityGroup),
    Address,
}

struct Nlb;

fn load_balancer(thing: &mut Thing<Data>) -> &mut LoadBalancer {
    let Data::LoadBalancer(load_balancer) = &mut thing.data else { panic!("{} is no load balancer", thing.id) };
    load_balancer
}

fn listeners(account: &mut Account<Data>) -> impl Iterator<Item = &mut Vec<Listener>> {
    account.things.values_mut().filter(|each| each.kind == LOAD_BALANCER).map(|each| &mut load_balancer(each).listeners)
}

fn create(step: &Step, account: &mut Account<Data>) -> Result<String> {
    let taken = Err(Error::new(ErrorKind::AlreadyExists, "the name is taken"));
    let thing = match step {
        Step::CreateSecurityGroup if account.callers().any(|each| each.kind == SECURITY_GROUP) => return taken,
        Step::CreateSecurityGroup => {
            let group = SecurityGroup { id: String::new(), ingress_rules: BTreeSet::new() };
            account.create(SECURITY_GROUP, Data::SecurityGroup(group))
        }
        Step::CreateTargetGroup { name, backend } => {
            if account
                .callers()
                .any(|each| matches!(&each.data, Data::TargetGroup { group, .. } if group.name == *name))
            {
                return taken;
            }
            let group = TargetGroup { name: name.clone(), ..TargetGroup::default() };
            account.create(TARGET_GROUP, Data::TargetGroup { group, node_port: backend.node_port })
        }
        Step::CreateLoadBalancer(new) => {
            new.addresses.iter().chain([&new.security_group]).try_for_each(|id| account.get(id).map(drop))?;
            let made = LoadBalancer {
                internet_facing: new.internet_facing,
                addresses: new.addresses.iter().cloned().collect(),
                allocated: new.allocated,
                security_groups: vec![new.security_group.clone()],
                ..LoadBalancer::default()
            };
            let thing = account.create(LOAD_BALANCER, Data::LoadBalancer(made));
            thing.address = Some(format!("{}.{}", thing.id, name_for(&thing.owner.uid)));
            thing
        }
        Step::CreateListener(new) => {
            account.get(&new.target_group)?;
            let listeners = &mut load_balancer(account.get(&new.load_balancer)?).listeners;
            let id = format!("{}/{}/{:?}", new.load_balancer, new.port, tokio::time::Instant::now());
            let (protocol, target_group) = (new.protocol.name().into(), new.target_group.clone());
            listeners.push(Listener { id: id.clone(), port: new.port, protocol, target_group });
            return Ok(id);
        }
        _ => account.create(ADDRESS, Data::Address),
    };
    Ok(thing.id.clone())
}

fn change(step: &Step, account: &mut Account<Data>) -> Result<()> {
    match step {
        Step::AuthorizeIngress { security_group, ingress_rules }
        | Step::RevokeIngress { security_group, ingress_rules } => {
            let Data::SecurityGroup(group) = &mut account.get(security_group)?.data else { panic!("{step:?}") };
            group.ingress_rules.retain(|rule| !ingress_rules.contains(rule));
            group
                .ingress_rules
                .extend(ingress_rules.iter().filter(|_| matches!(step, Step::AuthorizeIngress { .. })).cloned());
        }
        Step::RegisterTargets { target_group, instances } | Step::DeregisterTargets { target_group, instances } => {
            let Data::TargetGroup { group, .. } = &mut account.get(target_group)?.data else { panic!("{step:?}") };
            group.instances.retain(|instance| !instances.contains(instance));
            group.instances.extend(instances.iter().filter(|_| matches!(step, Step::RegisterTargets { .. })).cloned());
        }
        Step::SetSecurityGroups { load_balancer: id, security_group } => {
            load_balancer(account.get(id)?).security_groups = vec![security_group.clone()];
        }
        Step::ModifyListener { listener, target_group } => {
            account.get(target_group)?;
            listeners(account)
                .flatten()
                .filter(|each| each.id == *listener)
                .for_each(|each| each.target_group = target_group.clone());
        }
        Step::DeleteListener { listener } => listeners(account).for_each(|all| all.retain(|each| each.id != *listener)),
        Step::Delete(_, id) => account.delete(id)?,
        _ => panic!("{step:?} is not modelled"),
    }
    Ok(())
}

impl Model for Nlb {
    const PROFILE: Profile = PROFILE;
    const IS_EVENTUALLY_CONSISTENT: bool = true;

    type Planner = NlbPlanner;
    type Data = Data;

    fn planner() -> NlbPlanner {
        let subnets = || vec!["a".into(), "b".into()];
        NlbPlanner { vpc_id: String::new(), internal_subnets: subnets(), public_subnets: subnets() }
    }

    fn annotations() -> Vec<Value> {
        vec![json!({}), json!({"sexton/scheme": "internet-facing"}), json!({"sexton/elastic-ips": "allocate"})]
    }

    fn provider_id(server: &str) -> String {
        format!("aws:///zone/i-{server}")
    }

    fn stack(things: &[&Thing<Data>]) -> Stack {
        let mut stack = Stack::default();
        for Thing { id, address, data, .. } in things.iter().map(|thing| (*thing).clone()) {
            match data {
                Data::LoadBalancer(rest) => {
                    stack.load_balancers.push(LoadBalancer { id, hostname: address.unwrap(), ..rest })
                }
                Data::TargetGroup { group, .. } => stack.target_groups.push(TargetGroup { id, ..group }),
                Data::SecurityGroup(rest) => stack.security_groups.push(SecurityGroup { id, ..rest }),
                Data::Address => stack.addresses.push(id),
            }
        }
        stack
    }

    fn apply(step: &Step, account: &mut Account<Data>) -> Result<Option<String>> {
        let created =
            if step.is_create() { Some(create(step, account)?) } else { change(step, account).map(|()| None)? };
        for thing in account.things.values_mut().filter(|each| each.kind == LOAD_BALANCER) {
            let LoadBalancer { addresses, security_groups, listeners, .. } = load_balancer(thing).clone();
            let groups = listeners.into_iter().map(|listener| listener.target_group);
            thing.uses = addresses.into_iter().chain(security_groups).chain(groups).collect();
        }
        Ok(created)
    }

    fn routes(account: &Account<Data>, address: &str) -> BTreeSet<(i32, i32, BTreeSet<String>)> {
        let entry = account.things.values().find(|thing| thing.address.as_deref() == Some(address));
        let Some(Data::LoadBalancer(load_balancer)) = entry.map(|thing| &thing.data) else { return BTreeSet::new() };
        let routes =
            load_balancer.listeners.iter().map(|listener| match &account.things[&listener.target_group].data {
                Data::TargetGroup { group, node_port } => (listener.port, *node_port, group.instances.clone()),
                _ => panic!("{listener:?}"),
            });
        routes.collect()
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_leaks_and_nothing_in_use_goes() {
    sexton_cloud_sim::run_seeds::<Nlb>(200).await;
}
