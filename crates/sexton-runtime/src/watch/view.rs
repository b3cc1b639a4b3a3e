//! What is kept of each object.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use sexton_core::internal::protobuf::Schema;
use sexton_core::internal::{ACCEPT_METADATA, ACCEPT_PROTOBUF, ACCEPT_PROTOBUF_METADATA, Encoded};

/// The key and the version of a record in a cache.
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

/// One of kube's types, without its `managedFields`, which are often half of it.
pub(super) struct FullObject<K, const METADATA_ONLY: bool>(PhantomData<K>);

impl<K: kube::Resource + DeserializeOwned + Send + Sync + 'static, const METADATA_ONLY: bool> View
    for FullObject<K, METADATA_ONLY>
{
    type Wire = K;
    type Record = K;

    const METADATA_ONLY: bool = METADATA_ONLY;

    fn reduce(mut object: K) -> K {
        object.meta_mut().managed_fields = None;
        object
    }

    fn identity(object: &K) -> Identity<'_> {
        let metadata = object.meta();
        let [namespace, name, resource_version] = [&metadata.namespace, &metadata.name, &metadata.resource_version]
            .map(|field| field.as_deref().unwrap_or_default());
        Identity { namespace, name, resource_version }
    }
}

/// A [`View`] as a value, so that views with one type of record share their code and can be chosen at run time.
pub struct Decoder<T> {
    /// Whether the server need only send metadata.
    pub metadata_only: bool,
    /// `None` if only JSON can be read.
    pub protobuf: Option<Schema>,
    /// Reads one object.
    pub decode: Box<Decode<T>>,
    /// As [`View::identity`].
    pub identity: for<'a> fn(&'a T) -> Identity<'a>,
}

type Decode<T> = dyn Fn(Encoded) -> serde_json::Result<T> + Send + Sync;

impl<T> Decoder<T> {
    pub(super) fn of<V: View<Record = T>>() -> Self {
        let decode = Box::new(|encoded: Encoded| encoded.deserialize().map(V::reduce));
        Self { metadata_only: V::METADATA_ONLY, protobuf: None, decode, identity: V::identity }
    }

    /// The `Accept` header of a watch.
    pub(super) fn accept(&self, protobuf: Option<Schema>) -> &'static str {
        match (protobuf, self.metadata_only) {
            (Some(_), true) => ACCEPT_PROTOBUF_METADATA,
            (Some(_), false) => ACCEPT_PROTOBUF,
            (None, true) => ACCEPT_METADATA,
            (None, false) => "application/json",
        }
    }
}
