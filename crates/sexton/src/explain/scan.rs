//! `sexton scan`.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use sexton_core::explain::{Item, Owner};
use sexton_core::{Detail, Name, OwnerRef, Quota, Reply, Shape};
use sexton_runtime::Tasks;

use super::format::{Format, Page, Style, age};
use super::reader::Reader;
use super::report::{Identity, Unreadable, now, overdue, show_unreadable};
use super::{Access, UNKNOWN, why};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Report a deletion once it has been stuck this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = sexton_flags::duration)]
    older_than: Duration,

    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
struct Finding {
    #[serde(flatten)]
    object: Identity,
    problem: &'static str,
    message: String,
}

#[derive(Serialize)]
struct Report {
    objects: usize,
    findings: Vec<Finding>,
    unreadable: Vec<Unreadable>,
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    let namespace = args.access.namespace.as_deref().filter(|_| !args.access.all_namespaces).unwrap_or_default();
    let mut reader = args.access.connect(tasks).await?;
    let failed = reader.load_all(namespace).await;
    let mut items: Vec<Item> = reader.graph.items().collect();
    let mut findings = homeless(&mut reader, namespace, &mut items).await?;

    // The collector no longer follows the references of an object that is being deleted.
    let live = || items.iter().filter(|item| item.object.deleted_at.is_none());
    reader.resolve_owners(live().map(|item| item.object.clone())).await;
    for item in live() {
        findings.extend(item.object.owners.iter().filter_map(|reference| judge(&reader, item, reference)));
    }
    for (item, stuck_for) in
        items.iter().filter_map(|item| Some((item, overdue(item).filter(|time| *time >= args.older_than)?)))
    {
        let held = if item.object.finalizers.is_empty() {
            String::new()
        } else {
            format!(", held by {}", item.object.finalizers.join(", "))
        };
        findings.push(Finding {
            object: item.into(),
            problem: "StuckDeletion",
            message: format!("it has been deleting for {}{held}", age(stuck_for)),
        });
    }
    for cause in why::broken_apis(&mut reader, &args.access.kubectl(), &failed).await {
        findings.extend(cause.object.map(|object| Finding { object, problem: cause.cause, message: cause.message }));
    }
    findings.extend(drifted(&mut reader, &items).await);
    findings.sort_by_cached_key(|each| (each.problem, each.object.to_string()));

    let report = Report { objects: items.len(), findings, unreadable: reader.unreadable() };
    args.output.emit(&report, |page| report.show(page))?;
    Ok(match (report.findings.is_empty(), report.unreadable.is_empty()) {
        (true, true) => ExitCode::SUCCESS,
        (false, _) => ExitCode::FAILURE,
        (true, false) => ExitCode::from(UNKNOWN),
    })
}

fn judge(reader: &Reader, item: &Item, reference: &OwnerRef) -> Option<Finding> {
    let owner = format!("its owner {}", Identity::from(reference));
    let (problem, message) = match reader.graph.owner(&item.object, reference) {
        Owner::Found(found) => {
            let version = reference.api_version.rsplit('/').next().unwrap_or_default();
            let is_its_kind =
                |each: &&sexton_runtime::ApiResource| found.is(&each.collection.group, &each.collection.plural);
            let served = || {
                reader
                    .served
                    .resources()
                    .filter(is_its_kind)
                    .any(|each| each.other_versions.iter().any(|other| other == version))
            };
            if version == found.resource.version
                || served()
                || reader.served.stale().any(|api| api == reference.api_version)
            {
                return None;
            }
            ("UnservedVersion", format!("{owner} is named at {}, which is not served", reference.api_version))
        }
        Owner::Absent(Some(other)) if other.object.namespace != item.object.namespace && other.resource.namespaced => (
            "CrossNamespaceReference",
            format!("{owner} is in the namespace {}, and so counts as gone", other.object.namespace),
        ),
        Owner::Absent(_) => ("DanglingReference", format!("{owner} does not exist with the uid {}", reference.uid)),
        Owner::OutOfScope => (
            "WronglyScopedReference",
            format!("{owner} is namespaced, which the owner of a cluster-scoped object cannot be"),
        ),
        Owner::Unserved => {
            // The kinds of an API that is down are unknown, not unserved.
            let group = |api_version: &str| api_version.split_once('/').map(|(group, _)| group.to_owned());
            if reader.served.stale().any(|api| group(api) == group(&reference.api_version)) {
                return None;
            }
            (
                "UnservedKind",
                format!("{owner} is of a kind that {} does not serve, so it is never collected", reference.api_version),
            )
        }
        _ => return None,
    };
    Some(Finding { object: item.into(), problem, message })
}

/// Finds the objects whose namespace is gone. In a scan of one namespace, it adds that namespace to `items`.
async fn homeless(reader: &mut Reader, scope: &str, items: &mut Vec<Item>) -> Result<Vec<Finding>> {
    let Some(namespaces) = reader.graph.resource("", "namespaces") else { return Ok(Vec::new()) };
    let mut unlisted: BTreeSet<Name> =
        items.iter().map(|item| item.object.namespace.clone()).chain([scope.into()]).collect();
    items.iter().filter(|item| item.is("", "namespaces")).for_each(|item| _ = unlisted.remove(&item.object.name));
    let mut findings = Vec::new();
    for name in unlisted.iter().filter(|name| !name.is_empty()) {
        match reader.api.get(&namespaces, "", name).await {
            Reply::Object(object) => items.push(Item::new(namespaces.clone(), object)),
            Reply::Failed(failure) if failure.proves_absent(&namespaces, name) => {
                ensure!(!items.is_empty(), "the namespace \"{name}\" does not exist");
                let stranded = items.iter().filter(|item| item.object.namespace == *name);
                findings.extend(stranded.map(|item| Finding {
                    object: item.into(),
                    problem: "NamespaceGone",
                    message: "its namespace does not exist".into(),
                }));
            }
            Reply::Failed(failure) => reader.could_not_read(&namespaces, &failure),
            _ => {}
        }
    }
    Ok(findings)
}

async fn drifted(reader: &mut Reader, items: &[Item]) -> Vec<Finding> {
    let Some(quotas) = reader.graph.resource("", "resourcequotas") else { return Vec::new() };
    let namespaces: BTreeSet<&Name> =
        items.iter().filter(|item| item.is("", "resourcequotas")).map(|item| &item.object.namespace).collect();
    let mut findings = Vec::new();
    for namespace in namespaces {
        let listed = reader.api.list(&quotas, namespace, Shape::Quota).await;
        for object in listed.inspect_err(|failure| reader.could_not_read(&quotas, failure)).unwrap_or_default() {
            let Some(Detail::Quota(quota)) = object.detail.as_deref() else { continue };
            let differences = differences(reader, namespace, quota).await;
            // A quota that changed meanwhile is being charged or counted, and the difference may be just that.
            if !differences.is_empty()
                && matches!(reader.api.get(&quotas, namespace, &object.name).await, Reply::Object(again) if again.resource_version == object.resource_version)
            {
                findings.push(Finding {
                    object: (&Item::new(quotas.clone(), object)).into(),
                    problem: "QuotaDrift",
                    message: differences.join("; "),
                });
            }
        }
    }
    findings
}

async fn differences(reader: &mut Reader, namespace: &str, quota: &Quota) -> Vec<String> {
    let mut differences = Vec::new();
    for resource in reader.graph.deletable_kinds() {
        let entries = quota.entries_counting(&resource);
        let Some(shape) = entries.iter().map(|(_, shape)| *shape).max() else { continue };
        // Listed anew, since the first reading is older than the quota's.
        let listed = reader.api.list(&resource, namespace, shape).await;
        let Ok(objects) = listed.inspect_err(|failure| reader.could_not_read(&resource, failure)) else { continue };
        for (entry, _) in entries {
            let truth = quota.count(now(), &entry, objects.iter().map(|object| &**object));
            match quota.used.get(&entry) {
                Some(used) if *used == truth || (*used > truth && quota.also_counts_claims(&entry)) => {}
                Some(used) => differences.push(format!("{entry} is given as {used}, but is {truth}")),
                None => differences.push(format!("{entry} is not counted, and is {truth}")),
            }
        }
    }
    differences
}

impl Report {
    fn show(&self, page: &mut Page) {
        for group in self.findings.chunk_by(|a, b| a.problem == b.problem) {
            page.heading(&format!("{} ({}):", group[0].problem, group.len()));
            group.iter().for_each(|each| {
                page.line(&[(Style::Alarm, &format!("  {}: ", each.object)), (Style::Plain, &each.message)])
            });
        }
        show_unreadable(page, &self.unreadable);
        let qualifier = if self.unreadable.is_empty() { "" } else { " that could be read" };
        page.heading(&format!("Findings: {}, among {} objects{qualifier}.", self.findings.len(), self.objects));
    }
}
