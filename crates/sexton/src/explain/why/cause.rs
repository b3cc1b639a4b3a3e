//! What the search finds.

use std::time::Duration;

use serde::Serialize;
use sexton_core::explain::Item;

use crate::explain::report::Identity;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::explain) struct Cause {
    pub(in crate::explain) cause: &'static str,
    pub(in crate::explain) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::explain) object: Option<Identity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stuck_seconds: Option<u64>,
    /// The safest first.
    pub(super) fixes: Vec<Fix>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Fix {
    pub(super) effect: String,
    pub(super) command: String,
    pub(super) last_resort: bool,
}

/// Why an object is looked at.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Target,
    /// A foreground deletion has waited this long for it.
    Dependent(Duration),
    /// Its namespace or its CRD has waited this long for it.
    Content(Duration),
}

pub(super) enum Lead {
    /// With what lies behind it.
    Cause(Cause, Vec<Lead>),
    Object(Item, Role),
}

impl From<Cause> for Lead {
    fn from(cause: Cause) -> Self {
        Self::Cause(cause, Vec::new())
    }
}

impl Cause {
    pub(super) fn new(cause: &'static str, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), object: None, stuck_seconds: None, fixes: Vec::new() }
    }

    pub(super) fn about(self, object: impl Into<Identity>) -> Self {
        Self { object: Some(object.into()), ..self }
    }

    pub(super) fn stuck_for(self, time: Duration) -> Self {
        Self { stuck_seconds: Some(time.as_secs()), ..self }
    }

    pub(super) fn fix(mut self, effect: impl Into<String>, command: String) -> Self {
        self.fixes.push(Fix { effect: effect.into(), command, last_resort: false });
        self
    }

    /// `effect` says what it abandons.
    pub(super) fn last_resort(mut self, effect: impl Into<String>, command: String) -> Self {
        self.fixes.push(Fix { effect: effect.into(), command, last_resort: true });
        self
    }
}

pub(super) fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &serde_json::Value) -> impl Iterator<Item = &serde_json::Value> {
    value.as_array().into_iter().flatten()
}

/// Of an object that was read whole, and whose kind and name are known even if it could not be.
pub(super) fn identity(api_version: &str, kind: &str, name: &str, whole: &serde_json::Value) -> Identity {
    let uid = text(&whole["metadata"]["uid"]).into();
    Identity { api_version: api_version.into(), kind: kind.into(), name: name.into(), uid, ..Identity::default() }
}
