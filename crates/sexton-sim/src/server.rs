//! How the API server answers the core's requests.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use sexton_core::{
    Catalog, Edit, Failure, Name, Object, Propagation, Reason, Reply, Request, Resource, Shape, Time, Uid, WatchEvent,
};

use crate::store::{Body, Change, FOREGROUND, ORPHAN, Store, Stored};
use crate::{Kind, Place, reaping};

/// Keeps a CRD until its objects have gone.
pub(crate) const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

#[derive(Default)]
pub(crate) struct Server {
    pub(crate) store: Store,
    /// What discovery says, which can trail the truth.
    pub(crate) discovery: Catalog,
    /// Kinds that answer with a status until a time.
    pub(crate) refusals: BTreeMap<Kind, (u16, Time)>,
    /// Lists are cut to this many objects, so that paging is exercised.
    pub(crate) page_size: Option<usize>,
    pub(crate) has_storage: bool,
    pub(crate) has_reaping: bool,
    /// Whether a quiet kind's watch gets a bookmark when it asks, as it does not on etcd 3.4.
    pub(crate) gives_bookmarks: bool,
    /// Every change since the start, in order.
    pub(crate) history: Vec<Change>,
    /// etcd has forgotten what came before the first, and the watch caches what came before the second.
    pub(crate) compacted: (u64, u64),
    pub(crate) busy: BTreeSet<Place>,
    /// The resourceVersions of aggregated objects that each process has read with a GET.
    read: BTreeSet<(usize, Name)>,
}

impl Server {
    pub(crate) fn new(mut store: Store, has_storage: bool) -> Self {
        for kind in Kind::ALL.into_iter().filter(|kind| !kind.is_custom()) {
            store.create_with(
                Place::of_definition(kind),
                Vec::new(),
                &[],
                Body::ApiService { local: kind != Kind::Thing },
            );
        }
        // The second version has no APIService, so that writes to it take the path for unknown servers.
        store.create_with(
            Place::new(Kind::APIService, "", "v1.sim.test"),
            Vec::new(),
            &[],
            Body::ApiService { local: true },
        );
        let mut server = Self { store, has_storage, ..Self::default() };
        server.discovery = server.true_catalog();
        server
    }

    /// The one version at which a kind is served.
    pub(crate) fn version(&self, kind: Kind) -> Option<&'static str> {
        if !kind.is_custom() {
            return (self.has_storage || !kind.is_storage()).then_some("v1");
        }
        let mut definitions = self.store.list(Kind::CustomResourceDefinition, "");
        match definitions.find(|(place, _)| place.name.starts_with(kind.names().2))?.1.body {
            Body::Definition(version) => Some(version),
            _ => None,
        }
    }

    fn refusal(&self, kind: Kind) -> Option<u16> {
        self.refusals.get(&kind).filter(|(_, until)| self.store.now < *until).map(|(status, _)| *status)
    }

    pub(crate) fn true_catalog(&self) -> Catalog {
        let mut catalog = Catalog::default();
        for kind in Kind::ALL.into_iter().chain(Kind::FOR_REAPING.into_iter().filter(|_| self.has_reaping)) {
            match self.version(kind) {
                Some(_) if kind == Kind::Thing && self.refusal(kind).is_some_and(|status| status != 502) => {
                    catalog.stale.push("remote.test/v1".into())
                }
                version => catalog.resources.extend(version.map(|version| kind.resource(version))),
            }
        }
        catalog
    }

    /// Whether a kind can be reached as `resource` spells it. No refusal names an object.
    pub(crate) fn reach(&self, resource: &Resource) -> Result<Kind, Failure> {
        let kind = Kind::of(resource);
        match self.refusal(kind) {
            Some(status) => Err(refusal(status)),
            None if self.version(kind) == Some(&resource.version) => Ok(kind),
            None => Err(refusal(404)),
        }
    }

    /// Answers any request but a write that would succeed; for that, it returns the place to write.
    pub(crate) fn answer(&mut self, process: usize, request: &Request) -> Result<ControlFlow<Reply, Place>, Failure> {
        Ok(ControlFlow::Break(match request {
            Request::Discover { confirm } => self.discover(*confirm),
            Request::Get { resource, namespace, name } => {
                let (place, stored) = self.find(resource, namespace, name)?;
                let object = stored.view(Shape::Metadata);
                self.read.extend((place.kind == Kind::Thing).then(|| (process, object.resource_version.clone())));
                Reply::Object(object)
            }
            Request::List { resource, namespace, shape, limit, resume } => {
                let kind = self.reach(resource)?;
                let mut rest = self
                    .store
                    .list(kind, namespace)
                    .filter(|(_, each)| resume.as_ref().is_none_or(|last| each.object.path() > *last));
                let objects: Vec<_> = rest
                    .by_ref()
                    .take(self.page_size.unwrap_or(*limit).min(*limit))
                    .map(|(_, each)| each.view(*shape))
                    .collect();
                let version = Some(self.store.revision.to_string().into());
                Reply::Page { resume: rest.next().and(objects.last()).map(|last| last.path()), objects, version }
            }
            Request::ListOne { resource, namespace, name, at } => {
                let place = Place::new(self.reach(resource)?, namespace, name);
                let stored = match *at {
                    None => self.store.get(&place),
                    Some(at) if at > self.store.revision => return Err(refusal(504)),
                    Some(at) if at < self.compacted.0 => return Err(refusal(410)),
                    Some(at) => {
                        let last = self.history.iter().rfind(|each| each.place == place && each.new.revision <= at);
                        last.filter(|change| !change.removed).map(|change| &change.new)
                    }
                };
                page(stored, Some(at.unwrap_or(self.store.revision)))
            }
            Request::NextEvent { resource, after } => {
                let kind = self.reach(resource)?;
                let next = self.changes_after(kind, *after)?.next().map(|change| &change.new);
                page(
                    next,
                    Some(self.store.revision).filter(|now| next.is_none() && self.gives_bookmarks && now > after),
                )
            }
            Request::Replay { resource, shape, after, count } => {
                let event = |Change { new, removed, .. }: &Change| match removed {
                    true => WatchEvent::Deleted(new.view(*shape)),
                    false => WatchEvent::Applied(new.view(*shape)),
                };
                Reply::Events(self.changes_after(self.reach(resource)?, *after)?.take(*count).map(event).collect())
            }
            Request::Create { resource, namespace, name } => {
                let place = Place::new(self.reach(resource)?, namespace, name);
                let mut exists = refusal(409);
                exists.subject = Some((resource.plural.clone(), name.clone()));
                self.store.create(place, Vec::new(), &[]).map_or(Reply::Failed(exists), |_| Reply::Done)
            }
            Request::Write { resource, object, edit, reason } => {
                let place = Place::new(Kind::of(resource), &object.namespace, &object.name);
                if self.busy.contains(&place) {
                    self.store.touch(&place);
                }
                return self.admit_write(process, resource, (object, edit, *reason)).map(ControlFlow::Continue);
            }
            _ => Reply::Done,
        }))
    }

    /// What a watch from this revision replays. From a revision of the future it stays silent.
    pub(crate) fn changes_after(&self, kind: Kind, revision: u64) -> Result<impl Iterator<Item = &Change>, Failure> {
        let first = self.history.partition_point(|change| change.new.revision <= revision);
        let changes = self.history[first..].iter().filter(move |change| change.place.kind == kind);
        if revision < self.compacted.1 { Err(refusal(410)) } else { Ok(changes) }
    }

    fn discover(&self, confirm: bool) -> Reply {
        let mut catalog = self.discovery.clone();
        if confirm {
            if let Some(status) = self.refusal(Kind::CustomResourceDefinition).or(self.refusal(Kind::APIService)) {
                return Reply::Failed(refusal(status));
            }
            let listed = |kind: &Kind| self.discovery.resources.iter().any(|resource| resource.kind == kind.names().1);
            let missing =
                [Kind::Widget, Kind::Gadget].into_iter().filter(|kind| self.version(*kind).is_some() && !listed(kind));
            catalog.undiscovered.extend(missing.map(|kind| Place::of_definition(kind).name));
        }
        Reply::Catalog(catalog)
    }

    fn find(&self, resource: &Resource, namespace: &str, name: &str) -> Result<(Place, &Stored), Failure> {
        let place = Place::new(self.reach(resource)?, namespace, name);
        let stored = self.store.get(&place).ok_or_else(|| {
            let mut failure = refusal(404);
            failure.subject = Some((resource.plural.clone(), name.into()));
            failure
        })?;
        Ok((place, stored))
    }

    fn admit_write(
        &self,
        process: usize,
        resource: &Resource,
        (pinned, edit, reason): (&Object, &Edit, Reason),
    ) -> Result<Place, Failure> {
        let (place, stored) = self.find(resource, &pinned.namespace, &pinned.name)?;
        let (uid, version) = (&pinned.uid, &pinned.resource_version);
        let holds = (*uid == Uid::default() || *uid == stored.object.uid)
            && (version.is_empty() || *version == stored.object.resource_version);
        // The server takes the finalizer off in a write of its own, which then fails the precondition.
        let drops_last_finalizer = matches!((edit, &*stored.object.finalizers), (Edit::Delete(Propagation::Background), [only]) if [ORPHAN, FOREGROUND].contains(&only.as_str()));
        let holds = holds && (version.is_empty() || !drops_last_finalizer);
        // A patch without a resourceVersion tests the list that it replaces. No client can close the gap between
        // its GET and the DELETE of a busy dependent, or any write to an aggregated API, so the model is kind there.
        let (old, new) = (pinned, &stored.object);
        let holds = holds
            && match edit {
                _ if !version.is_empty() => true,
                Edit::Owners(_) => old.owners == new.owners,
                Edit::Finalizers(_) => old.finalizers == new.finalizers,
                _ if matches!(reason, Reason::NamespaceDeleting | Reason::NamespaceGone) => true,
                _ => (&old.owners, &old.finalizers, old.deleted_at) == (&new.owners, &new.finalizers, new.deleted_at),
            };
        let checked =
            place.kind != Kind::Thing || version.is_empty() || self.read.contains(&(process, version.clone()));
        if holds || !checked { Ok(place) } else { Err(refusal(409)) }
    }

    pub(crate) fn write(&mut self, place: &Place, edit: &Edit) {
        if let Edit::Delete(policy) = edit {
            return self.store.delete(place, Some(*policy));
        }
        let now = self.store.now;
        self.store.update(place, |Stored { object, body, .. }| match (edit.clone(), body) {
            (Edit::DeleteNow, _) => {
                object.begin_deletion(now, None);
                object.in_grace = false;
            }
            (Edit::Status(status), Body::Reaped(reaping::Body::Pod { phase, .. })) if status["phase"] == "Failed" => {
                *phase = reaping::Phase::Failed;
            }
            (Edit::Owners(owners), _) => object.owners = owners.into(),
            (Edit::Finalizers(finalizers), _) => object.finalizers = finalizers.into(),
            (Edit::Conditions(conditions), Body::Namespace(state)) => state.conditions = conditions,
            (Edit::Finalize(finalizers), Body::Namespace(state)) => state.finalizers = finalizers,
            (Edit::QuotaUsage(used), Body::Quota(quota)) => (quota.enforced, quota.used) = (quota.hard.clone(), used),
            (edit, _) => panic!("{edit:?} makes no sense for {place:?}"),
        });
    }

    /// What kube-apiserver does by itself: a CRD that is being deleted takes its objects with it.
    pub(crate) fn clean_up_definitions(&mut self) {
        if !self.store.list(Kind::CustomResourceDefinition, "").any(|(_, each)| each.is_deleting()) {
            return;
        }
        for kind in [Kind::Widget, Kind::Gadget] {
            let definition = Place::of_definition(kind);
            if self.store.get(&definition).is_some_and(Stored::is_deleting) {
                let places: Vec<Place> = self.store.list(kind, "").map(|(place, _)| place.clone()).collect();
                places.iter().for_each(|place| self.store.delete(place, None));
                if self.store.list(kind, "").next().is_none() {
                    self.store.update(&definition, |stored| stored.remove_finalizer(CLEANUP));
                }
            }
        }
    }
}

fn page(stored: Option<&Stored>, revision: Option<u64>) -> Reply {
    let objects = stored.map(|stored| stored.view(Shape::Metadata)).into_iter().collect();
    Reply::Page { objects, resume: None, version: revision.map(|revision| revision.to_string().into()) }
}

pub(crate) fn refusal(status: u16) -> Failure {
    let mut failure = Failure::refused(status, "refused");
    failure.retry_after = (status == 429).then_some(Duration::from_secs(1));
    failure
}
