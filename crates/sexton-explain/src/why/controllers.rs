//! Whether the controller that has to act still exists and runs, as far as Leases and workloads show.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use sexton_core::Name;
use sexton_core::explain::Item;

use super::admission::Actor;
use super::known_finalizers::KnownFinalizer;
use super::search::Search;
use super::workloads::{Workload, Workloads};
use super::{Cause, CauseKind};
use crate::json::{self, text, time};
use crate::kinds::{LEASES, is_built_in};
use crate::pattern;
use crate::reader::Lookup;
use crate::report::age;

/// A Lease that has run out still counts as held for this long, since clocks differ and leaders hand over.
const LEASE_MARGIN: Duration = Duration::from_secs(60);

const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// Those who run the garbage collector and its like hold Leases of these names.
const LIFECYCLE_LEASES: [&str; 5] =
    [CONTROLLER_MANAGER, "sexton", "*-sexton", "*sexton-garbage-collector", "*sexton-namespace"];

/// Words in domains and in field managers' names that tell no controller from another.
const COMMON_WORDS: [&str; 24] = [
    "app",
    "apps",
    "cloud",
    "co",
    "com",
    "controller",
    "controller-manager",
    "csi",
    "dev",
    "example",
    "finalizer",
    "finalizers",
    "io",
    "k8s",
    "kubernetes",
    "main",
    "manager",
    "net",
    "operator",
    "org",
    "server",
    "sh",
    "storage",
    "x-k8s",
];

const CONTROLLER_WORDS: [&str; 3] = ["controller", "manager", "operator"];

/// An operator's other Deployments, which run while its controller does not.
const SIDE_PARTS: [&str; 3] = ["webhook", "cainjector", "metrics"];

pub(super) type ControllerIndex = BTreeMap<Controller, Option<Cause>>;

/// How to recognise a controller.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Controller {
    /// For messages.
    pub(super) name: String,
    leases: Vec<String>,
    /// Patterns for its workload's name or image.
    workloads: Vec<String>,
    /// The field manager that added the finalizer, which is its program's name unless it chose another.
    manager: Option<String>,
    /// Words of the finalizer's domain and the object's group, for a guess.
    hints: Vec<String>,
    /// Words of the CSI driver's name. Every driver runs the same sidecars.
    driver: Vec<String>,
    may_be_hidden: bool,
    /// The object's, since some operators run once in each namespace.
    namespace: Name,
}

/// How well a workload fits, with the best last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Guess,
    Contains,
    Exact,
}

impl Controller {
    pub(super) fn of_finalizer(
        finalizer: &str,
        known: Option<&KnownFinalizer>,
        author: Option<&str>,
        item: &Item,
        json: &Value,
    ) -> Self {
        let author = author.filter(|name| !COMMON_WORDS.contains(name));
        let (manager, namespace) = (author.map(str::to_lowercase), item.object.namespace.clone());
        let Some(known) = known else {
            let group = if is_built_in(&item.resource.group) { "" } else { &item.resource.group };
            let domain = finalizer.split('/').next().unwrap_or_default();
            let is_built_in = author == Some(CONTROLLER_MANAGER);
            return Self {
                name: author.unwrap_or("its controller").into(),
                leases: Vec::from_iter(is_built_in.then(|| CONTROLLER_MANAGER.into())),
                hints: telling_words(domain).chain(telling_words(group)).collect(),
                may_be_hidden: is_built_in,
                manager,
                namespace,
                ..Self::default()
            };
        };
        let drivers = [&json["spec"]["csi"]["driver"], &json["spec"]["attacher"], &json["spec"]["driver"]];
        let provisioner = &json["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"];
        let driver = drivers.into_iter().chain([provisioner]).find_map(Value::as_str).unwrap_or_default();
        let group = item.resource.group.split('.').next().unwrap_or_default();
        let in_lease_name = driver.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
        let fill = |patterns: &[String]| {
            patterns.iter().map(|each| each.replace("{group}", group).replace("{driver}", &in_lease_name)).collect()
        };
        Self {
            name: known.controller.clone(),
            leases: fill(&known.leases),
            workloads: fill(&known.workloads),
            driver: telling_words(driver).collect(),
            may_be_hidden: known.may_be_hidden,
            namespace,
            ..Self::default()
        }
    }

    pub(super) fn best_fit<'a>(&self, workloads: &'a Workloads) -> Option<(Fit, Workload<'a>)> {
        let fitting = workloads.iter().filter_map(|each| Some((self.fit(each)?, each)));
        fitting.max_by_key(|(fit, each)| (*fit, json::namespace(each.json) == self.namespace, each.ready()))
    }

    fn fit(&self, workload: Workload) -> Option<Fit> {
        let name = json::name(workload.json);
        let names = || std::iter::once(name).chain(workload.images());
        if SIDE_PARTS.iter().any(|part| has_words(name, part)) && self.manager.as_deref() != Some(name) {
            return None;
        }
        let is_of_driver = self.driver.iter().any(|word| names().any(|each| has_words(each, word)));
        let is_known = self.workloads.iter().any(|pattern| names().any(|each| pattern::matches(pattern, each)));
        let is_controller = CONTROLLER_WORDS.iter().any(|word| names().any(|each| has_words(each, word)));
        let program = |image: &str| image.rsplit('/').next().unwrap_or_default().to_owned();
        match &self.manager {
            _ if is_known && (is_of_driver || self.driver.is_empty()) => Some(Fit::Exact),
            Some(manager) if names().any(|each| program(each) == *manager) => Some(Fit::Exact),
            Some(manager) if has_words(name, manager) => Some(Fit::Contains),
            _ if is_of_driver && has_words(name, "csi") && !workload.is_daemon_set() => Some(Fit::Contains),
            _ if is_known => None,
            _ => (is_controller && self.hints.iter().any(|word| names().any(|each| has_words(each, word))))
                .then_some(Fit::Guess),
        }
    }
}

fn telling_words(domain: &str) -> impl Iterator<Item = String> {
    domain.split('.').filter(|word| word.len() > 1 && !COMMON_WORDS.contains(word)).map(str::to_lowercase)
}

/// Whether `name` has `words` between dashes, dots or slashes.
fn has_words(name: &str, words: &str) -> bool {
    let is_boundary = |side: Option<char>| side.is_none_or(|character| !character.is_ascii_alphanumeric());
    name.match_indices(words).any(|(start, _)| {
        is_boundary(name[..start].chars().next_back()) && is_boundary(name[start + words.len()..].chars().next())
    })
}

/// The most recently renewed Lease that fits.
struct LeaseState {
    lease: Item,
    age: Duration,
    is_held: bool,
}

impl Search<'_> {
    /// `None` if there is nothing to go by.
    pub(super) async fn controller_state(&mut self, controller: &Controller) -> Option<Cause> {
        if !self.controllers.contains_key(controller) {
            let state = self.find_controller(controller).await;
            self.controllers.insert(controller.clone(), state);
        }
        self.controllers[controller].clone()
    }

    async fn find_controller(&mut self, controller: &Controller) -> Option<Cause> {
        let name = &controller.name;
        let lease = self.lease(&controller.leases).await;
        let has_clues =
            !(controller.workloads.is_empty() && controller.hints.is_empty() && controller.manager.is_none());
        let workloads = if has_clues { Some(Workloads::read(&mut self.reader, "").await) } else { None };
        let best = workloads.as_ref().and_then(|all| controller.best_fit(all));
        if let Some((fit, workload)) =
            best.filter(|(_, each)| each.ready() > 0 || lease.as_ref().is_none_or(|lease| !lease.is_held))
            && let Some(item) = workload.item(&self.reader)
        {
            let (kind, verb) = if workload.ready() > 0 {
                (CauseKind::ControllerRuns, "runs")
            } else {
                (CauseKind::ControllerDown, "does not run")
            };
            let hedge = if fit == Fit::Guess { "going by names, " } else { "" };
            let message = format!("{hedge}{name} {verb}: {} {}", self.name(&item), workload.state());
            return Some(workload.add_fix(self.cause_about(&item, kind, message), &item, self.kubectl));
        }
        if let Some(LeaseState { lease, age: elapsed, is_held }) = lease {
            let (kind, verb) =
                if is_held { (CauseKind::ControllerRuns, "runs") } else { (CauseKind::ControllerDown, "does not run") };
            let message = format!("{name} {verb}: {} was last renewed {} ago", self.name(&lease), age(elapsed));
            return Some(self.cause_about(&lease, kind, message));
        }
        workloads.filter(|all| all.is_complete() && !controller.may_be_hidden).map(|_| {
            let message = format!("no Deployment, StatefulSet or DaemonSet looks like {name}, so it was uninstalled, has another name or runs outside the cluster");
            Cause::new(CauseKind::ControllerMissing, message)
        })
    }

    async fn lease(&mut self, patterns: &[impl AsRef<str>]) -> Option<LeaseState> {
        patterns.first()?;
        let all = self.reader.list_json(LEASES, "").await;
        let mut found: Vec<Value> = all
            .objects
            .iter()
            .filter(|lease| patterns.iter().any(|each| pattern::matches(each.as_ref(), json::name(lease))))
            .cloned()
            .collect();
        // A user who may not list Leases everywhere may still get this one.
        if !all.is_complete()
            && patterns.iter().any(|each| each.as_ref() == CONTROLLER_MANAGER)
            && let Lookup::Found(lease) = self.reader.optional_json(LEASES, "kube-system", CONTROLLER_MANAGER).await
        {
            found.push(Value::clone(&lease));
        }
        let (renewed, json) = found
            .iter()
            .filter_map(|lease| Some((time(&lease["spec"]["renewTime"])?, lease)))
            .max_by_key(|(at, _)| *at)?;
        let (age, duration) =
            (self.reader.source.now().since(renewed), json["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(0));
        let is_held = !text(&json["spec"]["holderIdentity"]).is_empty()
            && age <= Duration::from_secs(duration).saturating_add(LEASE_MARGIN);
        Some(LeaseState { lease: self.reader.item(LEASES, json)?, age, is_held })
    }

    /// What to say of one of Kubernetes' own controllers, when nothing was found that keeps it from its next write.
    /// `has_other_leads` holds if a statement or a webhook may explain the wait, and then only a stale Lease is news.
    pub(super) async fn idle_controller(&mut self, Actor(name, wait): Actor, has_other_leads: bool) -> Option<Cause> {
        let late = format!("the {name} has not acted for {}", age(wait.elapsed));
        let leases = self.kubectl.command("kube-system", &["get", "leases"]);
        let advice = format!("Check that kube-controller-manager or Sexton leads, and runs the {name}");
        Some(match self.lease(&LIFECYCLE_LEASES).await {
            Some(LeaseState { lease, age: elapsed, is_held: false }) => {
                let message =
                    format!("{late}, and does not run: {} was last renewed {} ago", self.name(&lease), age(elapsed));
                self.cause_about(&lease, CauseKind::NoController, message)
                    .root("no controller manager leads")
                    .inspect(advice, leases)
            }
            _ if has_other_leads || wait.is_explained => return None,
            _ if self.reader.is_partial() => {
                let message = "no obstacle is among what could be read, but one may be among what could not";
                Cause::new(CauseKind::Unreadable, message).root(message)
            }
            Some(LeaseState { lease, .. }) => {
                let message = format!(
                    "{late}, although {} is held: it may be waiting to retry, be busy or be switched off",
                    self.name(&lease)
                );
                self.cause_about(&lease, CauseKind::ControllerRuns, message)
                    .root(format!("the {name} has not acted yet"))
            }
            None => Cause::new(
                CauseKind::NoController,
                format!("{late}; no obstacle was found, and no Lease shows whether it runs"),
            )
            .root(format!("the {name} has not acted yet"))
            .inspect(advice, leases),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use sexton_core::Resource;

    use super::*;
    use crate::why::known_finalizers;

    #[test]
    fn a_controller_is_told_from_its_neighbours() {
        let attacher = "external-attacher/ebs-csi-aws-com";
        let table = [
            ("a.test/b", Some("backup-operator"), "backup-operator", "none", Some(Fit::Exact)),
            ("a.test/b", Some("backup-operator"), "release", "r.test:5000/backup-operator:v1", Some(Fit::Exact)),
            ("a.test/b", Some("backup"), "backup-controller", "none", Some(Fit::Contains)),
            ("a.test/b", Some("lab"), "gitlab", "none", None),
            ("a.test/b", Some("manager"), "cert-manager", "none", None),
            ("zoo.example.com/b", Some("manager"), "zoo-controller-manager", "none", Some(Fit::Guess)),
            ("zoo.example.com/b", None, "zoo-frontend", "none", None),
            ("finalizer.keda.sh", None, "keda-operator", "none", Some(Fit::Exact)),
            ("acme.cert-manager.io/finalizer", None, "cert-manager-webhook", "cert-manager-controller", None),
            ("finalizers.fluxcd.io", None, "helm-controller", "none", Some(Fit::Exact)),
            ("finalizers.fluxcd.io", None, "source-controller", "none", None),
            (attacher, None, "ebs-csi-controller", "r.test/csi-attacher@sha256:0", Some(Fit::Exact)),
            (attacher, None, "ceph-csi-controller", "r.test/csi-attacher:v4", None),
        ];
        let mut resource = Resource::default();
        resource.group = "helm.toolkit.fluxcd.io".into();
        let item = Item::new(Arc::new(resource), Arc::default());
        for (finalizer, author, name, image, expected) in table {
            let object =
                if finalizer == attacher { json!({"spec": {"attacher": "ebs.csi.aws.com"}}) } else { Value::Null };
            let controller = Controller::of_finalizer(
                finalizer,
                known_finalizers::find(finalizer, &item.resource),
                author,
                &item,
                &object,
            );
            let json =
                json!({"metadata": {"name": name}, "spec": {"template": {"spec": {"containers": [{"image": image}]}}}});
            assert_eq!(controller.fit(Workload::deployment(&json)), expected, "{finalizer} by {name}");
        }
    }
}
