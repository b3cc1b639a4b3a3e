//! Plans the next steps for a load balancer.

use std::collections::BTreeSet;

use serde_json::Value;
use sexton_cloud::decide::service::{Desired, Plan, ServiceRequest};

use super::parts::{Parts, zone_of};
use super::{Part, PassthroughPlanner, Stack};
use crate::api::Item;
use crate::link::Link;
use crate::profile::{ADDRESS, BACKEND_SERVICE, ENDPOINT_GROUP, FIREWALL, FORWARDING_RULE, kind_of};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Insert(Item),
    Patch(Item),
    Attach { group: Link, servers: Vec<String> },
    Detach { group: Link, servers: Vec<String> },
    Delete(Item),
}

impl Stack {
    fn find(&self, link: &Link) -> Option<&Item> {
        self.parts.iter().map(|part| &part.item).find(|item| item.link == *link)
    }

    /// Leaves out an address that someone has given to a resource of their own. It is theirs to use.
    fn own_parts(&self) -> impl Iterator<Item = &Part> + Clone {
        let is_ours = |user: &str| Link::parse(user).is_some_and(|user| self.find(&user).is_some());
        self.parts.iter().filter(move |part| part.kind() != ADDRESS || part.item.texts("/users").all(is_ours))
    }
}

/// Whether `actual` has all that `wanted` says. GCE adds fields of its own, lengthens links and leaves out empty lists.
fn fits(wanted: &Value, actual: &Value) -> bool {
    match (wanted, actual) {
        (Value::Object(fields), _) => fields.iter().all(|(name, value)| fits(value, &actual[name])),
        (Value::Array(wanted), Value::Array(actual)) => {
            wanted.len() == actual.len() && wanted.iter().all(|one| actual.iter().any(|other| fits(one, other)))
        }
        (Value::Array(wanted), Value::Null) => wanted.is_empty(),
        (Value::Bool(false), Value::Null) => true,
        (Value::String(wanted), Value::String(actual)) => {
            wanted == actual || Link::parse(actual).is_some_and(|link| link.as_str() == wanted)
        }
        _ => wanted == actual,
    }
}

/// Deletes those of the earliest kind. Each kind needs only later ones, and the firewalls guard until the end.
fn delete_first<'a>(parts: impl Iterator<Item = &'a Part> + Clone) -> Vec<Step> {
    let first = parts.clone().map(Part::kind).min();
    parts.filter(|part| Some(part.kind()) == first).map(|part| Step::Delete(part.item.clone())).collect()
}

pub(super) fn plan_delete(stack: &Stack) -> Plan<Step> {
    Plan { is_pending: stack.is_busy, ..delete_first(stack.own_parts()).into() }
}

fn follow_targets(group: &Part, targets: &BTreeSet<String>) -> impl Iterator<Item = Step> + use<> {
    let link = &group.item.link;
    let wanted: BTreeSet<String> =
        targets.iter().filter(|server| zone_of(server) == link.location()).cloned().collect();
    let [new, old] = [&wanted - &group.servers, &group.servers - &wanted].map(Vec::from_iter);
    let attach = (!new.is_empty()).then(|| Step::Attach { group: link.clone(), servers: new });
    attach.into_iter().chain((!old.is_empty()).then(|| Step::Detach { group: link.clone(), servers: old }))
}

/// `None` if the zones have changed.
pub(super) fn retarget(stack: &mut Stack, targets: &BTreeSet<String>) -> Option<Vec<Step>> {
    let groups: Vec<&mut Part> = stack.parts.iter_mut().filter(|part| part.kind() == ENDPOINT_GROUP).collect();
    let zones = BTreeSet::from_iter(groups.iter().map(|group| group.item.link.location()));
    if zones != targets.iter().map(|server| zone_of(server)).collect() {
        return None;
    }
    let mut steps = Vec::new();
    for group in groups {
        steps.extend(follow_targets(group, targets));
        group.servers =
            targets.iter().filter(|server| zone_of(server) == group.item.link.location()).cloned().collect();
    }
    Some(steps)
}

/// The write that makes this resource what it should be, if it needs one.
fn ensure(stack: &Stack, wanted: &Item) -> Option<Step> {
    let Some(actual) = stack.find(&wanted.link) else { return Some(Step::Insert(wanted.clone())) };
    let is_stale =
        [BACKEND_SERVICE, FIREWALL].contains(&kind_of(&wanted.link)) && !fits(&wanted.fields, &actual.fields);
    is_stale.then(|| {
        let mut patch = wanted.clone();
        if let Some(fingerprint) = actual.fields.get("fingerprint") {
            patch.fields["fingerprint"] = fingerprint.clone();
        }
        Step::Patch(patch)
    })
}

pub(super) fn plan_ensure(
    planner: &PassthroughPlanner,
    desired: &Desired<'_, ServiceRequest>,
    stack: &Stack,
) -> Plan<Step> {
    if stack.is_busy {
        return Plan { is_pending: true, ..Vec::new().into() };
    }
    let parts = Parts { planner, desired };
    let (address, service, rules) = (parts.address(), parts.backend_service(), parts.forwarding_rules());
    let ip = stack.find(&address.link).map(|address| address.text("address")).filter(|ip| !ip.is_empty());
    let (groups, health_check, firewalls) =
        (parts.endpoint_groups(), parts.health_check(), parts.firewalls(ip.unwrap_or_default()));
    let all = [&address, &service, &health_check].into_iter().chain(&groups).chain(&firewalls).chain(&rules);
    let wanted: BTreeSet<&Link> = all.map(|item| &item.link).collect();
    let surplus = stack.own_parts().filter(|part| !wanted.contains(&part.item.link));

    // An old rule would clash with the new one, or keep an address open that the firewalls no longer guard.
    let in_the_way =
        delete_first(surplus.clone().filter(|part| [FORWARDING_RULE, BACKEND_SERVICE].contains(&part.kind())));
    if !in_the_way.is_empty() {
        return in_the_way.into();
    }
    let mut writes = Vec::from_iter(firewalls.iter().filter(|_| ip.is_some()).filter_map(|each| ensure(stack, each)));
    writes.extend(ensure(stack, &address));
    let missing = Vec::from_iter(groups.iter().chain([&health_check]).filter_map(|each| ensure(stack, each)));
    writes.extend(if missing.is_empty() { Vec::from_iter(ensure(stack, &service)) } else { missing });
    // Nothing is opened before the source ranges are in force.
    if writes.is_empty() && ip.is_some() {
        writes.extend(rules.iter().filter_map(|rule| ensure(stack, rule)));
    }
    let is_serving = writes.is_empty() && ip.is_some();
    let kept_groups =
        stack.parts.iter().filter(|part| part.kind() == ENDPOINT_GROUP && wanted.contains(&part.item.link));
    writes.extend(kept_groups.flat_map(|group| follow_targets(group, desired.targets)));
    if is_serving {
        writes.extend(surplus.map(|part| Step::Delete(part.item.clone())));
    }
    Plan {
        publish: ip.filter(|ip| is_serving && desired.published != Some(ip)).map(Into::into),
        is_pending: !is_serving && writes.is_empty(),
        ..writes.into()
    }
}
