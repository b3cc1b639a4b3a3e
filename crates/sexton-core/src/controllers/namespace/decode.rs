//! Reading a namespace's finalizers and conditions.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Condition, Detail, Name, NamespaceState, Object, ObjectMeta};

/// An object for [`Shape::Namespace`](crate::Shape::Namespace).
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Namespace(Object);

#[derive(Deserialize)]
struct NamespaceFields {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: NamespaceSpec,
    #[serde(default)]
    status: NamespaceStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamespaceSpec {
    finalizers: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamespaceStatus {
    conditions: Vec<Condition>,
}

impl TryFrom<Value> for Namespace {
    type Error = serde_json::Error;

    fn try_from(document: Value) -> serde_json::Result<Self> {
        let NamespaceFields { metadata, spec, status } = NamespaceFields::deserialize(&document)?;
        let mut object = metadata.with(None);
        if object.is_deleting() {
            let state = NamespaceState {
                finalizers: spec.finalizers,
                conditions: status.conditions,
                document: document.to_string(),
            };
            object.detail = Some(Box::new(Detail::Namespace(state)));
        }
        Ok(Self(object))
    }
}

impl From<Namespace> for Object {
    fn from(Namespace(object): Namespace) -> Self {
        object
    }
}
