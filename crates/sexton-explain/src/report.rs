//! The parts that all reports have in common.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use sexton_core::OwnerRef;
use sexton_core::explain::Item;

/// Names one object. It displays as `Kind namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectRef {
    /// Its `apiVersion`.
    pub api_version: String,
    /// Its `kind`.
    pub kind: String,
    /// `None` for a cluster-scoped object, and for an owner that is known only from an owner reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// Empty if the object could not be read.
    pub uid: String,
}

impl ObjectRef {
    pub(crate) fn cluster_scoped(api_version: &str, kind: &str, name: &str, uid: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), namespace: None, name: name.into(), uid: uid.into() }
    }

    pub(crate) fn of(Item { resource, object, .. }: &Item) -> Self {
        Self {
            namespace: (!object.namespace.is_empty()).then(|| object.namespace.to_string()),
            ..Self::cluster_scoped(&resource.api_version(), &resource.kind, &object.name, &object.uid.to_string())
        }
    }

    pub(crate) fn named_by(OwnerRef { api_version, kind, name, uid, .. }: &OwnerRef) -> Self {
        Self::cluster_scoped(api_version, kind, name, &uid.to_string())
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// Something that could not be read, which makes a report partial.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unreadable {
    /// A kind as `plural.group`, or an API as `group/version`.
    pub what: String,
    /// The first failure.
    pub reason: String,
    /// Whether the API server answered 403. It is not serialized.
    #[serde(skip)]
    pub forbidden: bool,
}

/// An age as kubectl shows it.
pub(crate) fn age(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
