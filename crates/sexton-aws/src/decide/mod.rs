//! Decisions. Nothing here does I/O, reads a clock or knows an AWS type.
//!
//! A cloud says whose a resource is by giving it an [`owner::Owner`], whether it reads that from tags or from names.

pub(crate) mod balancing;
pub(crate) mod owner;
pub(crate) mod resource;
pub(crate) mod storage;
pub(crate) mod verdict;

use std::fmt::Write;

use sha2::{Digest, Sha256};

/// Sixteen hexadecimal digits. Names of resources that exist depend on them, so they must never change.
pub(crate) fn digest(text: &str) -> String {
    Sha256::digest(text).iter().take(8).fold(String::new(), |mut digits, byte| {
        _ = write!(digits, "{byte:02x}");
        digits
    })
}

pub(crate) fn has_finalizer(metadata: &k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta, name: &str) -> bool {
    metadata.finalizers.iter().flatten().any(|each| each == name)
}

#[cfg(test)]
fn from_json<T: serde::de::DeserializeOwned>(base: serde_json::Value, changes: serde_json::Value) -> T {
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
    serde_json::from_value(merged).unwrap()
}
