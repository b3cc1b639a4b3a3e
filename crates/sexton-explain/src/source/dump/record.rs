//! What is kept of one object of a dump.

use std::sync::Arc;

use serde_json::Value;
use sexton_core::{Name, Object, Shape, Time, wire};

use super::error::Problem;
use crate::fields;
use crate::json::{self, items, time};
use crate::kinds::split;

pub(super) struct Record {
    pub(super) api_version: Name,
    pub(super) kind: Name,
    pub(super) object: Arc<Object>,
    /// The fields that the explainers read. As text they take a tenth of the memory.
    pub(super) json: Box<str>,
    /// The latest moment at which something is known to have happened to it.
    pub(super) last_activity: Time,
}

impl Record {
    pub(super) fn new(api_version: &str, kind: &str, mut object: Value) -> Result<Self, Problem> {
        let last_activity = last_activity(&object);
        fields::prune(split(api_version).0, kind, &mut object);
        let json = object.to_string().into_boxed_str();
        let invalid = |fault| {
            let name = &object["metadata"]["name"];
            Problem::InvalidObject {
                kind: kind.into(),
                name: name.as_str().map_or_else(|| name.to_string(), Into::into),
                fault,
            }
        };
        let deleted_at = &object["metadata"]["deletionTimestamp"];
        if !deleted_at.is_null() && time(deleted_at).is_none() {
            return Err(invalid("a deletionTimestamp that is no time"));
        }
        let object = wire::decode_object(Shape::Metadata, &json)
            .map_err(|_| invalid("a field of the wrong type in its metadata"))?;
        Ok(Self { api_version: api_version.into(), kind: kind.into(), object, json, last_activity })
    }

    pub(super) fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

fn last_activity(object: &Value) -> Time {
    let conditions = items(&object["status"]["conditions"])
        .flat_map(|each| [&each["lastTransitionTime"], &each["lastHeartbeatTime"]]);
    let writes = items(&object["metadata"]["managedFields"]).map(|entry| &entry["time"]);
    let times = conditions.chain(writes).chain([&object["spec"]["renewTime"]]).filter_map(time);
    times.chain(json::event_time(object)).chain(json::deletion_start(object)).max().unwrap_or_default()
}
