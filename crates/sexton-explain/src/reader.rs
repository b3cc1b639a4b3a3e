//! Reads a [`Source`] into a [`Graph`] for one question, and remembers what could not be read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::Value;
use sexton_core::explain::{Graph, Item, Owner};
use sexton_core::{Failure, Name, Object, OwnerRef, Reply, Resource, Shape, wire};
use tokio::sync::watch;

use crate::json;
use crate::kinds::{GroupResource, split};
use crate::report::{KindNames, Unreadable};
use crate::source::{Completeness, List, Source};

/// More requests in flight than this do not make an API server answer sooner.
const CONCURRENT_READS: usize = 16;

/// A GET takes about as long as this many objects of a list.
const LISTED_OBJECTS_PER_GET: usize = 10;

/// A kind that has not been listed is taken to be this large.
const ASSUMED_SIZE: usize = 20_000;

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
#[derive(Clone)]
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

impl Lookup<Arc<Value>> {
    /// Every field of a null is null, so callers need not treat an object that they lack as a special case.
    pub(crate) fn or_null(self) -> Arc<Value> {
        if let Self::Found(json) = self { json } else { Arc::default() }
    }
}

/// Where an object is.
pub(crate) struct ObjectPath {
    resource: Arc<Resource>,
    namespace: Name,
    name: Name,
}

/// By group, plural, namespace and name.
type JsonKey = [Name; 4];

impl ObjectPath {
    pub(crate) fn new(resource: &Arc<Resource>, namespace: &str, name: &str) -> Self {
        let namespace = if resource.namespaced { namespace } else { "" };
        Self { resource: resource.clone(), namespace: namespace.into(), name: name.into() }
    }

    pub(crate) fn of(Item { resource, object, .. }: &Item) -> Self {
        Self::new(resource, &object.namespace, &object.name)
    }

    fn of_json(resource: &Arc<Resource>, object: &Value) -> Self {
        Self::new(resource, json::namespace(object), json::name(object))
    }

    fn key(&self) -> JsonKey {
        [&self.resource.group, &self.resource.plural, &self.namespace, &self.name].map(Name::clone)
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
    pub(crate) names: KindNames,
    /// The target's kind, if reading the target failed as it does when a conversion webhook is down.
    pub(crate) unconvertible_target: Option<IncompleteKind>,
    progress: &'a watch::Sender<Option<Progress>>,
    /// The lists that are in the graph.
    loaded: BTreeMap<ListScope, Completeness>,
    /// The incomplete kinds of each call of `load_all`.
    loaded_namespaces: BTreeMap<Name, Vec<IncompleteKind>>,
    /// How many objects each kind has, if all were listed.
    sizes: BTreeMap<String, usize>,
    json: HashMap<JsonKey, Result<Arc<Value>, Failure>>,
    json_lists: BTreeMap<ListScope, Arc<List<Value>>>,
    unreadable: BTreeMap<String, Unreadable>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(source: &'a dyn Source, progress: &'a watch::Sender<Option<Progress>>) -> Self {
        let (graph, names) = (Graph::new(source.catalog().clone()), KindNames::new(source.catalog()));
        let (loaded, loaded_namespaces, sizes, json, json_lists, unreadable) = Default::default();
        Self {
            source,
            graph,
            names,
            unconvertible_target: None,
            progress,
            loaded,
            loaded_namespaces,
            sizes,
            json,
            json_lists,
            unreadable,
        }
    }

    pub(crate) fn resource(&self, kind: GroupResource) -> Option<Arc<Resource>> {
        self.graph.resource(kind.group, kind.plural)
    }

    /// The kind that an owner reference or a policy's `paramKind` names.
    pub(crate) fn resource_named(&self, api_version: &str, kind: &str) -> Option<Arc<Resource>> {
        let mut resources = self.source.served_kinds().iter().map(|served| &served.resource);
        resources.find(|each| each.group == split(api_version).0 && each.kind.eq_ignore_ascii_case(kind)).cloned()
    }

    /// Whether an API of this group does not answer, so that its kinds are unknown.
    pub(crate) fn is_unavailable(&self, group: &str) -> bool {
        self.unavailable_apis().iter().any(|api| split(api).0 == group)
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

    pub(crate) fn is_partial(&self) -> bool {
        !self.unreadable.is_empty()
    }

    pub(crate) fn record_unreadable(&mut self, what: impl ToString, failure: &Failure) {
        let entry =
            Unreadable { what: what.to_string(), reason: failure.to_string(), forbidden: failure.status == Some(403) };
        self.unreadable.entry(what.to_string()).or_insert(entry);
    }

    pub(crate) fn record_unavailable_apis(&mut self) {
        for api in self.unavailable_apis() {
            self.record_unreadable(api, &Failure::unreachable("the API is unavailable"));
        }
    }

    /// Adds every kind in a namespace to the graph, or every kind in the cluster if `namespace` is empty.
    pub(crate) async fn load_all(&mut self, namespace: &str) -> Vec<IncompleteKind> {
        self.record_unavailable_apis();
        // A question about many objects asks for their namespaces again and again.
        let is_forbidden = |kind: &IncompleteKind| kind.failure.status == Some(403);
        let everywhere = self.loaded_namespaces.get("").filter(|incomplete| !incomplete.iter().any(is_forbidden));
        if let Some(incomplete) = self.loaded_namespaces.get(namespace).or(everywhere) {
            let is_relevant = |kind: &&IncompleteKind| namespace.is_empty() || kind.resource.namespaced;
            return incomplete.iter().filter(is_relevant).cloned().collect();
        }
        let mut kinds = self.graph.deletable_kinds();
        kinds.retain(|resource| namespace.is_empty() || resource.namespaced);
        let incomplete = self.load(kinds, namespace).await;
        self.loaded_namespaces.insert(namespace.into(), incomplete.clone());
        incomplete
    }

    /// For a user who may not list in all namespaces: adds what may be read in the `fallbacks`.
    pub(crate) async fn load_all_or(&mut self, namespace: &str, fallbacks: &BTreeSet<Name>) {
        let incomplete = self.load_all(namespace).await;
        let is_forbidden = |kind: &IncompleteKind| {
            namespace.is_empty() && kind.resource.namespaced && kind.failure.status == Some(403)
        };
        let kinds = Vec::from_iter(incomplete.into_iter().filter(is_forbidden).map(|kind| kind.resource));
        for fallback in fallbacks {
            self.load(kinds.clone(), fallback).await;
        }
    }

    /// Adds these kinds to the graph, unless an earlier call has. Returns those that are incomplete, from either call.
    pub(crate) async fn load(&mut self, kinds: Vec<Arc<Resource>>, namespace: &str) -> Vec<IncompleteKind> {
        let source = self.source;
        let lists = kinds.iter().filter(|resource| !self.is_loaded(resource, namespace)).cloned();
        let lists = lists.map(|resource| async move { (source.list_metadata(&resource, namespace).await, resource) });
        let lists: Vec<_> = lists.collect();
        for ((List { objects, completeness }, json), resource) in self.concurrently(lists, "kinds").await {
            self.json.extend(
                json.into_iter().map(|object| (ObjectPath::of_json(&resource, &object).key(), Ok(Arc::new(object)))),
            );
            if namespace.is_empty() && completeness == Completeness::Complete {
                self.sizes.insert(resource.to_string(), objects.len());
            }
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

    /// The same for a deletion's reach, and for the other owners that it has, as far up as those go.
    pub(crate) async fn resolve_owners_above(&mut self, reach: &[Item], targets: usize) {
        self.resolve_owners(reach).await;
        let mut resolved = reach.len();
        loop {
            let involved = self.graph.with_other_owners(reach, targets);
            if std::mem::replace(&mut resolved, involved.len()) >= involved.len() {
                return;
            }
            self.resolve_owners(&involved[reach.len()..]).await;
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

    pub(crate) async fn concurrently<F: Future>(&self, reads: Vec<F>, unit: &'static str) -> Vec<F::Output> {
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

    /// The objects of a kind as JSON, read once for each question. It is for the caller to say what an incomplete
    /// list means; [`required_list`](Self::required_list) makes the answer partial.
    pub(crate) async fn list_json(&mut self, kind: GroupResource, namespace: &str) -> Arc<List<Value>> {
        let Some(resource) = self.resource(kind) else {
            let is_unknown = !self.source.has_discovery() || self.is_unavailable(kind.group);
            let unknown = Failure::unreachable("it is not known whether the kind is served");
            return Arc::new(if is_unknown { Err(unknown) } else { Ok(Vec::new()) }.into());
        };
        let scope = ListScope::new(&resource, if resource.namespaced { namespace } else { "" });
        if let Some(list) = self.json_lists.get(&scope) {
            return list.clone();
        }
        let list = Arc::new(self.source.list_json(&resource, namespace).await);
        self.json_lists.insert(scope, list.clone());
        list
    }

    pub(crate) async fn required_list(&mut self, kind: GroupResource, namespace: &str) -> Arc<List<Value>> {
        let list = self.list_json(kind, namespace).await;
        if let Completeness::Incomplete(failure) = &list.completeness {
            self.record_unreadable(kind, failure);
        }
        list
    }

    /// An entry of [`list_json`](Self::list_json) as an item.
    pub(crate) fn item(&self, kind: GroupResource, json: &Value) -> Option<Item> {
        Some(Item::new(self.resource(kind)?, wire::decode_object(Shape::Metadata, &json.to_string()).ok()?))
    }

    pub(crate) async fn get(&mut self, kind: GroupResource, namespace: &str, name: &str) -> Lookup<Item> {
        let Some(resource) = self.resource(kind) else { return Lookup::Unknown };
        self.get_of(resource, namespace, name).await
    }

    pub(crate) async fn get_of(&mut self, resource: Arc<Resource>, namespace: &str, name: &str) -> Lookup<Item> {
        let result = self.source.get(&resource, namespace, name).await;
        self.lookup(&resource, name, result.map(|object| Item::new(resource.clone(), object)))
    }

    /// Reads the JSON of these objects side by side, so that later calls for it need not wait in turn.
    pub(crate) async fn prefetch(&mut self, objects: impl IntoIterator<Item = ObjectPath>) {
        let source = self.source;
        let mut wanted: BTreeMap<String, BTreeMap<JsonKey, ObjectPath>> = BTreeMap::new();
        for path in objects.into_iter().filter(|path| !self.json.contains_key(&path.key())) {
            wanted.entry(path.resource.to_string()).or_default().insert(path.key(), path);
        }
        for (kind, paths) in &mut wanted {
            let size = self.sizes.get(kind).copied().unwrap_or(ASSUMED_SIZE);
            if paths.len() <= CONCURRENT_READS.max(size / LISTED_OBJECTS_PER_GET) {
                continue;
            }
            let Some(ObjectPath { resource, namespace, .. }) = paths.values().next() else { continue };
            let scope = if paths.values().all(|path| path.namespace == *namespace) { namespace } else { "" };
            let (resource, list) = (resource.clone(), source.list_json(resource, scope).await);
            for object in list.objects {
                let key = ObjectPath::of_json(&resource, &object).key();
                self.json.extend(paths.remove(&key).map(|_| (key, Ok(Arc::new(object)))));
            }
        }
        let gets = wanted.into_values().flatten().map(|(key, ObjectPath { resource, namespace, name })| async move {
            (key, source.get_json(&resource, &namespace, &name).await.map(Arc::new))
        });
        let replies = self.concurrently(gets.collect(), "objects").await;
        self.json.extend(replies);
    }

    async fn read_json(&mut self, path: ObjectPath) -> Result<Arc<Value>, Failure> {
        let key = path.key();
        if !self.json.contains_key(&key) {
            let reply = self.source.get_json(&path.resource, &path.namespace, &path.name).await;
            self.json.insert(key.clone(), reply.map(Arc::new));
        }
        self.json[&key].clone()
    }

    /// One object as JSON, read once for each question. A failure makes the answer partial.
    pub(crate) async fn get_json(&mut self, kind: GroupResource, namespace: &str, name: &str) -> Lookup<Arc<Value>> {
        let Some(resource) = self.resource(kind) else { return Lookup::Unknown };
        let result = self.read_json(ObjectPath::new(&resource, namespace, name)).await;
        self.lookup(&resource, name, result)
    }

    /// The same for an object that only adds detail, so that a user who may not read it still gets a full answer.
    pub(crate) async fn optional_json(
        &mut self,
        kind: GroupResource,
        namespace: &str,
        name: &str,
    ) -> Lookup<Arc<Value>> {
        let Some(resource) = self.resource(kind) else { return Lookup::Unknown };
        match self.read_json(ObjectPath::new(&resource, namespace, name)).await {
            Ok(json) => Lookup::Found(json),
            Err(failure) if failure.proves_absent(&resource, name) => Lookup::Absent,
            Err(_) => Lookup::Unknown,
        }
    }

    /// An item as JSON. Null if it has gone or cannot be read.
    pub(crate) async fn json_of(&mut self, item: &Item) -> Arc<Value> {
        let result = self.read_json(ObjectPath::of(item)).await;
        self.lookup(&item.resource, &item.object.name, result).or_null()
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
