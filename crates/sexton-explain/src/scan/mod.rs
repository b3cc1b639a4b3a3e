//! The report of [`Explainer::scan`](crate::Explainer::scan): what is wrong in a cluster or a namespace.

pub(crate) mod quotas;
pub(crate) mod references;

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use sexton_core::Name;
use sexton_core::explain::Item;

use crate::kinds::NAMESPACES;
use crate::kubectl::Kubectl;
use crate::reader::{Lookup, Reader};
use crate::report::age;
use crate::why::{Cause, CauseKind, broken_apis};
use crate::{Error, ObjectRef, Unreadable};

/// What to scan.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The one namespace to scan. By default, the whole cluster is scanned.
    pub namespace: Option<String>,
    /// A deletion counts as stuck this long after its deletionTimestamp. The default is five minutes.
    pub older_than: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { namespace: None, older_than: Duration::from_secs(300) }
    }
}

/// What a scan found. The cluster is clean only if both `findings` and `unreadable` are empty.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// How many objects were read.
    pub objects: usize,
    /// Sorted by the problem's name, and then by object.
    pub findings: Vec<Finding>,
    /// How many objects are being deleted, but for less than [`Options::older_than`].
    pub younger_deletions: usize,
    /// What could not be read, and may hold further problems.
    pub unreadable: Vec<Unreadable>,
}

/// One problem of one object.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The object.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// What is wrong with it.
    pub problem: Problem,
    /// The details, in words.
    pub message: String,
}

impl Finding {
    fn new(reader: &Reader<'_>, item: &Item, problem: Problem, message: String) -> Self {
        Self { object: reader.names.of(item), problem, message }
    }
}

/// What can be wrong with an object. It displays as it serializes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub enum Problem {
    /// An owner is proved to be gone.
    DanglingReference,
    /// An owner is in another namespace, so it counts as gone.
    CrossNamespaceReference,
    /// The object is cluster-scoped and names a namespaced owner, so it is never collected.
    WronglyScopedReference,
    /// An owner reference names a version that is not served.
    UnservedVersion,
    /// An owner reference names a kind that is not served, so the object is never collected.
    UnservedKind,
    /// Its deletionTimestamp is older than [`Options::older_than`].
    StuckDeletion,
    /// Its namespace does not exist.
    NamespaceGone,
    /// The APIService is unavailable, which blocks the deletion of every namespace.
    #[serde(rename = "UnavailableAPI")]
    UnavailableApi,
    /// The CRD's conversion webhook fails, so its objects cannot be listed.
    ConversionWebhook,
    /// The quota's `status.used` differs from a fresh count.
    QuotaDrift,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub(crate) async fn run(mut reader: Reader<'_>, kubectl: &Kubectl, options: &Options) -> Result<Report, Error> {
    let namespace = options.namespace.as_deref().unwrap_or_default();
    let incomplete = reader.load_all(namespace).await;
    let mut items: Vec<Item> = reader.graph.items().collect();

    let mut findings = check_namespaces(&mut reader, namespace, &mut items).await?;
    findings.extend(references::check(&mut reader, &items).await);
    findings.extend(items.iter().filter_map(|item| check_deletion(&reader, item, options.older_than)));
    findings.extend(broken_apis(&mut reader, kubectl, &incomplete).await.into_iter().filter_map(api_finding));
    findings.extend(quotas::check(&mut reader, &items).await);
    findings.sort_by_cached_key(|finding| (finding.problem.to_string(), finding.object.to_string()));
    let ages = items.iter().filter_map(|item| reader.deleting_for(item));
    let younger_deletions = ages.filter(|elapsed| *elapsed < options.older_than).count();
    Ok(Report { objects: items.len(), findings, younger_deletions, unreadable: reader.unreadable() })
}

/// Finds the objects whose namespace is gone. It adds the namespaces that it has to get to `items`, so that a scan of
/// one namespace also checks the Namespace object.
pub(crate) async fn check_namespaces(
    reader: &mut Reader<'_>,
    scanned: &str,
    items: &mut Vec<Item>,
) -> Result<Vec<Finding>, Error> {
    let mut unlisted: BTreeSet<Name> = items.iter().map(|item| item.object.namespace.clone()).collect();
    unlisted.insert(scanned.into());
    unlisted.remove("");
    for namespace in items.iter().filter(|item| NAMESPACES.contains(item)) {
        unlisted.remove(&namespace.object.name);
    }
    let mut findings = Vec::new();
    for name in unlisted {
        match reader.get(NAMESPACES, "", &name).await {
            Lookup::Found(namespace) => items.push(namespace),
            Lookup::Absent if items.is_empty() => return Err(Error::NamespaceNotFound(name.into())),
            Lookup::Absent => {
                let finding =
                    |item| Finding::new(reader, item, Problem::NamespaceGone, "its namespace does not exist".into());
                findings.extend(items.iter().filter(|item| item.object.namespace == name).map(finding));
            }
            Lookup::Unknown => {}
        }
    }
    Ok(findings)
}

fn check_deletion(reader: &Reader<'_>, item: &Item, older_than: Duration) -> Option<Finding> {
    let elapsed = reader.deleting_for(item).filter(|elapsed| *elapsed >= older_than)?;
    let held_by = match &*item.object.finalizers {
        [] => String::new(),
        finalizers => format!(", held by {}", finalizers.join(", ")),
    };
    Some(Finding::new(
        reader,
        item,
        Problem::StuckDeletion,
        format!("it has been deleting for {}{held_by}", age(elapsed)),
    ))
}

fn api_finding(Cause { kind, object, message, .. }: Cause) -> Option<Finding> {
    let problem = match kind {
        CauseKind::UnavailableApi => Problem::UnavailableApi,
        CauseKind::ConversionWebhook => Problem::ConversionWebhook,
        _ => return None,
    };
    Some(Finding { object: object?, problem, message })
}
