//! What the API server answers.

use std::sync::Arc;

use crate::model::catalog::{Catalog, Resource};
use crate::model::failure::Failure;
use crate::model::name::Name;
use crate::model::object::Object;
use crate::model::uid::Uid;

/// The outcome of a [`Request`](crate::Request).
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
    pub(crate) fn into_presence(self, resource: &Resource, name: &str, uid: &Uid) -> Presence {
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
