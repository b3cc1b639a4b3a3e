//! Which resources have leaked.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::owner::{LiveOwners, Owner, OwnerState};
use super::resource::{Kind, Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Live,
    /// A rule protects it.
    Held,
    Leaked,
    Deleted,
    Failed,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Live => "live",
            Self::Held => "held",
            Self::Leaked => "leaked",
            Self::Deleted => "deleted",
            Self::Failed => "failed",
        })
    }
}

/// The instances and VPCs of a cluster's nodes. They tell the cluster from another with the same name.
#[derive(Debug, Default)]
pub(crate) struct NodePlacement {
    pub(crate) instances: BTreeSet<String>,
    pub(crate) vpc_ids: BTreeSet<String>,
}

pub(crate) enum SweepMode<'a> {
    /// The resources of every controller.
    AllControllers { owners: &'a LiveOwners, cluster_uid: &'a str, placement: &'a NodePlacement, min_age: Duration },
    /// Only the resources that Sexton created for the cluster with this UID, at any age.
    SextonOnly { owners: &'a LiveOwners, cluster_uid: &'a str },
    /// The cluster is gone, and with it every owner.
    Teardown,
}

#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub(crate) resource: Resource,
    pub(crate) verdict: Verdict,
    pub(crate) reason: String,
    pub(crate) age: Option<Duration>,
    /// The ids of the load balancers that depend on it.
    pub(crate) users: Vec<String>,
    /// Whether it is held only because its age is unknown.
    pub(crate) needs_first_seen: bool,
}

/// Returns a finding for each resource that `mode` covers, in the order of deletion.
pub(crate) fn judge(resources: &[Resource], mode: &SweepMode<'_>, now: Timestamp) -> Vec<Finding> {
    let verdict_on = |load_balancer: &Resource| {
        let parts = resources.iter().filter(|part| load_balancer.depends_on(part));
        judge_one(load_balancer, parts.collect(), &[], mode, now)
    };
    let (load_balancers, parts): (Vec<_>, Vec<_>) = resources.iter().partition(|each| each.kind.is_load_balancer());
    let load_balancers: Vec<_> = load_balancers.into_iter().map(|each| (each, verdict_on(each))).collect();
    let on_parts = parts.into_iter().filter(|part| part.owner.is_some()).filter_map(|part| {
        let users = load_balancers.iter().filter(|(load_balancer, _)| load_balancer.depends_on(part));
        let users: Vec<_> = users
            .map(|(load_balancer, found)| User { load_balancer, verdict: found.as_ref().map(|each| each.verdict) })
            .collect();
        judge_one(part, Vec::new(), &users, mode, now)
    });
    let mut findings: Vec<Finding> = on_parts.collect();
    findings.extend(load_balancers.into_iter().filter_map(|(_, found)| found));
    findings.sort_by(|a, b| (a.resource.kind, &a.resource.id).cmp(&(b.resource.kind, &b.resource.id)));
    findings
}

/// A load balancer that depends on the resource being judged.
struct User<'a> {
    load_balancer: &'a Resource,
    /// `None` if it is not this cluster's.
    verdict: Option<Verdict>,
}

fn judge_one(
    resource: &Resource,
    parts: Vec<&Resource>,
    users: &[User<'_>],
    mode: &SweepMode<'_>,
    now: Timestamp,
) -> Option<Finding> {
    let owner = resource.owner.as_ref()?;
    if matches!(mode, SweepMode::SextonOnly { cluster_uid, .. } if resource.cluster_uid.as_deref() != Some(cluster_uid))
    {
        return None;
    }
    let created =
        resource.created.or(users.iter().filter_map(|user| user.load_balancer.created).max()).or(resource.first_seen);
    let age = created.map(|created| Duration::try_from(now.duration_since(created)).unwrap_or_default());
    let finding = |verdict, reason: String| Finding {
        resource: resource.clone(),
        verdict,
        reason,
        age,
        users: users.iter().map(|user| user.load_balancer.id.clone()).collect(),
        needs_first_seen: false,
    };
    let why_gone = match owner_state(resource, owner, users, mode) {
        Some(OwnerState::Present(reason)) => return Some(finding(Verdict::Live, reason)),
        Some(OwnerState::Gone(reason)) => reason,
        None => return Some(finding(Verdict::Held, "a sweep cannot tell whether its owner is gone".into())),
    };
    let remaining_user = users.iter().find(|user| user.verdict != Some(Verdict::Leaked));
    let in_use =
        || remaining_user.map(|user| format!("the load balancer {} uses it, and stays", user.load_balancer.id));
    if let Some(reason) = other_cluster_reason(resource, &parts, mode).or_else(|| resource.hold.clone()).or_else(in_use)
    {
        return Some(finding(Verdict::Held, reason));
    }
    Some(match (mode, age) {
        (SweepMode::AllControllers { min_age, .. }, Some(age)) if age < *min_age => {
            finding(Verdict::Held, format!("{why_gone}, but it is younger than --min-age"))
        }
        (SweepMode::AllControllers { min_age, .. }, None) if !min_age.is_zero() => Finding {
            needs_first_seen: true,
            ..finding(Verdict::Held, format!("{why_gone}, but its age is unknown until --delete has first seen it"))
        },
        _ => finding(Verdict::Leaked, why_gone),
    })
}

fn owner_state(resource: &Resource, owner: &Owner, users: &[User<'_>], mode: &SweepMode<'_>) -> Option<OwnerState> {
    let (SweepMode::AllControllers { owners, .. } | SweepMode::SextonOnly { owners, .. }) = mode else {
        return Some(OwnerState::Gone("its cluster is gone".into()));
    };
    if *owner != Owner::LoadBalancers {
        return owners.owner_state(owner, &resource.id);
    }
    Some(match users.iter().find(|user| matches!(user.verdict, None | Some(Verdict::Live))) {
        Some(user) => OwnerState::Present(format!("the load balancer {} uses it", user.load_balancer.id)),
        None => OwnerState::Gone("no live load balancer uses it".into()),
    })
}

/// The reason to think that the resource belongs to another cluster with the same name, if there is one.
fn other_cluster_reason(resource: &Resource, parts: &[&Resource], mode: &SweepMode<'_>) -> Option<String> {
    let SweepMode::AllControllers { cluster_uid, placement, .. } = mode else { return None };
    let has_only_foreign_targets = |each: &Resource| {
        !each.instances.is_empty() && !each.instances.iter().any(|instance| placement.instances.contains(instance))
    };
    let is_in_vpc = !matches!(resource.kind, Kind::Address | Kind::Volume);
    let reason = if resource.cluster_uid.as_ref().is_some_and(|uid| uid != cluster_uid) {
        "another cluster of this name made it"
    } else if is_in_vpc && !resource.vpc_id.as_ref().is_some_and(|vpc_id| placement.vpc_ids.contains(vpc_id)) {
        "it is outside the networks of this cluster's nodes"
    } else if has_only_foreign_targets(resource) || parts.iter().any(|part| has_only_foreign_targets(part)) {
        "its targets are running instances that are not nodes of this cluster"
    } else {
        return None;
    };
    Some(reason.into())
}
