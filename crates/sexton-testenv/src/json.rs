//! Objects as plain JSON, which is the same whichever version of k8s-openapi the user has chosen.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;
use sexton_runtime::{Identity, View};

/// An object without its `managedFields`.
pub(crate) struct Json;

impl View for Json {
    type Wire = Value;
    type Record = Value;

    const METADATA_ONLY: bool = false;

    fn reduce(mut object: Value) -> Value {
        object.pointer_mut("/metadata/managedFields").map(Value::take);
        object
    }

    fn identity(object: &Value) -> Identity<'_> {
        let resource_version = text(&object["metadata"]["resourceVersion"]);
        Identity { namespace: namespace(object), name: name(object), resource_version }
    }
}

/// The entries of an array, which may be missing.
pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(crate) fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub(crate) fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub(crate) fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// Whether a label selector matches the object. An invalid one matches nothing.
pub(crate) fn selects(selector: &Value, object: &Value) -> bool {
    let selector = LabelSelector::deserialize(selector).ok().and_then(|selector| Selector::try_from(selector).ok());
    let labels = BTreeMap::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
    selector.is_some_and(|selector| selector.matches(&labels))
}
