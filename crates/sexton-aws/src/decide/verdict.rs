//! Which resources have leaked.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::owner::{Census, Owner, Standing};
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

impl Serialize for Verdict {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Where a cluster's nodes are, which tells it from another of the same name.
#[derive(Debug, Default)]
pub(crate) struct Footprint {
    pub(crate) instances: BTreeSet<String>,
    pub(crate) networks: BTreeSet<String>,
}

pub(crate) enum Rules<'a> {
    /// Every maker's resources.
    Sweep { census: &'a Census, cluster_uid: &'a str, footprint: &'a Footprint, min_age: Duration },
    /// Only what Sexton made for this very cluster, whatever its age.
    Own { census: &'a Census, cluster_uid: &'a str },
    /// Every owner is gone.
    Teardown,
}

#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub(crate) resource: Resource,
    pub(crate) verdict: Verdict,
    pub(crate) reason: String,
    pub(crate) age: Option<Duration>,
    /// The ids of the balancers that need it.
    pub(crate) users: Vec<String>,
    /// Whether it is held only because nothing tells its age.
    pub(crate) is_undated: bool,
}

/// One finding for each resource that the rules cover, in the order of deletion.
pub(crate) fn judge(resources: &[Resource], rules: &Rules<'_>, now: Timestamp) -> Vec<Finding> {
    let verdict_on = |balancer: &Resource| {
        let parts = resources.iter().filter(|part| balancer.needs(part));
        find(balancer, parts.collect(), &[], rules, now)
    };
    let (balancers, parts): (Vec<_>, Vec<_>) = resources.iter().partition(|each| each.kind.is_balancer());
    let balancers: Vec<_> = balancers.into_iter().map(|each| (each, verdict_on(each))).collect();
    let on_parts = parts.into_iter().filter(|part| part.owner.is_some()).filter_map(|part| {
        let users = balancers.iter().filter(|(balancer, _)| balancer.needs(part));
        let users: Vec<_> =
            users.map(|(balancer, found)| (*balancer, found.as_ref().map(|each| each.verdict))).collect();
        find(part, Vec::new(), &users, rules, now)
    });
    let mut findings: Vec<Finding> = on_parts.collect();
    findings.extend(balancers.into_iter().filter_map(|(_, found)| found));
    findings.sort_by(|a, b| (a.resource.kind, &a.resource.id).cmp(&(b.resource.kind, &b.resource.id)));
    findings
}

/// A balancer and its verdict, if it is this cluster's.
type User<'a> = (&'a Resource, Option<Verdict>);

fn find(
    resource: &Resource,
    parts: Vec<&Resource>,
    users: &[User<'_>],
    rules: &Rules<'_>,
    now: Timestamp,
) -> Option<Finding> {
    let owner = resource.owner.as_ref()?;
    if matches!(rules, Rules::Own { cluster_uid, .. } if resource.cluster_uid.as_deref() != Some(cluster_uid)) {
        return None;
    }
    let born = resource.created.or(users.iter().filter_map(|(user, _)| user.created).max()).or(resource.first_seen);
    let age = born.map(|born| Duration::try_from(now.duration_since(born)).unwrap_or_default());
    let finding = |verdict, reason: String| Finding {
        resource: resource.clone(),
        verdict,
        reason,
        age,
        users: users.iter().map(|(user, _)| user.id.clone()).collect(),
        is_undated: false,
    };
    let why_gone = match standing(resource, owner, users, rules) {
        Some(Standing::Present(reason)) => return Some(finding(Verdict::Live, reason)),
        Some(Standing::Gone(reason)) => reason,
        None => return Some(finding(Verdict::Held, "a sweep cannot tell whether its owner is gone".into())),
    };
    let survivor = users.iter().find(|(_, verdict)| *verdict != Some(Verdict::Leaked));
    let in_use = || survivor.map(|(user, _)| format!("the load balancer {} uses it, and stays", user.id));
    if let Some(reason) = namesake(resource, &parts, rules).or_else(|| resource.hold.clone()).or_else(in_use) {
        return Some(finding(Verdict::Held, reason));
    }
    Some(match (rules, age) {
        (Rules::Sweep { min_age, .. }, Some(age)) if age < *min_age => {
            finding(Verdict::Held, format!("{why_gone}, but it is younger than --min-age"))
        }
        (Rules::Sweep { min_age, .. }, None) if !min_age.is_zero() => Finding {
            is_undated: true,
            ..finding(Verdict::Held, format!("{why_gone}, but its age is unknown until --delete has first seen it"))
        },
        _ => finding(Verdict::Leaked, why_gone),
    })
}

fn standing(resource: &Resource, owner: &Owner, users: &[User<'_>], rules: &Rules<'_>) -> Option<Standing> {
    let (Rules::Sweep { census, .. } | Rules::Own { census, .. }) = rules else {
        return Some(Standing::Gone("its cluster is gone".into()));
    };
    if *owner != Owner::Balancers {
        return census.standing(owner, &resource.id);
    }
    Some(match users.iter().find(|(_, verdict)| matches!(verdict, None | Some(Verdict::Live))) {
        Some((user, _)) => Standing::Present(format!("the load balancer {} uses it", user.id)),
        None => Standing::Gone("no live load balancer uses it".into()),
    })
}

/// Why it may belong to another cluster of the same name.
fn namesake(resource: &Resource, parts: &[&Resource], rules: &Rules<'_>) -> Option<String> {
    let Rules::Sweep { cluster_uid, footprint, .. } = rules else { return None };
    let serves_strangers = |each: &Resource| {
        !each.instances.is_empty() && !each.instances.iter().any(|instance| footprint.instances.contains(instance))
    };
    let has_network = !matches!(resource.kind, Kind::Address | Kind::Volume);
    let reason = if resource.cluster_uid.as_ref().is_some_and(|uid| uid != cluster_uid) {
        "another cluster of this name made it"
    } else if has_network && !resource.network.as_ref().is_some_and(|network| footprint.networks.contains(network)) {
        "it is outside the networks of this cluster's nodes"
    } else if serves_strangers(resource) || parts.iter().any(|part| serves_strangers(part)) {
        "its targets are running instances that are not nodes of this cluster"
    } else {
        return None;
    };
    Some(reason.into())
}
