//! The source that reads saved objects.
//!
//! `files` finds the streams of text, `text` splits each into documents, and `parse` reduces those to records, which
//! `contents` gathers. `catalog` and `time` infer what only a `snapshot` states.

mod catalog;
mod contents;
mod error;
mod files;
mod layout;
pub(crate) mod manifests;
mod parse;
mod record;
pub(crate) mod snapshot;
#[cfg(test)]
mod tests;
mod text;
mod time;

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;
use sexton_core::explain::Item;
use sexton_core::{Catalog, Failure, Name, Object, Resource, Shape, Time, wire};

use self::contents::{Contents, GroupKind, Saved, group_kind};
pub use self::error::DumpError;
use self::error::Problem;
use self::record::Record;
pub use self::time::DumpTime;
use super::{AdmissionCounts, Completeness, DryRun, Get, List, ServedKind, Source, Write, not_found};
use crate::kinds::EVENTS;

pub(crate) struct Dump {
    kinds: BTreeMap<GroupKind, Saved>,
    catalog: Catalog,
    served_kinds: Vec<ServedKind>,
    has_discovery: bool,
    default_namespace: String,
    pub(crate) time: DumpTime,
}

impl Dump {
    pub(crate) fn open(path: &Path) -> Result<Self, DumpError> {
        let name = if path == "-" { "standard input".into() } else { path.to_string_lossy() };
        let read = || {
            let mut contents = Contents::default();
            files::read(path, &mut contents)?;
            contents.check(&name)?;
            Self::new(contents).map_err(|problem| problem.in_file(&name))
        };
        parse::with_large_stack(&name, read)
    }

    fn new(contents: Contents) -> Result<Self, Problem> {
        let (time, has_discovery) = (DumpTime::of(&contents), contents.manifest.is_some());
        let (mut kinds, mut catalog) = (contents.kinds, Catalog::default());
        let (served_kinds, default_namespace);
        if let Some(manifest) = contents.manifest {
            (catalog.stale, default_namespace) =
                (manifest.unavailable_apis.clone(), manifest.default_namespace.clone());
            served_kinds = manifest.apply(&mut kinds)?;
        } else {
            (catalog.stale, default_namespace) =
                (catalog::unavailable_apis(&kinds), only_namespace(&kinds).unwrap_or("default").into());
            served_kinds = catalog::served_kinds(&kinds);
            // Every cluster has these, so a list without them is a selection.
            if let Some(namespaces) = kinds.get_mut(&group_kind("v1", "Namespace"))
                && !["default", "kube-system"]
                    .iter()
                    .all(|name| namespaces.records.contains_key(&("".into(), (*name).into())))
            {
                namespaces.complete_in.clear();
            }
        }
        catalog.resources = served_kinds.iter().map(|kind| Resource::clone(&kind.resource)).collect();
        Ok(Self { kinds, catalog, served_kinds, has_discovery, default_namespace, time })
    }

    fn saved(&self, resource: &Resource) -> Option<&Saved> {
        self.kinds.get(&(resource.group.clone(), resource.kind.clone()))
    }

    fn completeness(&self, resource: &Resource, namespace: &str) -> Completeness {
        let reason = match self.saved(resource) {
            Some(Saved { failure: Some(failure), .. }) => return Completeness::Incomplete(failure.clone()),
            Some(saved) if saved.complete_in.contains("") || saved.complete_in.contains(namespace) => {
                return Completeness::Complete;
            }
            Some(saved) if !saved.records.is_empty() || !saved.complete_in.is_empty() => {
                "the dump may have only some of them"
            }
            _ => "the dump lacks them",
        };
        Completeness::Incomplete(Failure::unreachable(reason))
    }

    fn records(&self, resource: &Resource, namespace: &str) -> List<&Record> {
        let namespace = if resource.namespaced { namespace } else { "" };
        let from = self
            .saved(resource)
            .into_iter()
            .flat_map(|saved| saved.records.range((namespace.into(), Name::default())..));
        let objects = from.take_while(|(key, _)| namespace.is_empty() || key.0 == namespace).map(|(_, record)| record);
        List { objects: objects.collect(), completeness: self.completeness(resource, namespace) }
    }

    fn record(&self, resource: &Resource, namespace: &str, name: &str) -> Result<&Record, Failure> {
        let namespace = if resource.namespaced { namespace } else { "" };
        let found = self.saved(resource).and_then(|saved| saved.records.get(&(namespace.into(), name.into())));
        found.ok_or_else(|| match self.completeness(resource, namespace) {
            Completeness::Complete => not_found(resource, name),
            Completeness::Incomplete(failure) => failure,
        })
    }
}

fn only_namespace(kinds: &BTreeMap<GroupKind, Saved>) -> Option<&str> {
    let namespaces = kinds.values().flat_map(|saved| saved.records.keys()).map(|(namespace, _)| namespace.as_str());
    let mut namespaces = BTreeSet::from_iter(namespaces.filter(|namespace| !namespace.is_empty()));
    namespaces.pop_first().filter(|_| namespaces.is_empty())
}

impl Source for Dump {
    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn served_kinds(&self) -> &[ServedKind] {
        &self.served_kinds
    }

    fn now(&self) -> Time {
        self.time.at
    }

    fn default_namespace(&self) -> String {
        self.default_namespace.clone()
    }

    fn list<'a>(
        &'a self,
        resource: &'a Resource,
        namespace: &'a str,
        shape: Shape,
    ) -> BoxFuture<'a, List<Arc<Object>>> {
        let List { objects: records, mut completeness } = self.records(resource, namespace);
        let decode = |record: &&Record| match shape {
            Shape::Metadata => Some(record.object.clone()),
            _ => wire::decode_object(shape, &record.json).ok(),
        };
        let objects = Vec::from_iter(records.iter().filter_map(decode));
        if objects.len() < records.len() {
            completeness = Completeness::Incomplete(Failure::unreachable("the dump has some with invalid fields"));
        }
        Box::pin(ready(List { objects, completeness }))
    }

    fn list_json<'a>(&'a self, resource: &'a Resource, namespace: &'a str) -> BoxFuture<'a, List<Value>> {
        let List { objects, completeness } = self.records(resource, namespace);
        let objects =
            objects.into_iter().map(Record::value).filter(|object| !EVENTS.is(resource) || object["type"] == "Warning");
        Box::pin(ready(List { objects: objects.collect(), completeness }))
    }

    fn get<'a>(&'a self, resource: &'a Resource, namespace: &'a str, name: &'a str) -> Get<'a, Arc<Object>> {
        Box::pin(ready(self.record(resource, namespace, name).map(|record| record.object.clone())))
    }

    fn get_json<'a>(&'a self, resource: &'a Resource, namespace: &'a str, name: &'a str) -> Get<'a, Value> {
        Box::pin(ready(self.record(resource, namespace, name).map(Record::value)))
    }

    fn dry_run<'a>(&'a self, _: &'a Item, _: &'a Write) -> BoxFuture<'a, DryRun> {
        Box::pin(ready(DryRun::Unavailable))
    }

    fn admission_counts(&self) -> BoxFuture<'_, Option<AdmissionCounts>> {
        Box::pin(ready(None))
    }

    fn has_discovery(&self) -> bool {
        self.has_discovery
    }
}
