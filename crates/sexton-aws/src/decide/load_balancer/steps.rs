//! Plans the next steps for a load balancer. Every plan starts from a fresh read of the cloud, so a crash between two
//! steps loses nothing.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Backend, ElasticIps, IngressRule, LoadBalancerSpec, Protocol};
use crate::decide::resource::Kind;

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

#[derive(Clone, Debug)]
pub(crate) struct TargetGroup {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) instances: BTreeSet<String>,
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
        let target_groups = self.target_groups.iter().map(|target_group| (Kind::TargetGroup, &target_group.id));
        let security_groups = self.security_groups.iter().map(|each| (Kind::SecurityGroup, &each.id));
        target_groups.chain(security_groups).chain(self.addresses.iter().map(|id| (Kind::Address, id)))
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
    AuthorizeIngress {
        security_group: String,
        ingress_rules: Vec<IngressRule>,
    },
    RevokeIngress {
        security_group: String,
        ingress_rules: Vec<IngressRule>,
    },
    AllocateAddress,
    CreateTargetGroup {
        name: String,
        backend: Backend,
    },
    RegisterTargets {
        target_group: String,
        instances: Vec<String>,
    },
    DeregisterTargets {
        target_group: String,
        instances: Vec<String>,
    },
    CreateLoadBalancer(NewLoadBalancer),
    SetSecurityGroups {
        load_balancer: String,
        security_group: String,
    },
    CreateListener(NewListener),
    ModifyListener {
        listener: String,
        target_group: String,
    },
    DeleteListener {
        listener: String,
    },
    Delete(Kind, String),
    UpdateStatus {
        hostname: String,
    },
    /// The reconcile fails with this message until the user fixes the cause.
    Fail(String),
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

/// The next steps of a deletion. Parts are found by their tags, because the load balancer may already be gone.
pub(crate) fn plan_delete(stack: &Stack) -> Vec<Step> {
    if stack.load_balancers.is_empty() {
        return stack.parts().map(|(kind, id)| Step::Delete(kind, id.clone())).collect();
    }
    stack
        .load_balancers
        .iter()
        .map(|load_balancer| Step::Delete(Kind::LoadBalancer, load_balancer.id.clone()))
        .collect()
}

/// What one Service's stack should look like.
pub(crate) struct DesiredStack<'a> {
    /// From [`name_for`](super::name_for).
    pub(crate) name: &'a str,
    pub(crate) spec: &'a LoadBalancerSpec,
    /// The instances to register as targets.
    pub(crate) nodes: &'a BTreeSet<String>,
    /// The number of public subnets, each of which takes one address.
    pub(crate) subnet_count: usize,
    /// The hostname in the Service's status.
    pub(crate) published_hostname: Option<&'a str>,
}

/// The next steps from `stack` towards `desired`. They are independent: each is valid even if another fails.
pub(crate) fn plan_ensure(desired: DesiredStack<'_>, stack: &Stack) -> Vec<Step> {
    let DesiredStack { name, spec, nodes, subnet_count, published_hostname } = desired;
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
    let delete_others = others.map(|load_balancer| Step::Delete(Kind::LoadBalancer, load_balancer.id.clone()));

    let Some(kept) = kept else {
        // A working load balancer is deleted only when everything that its replacement needs exists.
        match (ready_group, addresses(spec, stack, subnet_count)) {
            (_, Err(more)) => steps.extend(more),
            (None, _) => {}
            (Some(_), Ok(_)) if !stack.load_balancers.is_empty() => steps.extend(delete_others),
            (Some(security_group), Ok(addresses)) => steps.push(Step::CreateLoadBalancer(NewLoadBalancer {
                internet_facing: spec.internet_facing,
                security_group: security_group.clone(),
                addresses,
                allocated: spec.addresses == ElasticIps::Allocate,
            })),
        }
        return steps;
    };
    steps.extend(delete_others);
    let Some(security_group) = ready_group else { return steps };
    if kept.security_groups != [security_group.clone()] {
        steps.push(Step::SetSecurityGroups { load_balancer: kept.id.clone(), security_group: security_group.clone() });
        return steps;
    }
    // Traffic is not moved to a group that has no targets yet.
    let serving =
        || stack.target_groups.iter().filter(|target_group| nodes.is_empty() || !target_group.instances.is_empty());
    let target_group_for =
        |backend: &Backend| serving().find(|target_group| target_group.name == backend.target_group_name(name));
    let listener_steps =
        plan_listeners(kept, spec, |backend| target_group_for(backend).map(|target_group| &target_group.id));
    if listener_steps.is_empty() && spec.backends.values().all(|backend| target_group_for(backend).is_some()) {
        if published_hostname != Some(&kept.hostname) {
            steps.push(Step::UpdateStatus { hostname: kept.hostname.clone() });
        }
        let in_use = |id: &String| {
            id == security_group
                || kept.addresses.contains(id)
                || kept.listeners.iter().any(|each| each.target_group == *id)
        };
        let surplus = stack.parts().filter(|(_, id)| stack.load_balancers.len() == 1 && !in_use(id));
        steps.extend(surplus.map(|(kind, id)| Step::Delete(kind, id.clone())));
    }
    steps.extend(listener_steps);
    steps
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
fn addresses(spec: &LoadBalancerSpec, stack: &Stack, subnet_count: usize) -> Result<Vec<String>, Vec<Step>> {
    match &spec.addresses {
        ElasticIps::None => Ok(Vec::new()),
        ElasticIps::Allocate => {
            let mut allocated = stack.addresses.clone();
            // Sorted, so that a repeated create is the same request.
            allocated.sort();
            allocated
                .get(..subnet_count)
                .map(<[_]>::to_vec)
                .ok_or_else(|| vec![Step::AllocateAddress; subnet_count - allocated.len()])
        }
        ElasticIps::Supplied(ids) => match ids.iter().find(|id| !stack.supplied.contains(*id)) {
            Some(id) => Err(vec![Step::Fail(format!("{id} does not exist, is in use, or was allocated by Sexton"))]),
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
    let Some(TargetGroup { id, instances: registered, .. }) =
        stack.target_groups.iter().find(|target_group| target_group.name == name)
    else {
        return vec![Step::CreateTargetGroup { name, backend: *backend }];
    };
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
