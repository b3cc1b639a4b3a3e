//! What the API server stores, and what it does on a delete. The comparison tests check it against the real one.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use sexton_core::{Detail, Name, NamespaceState, Object, OwnerRef, Propagation, Quota, Shape, Time, Uid, wire};

use crate::scenario::NAMESPACES;
use crate::{Kind, reaping};

pub(crate) const ORPHAN: &str = "orphan";
pub(crate) const FOREGROUND: &str = "foregroundDeletion";

/// Where an object is stored.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Its kind.
    pub kind: Kind,
    /// Empty for a cluster-scoped kind.
    pub namespace: Name,
    /// Its name.
    pub name: Name,
}

impl Place {
    /// `namespace` is ignored for a cluster-scoped kind.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: if kind.is_namespaced() { namespace.into() } else { Name::default() },
            name: name.into(),
        }
    }

    pub(crate) fn of_namespace(name: &str) -> Self {
        Self::new(Kind::Namespace, "", name)
    }

    /// Of the CRD or APIService that serves `kind`.
    pub(crate) fn of_definition(kind: Kind) -> Self {
        let (group, _, plural) = kind.names();
        match kind.is_custom() {
            true => Self::new(Kind::CustomResourceDefinition, "", &format!("{plural}.{group}")),
            false => Self::new(Kind::APIService, "", &format!("v1.{group}")),
        }
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}:{}/{}", self.kind, self.namespace, self.name)
    }
}

/// One object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    /// Its metadata.
    pub object: Object,
    /// What only its full form shows.
    pub(crate) body: Body,
    pub(crate) revision: u64,
    pub(crate) created: (Time, u64),
    /// Whether it is a pod on a node, whose deletion has a grace period.
    pub(crate) is_scheduled: bool,
    /// The uids in its annotations for the brake.
    pub(crate) releases: Option<Uid>,
    pub(crate) rescues: Option<Uid>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Body {
    #[default]
    Plain,
    Namespace(NamespaceState),
    Quota(Quota),
    /// With its request for CPU.
    Pod(i64),
    /// With the uid of the claim that it is bound to, which has its name in the first namespace.
    Volume(Option<Uid>),
    /// With the one version that it serves.
    Definition(&'static str),
    ApiService {
        local: bool,
    },
    /// A pod, a node or a Job, in a scenario about reaping.
    Reaped(reaping::Body),
}

/// What the core makes of a pod that requests as much CPU as its position.
static POD_USAGE: LazyLock<[Option<Box<Detail>>; 4]> = LazyLock::new(|| {
    std::array::from_fn(|cpu| {
        let spec = serde_json::json!({ "containers": [{ "resources": { "requests": { "cpu": cpu.to_string() } } }] });
        let pod = serde_json::from_value::<wire::Pod>(serde_json::json!({ "metadata": { "name": "" }, "spec": spec }));
        Object::from(pod.expect("it is a pod")).detail
    })
});

impl Stored {
    pub(crate) fn is_deleting(&self) -> bool {
        self.object.deleted_at.is_some()
    }

    pub(crate) fn cpu(&self) -> i64 {
        if let Body::Pod(cpu) = self.body { cpu } else { 0 }
    }

    pub(crate) fn waits_with(&self, finalizer: &str) -> bool {
        self.is_deleting() && self.object.finalizers.iter().any(|each| each == finalizer)
    }

    pub(crate) fn remove_finalizer(&mut self, finalizer: &str) {
        self.object.finalizers = self.object.finalizers.iter().filter(|each| *each != finalizer).cloned().collect();
    }

    /// The object as a client reads it.
    pub(crate) fn view(&self, shape: Shape) -> Arc<Object> {
        let mut object = self.object.clone();
        let position =
            |uid: &Option<Uid>| object.owners.iter().position(|each| Some(&each.uid) == uid.as_ref())?.try_into().ok();
        (object.marks.releases, object.marks.rescues) = (position(&self.releases), position(&self.rescues));
        object.detail = match &self.body {
            _ if shape == Shape::Metadata => None,
            Body::Namespace(state) if self.is_deleting() => Some(Box::new(Detail::Namespace(state.clone()))),
            Body::Reaped(body) => body.detail(shape, self.created.0),
            Body::Quota(quota) => Some(Box::new(Detail::Quota(quota.clone()))),
            Body::Pod(_) if shape == Shape::Mounts => {
                Some(Box::new(Detail::Mounts(self.is_scheduled.then(|| object.name.clone()).into_iter().collect())))
            }
            Body::Volume(claim) => {
                let binding = |uid| serde_json::json!({ "namespace": NAMESPACES[0], "name": object.name, "uid": uid });
                Some(Box::new(Detail::Volume(claim.as_ref().and_then(|uid| serde_json::from_value(binding(uid)).ok()))))
            }
            Body::Pod(cpu) => POD_USAGE[*cpu as usize].clone(),
            Body::ApiService { local } => Some(Box::new(Detail::ApiService { local: *local })),
            _ => None,
        };
        Arc::new(object)
    }
}

/// One revision of the store.
#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) place: Place,
    pub(crate) old: Option<Stored>,
    /// The last state, if it was removed.
    pub(crate) new: Stored,
    pub(crate) removed: bool,
}

/// The objects of a cluster.
#[derive(Clone, Default)]
pub struct Store {
    pub(crate) now: Time,
    pub(crate) revision: u64,
    /// It never goes back, so that no uid is given twice.
    pub(crate) created: u64,
    objects: BTreeMap<Place, Stored>,
    /// The time that the next write bears, since a new object is dated before it is admitted.
    pub(crate) next_written_at: Option<u32>,
    pub(crate) earliest_written_at: Time,
    /// Not yet seen by the watches and the oracle.
    pub(crate) changes: Vec<Change>,
}

impl Store {
    /// The object at a place.
    pub fn get(&self, place: &Place) -> Option<&Stored> {
        self.objects.get(place)
    }

    /// Every object.
    pub fn all(&self) -> impl Iterator<Item = (&Place, &Stored)> {
        self.objects.iter()
    }

    /// The objects of a kind in a namespace or, if that is empty, in all.
    pub(crate) fn list<'a>(&'a self, kind: Kind, namespace: &'a str) -> impl Iterator<Item = (&'a Place, &'a Stored)> {
        let from = self.objects.range(Place::new(kind, namespace, "")..);
        from.take_while(move |(place, _)| place.kind == kind && (place.namespace == namespace || namespace.is_empty()))
    }

    /// The object that a reference from within `namespace` describes in every respect.
    pub(crate) fn owner(&self, namespace: &str, reference: &OwnerRef) -> Option<&Stored> {
        let place = Place::new(Kind::named(&reference.kind)?, namespace, &reference.name);
        self.get(&place).filter(|owner| owner.object.uid == reference.uid)
    }

    /// Stores a new object and gives its uid, unless the place is taken. A namespace gets its usual `spec.finalizers`.
    pub fn create(&mut self, place: Place, owners: Vec<OwnerRef>, finalizers: &[&str]) -> Option<Uid> {
        let mut state = NamespaceState::default();
        state.finalizers.push("kubernetes".into());
        let body = if place.kind == Kind::Namespace { Body::Namespace(state) } else { Body::Plain };
        self.create_with(place, owners, finalizers, body)
    }

    /// Stores the CRD of a custom kind, which serves it at v1.
    pub fn define(&mut self, kind: Kind) {
        self.create_with(Place::of_definition(kind), Vec::new(), &[], Body::Definition("v1"));
    }

    pub(crate) fn create_with(
        &mut self,
        place: Place,
        owners: Vec<OwnerRef>,
        finalizers: &[&str],
        body: Body,
    ) -> Option<Uid> {
        if self.objects.contains_key(&place) {
            return None;
        }
        // Reversed, so that the order of uids is not that of creation.
        self.created += 1;
        let uid = Uid::from(&*self.created.to_string().chars().chain(['u']).rev().collect::<String>());
        let mut object = Object::default();
        (object.uid, object.namespace, object.name) = (uid.clone(), place.namespace.clone(), place.name.clone());
        (object.owners, object.finalizers) = (owners.into(), finalizers.iter().copied().map(Name::from).collect());
        self.commit(
            place,
            Stored {
                releases: None,
                rescues: None,
                object,
                body,
                revision: 0,
                created: (self.now, self.revision + 1),
                is_scheduled: false,
            },
        );
        Some(uid)
    }

    /// Changes an object, if it exists. One that is being deleted goes with its last finalizer.
    pub fn update(&mut self, place: &Place, change: impl FnOnce(&mut Stored)) {
        let Some(old) = self.objects.get(place) else { return };
        let mut new = old.clone();
        change(&mut new);
        if new != *old {
            self.commit(place.clone(), new);
        }
    }

    /// A DELETE, by the model that `plan` uses too.
    pub fn delete(&mut self, place: &Place, policy: Option<Propagation>) {
        let now = self.now;
        self.update(place, |stored| {
            stored.object.in_grace |= stored.is_scheduled && !stored.is_deleting();
            stored.object.begin_deletion(now, policy)
        });
    }

    /// Puts a new pod on a node, where it uses the claim of its own name.
    pub(crate) fn schedule(&mut self, place: &Place) {
        self.update(place, |pod| pod.is_scheduled = true);
    }

    /// Gives an object a new resourceVersion, as a change to a field that the model lacks would.
    pub(crate) fn touch(&mut self, place: &Place) {
        self.update(place, |stored| stored.revision += 1);
    }

    fn commit(&mut self, place: Place, mut new: Stored) {
        self.revision += 1;
        (new.revision, new.object.resource_version) = (self.revision, self.revision.to_string().into());
        let written_at = self.now.max(self.earliest_written_at);
        new.object.written_at = u32::try_from(written_at.since(Time::default()).as_secs()).unwrap_or(u32::MAX);
        if let Some(written_at) = self.next_written_at.take() {
            new.object.written_at = written_at;
        }
        let held = !new.object.finalizers.is_empty()
            || new.object.in_grace
            || matches!(&new.body, Body::Namespace(state) if !state.finalizers.is_empty());
        let removed = new.is_deleting() && !held;
        let old = if removed { self.objects.remove(&place) } else { self.objects.insert(place.clone(), new.clone()) };
        self.changes.push(Change { place, old, new, removed });
    }
}
