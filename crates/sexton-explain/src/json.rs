//! Fields of an object's JSON. A field that is missing or of another type reads as empty.

use std::time::Duration;

use serde_json::Value;
use sexton_core::Time;

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map(Vec::as_slice).unwrap_or_default().iter()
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

pub(crate) fn time(value: &Value) -> Option<Time> {
    let seconds = value.as_str()?.parse::<jiff::Timestamp>().ok()?.as_second();
    Some(Time::from_epoch(Duration::from_secs(seconds.try_into().ok()?)))
}

/// When its deletion was asked for. The deletionTimestamp is later by the grace period.
pub(crate) fn deletion_start(object: &Value) -> Option<Time> {
    let grace = Duration::from_secs(object["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0));
    let deleted_at = time(&object["metadata"]["deletionTimestamp"])?;
    Some(Time::from_epoch(deleted_at.since(Time::default()).saturating_sub(grace)))
}

/// When an Event last happened.
pub(crate) fn event_time(event: &Value) -> Option<Time> {
    let times = [&event["lastTimestamp"], &event["series"]["lastObservedTime"], &event["eventTime"]];
    times.into_iter().filter_map(time).max().or_else(|| time(&event["metadata"]["creationTimestamp"]))
}

/// The entry of `status.conditions` with this type, or null.
pub(crate) fn condition<'a>(object: &'a Value, r#type: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|each| each["type"] == r#type).unwrap_or(&Value::Null)
}
