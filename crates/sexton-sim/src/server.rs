//! How the API server answers the core's requests.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sexton_core::{Catalog, Edit, Failure, Name, Object, Propagation, Reply, Request, Resource, Shape, Time, Uid};

use crate::store::{Body, FOREGROUND, ORPHAN, Store, Stored};
use crate::{Kind, Place};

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
    /// The resourceVersions of aggregated objects that each process has read with a GET.
    read: BTreeSet<(usize, Name)>,
}

impl Server {
    pub(crate) fn new(mut store: Store) -> Self {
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
        let mut server = Self { store, ..Self::default() };
        server.discovery = server.true_catalog();
        server
    }

    /// The one version at which a kind is served.
    pub(crate) fn version(&self, kind: Kind) -> Option<&'static str> {
        if !kind.is_custom() {
            return Some("v1");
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
        for kind in Kind::ALL {
            match self.version(kind) {
                Some(_) if kind == Kind::Thing && self.refusal(kind).is_some() => {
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
    pub(crate) fn answer(&mut self, process: usize, request: &Request) -> Result<Place, Reply> {
        Err(match request {
            Request::Discover { confirm } => self.discover(*confirm),
            Request::Get { resource, namespace, name } => {
                let (place, stored) = self.find(resource, namespace, name).map_err(Reply::Failed)?;
                let object = stored.view(Shape::Metadata);
                self.read.extend((place.kind == Kind::Thing).then(|| (process, object.resource_version.clone())));
                Reply::Object(object)
            }
            Request::List { resource, namespace, shape, limit, resume } => {
                let kind = self.reach(resource).map_err(Reply::Failed)?;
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
            Request::Write { resource, object, edit, .. } => {
                return self.admit_write(process, resource, (object, edit)).map_err(Reply::Failed);
            }
            _ => Reply::Done,
        })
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
        (pinned, edit): (&Object, &Edit),
    ) -> Result<Place, Failure> {
        let (place, stored) = self.find(resource, &pinned.namespace, &pinned.name)?;
        let (uid, version) = (&pinned.uid, &pinned.resource_version);
        let holds = (*uid == Uid::default() || *uid == stored.object.uid)
            && (version.is_empty() || *version == stored.object.resource_version);
        // The server takes the finalizer off in a write of its own, which then fails the precondition.
        let drops_last_finalizer = matches!((edit, &*stored.object.finalizers), (Edit::Delete(Propagation::Background), [only]) if [ORPHAN, FOREGROUND].contains(&only.as_str()));
        let holds = holds && (version.is_empty() || !drops_last_finalizer);
        // No client can close the gap between its GET and its write, so the aggregated API is kind within that gap.
        let checked = place.kind != Kind::Thing || self.read.contains(&(process, version.clone()));
        if holds || !checked { Ok(place) } else { Err(refusal(409)) }
    }

    pub(crate) fn write(&mut self, place: &Place, edit: &Edit) {
        if let Edit::Delete(policy) = edit {
            return self.store.delete(place, Some(*policy));
        }
        self.store.update(place, |Stored { object, body, .. }| match (edit.clone(), body) {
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

pub(crate) fn refusal(status: u16) -> Failure {
    let mut failure = Failure::refused(status, "refused");
    failure.retry_after = (status == 429).then_some(Duration::from_secs(1));
    failure
}
