//! A terminating namespace's conditions. Their types, reasons and messages are kube-controller-manager's, to the
//! letter: alerts and scripts match on them.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Condition, Name, Object, Resource, Time};

/// What stands in the way of finalizing.
#[derive(Default)]
pub(super) struct Obstacles {
    pub(super) discovery_error: Option<String>,
    pub(super) stale_groups: BTreeSet<Name>,
    /// One message for each kind that could not be listed or deleted.
    pub(super) content_errors: Vec<String>,
    resources: BTreeMap<String, usize>,
    finalizers: BTreeMap<Name, usize>,
}

impl Obstacles {
    pub(super) fn count(&mut self, resource: &Resource, object: &Object) {
        *self.resources.entry(format!("{}.{}", resource.plural, resource.group)).or_default() += 1;
        object.finalizers.iter().for_each(|finalizer| *self.finalizers.entry(finalizer.clone()).or_default() += 1);
    }

    fn discovery_message(&self) -> Option<String> {
        let groups =
            sorted(self.stale_groups.iter().map(|group| format!("{group}: stale GroupVersion discovery: {group}")));
        let count = self.stale_groups.len();
        let preamble = "unable to retrieve the complete list of server APIs";
        groups
            .map(|groups| format!("Discovery failed for some groups, {count} failing: {preamble}: {groups}"))
            .or(self.discovery_error.clone())
    }

    /// `existing`, with the five conditions brought up to date and any others kept.
    pub(super) fn apply_to(&self, now: Time, existing: &[Condition]) -> Vec<Condition> {
        let errors = sorted(self.content_errors.iter().cloned());
        let resources =
            sorted(self.resources.iter().map(|(name, count)| format!("{name} has {count} resource instances")));
        let finalizers =
            sorted(self.finalizers.iter().map(|(name, count)| format!("{name} in {count} resource instances")));
        let table = [
            (
                "NamespaceDeletionDiscoveryFailure",
                ("ResourcesDiscovered", "All resources successfully discovered"),
                ("DiscoveryFailed", self.discovery_message()),
            ),
            (
                "NamespaceDeletionGroupVersionParsingFailure",
                ("ParsedGroupVersions", "All legacy kube types successfully parsed"),
                ("GroupVersionParsingFailed", None),
            ),
            (
                "NamespaceDeletionContentFailure",
                ("ContentDeleted", "All content successfully deleted, may be waiting on finalization"),
                (
                    "ContentDeletionFailed",
                    errors.map(|all| {
                        format!("Failed to delete all resource types, {} remaining: {all}", self.content_errors.len())
                    }),
                ),
            ),
            (
                "NamespaceContentRemaining",
                ("ContentRemoved", "All content successfully removed"),
                ("SomeResourcesRemain", resources.map(|all| format!("Some resources are remaining: {all}"))),
            ),
            (
                "NamespaceFinalizersRemaining",
                ("ContentHasNoFinalizers", "All content-preserving finalizers finished"),
                (
                    "SomeFinalizersRemain",
                    finalizers.map(|all| format!("Some content in the namespace has finalizers remaining: {all}")),
                ),
            ),
        ];
        let mut conditions = existing.to_vec();
        for (r#type, (good_reason, good_message), (bad_reason, problem)) in table {
            let (status, reason, message) = match problem {
                Some(message) => ("True", bad_reason, message),
                None => ("False", good_reason, good_message.to_owned()),
            };
            let earlier = conditions.iter_mut().find(|condition| condition.r#type == r#type);
            let last_transition_time = match &earlier {
                Some(earlier) if earlier.status == status => earlier.last_transition_time.clone(),
                _ => Some(now.to_rfc3339().into()),
            };
            let condition = Condition {
                r#type: r#type.into(),
                status: status.into(),
                reason: reason.into(),
                message,
                last_transition_time,
            };
            match earlier {
                Some(earlier) => *earlier = condition,
                None => conditions.push(condition),
            }
        }
        conditions
    }
}

fn sorted(parts: impl Iterator<Item = String>) -> Option<String> {
    let mut parts: Vec<String> = parts.collect();
    parts.sort();
    (!parts.is_empty()).then(|| parts.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_of_status_moves_the_time_and_foreign_conditions_stay() {
        let foreign = Condition { r#type: "Backup".into(), ..Condition::default() };
        let clear = Obstacles::default().apply_to(Time::from_seconds(0), std::slice::from_ref(&foreign));
        assert_eq!(Obstacles::default().apply_to(Time::from_seconds(60), &clear), clear);

        let stale = Obstacles { stale_groups: ["metrics.k8s.io/v1beta1".into()].into(), ..Obstacles::default() };
        let after = stale.apply_to(Time::from_seconds(60), &clear);
        assert_eq!((&after[0], &after[2..]), (&foreign, &clear[2..]));
        assert_eq!(after[1].last_transition_time.as_deref(), Some("1970-01-01T00:01:00Z"));
        assert!(
            after[1]
                .message
                .ends_with("APIs: metrics.k8s.io/v1beta1: stale GroupVersion discovery: metrics.k8s.io/v1beta1")
        );
    }
}
