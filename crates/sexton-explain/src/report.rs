//! The parts that all reports have in common.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use sexton_core::explain::Item;
use sexton_core::{Catalog, Name, OwnerRef};

use crate::kinds::split;

/// Names one object. It displays as `Kind namespace/name`, or as `Kind.group namespace/name` if the cluster has
/// another kind of that name.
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
    #[serde(skip)]
    is_ambiguous: bool,
}

/// The groups of each kind's name, to tell which names need their group.
#[derive(Default)]
pub(crate) struct KindNames(BTreeMap<Name, Vec<Name>>);

impl KindNames {
    pub(crate) fn new(catalog: &Catalog) -> Self {
        let mut names = Self::default();
        for resource in &catalog.resources {
            names.0.entry(resource.kind.clone()).or_default().push(resource.group.clone());
        }
        names
    }

    pub(crate) fn object(&self, api_version: &str, kind: &str, namespace: &str, name: &str, uid: &str) -> ObjectRef {
        let group = split(api_version).0;
        ObjectRef {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: (!namespace.is_empty()).then(|| namespace.into()),
            name: name.into(),
            uid: uid.into(),
            is_ambiguous: self.0.get(kind).is_some_and(|groups| groups.iter().any(|other| other != group)),
        }
    }

    pub(crate) fn of(&self, Item { resource, object, .. }: &Item) -> ObjectRef {
        self.object(&resource.api_version(), &resource.kind, &object.namespace, &object.name, &object.uid.to_string())
    }

    pub(crate) fn owner(&self, OwnerRef { api_version, kind, name, uid, .. }: &OwnerRef) -> ObjectRef {
        self.object(api_version, kind, "", name, &uid.to_string())
    }
}

impl ObjectRef {
    /// Its kind as it is displayed: `Kind`, or `Kind.group` if the cluster has another kind of that name.
    pub fn kind_name(&self) -> String {
        match split(&self.api_version).0 {
            group if self.is_ambiguous && !group.is_empty() => format!("{}.{group}", self.kind),
            _ => self.kind.clone(),
        }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind_name(), self.name),
            None => write!(f, "{} {}", self.kind_name(), self.name),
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

/// As in `1 object` and `2 objects`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// As in `a, b and 3 more`.
pub(crate) fn listed(names: impl IntoIterator<Item = String>) -> String {
    const MAX_LISTED: usize = 8;
    let mut names: Vec<String> = names.into_iter().collect();
    let rest = names.split_off(MAX_LISTED.min(names.len())).len();
    if rest == 0 { names.join(", ") } else { format!("{} and {rest} more", names.join(", ")) }
}
