//! Pure decision logic. Nothing here does I/O, reads a clock or uses a type of the AWS SDK.
//!
//! The cloud layer reads each resource's tags or name, and describes its owner as an [`owner::Owner`].

pub(crate) mod load_balancer;
pub(crate) mod owner;
pub(crate) mod resource;
pub(crate) mod storage;
pub(crate) mod verdict;

use std::fmt::Write;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use sha2::{Digest, Sha256};

/// A hash of sixteen hexadecimal digits. Existing resources are named after it, so it must never change.
pub(crate) fn digest(text: &str) -> String {
    Sha256::digest(text).iter().take(8).fold(String::new(), |mut digits, byte| {
        _ = write!(digits, "{byte:02x}");
        digits
    })
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub(crate) fn has_finalizer(metadata: &ObjectMeta, name: &str) -> bool {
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
