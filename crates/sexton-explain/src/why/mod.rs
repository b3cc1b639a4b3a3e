//! The reports of [`Explainer::why`](crate::Explainer::why) and [`Explainer::stuck`](crate::Explainer::stuck): what
//! blocks a deletion, or what keeps an object alive.

// `search` finds a graph of causes, with a file for each thing that can block a deletion. `losses` says what its last
// resorts destroy. `outline` then flattens it for one target, and `findings` groups it for a whole cluster.
mod admission;
mod apis;
mod backends;
mod brake;
mod cause;
mod cause_graph;
mod collector;
mod containers;
mod controllers;
mod finalizers;
mod findings;
mod jobs;
mod known_finalizers;
mod losses;
mod outline;
mod owners;
mod pods;
mod search;
mod statements;
mod volumes;
mod workloads;

use std::time::Duration;

use serde::Serialize;
use sexton_core::explain::Item;

pub(crate) use self::admission::{is_same_for_everyone, try_deletions};
pub(crate) use self::apis::{broken_apis, may_be_conversion};
pub use self::cause::{Cause, CauseKind, Fix};
pub(crate) use self::finalizers::workload_of_finalizer;
pub use self::findings::Finding;
pub(crate) use self::pods::is_ready;
use self::search::{Role, Search};
use crate::kubectl::Kubectl;
use crate::reader::{ObjectPath, Reader};
use crate::scan::check_namespaces;
use crate::{Error, ObjectRef, Selector, Target, Unreadable};

/// The way from the target to each root cause.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The object that was asked about. Its uid is empty if it could not be read, or is a namespace that has gone.
    pub target: ObjectRef,
    /// Whether it is known to have a deletionTimestamp.
    pub deleting: bool,
    /// A tree in depth-first order, with the target at its root. It is flat because a chain of owners can be deeper
    /// than the call stack of a program that reads it.
    pub causes: Vec<Cause>,
    /// What could not be read, and may hide further causes.
    pub unreadable: Vec<Unreadable>,
}

/// Which deletions [`Explainer::stuck`](crate::Explainer::stuck) explains.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Only those in this namespace, and its own. By default, those of the whole cluster.
    pub namespace: Option<String>,
    /// Only those of objects with these labels.
    pub selector: Selector,
    /// A deletion counts as stuck this long after its deletionTimestamp. The default is five minutes.
    pub older_than: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let crate::scan::Options { namespace, older_than } = Default::default();
        Self { namespace, selector: Selector::default(), older_than }
    }
}

/// All that is stuck, by root cause.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    /// How many deletions are stuck.
    pub stuck: usize,
    /// How many were left out, because they are younger than [`Options::older_than`].
    pub younger_deletions: usize,
    /// The one that holds most objects comes first.
    pub findings: Vec<Finding>,
    /// What could not be read, and may hide further deletions or causes.
    pub unreadable: Vec<Unreadable>,
}

pub(crate) async fn run(mut reader: Reader<'_>, kubectl: &Kubectl, target: &Target) -> Result<Report, Error> {
    let found = target.find(&mut reader).await;
    let mut search = Search::new(reader, kubectl, false);
    let (target, deleting, top) = match found {
        Ok(item) => (search.name(&item), item.object.deleted_at.is_some(), search.visit(item, Role::Target)),
        Err(error) => {
            let target = target.unread(&search.reader)?;
            let top = search.unread_target(&target, &error).await.ok_or(error)?;
            (target, false, top)
        }
    };
    let causes = outline::flatten(&search.run(vec![top]).await);
    Ok(Report { target, deleting, causes, unreadable: search.reader.unreadable() })
}

pub(crate) async fn run_for_all(
    mut reader: Reader<'_>,
    kubectl: &Kubectl,
    options: &Options,
) -> Result<Summary, Error> {
    let namespace = options.namespace.as_deref().unwrap_or_default();
    reader.load_all(namespace).await;
    let mut deleting: Vec<Item> = reader.graph.items().collect();
    if !namespace.is_empty() {
        check_namespaces(&mut reader, namespace, &mut deleting).await?;
    }
    deleting.retain(|item| item.object.deleted_at.is_some());
    deleting.sort_by_cached_key(Item::order);
    if !options.selector.is_empty() {
        reader.prefetch(Vec::from_iter(deleting.iter().map(ObjectPath::of))).await;
        for item in std::mem::take(&mut deleting) {
            deleting.extend(options.selector.selects(&*reader.json_of(&item).await).then_some(item));
        }
    }
    let (stuck, younger): (Vec<Item>, Vec<Item>) =
        deleting.into_iter().partition(|item| reader.deleting_for(item) >= Some(options.older_than));

    let mut search = Search::new(reader, kubectl, namespace.is_empty());
    let held = if options.selector.is_empty() { search.held_dependents().await } else { Vec::new() };
    let tops: Vec<_> = stuck.into_iter().chain(held).map(|item| search.visit(item, Role::Stuck)).collect();
    let (stuck, findings) = (tops.len(), findings::group(&search.run(tops).await));
    Ok(Summary { stuck, younger_deletions: younger.len(), findings, unreadable: search.reader.unreadable() })
}
