//! What is watched, and what is kept of it.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Makes `text` one segment of a path, or one value of a query.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// All objects of one kind, in every namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Collection {
    /// Empty for the core group.
    pub group: String,
    /// A version that is served.
    pub version: String,
    /// As URLs spell the kind.
    pub plural: String,
}

impl Collection {
    /// For example `("apps", "v1", "deployments")`.
    pub fn new(group: impl Into<String>, version: impl Into<String>, plural: impl Into<String>) -> Self {
        Self { group: group.into(), version: version.into(), plural: plural.into() }
    }

    /// The path of an object of this kind, escaped for a [`Call`](crate::Call). An empty `namespace` or `name` is
    /// left out.
    pub fn path(&self, namespace: &str, name: &str) -> String {
        let root = if self.group.is_empty() { "/api".into() } else { format!("/apis/{}", escape(&self.group)) };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escape(namespace)) };
        let slash = if name.is_empty() { "" } else { "/" };
        format!("{root}/{}{scope}/{}{slash}{}", escape(&self.version), escape(&self.plural), escape(name))
    }
}

/// Prints `plural.group`, as kubectl takes it.
impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() { f.write_str(&self.plural) } else { write!(f, "{}.{}", self.plural, self.group) }
    }
}

/// What a cache must know of each record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity<'a> {
    /// Empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// `metadata.name`.
    pub name: &'a str,
    /// `metadata.resourceVersion`.
    pub resource_version: &'a str,
}

/// How objects are read, and reduced to the fields that matter as they arrive.
pub trait View: 'static {
    /// What the JSON is read into.
    type Wire: DeserializeOwned;
    /// What is kept.
    type Record: Send + Sync + 'static;

    /// Whether the server need only send metadata.
    const METADATA_ONLY: bool;

    /// Reduces an object.
    fn reduce(wire: Self::Wire) -> Self::Record;

    /// Says which object a record is of, and at which version.
    fn identity(record: &Self::Record) -> Identity<'_>;
}

/// A [`View`] as a value, so that views with one type of record share their code.
pub(super) struct Codec<T> {
    pub(super) metadata_only: bool,
    pub(super) object: fn(&str) -> serde_json::Result<T>,
    /// Reads the object of a watch event in the same pass as the event.
    pub(super) event: fn(&[u8]) -> serde_json::Result<T>,
    pub(super) identity: for<'a> fn(&'a T) -> Identity<'a>,
}

impl<T> Codec<T> {
    pub(super) fn of<V: View<Record = T>>() -> Self {
        #[derive(Deserialize)]
        struct Event<W> {
            object: W,
        }

        Self {
            metadata_only: V::METADATA_ONLY,
            object: |json| serde_json::from_str(json).map(V::reduce),
            event: |json| serde_json::from_slice(json).map(|event: Event<V::Wire>| V::reduce(event.object)),
            identity: V::identity,
        }
    }
}
