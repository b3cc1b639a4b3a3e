//! Kubernetes' protobuf, which costs the API server less to write than JSON.
//!
//! A [`Schema`] gives field numbers the names that they have in JSON. So one serde type reads a shape from both, and no
//! rule is written twice.

mod deserializer;
mod envelope;
mod fields;
mod list;
mod schema;

pub use self::envelope::{CONTENT_TYPE, WatchFrame, unwrap};
pub use self::list::ListReader;
pub use self::schema::Schema;

/// An error never quotes the input, which may be part of a Secret.
fn malformed(what: &'static str) -> serde_json::Error {
    serde::de::Error::custom(what)
}
