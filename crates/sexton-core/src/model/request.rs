//! What the engine asks of the API server.

use std::sync::Arc;

use crate::model::catalog::Resource;
use crate::model::name::Name;
use crate::model::namespace::Condition;
use crate::model::object::{Object, OwnerRef};
use crate::model::quota::ResourceList;
use crate::model::reason::Reason;
#[cfg(doc)]
use crate::model::reply::Reply;
use crate::model::shape::Shape;
use crate::model::time::Time;

/// One thing to ask of the API server. A read that names no revision gets a current reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Request {
    /// Read discovery; answer with [`Reply::Catalog`].
    Discover {
        /// Also compare it with a live list of CRDs and APIServices.
        confirm: bool,
    },
    /// Read one object's metadata; answer with [`Reply::Object`].
    Get {
        /// Its kind.
        resource: Arc<Resource>,
        /// Empty for a cluster-scoped kind.
        namespace: Name,
        /// Its name.
        name: Name,
    },
    /// Read one page of a list; answer with [`Reply::Page`].
    List {
        /// The kind to list.
        resource: Arc<Resource>,
        /// Empty for the whole cluster.
        namespace: Name,
        /// How much of each object is needed.
        shape: Shape,
        /// The most objects wanted.
        limit: usize,
        /// The token of the page before.
        resume: Option<String>,
    },
    /// List the object of one name, mostly to learn the list's resourceVersion; answer with [`Reply::Page`].
    ListOne {
        /// Its kind.
        resource: Arc<Resource>,
        /// Empty for a cluster-scoped kind.
        namespace: Name,
        /// Its name.
        name: Name,
        /// The exact revision to read at; `None` for the current one.
        at: Option<u64>,
    },
    /// Watch a kind for a few seconds, up to its first event; answer with [`Reply::Page`]. For a bookmark the page
    /// has a version, for any other event the object, and otherwise neither.
    NextEvent {
        /// The kind.
        resource: Arc<Resource>,
        /// The revision to watch from.
        after: u64,
    },
    /// Watch a kind from a past revision, for a few seconds at most; answer with [`Reply::Events`].
    Replay {
        /// The kind.
        resource: Arc<Resource>,
        /// How much of each object is needed.
        shape: Shape,
        /// The revision to watch from.
        after: u64,
        /// How many events are enough.
        count: usize,
    },
    /// Change an object, provided that its uid and resourceVersion, where it has them, are still those of `object`;
    /// answer with [`Reply::Done`].
    Write {
        /// Its kind.
        resource: Arc<Resource>,
        /// The state that the change was decided on.
        object: Arc<Object>,
        /// The change.
        edit: Edit,
        /// Why.
        reason: Reason,
    },
    /// Create an object that has nothing but a name; answer with [`Reply::Done`].
    Create {
        /// Its kind.
        resource: Arc<Resource>,
        /// Its namespace.
        namespace: Name,
        /// Its name.
        name: Name,
    },
    /// Create a Warning Event; answer with [`Reply::Done`].
    Warn(Warning),
}

impl Request {
    /// Whether it changes the cluster, and so may be sent only by the leader.
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Write { .. } | Self::Create { .. } | Self::Warn(_))
    }

    pub(crate) fn resource(&self) -> Option<&Arc<Resource>> {
        match self {
            Self::Discover { .. } | Self::Warn(_) => None,
            Self::Get { resource, .. }
            | Self::List { resource, .. }
            | Self::ListOne { resource, .. }
            | Self::NextEvent { resource, .. }
            | Self::Replay { resource, .. }
            | Self::Write { resource, .. }
            | Self::Create { resource, .. } => Some(resource),
        }
    }
}

/// A change to one object.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Edit {
    /// Delete it.
    Delete(Propagation),
    /// Delete it with no grace period, or end the one that has begun.
    DeleteNow,
    /// Replace its owner references.
    Owners(Vec<OwnerRef>),
    /// Replace its finalizers.
    Finalizers(Vec<Name>),
    /// Replace a namespace's `status.conditions`.
    Conditions(Vec<Condition>),
    /// Replace a namespace's `spec.finalizers`.
    Finalize(Vec<Name>),
    /// Replace a quota's `status.used`, and copy its `spec.hard` to `status.hard`.
    QuotaUsage(ResourceList),
    /// Apply this strategic merge patch to the `status` of a built-in kind.
    Status(serde_json::Value),
}

/// What a deletion does with the object's dependents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Propagation {
    /// They go after it.
    Background,
    /// They go before it.
    Foreground,
    /// They stay.
    Orphan,
}

/// Something that the object's users should know.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Warning {
    /// The object's kind.
    pub resource: Arc<Resource>,
    /// The object that it is about.
    pub object: Arc<Object>,
    /// The Event's `reason`.
    pub reason: &'static str,
    /// The Event's `message`.
    pub message: String,
    /// When it was noticed.
    pub at: Time,
}
