//! What the engine asks of the API server, and what it is told.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Amounts, Catalog, Condition, Name, Object, OwnerRef, Resource, Shape, Time};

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
    /// End the grace period of a deletion that has begun.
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
    QuotaUsage(Amounts),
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

/// Why an object is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reason {
    /// Every owner is proved absent.
    OwnersGone,
    /// No owner lives, and one is being deleted in the foreground.
    OwnerDeleting,
    /// Another owner lives, so only the references to departed owners go.
    OtherOwnerLives,
    /// An owner is being deleted with the orphan policy.
    Orphaned,
    /// Foreground deletions wait for each other.
    Cycle,
    /// No dependent is left to wait for.
    DependentsDone,
    /// A kind stayed unreadable for the whole of the orphan wait.
    OrphanWaitOver,
    /// The namespace is being deleted.
    NamespaceDeleting,
    /// It was stored after its namespace had been finalized.
    NamespaceGone,
    /// The namespace is proved empty.
    NamespaceEmpty,
    /// The quota was counted.
    Counted,
    /// A claim or a volume lacks its protection.
    Unprotected,
    /// Nothing uses a claim or a volume that is being deleted.
    Unused,
    /// A test cluster has no kubelet to end a pod's deletion.
    NoKubelet,
    /// It is the record of an orphaning owner that has gone, and nothing names that owner any more.
    RecordSpent,
}

impl Reason {
    /// A stable word for metrics and logs.
    pub fn label(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::OwnersGone => ("owners_gone", "its owners are gone"),
            Self::OwnerDeleting => ("owner_deleting", "its owner is being deleted in the foreground"),
            Self::OtherOwnerLives => ("other_owner_lives", "an owner is gone or going, but another lives"),
            Self::Orphaned => ("orphaned", "its owner is being deleted with the orphan policy"),
            Self::Cycle => ("cycle", "foreground deletions were waiting for each other"),
            Self::DependentsDone => ("dependents_done", "no dependent is left to wait for"),
            Self::OrphanWaitOver => ("orphan_wait_over", "a kind stayed unreadable for the whole orphan wait"),
            Self::NamespaceDeleting => ("namespace_deleting", "the namespace is being deleted"),
            Self::NamespaceGone => ("namespace_gone", "it was stored after its namespace had gone"),
            Self::NamespaceEmpty => ("namespace_empty", "the namespace is empty"),
            Self::Counted => ("counted", "its limits or its usage changed"),
            Self::Unprotected => ("unprotected", "it lacks its protection finalizer"),
            Self::Unused => ("unused", "nothing uses it"),
            Self::NoKubelet => ("no_kubelet", "no kubelet will end its deletion"),
            Self::RecordSpent => ("record_spent", "no dependent of the owner that it records is left"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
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

/// The outcome of a [`Request`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reply {
    /// Discovery was read.
    Catalog(Catalog),
    /// An object of that name exists.
    Object(Arc<Object>),
    /// One page of a list.
    Page {
        /// Its objects.
        objects: Vec<Arc<Object>>,
        /// The token for the next page, if there is one.
        resume: Option<String>,
        /// The list's resourceVersion, if the server gave one.
        version: Option<Name>,
    },
    /// What a watch has shown, in order.
    Events(Vec<WatchEvent>),
    /// The write was accepted.
    Done,
    /// It failed, or its outcome is not known.
    Failed(Failure),
}

/// One change that a watch shows.
#[derive(Clone, Debug, PartialEq)]
pub enum WatchEvent {
    /// The object was added or modified.
    Applied(Arc<Object>),
    /// The object was deleted. It bears the revision of its deletion.
    Deleted(Arc<Object>),
}

impl WatchEvent {
    pub(crate) fn revision(&self) -> Option<u64> {
        let (Self::Applied(object) | Self::Deleted(object)) = self;
        object.revision()
    }

    pub(crate) fn deleted(&self) -> Option<&Arc<Object>> {
        if let Self::Deleted(object) = self { Some(object) } else { None }
    }
}

/// Why a request failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The HTTP status; `None` when no reply came.
    pub status: Option<u16>,
    /// The server's or the transport's words.
    pub message: String,
    /// `details.kind` and `details.name` of the server's Status.
    pub subject: Option<(Name, Name)>,
    /// The server's `Retry-After`.
    pub retry_after: Option<Duration>,
}

impl Failure {
    /// A reply with an error status.
    pub fn refused(status: u16, message: impl Into<String>) -> Self {
        Self { status: Some(status), message: message.into(), ..Self::default() }
    }

    /// No reply at all: the server may be down, or may come back with another state.
    pub fn unreachable(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    /// Whether it proves that the object does not exist. A missing CRD, group, version or proxy route also answers
    /// 404, but does not name the object.
    pub fn proves_absent(&self, resource: &Resource, name: &str) -> bool {
        let names_it = |(kind, named): &(Name, Name)| {
            named == name && (kind.is_empty() || *kind == resource.plural || kind.eq_ignore_ascii_case(&resource.kind))
        };
        self.status == Some(404) && self.subject.as_ref().is_some_and(names_it)
    }

    /// Whether the object may have changed since it was read. A patch whose uid or test fails gets 422.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self.status, Some(409 | 422)) && !self.is_from_admission()
    }

    /// Whether a webhook or a policy refused a write, or a webhook failed. They choose their own status, so only the
    /// server's words tell.
    pub fn is_from_admission(&self) -> bool {
        let words = ["admission webhook", "failed calling webhook", "AdmissionPolicy"];
        self.status.is_some() && words.iter().any(|each| self.message.contains(each))
    }

    /// Whether a write will fail again until somebody changes a rule.
    pub(crate) fn is_refusal(&self) -> bool {
        self.is_from_admission() || matches!(self.status, Some(400 | 403 | 405))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "{} (HTTP {status})", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl Reply {
    pub(crate) fn failure(&self) -> Option<&Failure> {
        if let Self::Failed(failure) = self { Some(failure) } else { None }
    }

    /// The revision of a list or a bookmark.
    pub(crate) fn revision(&self) -> Option<u64> {
        if let Self::Page { version: Some(version), .. } = self { version.parse().ok() } else { None }
    }

    /// The failure of a reply that is not the one hoped for.
    pub(crate) fn into_failure(self) -> Failure {
        if let Self::Failed(failure) = self { failure } else { Failure::refused(500, "the reply is of the wrong type") }
    }

    /// What a GET says about the object with this name and uid.
    pub(crate) fn into_presence(self, resource: &Resource, name: &str, uid: &crate::Uid) -> Presence {
        match self {
            Self::Object(object) if object.uid == *uid && object.name == name => Presence::Present(object),
            // A reply that lacks a uid or is about something else proves nothing.
            Self::Object(object) if object.name == name && !object.uid.is_missing() => Presence::Replaced,
            Self::Object(_) => Presence::Unknown(Failure::refused(500, "the reply does not identify the object")),
            Self::Failed(failure) if failure.proves_absent(resource, name) => Presence::Absent,
            other => Presence::Unknown(other.into_failure()),
        }
    }
}

/// The answer to "does it still exist?".
#[derive(Debug, PartialEq)]
pub(crate) enum Presence {
    Present(Arc<Object>),
    /// Another object has its name.
    Replaced,
    Absent,
    Unknown(Failure),
}
