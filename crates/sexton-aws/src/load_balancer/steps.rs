//! Plans the next steps for a load balancer.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sexton_cloud::decide::resource::Kind;
use sexton_cloud::decide::service::{Desired, Plan};

use super::{Backend, ElasticIps, IngressRule, LoadBalancerSpec, Protocol};
use crate::profile::{ADDRESS, LOAD_BALANCER, SECURITY_GROUP, TARGET_GROUP};

#[derive(Clone, Debug, Default)]
pub(crate) struct LoadBalancer {
    pub(crate) id: String,
    pub(crate) hostname: String,
    pub(crate) created: Option<Timestamp>,
    pub(crate) internet_facing: bool,
    pub(crate) has_failed: bool,
    pub(crate) addresses: BTreeSet<String>,
    /// Whether Sexton allocated those addresses.
    pub(crate) allocated: bool,
    pub(crate) security_groups: Vec<String>,
    pub(crate) listeners: Vec<Listener>,
}

#[derive(Clone, Debug)]
pub(crate) struct Listener {
    pub(crate) id: String,
    pub(crate) port: i32,
    pub(crate) protocol: String,
    pub(crate) target_group: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TargetGroup {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) instances: BTreeSet<String>,
    /// Whether it checks health at AWS's default pace, which drops a minute of traffic under the policy `Local`.
    pub(crate) has_slow_checks: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct SecurityGroup {
    pub(crate) id: String,
    pub(crate) ingress_rules: BTreeSet<IngressRule>,
}

/// All the cloud resources that carry one Service's tags.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stack {
    pub(crate) load_balancers: Vec<LoadBalancer>,
    pub(crate) target_groups: Vec<TargetGroup>,
    pub(crate) security_groups: Vec<SecurityGroup>,
    pub(crate) addresses: Vec<String>,
    /// The user's addresses that are available to this load balancer.
    pub(crate) supplied: BTreeSet<String>,
}

impl Stack {
    pub(crate) fn ids(&self) -> impl Iterator<Item = &String> {
        let listeners =
            self.load_balancers.iter().flat_map(|load_balancer| &load_balancer.listeners).map(|listener| &listener.id);
        self.load_balancers
            .iter()
            .map(|load_balancer| &load_balancer.id)
            .chain(listeners)
            .chain(self.parts().map(|(_, id)| id))
    }

    fn parts(&self) -> impl Iterator<Item = (Kind, &String)> {
        let target_groups = self.target_groups.iter().map(|target_group| (TARGET_GROUP, &target_group.id));
        let security_groups = self.security_groups.iter().map(|each| (SECURITY_GROUP, &each.id));
        target_groups.chain(security_groups).chain(self.addresses.iter().map(|id| (ADDRESS, id)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NewLoadBalancer {
    pub(crate) internet_facing: bool,
    pub(crate) security_group: String,
    pub(crate) addresses: Vec<String>,
    /// Whether Sexton allocated those addresses.
    pub(crate) allocated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NewListener {
    pub(crate) load_balancer: String,
    pub(crate) port: i32,
    pub(crate) protocol: Protocol,
    pub(crate) target_group: String,
}

/// One write. Most are named after the AWS call that performs them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    CreateSecurityGroup,
    AuthorizeIngress { security_group: String, ingress_rules: Vec<IngressRule> },
    RevokeIngress { security_group: String, ingress_rules: Vec<IngressRule> },
    AllocateAddress,
    CreateTargetGroup { name: String, backend: Backend },
    SpeedUpHealthChecks { target_group: String },
    RegisterTargets { target_group: String, instances: Vec<String> },
    DeregisterTargets { target_group: String, instances: Vec<String> },
    CreateLoadBalancer(NewLoadBalancer),
    SetSecurityGroups { load_balancer: String, security_group: String },
    CreateListener(NewListener),
    ModifyListener { listener: String, target_group: String },
    DeleteListener { listener: String },
    Delete(Kind, String),
}

impl Step {
    pub(crate) fn is_create(&self) -> bool {
        matches!(
            self,
            Self::CreateSecurityGroup
                | Self::AllocateAddress
                | Self::CreateTargetGroup { .. }
                | Self::CreateLoadBalancer(_)
                | Self::CreateListener(_)
        )
    }
}

/// The next steps of a deletion.
pub(crate) fn plan_delete(stack: &Stack) -> Vec<Step> {
    if stack.load_balancers.is_empty() {
        return stack.parts().map(|(kind, id)| Step::Delete(kind, id.clone())).collect();
    }
    stack.load_balancers.iter().map(|load_balancer| Step::Delete(LOAD_BALANCER, load_balancer.id.clone())).collect()
}

/// The next steps from `stack` towards `desired`. Each of the `subnet_count` public subnets takes one address.
pub(crate) fn plan_ensure(desired: &Desired<'_, LoadBalancerSpec>, stack: &Stack, subnet_count: usize) -> Plan<Step> {
    let Desired { name, spec, targets: nodes, published: published_hostname } = *desired;
    // A create whose reply was lost may have run twice. Keep the load balancer that is in the Service's status.
    let matching = stack.load_balancers.iter().filter(|load_balancer| matches_spec(load_balancer, spec));
    let kept = matching.min_by_key(|each| (Some(&*each.hostname) != published_hostname, each.created, &each.id));
    let is_unattached = |each: &SecurityGroup| kept.is_none_or(|kept| !kept.security_groups.contains(&each.id));
    let security_group = stack.security_groups.iter().min_by_key(|each| (is_unattached(each), &each.id));

    let mut steps = security_group
        .map_or(vec![Step::CreateSecurityGroup], |security_group| plan_ingress_rules(security_group, spec));
    // No traffic is accepted before the source ranges are in force.
    let ready_group = security_group.filter(|_| steps.is_empty()).map(|each| &each.id);
    steps.extend(
        spec.backends.values().flat_map(|backend| plan_targets(backend.target_group_name(name), backend, stack, nodes)),
    );
    let others = stack.load_balancers.iter().filter(|each| kept.is_none_or(|kept| kept.id != each.id));
    let delete_others = others.map(|load_balancer| Step::Delete(LOAD_BALANCER, load_balancer.id.clone()));

    let Some(kept) = kept else {
        // A working load balancer is deleted only when everything that its replacement needs exists.
        match (ready_group, addresses(spec, stack, subnet_count)) {
            (_, Err(Plan { writes, failure, .. })) => {
                steps.extend(writes);
                return Plan { failure, ..steps.into() };
            }
            (None, _) => {}
            (Some(_), Ok(_)) if !stack.load_balancers.is_empty() => steps.extend(delete_others),
            (Some(security_group), Ok(addresses)) => steps.push(Step::CreateLoadBalancer(NewLoadBalancer {
                internet_facing: spec.internet_facing,
                security_group: security_group.clone(),
                addresses,
                allocated: spec.addresses == ElasticIps::Allocate,
            })),
        }
        return steps.into();
    };
    steps.extend(delete_others);
    let Some(security_group) = ready_group else { return steps.into() };
    if kept.security_groups != [security_group.clone()] {
        steps.push(Step::SetSecurityGroups { load_balancer: kept.id.clone(), security_group: security_group.clone() });
        return steps.into();
    }
    // Traffic is not moved to a group that has no targets yet.
    let serving =
        || stack.target_groups.iter().filter(|target_group| nodes.is_empty() || !target_group.instances.is_empty());
    let target_group_for =
        |backend: &Backend| serving().find(|target_group| target_group.name == backend.target_group_name(name));
    let listener_steps =
        plan_listeners(kept, spec, |backend| target_group_for(backend).map(|target_group| &target_group.id));
    let mut publish = None;
    if listener_steps.is_empty() && spec.backends.values().all(|backend| target_group_for(backend).is_some()) {
        publish = Some(kept.hostname.clone()).filter(|hostname| published_hostname != Some(hostname));
        let in_use = |id: &String| {
            id == security_group
                || kept.addresses.contains(id)
                || kept.listeners.iter().any(|each| each.target_group == *id)
        };
        let surplus = stack.parts().filter(|(_, id)| stack.load_balancers.len() == 1 && !in_use(id));
        steps.extend(surplus.map(|(kind, id)| Step::Delete(kind, id.clone())));
    }
    steps.extend(listener_steps);
    Plan { publish, ..steps.into() }
}

/// Whether the load balancer can be kept. Its scheme and addresses cannot change after creation.
fn matches_spec(load_balancer: &LoadBalancer, spec: &LoadBalancerSpec) -> bool {
    let has_the_addresses = match &spec.addresses {
        ElasticIps::None => load_balancer.addresses.is_empty(),
        ElasticIps::Allocate => load_balancer.allocated,
        ElasticIps::Supplied(ids) => {
            !load_balancer.allocated && load_balancer.addresses == ids.iter().cloned().collect()
        }
    };
    has_the_addresses && load_balancer.internet_facing == spec.internet_facing && !load_balancer.has_failed
}

/// The addresses for a new load balancer, or the steps that must come first.
fn addresses(spec: &LoadBalancerSpec, stack: &Stack, subnet_count: usize) -> Result<Vec<String>, Plan<Step>> {
    match &spec.addresses {
        ElasticIps::None => Ok(Vec::new()),
        ElasticIps::Allocate => {
            let mut allocated = stack.addresses.clone();
            // Sorted, so that a repeated create is the same request.
            allocated.sort();
            allocated
                .get(..subnet_count)
                .map(<[_]>::to_vec)
                .ok_or_else(|| vec![Step::AllocateAddress; subnet_count - allocated.len()].into())
        }
        ElasticIps::Supplied(ids) => match ids.iter().find(|id| !stack.supplied.contains(*id)) {
            Some(id) => Err(Plan {
                failure: Some(format!("{id} does not exist, is in use, or was allocated by Sexton")),
                ..Vec::new().into()
            }),
            None => Ok(ids.clone()),
        },
    }
}

fn difference<T: Ord + Clone>(all: &BTreeSet<T>, less: &BTreeSet<T>) -> Option<Vec<T>> {
    Some(all.difference(less).cloned().collect::<Vec<_>>()).filter(|rest| !rest.is_empty())
}

fn plan_ingress_rules(
    SecurityGroup { id, ingress_rules: current }: &SecurityGroup,
    spec: &LoadBalancerSpec,
) -> Vec<Step> {
    let added = difference(&spec.ingress_rules, current)
        .map(|ingress_rules| Step::AuthorizeIngress { security_group: id.clone(), ingress_rules });
    let removed = difference(current, &spec.ingress_rules)
        .map(|ingress_rules| Step::RevokeIngress { security_group: id.clone(), ingress_rules });
    added.into_iter().chain(removed).collect()
}

fn plan_targets(name: String, backend: &Backend, stack: &Stack, nodes: &BTreeSet<String>) -> Vec<Step> {
    let Some(group) = stack.target_groups.iter().find(|target_group| target_group.name == name) else {
        return vec![Step::CreateTargetGroup { name, backend: *backend }];
    };
    let mut steps = plan_instances(group, nodes);
    steps.extend(group.has_slow_checks.then(|| Step::SpeedUpHealthChecks { target_group: group.id.clone() }));
    steps
}

pub(crate) fn plan_instances(group: &TargetGroup, nodes: &BTreeSet<String>) -> Vec<Step> {
    let TargetGroup { id, instances: registered, .. } = group;
    let added =
        difference(nodes, registered).map(|instances| Step::RegisterTargets { target_group: id.clone(), instances });
    let removed =
        difference(registered, nodes).map(|instances| Step::DeregisterTargets { target_group: id.clone(), instances });
    added.into_iter().chain(removed).collect()
}

fn plan_listeners<'a>(
    load_balancer: &LoadBalancer,
    spec: &LoadBalancerSpec,
    target_group_for: impl Fn(&Backend) -> Option<&'a String>,
) -> Vec<Step> {
    let (mut steps, mut taken) = (Vec::new(), BTreeSet::new());
    for Listener { id, port, protocol, target_group } in &load_balancer.listeners {
        let is_first = taken.insert(*port);
        match spec
            .backends
            .get(port)
            .filter(|backend| is_first && backend.protocol.name() == protocol)
            .map(&target_group_for)
        {
            None => steps.push(Step::DeleteListener { listener: id.clone() }),
            Some(Some(wanted)) if wanted != target_group => {
                steps.push(Step::ModifyListener { listener: id.clone(), target_group: wanted.clone() });
            }
            Some(_) => {}
        }
    }
    for (port, backend) in spec.backends.iter().filter(|(port, _)| !taken.contains(*port)) {
        steps.extend(target_group_for(backend).map(|target_group| {
            Step::CreateListener(NewListener {
                load_balancer: load_balancer.id.clone(),
                port: *port,
                protocol: backend.protocol,
                target_group: target_group.clone(),
            })
        }));
    }
    steps
}
