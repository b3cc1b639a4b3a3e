//! The steps that can be taken now. Each list is decided on a fresh look, so a crash between any two loses nothing.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Addresses, Backend, Opening, Protocol, Wish};
use crate::decide::resource::Kind;

#[derive(Clone, Debug, Default)]
pub(crate) struct Balancer {
    pub(crate) id: String,
    pub(crate) hostname: String,
    pub(crate) created: Option<Timestamp>,
    pub(crate) public: bool,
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
    pub(crate) group: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) instances: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct SecurityGroup {
    pub(crate) id: String,
    pub(crate) openings: BTreeSet<Opening>,
}

/// All that carries one Service's tags.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stack {
    pub(crate) balancers: Vec<Balancer>,
    pub(crate) groups: Vec<Group>,
    pub(crate) security_groups: Vec<SecurityGroup>,
    pub(crate) addresses: Vec<String>,
    /// Those of the user's addresses that this balancer can have.
    pub(crate) supplied: BTreeSet<String>,
}

impl Stack {
    pub(crate) fn ids(&self) -> impl Iterator<Item = &String> {
        let listeners = self.balancers.iter().flat_map(|balancer| &balancer.listeners).map(|listener| &listener.id);
        self.balancers.iter().map(|balancer| &balancer.id).chain(listeners).chain(self.parts().map(|(_, id)| id))
    }

    fn parts(&self) -> impl Iterator<Item = (Kind, &String)> {
        let groups = self.groups.iter().map(|group| (Kind::TargetGroup, &group.id));
        let security_groups = self.security_groups.iter().map(|group| (Kind::SecurityGroup, &group.id));
        groups.chain(security_groups).chain(self.addresses.iter().map(|id| (Kind::Address, id)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    CreateSecurityGroup,
    Open {
        security_group: String,
        openings: Vec<Opening>,
    },
    Close {
        security_group: String,
        openings: Vec<Opening>,
    },
    AllocateAddress,
    CreateGroup {
        name: String,
        backend: Backend,
    },
    Register {
        group: String,
        instances: Vec<String>,
    },
    Deregister {
        group: String,
        instances: Vec<String>,
    },
    CreateBalancer {
        public: bool,
        security_group: String,
        addresses: Vec<String>,
        allocated: bool,
    },
    Guard {
        balancer: String,
        security_group: String,
    },
    CreateListener {
        balancer: String,
        port: i32,
        protocol: Protocol,
        group: String,
    },
    Forward {
        listener: String,
        group: String,
    },
    DeleteListener {
        listener: String,
    },
    Delete(Kind, String),
    Announce {
        hostname: String,
    },
    /// Nothing can be done about this until the user acts.
    Complain(String),
}

impl Step {
    pub(crate) fn creates(&self) -> bool {
        matches!(
            self,
            Self::CreateSecurityGroup
                | Self::AllocateAddress
                | Self::CreateGroup { .. }
                | Self::CreateBalancer { .. }
                | Self::CreateListener { .. }
        )
    }
}

/// The steps towards nothing. Parts are found by their tags, and not through the balancer, which may be gone.
pub(crate) fn dismantle(stack: &Stack) -> Vec<Step> {
    if stack.balancers.is_empty() {
        return stack.parts().map(|(kind, id)| Step::Delete(kind, id.clone())).collect();
    }
    stack.balancers.iter().map(|balancer| Step::Delete(Kind::Balancer, balancer.id.clone())).collect()
}

/// The steps towards `wish`. None of them needs another in the list to have worked.
pub(crate) fn build(
    name: &str,
    wish: &Wish,
    stack: &Stack,
    nodes: &BTreeSet<String>,
    subnets: usize,
    announced: Option<&str>,
) -> Vec<Step> {
    // A create that got no reply may have been made twice. The one that clients know of stays.
    let fitting = stack.balancers.iter().filter(|balancer| fits(balancer, wish));
    let keeper = fitting.min_by_key(|each| (Some(&*each.hostname) != announced, each.created, &each.id));
    let is_spare = |group: &SecurityGroup| keeper.is_none_or(|keeper| !keeper.security_groups.contains(&group.id));
    let guard = stack.security_groups.iter().min_by_key(|group| (is_spare(group), &group.id));

    let mut steps = guard.map_or(vec![Step::CreateSecurityGroup], |guard| rules(guard, wish));
    // No client is let in before the source ranges are in force.
    let guard = guard.filter(|_| steps.is_empty()).map(|guard| &guard.id);
    steps.extend(wish.routes.values().flat_map(|backend| targets(backend.group_name(name), backend, stack, nodes)));
    let others = stack.balancers.iter().filter(|each| keeper.is_none_or(|keeper| keeper.id != each.id));
    let clear_the_way = others.map(|balancer| Step::Delete(Kind::Balancer, balancer.id.clone()));

    let Some(keeper) = keeper else {
        // A balancer that works is replaced only once its successor has all that it needs.
        match (guard, addresses(wish, stack, subnets)) {
            (_, Err(more)) => steps.extend(more),
            (None, _) => {}
            (Some(_), Ok(_)) if !stack.balancers.is_empty() => steps.extend(clear_the_way),
            (Some(guard), Ok(addresses)) => steps.push(Step::CreateBalancer {
                public: wish.public,
                security_group: guard.clone(),
                addresses,
                allocated: wish.addresses == Addresses::Allocate,
            }),
        }
        return steps;
    };
    steps.extend(clear_the_way);
    let Some(guard) = guard else { return steps };
    if keeper.security_groups != [guard.clone()] {
        steps.push(Step::Guard { balancer: keeper.id.clone(), security_group: guard.clone() });
        return steps;
    }
    // Traffic is not moved to a group that has no targets yet.
    let serving = || stack.groups.iter().filter(|group| nodes.is_empty() || !group.instances.is_empty());
    let group_of = |backend: &Backend| serving().find(|group| group.name == backend.group_name(name));
    let wiring = listeners(keeper, wish, |backend| group_of(backend).map(|group| &group.id));
    if wiring.is_empty() && wish.routes.values().all(|backend| group_of(backend).is_some()) {
        if announced != Some(&keeper.hostname) {
            steps.push(Step::Announce { hostname: keeper.hostname.clone() });
        }
        let in_use = |id: &String| {
            id == guard || keeper.addresses.contains(id) || keeper.listeners.iter().any(|each| each.group == *id)
        };
        let surplus = stack.parts().filter(|(_, id)| stack.balancers.len() == 1 && !in_use(id));
        steps.extend(surplus.map(|(kind, id)| Step::Delete(kind, id.clone())));
    }
    steps.extend(wiring);
    steps
}

/// A balancer's scheme and addresses are fixed when it is made.
fn fits(balancer: &Balancer, wish: &Wish) -> bool {
    let has_the_addresses = match &wish.addresses {
        Addresses::None => balancer.addresses.is_empty(),
        Addresses::Allocate => balancer.allocated,
        Addresses::Supplied(ids) => !balancer.allocated && balancer.addresses == ids.iter().cloned().collect(),
    };
    has_the_addresses && balancer.public == wish.public && !balancer.has_failed
}

/// The addresses for a new balancer, or the steps that lead to them.
fn addresses(wish: &Wish, stack: &Stack, subnets: usize) -> Result<Vec<String>, Vec<Step>> {
    match &wish.addresses {
        Addresses::None => Ok(Vec::new()),
        Addresses::Allocate => {
            let mut ours = stack.addresses.clone();
            // Sorted, so that a repeated create is the same request.
            ours.sort();
            ours.get(..subnets).map(<[_]>::to_vec).ok_or_else(|| vec![Step::AllocateAddress; subnets - ours.len()])
        }
        Addresses::Supplied(ids) => match ids.iter().find(|id| !stack.supplied.contains(*id)) {
            Some(id) => {
                Err(vec![Step::Complain(format!("{id} does not exist, is in use, or was allocated by Sexton"))])
            }
            None => Ok(ids.clone()),
        },
    }
}

fn difference<T: Ord + Clone>(all: &BTreeSet<T>, less: &BTreeSet<T>) -> Option<Vec<T>> {
    Some(all.difference(less).cloned().collect::<Vec<_>>()).filter(|rest| !rest.is_empty())
}

fn rules(SecurityGroup { id, openings: open }: &SecurityGroup, wish: &Wish) -> Vec<Step> {
    let opened = difference(&wish.openings, open).map(|openings| Step::Open { security_group: id.clone(), openings });
    let closed = difference(open, &wish.openings).map(|openings| Step::Close { security_group: id.clone(), openings });
    opened.into_iter().chain(closed).collect()
}

fn targets(name: String, backend: &Backend, stack: &Stack, nodes: &BTreeSet<String>) -> Vec<Step> {
    let Some(Group { id, instances: held, .. }) = stack.groups.iter().find(|group| group.name == name) else {
        return vec![Step::CreateGroup { name, backend: *backend }];
    };
    let added = difference(nodes, held).map(|instances| Step::Register { group: id.clone(), instances });
    let removed = difference(held, nodes).map(|instances| Step::Deregister { group: id.clone(), instances });
    added.into_iter().chain(removed).collect()
}

fn listeners<'a>(balancer: &Balancer, wish: &Wish, group_of: impl Fn(&Backend) -> Option<&'a String>) -> Vec<Step> {
    let (mut steps, mut taken) = (Vec::new(), BTreeSet::new());
    for Listener { id, port, protocol, group } in &balancer.listeners {
        let is_first = taken.insert(*port);
        match wish.routes.get(port).filter(|backend| is_first && backend.protocol.name() == protocol).map(&group_of) {
            None => steps.push(Step::DeleteListener { listener: id.clone() }),
            Some(Some(wanted)) if wanted != group => {
                steps.push(Step::Forward { listener: id.clone(), group: wanted.clone() });
            }
            Some(_) => {}
        }
    }
    for (port, backend) in wish.routes.iter().filter(|(port, _)| !taken.contains(*port)) {
        steps.extend(group_of(backend).map(|group| Step::CreateListener {
            balancer: balancer.id.clone(),
            port: *port,
            protocol: backend.protocol,
            group: group.clone(),
        }));
    }
    steps
}
