//! Which webhooks and policies see a write, by the API server's rules. Match conditions are not evaluated, so the
//! answer may include one that skips the write, but never lacks one that sees it.

use serde_json::Value;
use sexton_core::Resource;

use super::hooks::{Hook, Phase};
use crate::json::{items, text};
use crate::kinds::NAMESPACES;
use crate::selector;
use crate::source::Write;

/// A write as admission sees it. Labels that are `None` are unknown, and match any selector.
pub(super) struct Attributes<'a> {
    pub(super) resource: &'a Resource,
    pub(super) name: &'a str,
    pub(super) write: &'a Write,
    pub(super) labels: Option<&'a Value>,
    /// For a Namespace, its own.
    pub(super) namespace_labels: Option<&'a Value>,
}

impl Hook {
    pub(super) fn sees(&self, attributes: &Attributes) -> bool {
        // The API server keeps webhooks and policies from locking themselves in.
        let (group, plural) = (&attributes.resource.group, &attributes.resource.plural);
        if group == "admissionregistration.k8s.io" && (self.is_webhook() || plural.contains("admissionpolic")) {
            return false;
        }
        if self.is_webhook() {
            return attributes.is_selected(&self.spec)
                && items(&self.spec["rules"]).any(|rule| attributes.is_covered(rule));
        }
        // An error in a binding's parameters denies a write even if the binding only warns.
        let may_deny = self.phase == Phase::MutatingPolicy
            || items(&self.binding["validationActions"]).any(|action| action == "Deny")
            || (self.fails_closed() && !self.spec["paramKind"].is_null());
        may_deny && self.selectors().all(|resources| attributes.is_among(resources))
    }

    /// The parts that have a `namespaceSelector` and an `objectSelector`.
    fn selectors(&self) -> impl Iterator<Item = &Value> {
        let both = [&self.spec["matchConstraints"], &self.binding["matchResources"]];
        if self.is_webhook() { vec![&self.spec] } else { both.to_vec() }.into_iter()
    }

    pub(super) fn has_selector(&self, field: &str) -> bool {
        self.selectors().any(|part| !selector::is_empty(&part[field]))
    }
}

impl Attributes<'_> {
    fn is_selected(&self, part: &Value) -> bool {
        let has_namespace = self.resource.namespaced || NAMESPACES.is(self.resource);
        let namespace_labels = self.namespace_labels.filter(|_| has_namespace);
        namespace_labels.is_none_or(|labels| selector::matches(&part["namespaceSelector"], labels))
            && self.labels.is_none_or(|labels| selector::matches(&part["objectSelector"], labels))
    }

    /// `resources` is a policy's `MatchResources`.
    fn is_among(&self, resources: &Value) -> bool {
        let mut rules = items(&resources["resourceRules"]);
        self.is_selected(resources)
            && !items(&resources["excludeResourceRules"]).any(|rule| self.is_covered(rule))
            && (rules.len() == 0 || rules.any(|rule| self.is_covered(rule)))
    }

    /// Versions are not compared: a rule covers equivalent ones by default, and a controller may use any.
    fn is_covered(&self, rule: &Value) -> bool {
        let has = |field: &str, wanted: &str| items(&rule[field]).any(|each| each == wanted || each == "*");
        let is_resource = |entry: &Value| {
            let (plural, subresource) = text(entry).split_once('/').unwrap_or((text(entry), ""));
            [
                plural == "*" || plural == self.resource.plural,
                subresource == "*" || subresource == self.write.subresource(),
            ] == [true; 2]
        };
        let other_scope = if self.resource.namespaced { "Cluster" } else { "Namespaced" };
        has("operations", self.write.operation())
            && has("apiGroups", &self.resource.group)
            && items(&rule["resources"]).any(is_resource)
            && rule["scope"] != other_scope
            && (items(&rule["resourceNames"]).len() == 0 || items(&rule["resourceNames"]).any(|name| name == self.name))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use sexton_core::explain::Item;

    use super::*;

    #[test]
    fn a_hook_sees_what_its_rules_and_selectors_say() {
        let rule = |resource: &str| json!({"operations": ["UPDATE"], "apiGroups": ["*"], "resources": [resource]});
        let with = |field: &str, value: Value| {
            let mut rule = rule("pods");
            rule[field] = value;
            rule
        };
        let labelled = |value: &str| json!({"matchLabels": {"team": value}});
        let (update, status) = (Write::RemoveOwners, Write::UpdateStatus);
        let webhooks = [
            (json!({"rules": [rule("pods")]}), &update, true),
            (json!({"rules": [rule("pods")]}), &Write::Delete, false),
            (json!({"rules": [rule("*")]}), &status, false),
            (json!({"rules": [rule("*/*")]}), &status, true),
            (json!({"rules": [rule("pods/*")]}), &update, true),
            (json!({"rules": [rule("pods/status")]}), &update, false),
            (json!({"rules": [with("apiGroups", json!(["apps"]))]}), &update, false),
            (json!({"rules": [with("scope", json!("Cluster"))]}), &update, false),
            (
                json!({"rules": [rule("pods")], "objectSelector": labelled("a"), "namespaceSelector": labelled("b")}),
                &update,
                true,
            ),
            (json!({"rules": [rule("pods")], "objectSelector": labelled("b")}), &update, false),
            (json!({"rules": [rule("pods")], "namespaceSelector": labelled("a")}), &update, false),
        ];
        let bindings = [
            (json!({"validationActions": ["Deny"]}), true),
            (json!({"validationActions": ["Warn"]}), false),
            (json!({"validationActions": ["Deny"], "matchResources": {"namespaceSelector": labelled("a")}}), false),
            (json!({"validationActions": ["Deny"], "matchResources": {"excludeResourceRules": [rule("pods")]}}), false),
            (
                json!({"validationActions": ["Deny"], "matchResources": {"resourceRules": [with("resourceNames", json!(["db"]))]}}),
                false,
            ),
        ];

        let mut resource = Resource::default();
        (resource.plural, resource.namespaced) = ("pods".into(), true);
        let (labels, namespace_labels) = (json!({"team": "a"}), json!({"team": "b"}));
        let sees = |hook: Hook, write: &Write| {
            hook.sees(&Attributes {
                resource: &resource,
                name: "web",
                write,
                labels: Some(&labels),
                namespace_labels: Some(&namespace_labels),
            })
        };
        let hook = |phase, spec: &Value| Hook::new(phase, "", Item::new(Arc::default(), Arc::default()), spec);
        for (spec, write, expected) in webhooks {
            assert_eq!(sees(hook(Phase::ValidatingWebhook, &spec), write), expected, "{spec}");
        }
        for (binding, expected) in bindings {
            let policy = hook(Phase::ValidatingPolicy, &json!({"matchConstraints": {"resourceRules": [rule("*")]}}));
            assert_eq!(sees(Hook { binding: binding.clone(), ..policy }, &update), expected, "{binding}");
        }
    }
}
