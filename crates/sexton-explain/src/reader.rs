//! Reads a [`Source`] into a [`Graph`] for one question, and remembers what could not be read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::Value;
use sexton_core::explain::{Graph, Item, Owner};
use sexton_core::{Failure, Name, Object, OwnerRef, Reply, Resource, Shape};
use tokio::sync::watch;

use crate::kinds::GroupResource;
use crate::report::Unreadable;
use crate::source::{Completeness, List, Source};

/// More requests in flight than this do not make an API server answer sooner.
const CONCURRENT_READS: usize = 16;

/// How far a batch of reads has come. It displays as `read 12 of 57 kinds`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// How many reads have ended.
    pub done: usize,
    /// How many the batch has.
    pub total: usize,
    unit: &'static str,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read {} of {} {}", self.done, self.total, self.unit)
    }
}

/// A kind of which the graph may lack objects.
pub(crate) struct IncompleteKind {
    pub(crate) resource: Arc<Resource>,
    pub(crate) failure: Failure,
}

/// The answer to a read of one object.
pub(crate) enum Lookup<T> {
    Found(T),
    /// It is proved not to exist.
    Absent,
    Unknown,
}

impl Lookup<Value> {
    /// Every field of a null is null, so callers need not treat an object that they lack as a special case.
    pub(crate) fn or_null(self) -> Value {
        if let Self::Found(json) = self { json } else { Value::Null }
    }
}

/// What one list covers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ListScope {
    resource: String,
    /// Empty for all namespaces.
    namespace: Name,
}

impl ListScope {
    fn new(resource: &Resource, namespace: &str) -> Self {
        Self { resource: resource.to_string(), namespace: namespace.into() }
    }
}

/// An owner that only a GET can find or prove absent.
struct OwnerLookup {
    resource: Arc<Resource>,
    namespace: Name,
    reference: OwnerRef,
}

pub(crate) struct Reader<'a> {
    pub(crate) source: &'a dyn Source,
    pub(crate) graph: Graph,
    progress: &'a watch::Sender<Option<Progress>>,
    /// The lists that are in the graph.
    loaded: BTreeMap<ListScope, Completeness>,
    unreadable: BTreeMap<String, Unreadable>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(source: &'a dyn Source, progress: &'a watch::Sender<Option<Progress>>) -> Self {
        let graph = Graph::new(source.catalog().clone());
        Self { source, graph, progress, loaded: BTreeMap::new(), unreadable: BTreeMap::new() }
    }

    pub(crate) fn resource(&self, kind: GroupResource) -> Option<Arc<Resource>> {
        self.graph.resource(kind.group, kind.plural)
    }

    /// Each `group/version` that is registered but does not answer.
    pub(crate) fn unavailable_apis(&self) -> &'a [Name] {
        &self.source.catalog().stale
    }

    /// How long ago the object's deletionTimestamp passed, if it has one.
    pub(crate) fn deleting_for(&self, item: &Item) -> Option<Duration> {
        item.object.deleted_at.map(|at| self.source.now().since(at))
    }

    pub(crate) fn unreadable(&self) -> Vec<Unreadable> {
        self.unreadable.values().cloned().collect()
    }

    fn record_unreadable(&mut self, what: impl ToString, failure: &Failure) {
        let entry =
            Unreadable { what: what.to_string(), reason: failure.to_string(), forbidden: failure.status == Some(403) };
        self.unreadable.entry(what.to_string()).or_insert(entry);
    }

    /// Adds every kind in a namespace to the graph, or every kind in the cluster if `namespace` is empty.
    pub(crate) async fn load_all(&mut self, namespace: &str) -> Vec<IncompleteKind> {
        for api in self.unavailable_apis() {
            self.record_unreadable(api, &Failure::unreachable("the API is unavailable"));
        }
        let mut kinds = self.graph.deletable_kinds();
        kinds.retain(|resource| namespace.is_empty() || resource.namespaced);
        self.load(kinds, namespace).await
    }

    /// Adds these kinds to the graph, unless an earlier call has. Returns those that are incomplete, from either call.
    pub(crate) async fn load(&mut self, kinds: Vec<Arc<Resource>>, namespace: &str) -> Vec<IncompleteKind> {
        let source = self.source;
        let lists = kinds.iter().filter(|resource| !self.is_loaded(resource, namespace)).cloned();
        let lists =
            lists.map(|resource| async move { (source.list(&resource, namespace, Shape::Metadata).await, resource) });
        let lists: Vec<_> = lists.collect();
        for (List { objects, completeness }, resource) in self.concurrently(lists, "kinds").await {
            objects.into_iter().for_each(|object| self.graph.insert(&resource, object));
            if let Completeness::Incomplete(failure) = &completeness {
                self.record_unreadable(&resource, failure);
            }
            self.loaded.insert(ListScope::new(&resource, namespace), completeness);
        }
        let incomplete = |resource: Arc<Resource>| match self.loaded.get(&ListScope::new(&resource, namespace))? {
            Completeness::Complete => None,
            Completeness::Incomplete(failure) => Some(IncompleteKind { resource, failure: failure.clone() }),
        };
        kinds.into_iter().filter_map(incomplete).collect()
    }

    fn is_loaded(&self, resource: &Resource, namespace: &str) -> bool {
        self.loaded.contains_key(&ListScope::new(resource, namespace))
            || self.loaded.get(&ListScope::new(resource, "")) == Some(&Completeness::Complete)
    }

    /// Gets each owner of these objects that the graph lacks. The graph's lists were read at different times, so an
    /// owner that is missing from them may still exist.
    pub(crate) async fn resolve_owners(&mut self, dependents: &[Item]) {
        let source = self.source;
        let gets = self.unknown_owners(dependents).into_iter().map(|owner| async move {
            (source.get(&owner.resource, &owner.namespace, &owner.reference.name).await, owner)
        });
        let gets: Vec<_> = gets.collect();
        for (result, OwnerLookup { resource, namespace, reference }) in self.concurrently(gets, "owners").await {
            let reply = result.map_or_else(Reply::Failed, Reply::Object);
            if let Err(failure) = self.graph.record_lookup(&resource, &namespace, &reference, reply) {
                self.record_unreadable(&resource, &failure);
            }
        }
    }

    fn unknown_owners(&self, dependents: &[Item]) -> Vec<OwnerLookup> {
        let (mut seen, mut lookups) = (BTreeSet::new(), Vec::new());
        for Item { object, .. } in dependents {
            for reference in &object.owners {
                if let Owner::Unknown(resource, namespace) = self.graph.owner(object, reference)
                    && seen.insert((ListScope::new(&resource, &namespace), &reference.name, &reference.uid))
                {
                    lookups.push(OwnerLookup { resource, namespace, reference: reference.clone() });
                }
            }
        }
        lookups
    }

    async fn concurrently<F: Future>(&self, reads: Vec<F>, unit: &'static str) -> Vec<F::Output> {
        /// Clears the progress even if the question is cancelled.
        struct Batch<'a>(&'a watch::Sender<Option<Progress>>);

        impl Drop for Batch<'_> {
            fn drop(&mut self) {
                self.0.send_replace(None);
            }
        }

        let (batch, total, mut outputs) = (Batch(self.progress), reads.len(), Vec::new());
        let mut reads = stream::iter(reads).buffer_unordered(CONCURRENT_READS);
        while outputs.len() < total {
            batch.0.send_replace(Some(Progress { done: outputs.len(), total, unit }));
            outputs.extend(reads.next().await);
        }
        outputs
    }

    /// A fresh list that stays out of the graph. `None` if it is incomplete.
    pub(crate) async fn list(
        &mut self,
        resource: &Resource,
        namespace: &str,
        shape: Shape,
    ) -> Option<Vec<Arc<Object>>> {
        let list = self.source.list(resource, namespace, shape).await;
        list.complete().inspect_err(|failure| self.record_unreadable(resource, failure)).ok()
    }

    /// The objects of a kind that has only a few, with all their fields. Empty if the list is incomplete.
    pub(crate) async fn list_json(&mut self, resource: &Resource) -> Vec<Value> {
        let list = self.source.list_json(resource).await;
        list.complete().inspect_err(|failure| self.record_unreadable(resource, failure)).unwrap_or_default()
    }

    pub(crate) async fn get(&mut self, kind: GroupResource, namespace: &str, name: &str) -> Lookup<Item> {
        let Some(resource) = self.resource(kind) else { return Lookup::Unknown };
        let result = self.source.get(&resource, namespace, name).await;
        self.lookup(&resource, name, result.map(|object| Item::new(resource.clone(), object)))
    }

    /// A cluster-scoped object, with all its fields.
    pub(crate) async fn get_json(&mut self, kind: GroupResource, name: &str) -> Lookup<Value> {
        let Some(resource) = self.resource(kind) else { return Lookup::Unknown };
        let result = self.source.get_json(&resource, "", name).await;
        self.lookup(&resource, name, result)
    }

    /// All of an item's fields. Null if it has gone or cannot be read.
    pub(crate) async fn json_of(&mut self, Item { resource, object, .. }: &Item) -> Value {
        let result = self.source.get_json(resource, &object.namespace, &object.name).await;
        self.lookup(resource, &object.name, result).or_null()
    }

    fn lookup<T>(&mut self, resource: &Resource, name: &str, result: Result<T, Failure>) -> Lookup<T> {
        match result {
            Ok(found) => Lookup::Found(found),
            Err(failure) if failure.proves_absent(resource, name) => Lookup::Absent,
            Err(failure) => {
                self.record_unreadable(resource, &failure);
                Lookup::Unknown
            }
        }
    }
}
