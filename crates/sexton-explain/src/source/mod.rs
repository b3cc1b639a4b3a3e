//! Where objects come from. The analyses know the cluster and the time only through a [`Source`].

mod admission_counts;
mod dump;
mod live;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::Value;
use sexton_core::explain::Item;
use sexton_core::{Catalog, Failure, Name, Object, Resource, Shape, Time};

pub(crate) use self::admission_counts::{AdmissionCounts, Calls};
pub use self::dump::snapshot::SnapshotReport;
pub(crate) use self::dump::{Dump, manifests, snapshot};
pub use self::dump::{DumpError, DumpTime};
pub(crate) use self::live::Live;

/// The objects of one cluster.
///
/// A source never passes off what it does not know as absent. Each list says whether it is complete, and a failed get
/// means that the object is gone only if [`Failure::proves_absent`] says so. An empty `namespace` stands for all
/// namespaces, and a cluster-scoped kind ignores it.
pub(crate) trait Source: Send + Sync {
    /// The kinds that the cluster serves, and the APIs whose kinds are unknown.
    fn catalog(&self) -> &Catalog;

    /// The catalog's kinds in the order of discovery, with the other ways to name them.
    fn served_kinds(&self) -> &[ServedKind];

    /// The moment from which ages count.
    fn now(&self) -> Time;

    /// The namespace of a target that names none.
    fn default_namespace(&self) -> String;

    /// The objects of a kind, with the fields that `shape` selects.
    fn list<'a>(&'a self, resource: &'a Resource, namespace: &'a str, shape: Shape)
    -> BoxFuture<'a, List<Arc<Object>>>;

    /// The metadata of a kind's objects. For those that are being deleted, it adds what
    /// [`get_json`](Self::get_json) would give, if that takes no further request.
    fn list_metadata<'a>(
        &'a self,
        resource: &'a Resource,
        namespace: &'a str,
    ) -> BoxFuture<'a, (List<Arc<Object>>, Vec<Value>)> {
        Box::pin(async move { (self.list(resource, namespace, Shape::Metadata).await, Vec::new()) })
    }

    /// The objects of a kind, with the [fields](crate::fields) that the explainers read. Of Events, only the warnings.
    fn list_json<'a>(&'a self, resource: &'a Resource, namespace: &'a str) -> BoxFuture<'a, List<Value>>;

    /// The metadata of one object.
    fn get<'a>(&'a self, resource: &'a Resource, namespace: &'a str, name: &'a str) -> Get<'a, Arc<Object>>;

    /// One object, with the [fields](crate::fields) that the explainers read.
    fn get_json<'a>(&'a self, resource: &'a Resource, namespace: &'a str, name: &'a str) -> Get<'a, Value>;

    /// The field `release` of a Secret or a ConfigMap in which Helm keeps a release. No other data is ever read.
    fn helm_release<'a>(&'a self, _: &'a Item) -> Get<'a, String> {
        Box::pin(std::future::ready(Err(Failure::unreachable("a dump's Secrets are read without their data"))))
    }

    /// Says what the API server would make of a write, without storing it.
    fn dry_run<'a>(&'a self, item: &'a Item, write: &'a Write) -> BoxFuture<'a, DryRun>;

    /// How often each webhook and policy has been called so far, if the source can tell.
    fn admission_counts(&self) -> BoxFuture<'_, Option<AdmissionCounts>>;

    /// Whether a kind that the catalog lacks is known not to be served.
    fn has_discovery(&self) -> bool;
}

pub(crate) type Get<'a, T> = BoxFuture<'a, Result<T, Failure>>;

#[derive(Clone)]
pub(crate) struct ServedKind {
    pub(crate) resource: Arc<Resource>,
    /// Its singular and its short names.
    pub(crate) aliases: Vec<String>,
    /// Each version at which it is served.
    pub(crate) versions: Vec<String>,
    pub(crate) verbs: Vec<String>,
    pub(crate) categories: Vec<String>,
}

impl ServedKind {
    /// Whether it is among the kinds that the controllers watch.
    pub(crate) fn is_collectable(&self) -> bool {
        let is_event = self.resource.plural == "events" && matches!(self.resource.group.as_str(), "" | "events.k8s.io");
        !is_event && ["list", "watch", "delete"].iter().all(|verb| self.verbs.iter().any(|each| each == verb))
    }
}

/// The API server's answer for an object that does not exist.
pub(crate) fn not_found(resource: &Resource, name: &str) -> Failure {
    let mut failure = Failure::refused(404, "not found");
    failure.subject = Some((resource.plural.clone(), name.into()));
    failure
}

/// What a source has of one kind.
pub(crate) struct List<T> {
    pub(crate) objects: Vec<T>,
    pub(crate) completeness: Completeness,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Completeness {
    /// The list has every object.
    Complete,
    /// More objects may exist, for this reason.
    Incomplete(Failure),
}

impl<T> List<T> {
    pub(crate) fn is_complete(&self) -> bool {
        self.completeness == Completeness::Complete
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        if let Completeness::Incomplete(failure) = &self.completeness { Some(failure) } else { None }
    }

    /// The objects, for a caller that needs all of them or none.
    pub(crate) fn complete(self) -> Result<Vec<T>, Failure> {
        match self.completeness {
            Completeness::Complete => Ok(self.objects),
            Completeness::Incomplete(failure) => Err(failure),
        }
    }
}

impl<T> From<Result<Vec<T>, Failure>> for List<T> {
    fn from(result: Result<Vec<T>, Failure>) -> Self {
        match result {
            Ok(objects) => Self { objects, completeness: Completeness::Complete },
            Err(failure) => Self { objects: Vec::new(), completeness: Completeness::Incomplete(failure) },
        }
    }
}

/// A write that a deletion waits for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Write {
    Delete,
    /// The kubelet's last delete of a pod, which has no grace period.
    DeleteNow,
    /// The kubelet's report that a pod has ended, which comes before that.
    UpdateStatus,
    RemoveFinalizer(Name),
    RemoveOwners,
    /// Takes a finalizer out of a namespace's spec.
    Finalize(Name),
}

impl Write {
    /// As admission names it.
    pub(crate) fn operation(&self) -> &'static str {
        if matches!(self, Self::Delete | Self::DeleteNow) { "DELETE" } else { "UPDATE" }
    }

    pub(crate) fn subresource(&self) -> &'static str {
        match self {
            Self::UpdateStatus => "status",
            Self::Finalize(_) => "finalize",
            _ => "",
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum DryRun {
    /// The write would succeed, or the object has gone.
    Accepted,
    /// The write would succeed, but admission puts back what it removes.
    Undone,
    Refused(Failure),
    /// No answer came within this time.
    TimedOut(Duration),
    /// The source cannot try this write, so it is unknown whether admission would refuse it.
    Unavailable,
}
