//! Pure decision logic. Nothing here does I/O, reads a clock or knows a cloud's API.

pub mod live_owners;
pub mod node;
pub mod owner;
mod profile;
pub mod resource;
pub mod service;
pub mod storage;
pub mod verdict;

use std::fmt::Write;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use sha2::{Digest, Sha256};

pub use self::profile::{MetricNames, Profile, StorageProfile};

/// What the names of Sexton's classes, provisioners, finalizers and annotations begin with.
const PREFIX: &str = "sexton/";

/// The Service or claim that `run` creates a resource for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnerIdentity {
    /// The UID of the namespace `kube-system`.
    pub cluster_uid: String,
    pub uid: String,
    pub namespace: String,
    pub name: String,
}

/// A hash of sixteen hexadecimal digits. Existing resources are named after it, so it must never change.
pub fn digest(text: &str) -> String {
    Sha256::digest(text).iter().take(8).fold(String::new(), |mut digits, byte| {
        _ = write!(digits, "{byte:02x}");
        digits
    })
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn has_finalizer(metadata: &ObjectMeta, name: &str) -> bool {
    metadata.finalizers.iter().flatten().any(|each| each == name)
}

/// An object for a test: `base`, with `changes` merged in.
pub fn from_json<T: serde::de::DeserializeOwned>(base: serde_json::Value, changes: serde_json::Value) -> T {
    fn merge(base: &mut serde_json::Value, changes: serde_json::Value) {
        match changes {
            serde_json::Value::Object(fields) if base.is_object() => {
                fields.into_iter().for_each(|(name, value)| merge(&mut base[name], value));
            }
            other => *base = other,
        }
    }
    let mut merged = base;
    merge(&mut merged, changes);
    serde_json::from_value(merged).expect("the test's JSON must fit its type")
}
