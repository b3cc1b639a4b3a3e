//! Fields of an object's JSON. A field that is missing or of another type reads as empty.

use serde_json::Value;

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map(Vec::as_slice).unwrap_or_default().iter()
}

pub(super) fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}
