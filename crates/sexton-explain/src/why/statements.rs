//! What controllers have said about an object, in its status and in Events. They meet errors that no dry run shows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use sexton_core::explain::Item;
use sexton_core::internal::{FailureCause, HELD_WORDS, PROTECT_LABEL};
use sexton_core::{Failure, Name, Time};

use super::cause_graph::Branch;
use super::search::{Search, needs_json};
use super::{Cause, CauseKind};
use crate::json::{event_time, items, text};
use crate::kinds::{EVENTS, NAMESPACES, NODES, PODS, split};
use crate::report::age;

/// The most conditions, and the most Events, that are shown of one object.
const MAX_STATEMENTS: usize = 3;

/// An Event counts if it is at most this much older than the deletion, since clocks differ.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// A condition reports trouble if its type or its reason has one of these words, or if `Synced` is false.
const TROUBLE: [&str; 9] = ["error", "fail", "stalled", "blocked", "degraded", "denied", "invalid", "delet", "timeout"];

/// Where kinds without conditions put their errors.
const ERROR_FIELDS: [&str; 4] =
    ["/status/detachError/message", "/status/error/message", "/status/failureMessage", "/status/message"];

/// Warnings by the namespace that was listed, and then by the kind, namespace and name of their object.
pub(super) type EventIndex = BTreeMap<Name, BTreeMap<[Name; 3], Vec<Value>>>;

impl Search<'_> {
    /// For an object whose deletionTimestamp passed `elapsed` ago.
    pub(super) async fn statements(&mut self, item: &Item, elapsed: Duration) -> Vec<Branch> {
        let json = if needs_json(item) { self.reader.json_of(item).await } else { Default::default() };
        let grace = Duration::from_secs(json["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0));
        self.statements_of(item, &json, elapsed.saturating_add(grace)).await
    }

    /// What `json` says of trouble, and the warnings of the last `period`.
    pub(super) async fn statements_of(&mut self, item: &Item, json: &Value, period: Duration) -> Vec<Branch> {
        let mut causes = Vec::new();
        // Theirs are about containers and machines, and do not concern a deletion.
        if !PODS.contains(item) && !NODES.contains(item) {
            let conditions = items(&json["status"]["conditions"]).filter(|each| reports_trouble(each));
            for condition in conditions.take(MAX_STATEMENTS) {
                let said = text(&condition["message"]);
                let message = format!("its controller last said, as {}: {said}", text(&condition["type"]));
                let cause = self.cause_about(item, CauseKind::Condition, message);
                causes.push((
                    if self.is_only_witness(item, condition) {
                        cause.root(format!("the namespace controller says: {said}"))
                    } else {
                        cause
                    },
                    said.to_owned(),
                ));
            }
            for said in
                ERROR_FIELDS.iter().filter_map(|field| json.pointer(field)?.as_str()).filter(|said| !said.is_empty())
            {
                causes.push((
                    self.cause_about(item, CauseKind::Condition, format!("its controller last said: {said}")),
                    said.to_owned(),
                ));
            }
        }
        let now = self.reader.source.now();
        let mut reasons = BTreeSet::new();
        let mut events = self.warnings_about(item).await;
        events.retain(|event| event_time(event).is_none_or(|at| now.since(at) <= period.saturating_add(CLOCK_SKEW)));
        // A container that is stopping fails its probes.
        events.retain(|event| event["reason"] != "Unhealthy" && reasons.insert(event["reason"].to_string()));
        for event in events.iter().take(MAX_STATEMENTS) {
            causes.push((
                self.cause_about(item, CauseKind::Event, describe(event, now)),
                text(&event["message"]).to_owned(),
            ));
        }
        let with_refusals = |(cause, said): (Cause, String)| {
            cause.because_of(
                FailureCause::quoted_refusals(&said).into_iter().map(|each| self.ask_about(item, each)).collect(),
            )
        };
        causes.into_iter().map(with_refusals).collect()
    }

    /// Whether a namespace's condition reports a failure that the search has no other way to find.
    fn is_only_witness(&self, item: &Item, condition: &Value) -> bool {
        let said = text(&condition["message"]);
        let is_found_anyway = said.contains(HELD_WORDS)
            || said.contains(PROTECT_LABEL)
            || !FailureCause::quoted_refusals(said).is_empty()
            || FailureCause::ConversionWebhook.explains(&Failure::refused(500, said))
            || (condition["type"] == "NamespaceDeletionDiscoveryFailure" && !self.reader.unavailable_apis().is_empty());
        NAMESPACES.contains(item) && !is_found_anyway
    }

    /// With the newest first.
    async fn warnings_about(&mut self, Item { resource, object, .. }: &Item) -> Vec<Value> {
        let scope: Name = match object.namespace.as_str() {
            _ if self.is_cluster_wide => "".into(),
            "" => "default".into(),
            namespace => namespace.into(),
        };
        if !self.events.contains_key(&scope) {
            let list = self.reader.required_list(EVENTS, &scope).await;
            let index = self.events.entry(scope.clone()).or_default();
            for event in &list.objects {
                let key = ["kind", "namespace", "name"].map(|field| text(&event["involvedObject"][field]).into());
                index.entry(key).or_default().push(event.clone());
            }
        }
        let key = [&resource.kind, &object.namespace, &object.name].map(Name::clone);
        let mut events = self.events[&scope].get(&key).cloned().unwrap_or_default();
        events.retain(|event| match text(&event["involvedObject"]["uid"]) {
            // A kubelet gives its node's name as the uid.
            uid if uid.is_empty() || uid == object.name => {
                split(text(&event["involvedObject"]["apiVersion"])).0 == resource.group
            }
            uid => object.uid == uid.into(),
        });
        events.sort_by_key(|event| Reverse(event_time(event)));
        events
    }
}

fn reports_trouble(condition: &Value) -> bool {
    let has_trouble = |field: &str| TROUBLE.iter().any(|word| text(&condition[field]).to_lowercase().contains(word));
    let is_trouble = match text(&condition["status"]) {
        // A type such as `DeletionBlocked` names trouble, which `False` denies. One such as `Ready` names health.
        "False" | "Unknown" => {
            !has_trouble("type") && (has_trouble("reason") || matches!(text(&condition["type"]), "Ready" | "Synced"))
        }
        _ => has_trouble("type") || text(&condition["reason"]).ends_with("Failed"),
    };
    is_trouble && !text(&condition["message"]).is_empty()
}

fn describe(event: &Value, now: Time) -> String {
    let sources = [&event["source"]["component"], &event["reportingComponent"]].map(text);
    let source = sources.into_iter().find(|name| !name.is_empty()).unwrap_or("a controller");
    let when = event_time(event).map(|at| format!(" {} ago", age(now.since(at)))).unwrap_or_default();
    format!("{source} warned{when}, as {}: {}", text(&event["reason"]), text(&event["message"]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_a_condition_that_reports_trouble_is_shown() {
        let table = [
            ("NamespaceDeletionContentFailure", "True", "ContentDeletionFailed", true),
            ("NamespaceDeletionContentFailure", "False", "ContentDeleted", false),
            ("NamespaceDeletionDiscoveryFailure", "False", "ResourcesDiscovered", false),
            ("NamespaceContentRemaining", "True", "SomeResourcesRemain", false),
            ("NamespaceContentRemaining", "False", "ContentRemoved", false),
            ("DeletionError", "", "", true),
            ("DeletionIsBlocked", "True", "ObjectHasDependents", true),
            ("Synced", "False", "ReconcileError", true),
            ("Ready", "False", "Waiting", true),
            ("Ready", "True", "Available", false),
            ("Terminating", "True", "InstanceDeletionFailed", true),
            ("Established", "True", "InitialNamesAccepted", false),
        ];
        for (r#type, status, reason, expected) in table {
            let condition = json!({"type": r#type, "status": status, "reason": reason, "message": "words"});
            assert_eq!(super::reports_trouble(&condition), expected, "{condition}");
        }
    }
}
