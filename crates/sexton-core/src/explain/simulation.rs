//! Runs the real engine against a small model of the API server, to predict what a deletion does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::{Graph, Item, Owner};
use crate::controllers::garbage_collector::orphan_records;
use crate::engine::Engine;
use crate::model::{
    Catalog, Detail, Edit, FOREGROUND_FINALIZER, Failure, Marks, Name, NamespaceState, ORPHAN_FINALIZER, Object,
    Propagation, Reply, Request, Resource, Settings, Time,
};
use crate::store::{KindId, WatchCommand};

/// With no write for this long, the controllers are waiting for somebody else.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

/// The API server takes it off a CRD whose objects have gone.
const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

/// The controllers read these whatever is deleted.
const ALWAYS_INVOLVED: [(&str, &str); 2] = [("", "namespaces"), ("coordination.k8s.io", "leases")];

/// Names an object. The order of the fields keeps each kind, and each namespace within it, together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ObjectPath {
    group: Name,
    plural: Name,
    namespace: Name,
    name: Name,
}

impl ObjectPath {
    fn new(resource: &Resource, namespace: &Name, name: &Name) -> Self {
        let Resource { group, plural, .. } = resource;
        Self { group: group.clone(), plural: plural.clone(), namespace: namespace.clone(), name: name.clone() }
    }

    pub(super) fn of(item: &Item) -> Self {
        Self::new(&item.resource, &item.object.namespace, &item.object.name)
    }
}

/// By group and plural.
type Watches = BTreeMap<(Name, Name), KindId>;

pub(super) struct Simulation<'a> {
    graph: &'a Graph,
    /// Only the kinds that can matter, since starting a watch of each is most of a small simulation's work.
    resources: Vec<Resource>,
    now: Time,
    revision: u64,
    objects: BTreeMap<ObjectPath, Item>,
    /// Owners that the deletion cannot affect, and paths that are known to be empty.
    outside: BTreeMap<ObjectPath, Option<Arc<Object>>>,
    /// Objects that are being deleted and have foreign finalizers; and CRDs that wait for their objects.
    held: BTreeSet<ObjectPath>,
    emptying: BTreeSet<ObjectPath>,
    waited_for: BTreeMap<ObjectPath, Vec<Name>>,
    /// Objects that admission would not let a controller delete.
    refused: BTreeSet<ObjectPath>,
    /// What the deletion takes even if the deletions that were under way before it never end.
    taken: BTreeSet<ObjectPath>,
    /// For the watches, each with whether the object went.
    changes: VecDeque<(Item, bool)>,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(graph: &'a Graph, reach: &[Item]) -> Self {
        let (objects, mut outside, held, emptying, waited_for, refused, taken, changes) = Default::default();
        for (dependent, reference) in
            reach.iter().flat_map(|item| item.object.owners.iter().map(|each| (&item.object, each)))
        {
            match graph.owner(dependent, reference) {
                Owner::Found(owner) => _ = BTreeMap::insert(&mut outside, ObjectPath::of(&owner), Some(owner.object)),
                Owner::Absent(_) => {
                    let kinds = graph.catalog.resources.iter().filter(|each| {
                        each.group == reference.group() && each.kind.eq_ignore_ascii_case(&reference.kind)
                    });
                    for resource in kinds {
                        let namespace = if resource.namespaced { dependent.namespace.clone() } else { Name::default() };
                        outside.entry(ObjectPath::new(resource, &namespace, &reference.name)).or_insert(None);
                    }
                }
                _ => {}
            }
        }
        outside.extend(reach.iter().map(|item| (ObjectPath::of(item), None)));
        let references = reach.iter().flat_map(|item| &item.object.owners);
        let groups_and_kinds = reach.iter().map(|item| (&*item.resource.group, &*item.resource.kind));
        let named = BTreeSet::from_iter(groups_and_kinds.chain(references.map(|each| (each.group(), &*each.kind))));
        let is_involved = |resource: &&Resource| {
            ALWAYS_INVOLVED.iter().any(|(group, plural)| resource.is(group, plural))
                || named
                    .iter()
                    .any(|(group, kind)| resource.group == *group && resource.kind.eq_ignore_ascii_case(kind))
        };
        let mut simulation = Self {
            graph,
            resources: graph.catalog.resources.iter().filter(is_involved).cloned().collect(),
            now: Time::default(),
            revision: 0,
            objects,
            outside,
            held,
            emptying,
            waited_for,
            refused,
            taken,
            changes,
        };
        for item in reach {
            // A plan holds for any collector, and only Sexton's honours the marks.
            let mut object = Object { marks: Marks::default(), ..Object::clone(&item.object) };
            let unfinalized = NamespaceState { finalizers: vec!["kubernetes".into()], ..NamespaceState::default() };
            object.detail =
                (item.is("", "namespaces") && object.is_deleting()).then(|| Box::new(Detail::Namespace(unfinalized)));
            simulation.objects.insert(ObjectPath::of(item), Item::new(item.resource.clone(), Arc::new(object)));
        }
        reach
            .iter()
            .filter(|item| item.object.is_deleting())
            .for_each(|item| simulation.delete(&ObjectPath::of(item), None));
        simulation.changes.clear();
        simulation
    }

    pub(super) fn refusing(self, items: &[Item]) -> Self {
        Self { refused: items.iter().map(ObjectPath::of).collect(), ..self }
    }

    /// The object as it is now, unless it has gone.
    pub(super) fn object(&self, item: &Item) -> Option<&Arc<Object>> {
        self.objects.get(&ObjectPath::of(item)).map(|each| &each.object)
    }

    pub(super) fn is_going(&self, item: &Item) -> bool {
        self.object(item).map_or(self.outside.get(&ObjectPath::of(item)) == Some(&None), |object| object.is_deleting())
    }

    pub(super) fn waited_for(&self, item: &Item) -> Vec<Name> {
        self.waited_for.get(&ObjectPath::of(item)).cloned().unwrap_or_default()
    }

    pub(super) fn has_taken(&self, item: &Item) -> bool {
        self.taken.contains(&ObjectPath::of(item))
    }

    pub(super) fn run(mut self, targets: &[Item], policy: Propagation) -> Self {
        let settings = Settings {
            count_quotas: false,
            spaces_barriers: false,
            namespace_settle_time: Duration::ZERO,
            ..Settings::default()
        };
        let (mut engine, mut watches) = (Engine::new(settings, 0), BTreeMap::new());
        // Garbage that still exists may be held or protected, so nothing is collected before the targets go.
        self.settle(&mut engine, &mut watches);
        engine.set_leading(self.now, true);
        let (held_before, live_before) = (self.held.clone(), self.live());
        targets.iter().for_each(|target| self.delete(&ObjectPath::of(target), Some(policy)));
        self.release_all_but(&held_before, &mut engine, &mut watches);
        self.taken = &live_before - &self.live();
        self.release_all_but(&BTreeSet::new(), &mut engine, &mut watches);
        self
    }

    fn live(&self) -> BTreeSet<ObjectPath> {
        self.objects.iter().filter(|(_, item)| !item.object.is_deleting()).map(|(path, _)| path.clone()).collect()
    }

    /// Lets the controllers work, and takes foreign finalizers off each time that they come to rest.
    fn release_all_but(&mut self, kept: &BTreeSet<ObjectPath>, engine: &mut Engine, watches: &mut Watches) {
        loop {
            self.settle(engine, watches);
            let released: Vec<ObjectPath> = self.held.extract_if(.., |path| !kept.contains(path)).collect();
            if released.is_empty() {
                return;
            }
            for path in released {
                let foreign = self.objects.get(&path).map(|item| foreign_finalizers(&item.object)).unwrap_or_default();
                self.update(&path, |object| {
                    object.finalizers =
                        object.finalizers.iter().filter(|each| !foreign.contains(each)).cloned().collect()
                });
            }
        }
    }

    fn settle(&mut self, engine: &mut Engine, watches: &mut Watches) {
        let mut quiet_from = self.now + QUIET_PERIOD;
        loop {
            self.finish_crds();
            if let Some((Item { resource, object }, gone)) = self.changes.pop_front() {
                quiet_from = self.now + QUIET_PERIOD;
                match watches.get(&(resource.group.clone(), resource.plural.clone())) {
                    Some(kind) if gone => engine.handle_deleted(self.now, *kind, &object),
                    Some(kind) => engine.handle_applied(self.now, *kind, object),
                    None => {}
                }
            } else if let Some(command) = engine.poll_watch() {
                if let WatchCommand::Start(kind, resource, _) = command {
                    watches.insert((resource.group.clone(), resource.plural.clone()), kind);
                    engine.handle_listed(
                        self.now,
                        kind,
                        self.list(&resource, &Name::default()).map(|item| item.object.clone()).collect(),
                    );
                }
            } else if let Some((id, request)) = engine.poll_request(self.now) {
                let reply = self.answer(request);
                engine.handle_reply(self.now, id, reply);
            } else if let Some(deadline) = engine.next_deadline(self.now).filter(|deadline| *deadline <= quiet_from) {
                self.now = deadline.max(self.now + Duration::from_nanos(1));
            } else {
                return;
            }
        }
    }

    fn list<'b>(&'b self, resource: &'b Resource, namespace: &'b Name) -> impl Iterator<Item = &'b Item> {
        let from = self.objects.range(ObjectPath::new(resource, namespace, &Name::default())..).map(|(_, item)| item);
        from.take_while(move |item| {
            item.is(&resource.group, &resource.plural) && (namespace.is_empty() || item.object.namespace == *namespace)
        })
    }

    fn answer(&mut self, request: Request) -> Reply {
        match request {
            // An API that is down only delays the outcome.
            Request::Discover { .. } => {
                Reply::Catalog(Catalog { resources: self.resources.clone(), ..Catalog::default() })
            }
            Request::List { resource, namespace, .. } => Reply::Page {
                objects: self.list(&resource, &namespace).map(|item| item.object.clone()).collect(),
                resume: None,
                version: None,
            },
            Request::Get { resource, namespace, name } => {
                let path = ObjectPath::new(&resource, &namespace, &name);
                match self
                    .objects
                    .get(&path)
                    .map(|item| Some(item.object.clone()))
                    .or_else(|| self.outside.get(&path).cloned())
                    .or_else(|| orphan_records::owner_in(&resource, &namespace, &name).map(|_| None))
                {
                    Some(Some(object)) => Reply::Object(object),
                    Some(None) => Reply::Failed(Failure {
                        subject: Some((resource.plural.clone(), name)),
                        ..Failure::refused(404, "gone")
                    }),
                    None => Reply::Failed(Failure::refused(403, "it was not read")),
                }
            }
            Request::Write { resource, object, edit, .. } => {
                let path = ObjectPath::new(&resource, &object.namespace, &object.name);
                let is_current =
                    |item: &Item| object.tests_list || item.object.resource_version == object.resource_version;
                match edit {
                    _ if !self.objects.get(&path).is_some_and(is_current) => {
                        return Reply::Failed(Failure::refused(409, "it has changed"));
                    }
                    Edit::Delete(_) if self.refused.contains(&path) || Item::new(resource, object).is_undeletable() => {
                        return Reply::Failed(Failure::refused(403, "it may not be deleted"));
                    }
                    Edit::Delete(policy) => self.delete(&path, Some(policy)),
                    Edit::Owners(owners) => self.update(&path, |object| object.owners = owners.into()),
                    Edit::Finalizers(finalizers) => self.update(&path, |object| object.finalizers = finalizers.into()),
                    Edit::Finalize(_) => self.update(&path, |object| object.detail = None),
                    Edit::Conditions(conditions) => self.update(&path, |object| {
                        if let Some(Detail::Namespace(state)) = object.detail.as_deref_mut() {
                            state.conditions = conditions;
                        }
                    }),
                    _ => {}
                }
                Reply::Done
            }
            _ => Reply::Done,
        }
    }

    fn delete(&mut self, path: &ObjectPath, policy: Option<Propagation>) {
        let Some(item) = self.objects.get(path).cloned() else { return };
        let (now, defined) = (self.now, self.graph.defined_by(&item));
        self.update(path, |object| {
            if item.is("", "namespaces") && !object.is_deleting() {
                let state = NamespaceState { finalizers: vec!["kubernetes".into()], ..NamespaceState::default() };
                object.detail = Some(Box::new(Detail::Namespace(state)));
            }
            if defined.is_some() && !object.has_finalizer(CLEANUP_FINALIZER) {
                object.finalizers = object.finalizers.iter().cloned().chain([CLEANUP_FINALIZER.into()]).collect();
            }
            object.begin_deletion(now, policy);
        });
        let foreign = foreign_finalizers(&item.object);
        if !foreign.is_empty() {
            self.held.insert(path.clone());
            self.waited_for.insert(path.clone(), foreign);
        }
        if let Some(resource) = defined.filter(|_| self.emptying.insert(path.clone())) {
            let instances: Vec<ObjectPath> = self.list(&resource, &Name::default()).map(ObjectPath::of).collect();
            instances.iter().for_each(|instance| self.delete(instance, None));
        }
    }

    fn finish_crds(&mut self) {
        let is_empty = |path: &&ObjectPath| {
            let defined = self.objects.get(*path).and_then(|definition| self.graph.defined_by(definition));
            defined.is_none_or(|resource| self.list(&resource, &Name::default()).next().is_none())
        };
        for path in self.emptying.iter().filter(is_empty).cloned().collect::<Vec<_>>() {
            self.emptying.remove(&path);
            self.update(&path, |object| {
                object.finalizers =
                    object.finalizers.iter().filter(|each| *each != CLEANUP_FINALIZER).cloned().collect()
            });
        }
    }

    fn update(&mut self, path: &ObjectPath, change: impl FnOnce(&mut Object)) {
        let Some(item) = self.objects.get_mut(path) else { return };
        let object = Arc::make_mut(&mut item.object);
        change(object);
        self.revision += 1;
        object.resource_version = smol_str::format_smolstr!("r{}", self.revision);
        let gone = object.is_deleting() && object.finalizers.is_empty() && object.detail.is_none();
        self.changes.push_back((item.clone(), gone));
        if gone {
            self.objects.remove(path);
        }
    }
}

fn foreign_finalizers(object: &Object) -> Vec<Name> {
    let ours = [ORPHAN_FINALIZER, FOREGROUND_FINALIZER, CLEANUP_FINALIZER];
    object.finalizers.iter().filter(|finalizer| !ours.contains(&finalizer.as_str())).cloned().collect()
}
