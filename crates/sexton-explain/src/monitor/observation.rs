//! One pass over a cluster's caches.

use std::collections::BTreeSet;
use std::time::Duration;

use sexton_core::explain::Item;
use sexton_core::internal::FailureCause;
use sexton_core::{Name, Uid};

use super::deletions::Deletions;
use super::ignore::Subject;
use super::series::Series;
use super::watches::Watches;
use super::{Options, quotas, references};
use crate::kinds::{API_SERVICES, CRDS, NAMESPACES, split};
use crate::scan::Problem;
use crate::source::Source;

#[derive(Default)]
pub(super) struct Observation {
    /// By namespace, kind, cause and finalizer.
    pub(super) stuck: Series<4>,
    /// By namespace, kind and problem.
    pub(super) findings: Series<3>,
    pub(super) oldest_deletion: Duration,
    pub(super) objects: usize,
    pub(super) unsynced_kinds: Vec<String>,
    pub(super) unavailable_apis: Vec<Name>,
}

/// What one pass leaves for the next.
#[derive(Default)]
pub(super) struct Observer {
    deletions: Deletions,
    /// Caches lag by different amounts, so a problem counts only if the previous pass had it too.
    suspected: BTreeSet<(Uid, String)>,
}

impl Observer {
    pub(super) async fn observe(&mut self, source: &dyn Source, watches: &Watches, options: &Options) -> Observation {
        let is_counted = |subject: &Subject| !options.ignore.iter().any(|rule| rule.matches(subject));
        let (mut observation, mut deleting, mut problems) = (Observation::default(), Vec::new(), Vec::new());
        let namespaces = watches
            .of(NAMESPACES)
            .map(|watch| BTreeSet::from_iter(watch.cache.all().iter().map(|each| each.name().clone())));
        let mut occupied = BTreeSet::new();
        for watch in watches.synced() {
            for record in watch.cache.all() {
                observation.objects += 1;
                occupied.insert(record.namespace().clone());
                let item = || Item::new(watch.resource.clone(), record.unpack());
                deleting.extend(record.deleted_at().map(|at| (item(), source.now().since(at))));
                if !record.namespace().is_empty()
                    && namespaces.as_ref().is_some_and(|all| !all.contains(record.namespace()))
                {
                    problems.push((item(), Problem::NamespaceGone));
                }
            }
        }

        let is_stuck = |(_, age): &&(Item, Duration)| *age >= options.older_than;
        self.deletions
            .read_details(source, watches, deleting.iter().filter(is_stuck).map(|(item, _)| item).collect())
            .await;
        for (item, age) in &deleting {
            let (kind, namespace) = (item.resource.to_string(), namespace_label(item));
            let subject = |cause, finalizer| Subject {
                namespace,
                kind: &kind,
                name: &item.object.name,
                cause,
                finalizer,
                problem: "",
            };
            let causes = self.deletions.causes(source, watches, item, &occupied);
            let causes = Vec::from_iter(causes.into_iter().map(|(cause, finalizer)| (cause.to_string(), finalizer)));
            let Some((cause, finalizer)) =
                causes.iter().find(|(cause, finalizer)| is_counted(&subject(cause, finalizer)))
            else {
                continue;
            };
            observation.oldest_deletion = observation.oldest_deletion.max(*age);
            if *age >= options.older_than {
                observation.stuck.count([namespace, &kind, cause, finalizer]);
            }
        }

        problems.extend(references::check(source, watches));
        problems.extend(quotas::check(source.now(), watches));
        let earlier = std::mem::take(&mut self.suspected);
        let mut count = |namespace: &str, kind: &str, name: &str, problem: &str| {
            if is_counted(&Subject { namespace, kind, name, cause: "", finalizer: "", problem }) {
                observation.findings.count([namespace, kind, problem]);
            }
        };
        for (item, problem) in &problems {
            let key = (item.object.uid.clone(), problem.to_string());
            if self.suspected.insert(key.clone()) && earlier.contains(&key) {
                count(namespace_label(item), &item.resource.to_string(), &item.object.name, &key.1);
            }
        }
        for (group, version) in source.catalog().stale.iter().map(|api| split(api)) {
            count("", &API_SERVICES.to_string(), &format!("{version}.{group}"), &Problem::UnavailableApi.to_string());
        }
        for watch in watches.all().filter(|watch| !watch.is_synced()) {
            let kind = watch.resource.to_string();
            if watch.failure().is_some_and(|failure| FailureCause::ConversionWebhook.explains(&failure)) {
                count("", &CRDS.to_string(), &kind, &Problem::ConversionWebhook.to_string());
            }
            let is_ignored = !is_counted(&Subject { kind: &kind, ..Subject::default() });
            observation.unsynced_kinds.extend((!is_ignored).then_some(kind));
        }
        observation.unavailable_apis = source.catalog().stale.clone();
        observation.stuck.limit(options.max_series);
        observation.findings.limit(options.max_series);
        observation
    }
}

/// A Namespace counts under its own name, so that an alert can say which one is stuck.
fn namespace_label(item: &Item) -> &str {
    if NAMESPACES.contains(item) { &item.object.name } else { &item.object.namespace }
}
