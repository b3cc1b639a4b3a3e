//! Where objects come from. The analyses know the cluster and the time only through a [`Source`].

mod live;

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;
use sexton_core::explain::Item;
use sexton_core::{Catalog, Failure, Object, Resource, Shape, Time};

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

    /// The objects of a kind that has only a few, with all their fields.
    fn list_json<'a>(&'a self, resource: &'a Resource) -> BoxFuture<'a, List<Value>>;

    /// The metadata of one object.
    fn get<'a>(&'a self, resource: &'a Resource, namespace: &'a str, name: &'a str) -> Get<'a, Arc<Object>>;

    /// One object, with all its fields.
    fn get_json<'a>(&'a self, resource: &'a Resource, namespace: &'a str, name: &'a str) -> Get<'a, Value>;

    /// Says what the API server would make of a write, without storing it.
    fn dry_run<'a>(&'a self, item: &'a Item, write: &'a Write) -> BoxFuture<'a, DryRun>;
}

pub(crate) type Get<'a, T> = BoxFuture<'a, Result<T, Failure>>;

pub(crate) struct ServedKind {
    pub(crate) resource: Arc<Resource>,
    /// Its singular and its short names.
    pub(crate) aliases: Vec<String>,
    /// Each version at which it is served.
    pub(crate) versions: Vec<String>,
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
pub(crate) enum Write {
    Delete,
    MergePatch(Value),
}

pub(crate) enum DryRun {
    /// The write would succeed, or the object has gone.
    Accepted,
    Refused(Failure),
    /// The source cannot try this write, so it is unknown whether admission would refuse it.
    Unavailable,
}
