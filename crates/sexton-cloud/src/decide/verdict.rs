//! Which resources have leaked. Marks say who made a resource. They do not say that nobody uses it, so any sign of use
//! wins over any mark.

#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

use jiff::Timestamp;

use super::live_owners::{LiveOwners, LoadBalancerIndex, OwnerState};
use super::owner::Owner;
use super::resource::{Created, Resource, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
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

/// What a sweep has read of a cluster.
#[derive(Debug, Default)]
pub struct ClusterView {
    pub uid: String,
    pub created: Option<Timestamp>,
    pub owners: LiveOwners,
    /// The servers of its Nodes.
    pub servers: BTreeSet<String>,
    /// The internal address of each server's Node.
    pub addresses: BTreeMap<String, Ipv4Addr>,
    /// The data of the profile's ConfigMap.
    pub config: BTreeMap<String, String>,
}

#[derive(Clone, Copy)]
pub enum SweepMode<'a> {
    /// The resources of every controller.
    AllControllers { cluster: &'a ClusterView, min_age: Duration },
    /// Only the resources that Sexton created for the cluster with this UID, at any age.
    SextonOnly(&'a ClusterView),
    /// The cluster is gone, and with it every owner.
    Teardown,
}

impl<'a> SweepMode<'a> {
    pub fn cluster(self) -> Option<&'a ClusterView> {
        match self {
            Self::AllControllers { cluster, .. } | Self::SextonOnly(cluster) => Some(cluster),
            Self::Teardown => None,
        }
    }

    fn covers(self, resource: &Resource) -> bool {
        match self {
            Self::AllControllers { .. } => !resource.owners.is_empty(),
            Self::SextonOnly(cluster) => {
                resource.is_made_by_sexton && resource.cluster_uid.as_ref() == Some(&cluster.uid)
            }
            Self::Teardown => !resource.owners.is_empty() || resource.names_cluster,
        }
    }
}

/// What `--delete` does to a resource's `first_seen`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FirstSeen {
    Keep,
    /// It has leaked, but its age is unknown. It is dated, and not deleted.
    Set,
    /// Its owner is back, so the date would make a later loss of the owner look old.
    Erase,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub resource: Resource,
    pub verdict: Verdict,
    pub reason: String,
    pub age: Option<Duration>,
    /// The ids of the resources that may need it.
    pub users: Vec<String>,
    pub first_seen: FirstSeen,
}

/// Who needs whom, by position among the resources.
struct Links {
    /// As the cloud reports them.
    direct_users: Vec<Vec<usize>>,
    /// Also the load balancers with the same owner, because no cloud reports every dependency.
    users: Vec<Vec<usize>>,
    parts: Vec<Vec<usize>>,
}

impl Links {
    fn new(resources: &[Resource]) -> Self {
        let positions: BTreeMap<&str, usize> = resources.iter().map(|each| &*each.id).zip(0..).collect();
        let (mut direct_users, mut of_owner) = (vec![Vec::new(); resources.len()], BTreeMap::<_, Vec<_>>::new());
        for (user, resource) in resources.iter().enumerate() {
            resource.uses.iter().filter_map(|id| positions.get(&**id)).for_each(|part| direct_users[*part].push(user));
            let owners = resource.owners.iter().filter(|owner| !matches!(owner, Owner::Untracked { .. }));
            for owner in owners.filter(|_| resource.is_load_balancer()) {
                of_owner.entry(owner).or_default().push(user);
            }
        }
        let (mut users, mut parts) = (direct_users.clone(), vec![Vec::new(); resources.len()]);
        for (part, resource) in resources.iter().enumerate() {
            let siblings = resource.owners.iter().filter_map(|owner| of_owner.get(owner)).flatten();
            users[part].extend(siblings.filter(|_| !resource.is_load_balancer()));
            users[part].sort_unstable();
            users[part].dedup();
            users[part].iter().for_each(|user| parts[*user].push(part));
        }
        Self { direct_users, users, parts }
    }
}

/// Returns a finding for each resource that `mode` covers, in the order of deletion.
pub fn judge(resources: &[Resource], mode: SweepMode<'_>, now: Timestamp) -> Vec<Finding> {
    let (links, index) = (Links::new(resources), LoadBalancerIndex::new(resources));
    let signs = signs_of_use(resources, &links, mode.cluster());
    let judged = resources.iter().zip(signs).zip(&links.users).map(|((resource, sign), users)| {
        let users: Vec<&Resource> = users.iter().map(|user| &resources[*user]).collect();
        mode.covers(resource).then(|| judge_alone(resource, sign, &users, mode, &index, now))
    });
    let mut findings: Vec<Option<Finding>> = judged.collect();
    hold_what_survivors_use(resources, &links, mode, &mut findings);
    let mut findings: Vec<Finding> = findings.into_iter().flatten().collect();
    findings.sort_by(|a, b| (a.resource.kind, &a.resource.id).cmp(&(b.resource.kind, &b.resource.id)));
    findings
}

/// For each resource, why someone may be using it or a backend behind it, whether that backend is the cluster's or not.
fn signs_of_use(resources: &[Resource], links: &Links, cluster: Option<&ClusterView>) -> Vec<Option<String>> {
    let own_sign = |resource: &Resource| {
        let is_stranger = |server: &&String| cluster.is_none_or(|cluster| !cluster.servers.contains(*server));
        let stranger = resource.servers.iter().find(is_stranger);
        let named = cluster.and_then(|each| each.owners.binding_of(resource).or(each.owners.reference_to(resource)));
        let stranger = stranger.map(|server| format!("it serves {server}, which is no node of this cluster"));
        resource.sign_of_use.clone().or(stranger).or(named.cloned())
    };
    let mut signs: Vec<Option<String>> = resources.iter().map(own_sign).collect();
    let mut pending: Vec<usize> = (0..resources.len()).filter(|each| signs[*each].is_some()).collect();
    while let Some(part) = pending.pop() {
        for user in links.direct_users[part].iter().filter(|_| resources[part].kind.role == Role::Backend) {
            if signs[*user].is_none() {
                signs[*user] = signs[part].as_ref().map(|sign| format!("{} is in use: {sign}", resources[part]));
                pending.push(*user);
            }
        }
    }
    signs
}

/// The verdict before those on its users are known.
fn judge_alone(
    resource: &Resource,
    sign_of_use: Option<String>,
    users: &[&Resource],
    mode: SweepMode<'_>,
    index: &LoadBalancerIndex,
    now: Timestamp,
) -> Finding {
    let created = |each: &Resource| if let Created::At(time) = each.created { Some(time) } else { None };
    let since = created(resource).or(users.iter().filter_map(|user| created(user)).max()).max(resource.first_seen);
    let age_of = |time: Timestamp| Duration::try_from(now.duration_since(time)).unwrap_or_default();
    let finding = |verdict, reason: String| Finding {
        resource: resource.clone(),
        verdict,
        reason,
        age: since.map(age_of),
        users: users.iter().map(|user| user.id.clone()).collect(),
        first_seen: FirstSeen::Keep,
    };
    let state = match (mode.cluster(), &resource.owners[..]) {
        (_, []) => return finding(Verdict::Held, "it names the cluster, but has no controller's marks".into()),
        (Some(cluster), _) => cluster.owners.state_of(resource, index),
        (None, [Owner::Server { exists: true, .. }]) => OwnerState::Present("its server exists".into()),
        (None, _) => OwnerState::Gone("its cluster is gone".into()),
    };
    let why_gone = match state {
        OwnerState::Present(reason) => {
            let is_dated = resource.first_seen.is_some() && matches!(mode, SweepMode::AllControllers { .. });
            let first_seen = if is_dated { FirstSeen::Erase } else { FirstSeen::Keep };
            return Finding { first_seen, ..finding(Verdict::Live, reason) };
        }
        OwnerState::Unknown => return finding(Verdict::Held, "a sweep cannot tell whether its owner is gone".into()),
        OwnerState::Gone(reason) => reason,
    };
    let is_namesakes = mode.cluster().zip(resource.cluster_uid.as_ref()).is_some_and(|(here, uid)| here.uid != *uid);
    let namesake = is_namesakes.then(|| "another cluster of this name made it".into());
    if let Some(reason) = namesake.or(sign_of_use).or_else(|| resource.hold.clone()) {
        return finding(Verdict::Held, reason);
    }
    let SweepMode::AllControllers { cluster, min_age } = mode else { return finding(Verdict::Leaked, why_gone) };
    match since.map(age_of) {
        Some(age) if age < min_age => finding(Verdict::Held, format!("{why_gone}, but it is younger than --min-age")),
        // A cluster that is being restored has old resources whose owners are yet to come.
        Some(_) if cluster.created.is_some_and(|created| age_of(created) < min_age) => {
            finding(Verdict::Held, format!("{why_gone}, but the cluster is younger than --min-age"))
        }
        None if !min_age.is_zero() && resource.created == Created::Unknown => Finding {
            first_seen: FirstSeen::Set,
            ..finding(Verdict::Leaked, format!("{why_gone}; its age will count from the first --delete"))
        },
        _ => finding(Verdict::Leaked, why_gone),
    }
}

/// A resource without a finding is someone else's, and stays.
fn hold_what_survivors_use(
    resources: &[Resource],
    links: &Links,
    mode: SweepMode<'_>,
    findings: &mut [Option<Finding>],
) {
    let verdict = |finding: &Option<Finding>| finding.as_ref().map(|finding| finding.verdict);
    let mut survivors: Vec<usize> =
        (0..resources.len()).filter(|each| verdict(&findings[*each]) != Some(Verdict::Leaked)).collect();
    while let Some(user) = survivors.pop() {
        let is_live_balancer =
            resources[user].is_load_balancer() && matches!(verdict(&findings[user]), None | Some(Verdict::Live));
        for part in &links.parts[user] {
            let Some(finding) = &mut findings[*part] else { continue };
            if finding.verdict == Verdict::Leaked {
                (finding.verdict, finding.first_seen) = (Verdict::Held, FirstSeen::Keep);
                finding.reason = format!("{} uses it, and stays", resources[user]);
                survivors.push(*part);
            }
            if is_live_balancer && mode.cluster().is_some() && finding.resource.owners == [Owner::LoadBalancers] {
                (finding.verdict, finding.reason) = (Verdict::Live, format!("{} uses it", resources[user]));
                if finding.resource.first_seen.is_some() {
                    finding.first_seen = FirstSeen::Erase;
                }
            }
        }
    }
}
