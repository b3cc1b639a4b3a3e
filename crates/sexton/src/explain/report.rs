//! The parts that the commands' reports have in common.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use sexton_core::explain::Item;
use sexton_core::{Name, OwnerRef, Time, Uid};

use super::format::{Page, Style};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Identity {
    pub(super) api_version: String,
    pub(super) kind: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) namespace: Name,
    pub(super) name: Name,
    pub(super) uid: Uid,
}

impl From<&Item> for Identity {
    fn from(Item { resource, object, .. }: &Item) -> Self {
        let (namespace, name, uid) = (object.namespace.clone(), object.name.clone(), object.uid.clone());
        Self { api_version: resource.api_version(), kind: resource.kind.clone(), namespace, name, uid }
    }
}

impl From<&OwnerRef> for Identity {
    fn from(OwnerRef { api_version, kind, name, uid, .. }: &OwnerRef) -> Self {
        Self {
            api_version: api_version.to_string(),
            kind: kind.clone(),
            namespace: Name::default(),
            name: name.clone(),
            uid: uid.clone(),
        }
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

/// Something that could not be read, and so may hide more.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Unreadable {
    pub(super) what: String,
    pub(super) reason: String,
}

pub(super) fn show_unreadable(page: &mut Page, unreadable: &[Unreadable]) {
    if !unreadable.is_empty() {
        page.heading("This answer is partial. These could not be read:");
    }
    // A user with few rights is refused dozens of kinds in the same words.
    let (forbidden, others): (Vec<_>, Vec<_>) = unreadable.iter().partition(|each| each.reason.ends_with("(HTTP 403)"));
    if !forbidden.is_empty() {
        let kinds: Vec<&str> = forbidden.iter().map(|each| each.what.as_str()).collect();
        page.line(&[(Style::Alarm, "  forbidden: "), (Style::Plain, &kinds.join(", "))]);
    }
    for Unreadable { what, reason } in others {
        page.line(&[(Style::Alarm, &format!("  {what}: ")), (Style::Plain, reason)]);
    }
}

pub(super) fn now() -> Time {
    Time::from_epoch(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// How long an object has been past its deletionTimestamp, if it has one.
pub(super) fn overdue(item: &Item) -> Option<Duration> {
    item.object.deleted_at.map(|at| now().since(at))
}
