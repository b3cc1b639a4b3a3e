//! The cause for a webhook or a policy that is at fault. Its last resort is the smallest change that lets the write
//! through, and leaves the other checks in force.

use std::slice;

use serde_json::{Value, json};
use sexton_core::Failure;
use sexton_core::explain::Item;
use sexton_core::internal::FailureCause;

use super::blame::{Culprit, Fault};
use super::hooks::Hook;
use crate::kubectl::settled;
use crate::source::Write;
use crate::why::backends::Health;
use crate::why::search::Search;
use crate::why::{Cause, CauseKind};

/// The webhook or policy that a refusal names, for when its configuration cannot be found.
pub(super) fn name_in(failure: &Failure) -> Option<(CauseKind, String)> {
    let policy =
        FailureCause::policy_name(failure).map(|(name, _)| (CauseKind::AdmissionPolicy, format!("the policy {name}")));
    let webhook =
        FailureCause::webhook_name(failure).map(|name| (CauseKind::AdmissionWebhook, format!("the webhook {name}")));
    policy.or(webhook)
}

impl Search<'_> {
    /// `write` is `None` if a controller quoted the refusal of a write that is not known.
    pub(super) fn culprit_cause(
        &self,
        Culprit { hook, fault, said }: &Culprit,
        item: &Item,
        write: Option<&Write>,
    ) -> Cause {
        let (verb, title) = match fault {
            Fault::Denies => ("denies", "denies writes"),
            Fault::Fails => ("fails on", "fails"),
            Fault::Hangs => ("hangs on", "hangs"),
            Fault::LacksParameters => ("lacks its parameters, and so denies", "lacks its parameters"),
            Fault::Undoes => ("undoes", "undoes writes"),
            Fault::Invalidates => ("changes what may not change, and so breaks", "makes writes invalid"),
            Fault::AlsoRefuses => ("also refuses, by the API server's count,", "denies writes"),
        };
        let parameters = hook.parameters().map(|words| format!(", whose parameters are {words},")).unwrap_or_default();
        let said = said.map(|words| format!(": {words}")).unwrap_or_default();
        let message = format!("{}{parameters} {verb} {}{said}", hook.description(), self.describe(item, write));
        let kind = if hook.is_webhook() { CauseKind::AdmissionWebhook } else { CauseKind::AdmissionPolicy };
        let cause = self.cause_about(&hook.holder, kind, message).root(format!("{} {title}", hook.description()));

        let advice = if *fault == Fault::LacksParameters {
            "Create its parameters again"
        } else {
            "Do what it asks, or exempt the object"
        };
        let cause = match (&hook.backend, fault) {
            (Some(backend), Fault::Fails | Fault::Hangs) => backend.explain(cause),
            _ => cause.inspect(advice, self.kubectl.command("", &["describe", &hook.argument()])),
        };
        let (loss, command) = if hook.is_webhook() {
            self.bypass_webhook(hook, *fault, item, write)
        } else {
            self.bypass_policy(hook, *fault)
        };
        let releases = if matches!(write, Some(Write::RemoveOwners)) { &[] } else { slice::from_ref(item) };
        cause.last_resort(loss, settled(command), releases)
    }

    fn bypass_webhook(&self, hook: &Hook, fault: Fault, item: &Item, write: Option<&Write>) -> (String, String) {
        let patch = |mut changes: Value| {
            changes["name"] = hook.name.as_str().into();
            self.patch_holder(hook, "strategic", &json!({ "webhooks": [changes] }))
        };
        let is_uninstalled = hook.serves_whole_configuration
            && hook.backend.as_ref().is_some_and(|each| each.health == Health::NoService);
        let exempt = |name: &str, writes: &str, expression: String| {
            let loss = format!("from then on the webhook sees no {writes}, in the whole cluster");
            (loss, patch(json!({ "matchConditions": [{ "name": name, "expression": expression }] })))
        };
        match (fault, write.map(Write::operation)) {
            (Fault::Fails | Fault::Hangs, _) if is_uninstalled => (
                "if it was uninstalled; this ends all of that configuration's checks, for the whole cluster".into(),
                self.delete_holder(hook),
            ),
            (Fault::Fails, _) => (
                "from then on writes go unchecked whenever the webhook fails, in the whole cluster".into(),
                patch(json!({ "failurePolicy": "Ignore" })),
            ),
            (Fault::Hangs, _) => (
                "from then on writes go unchecked whenever the webhook takes over a second, in the whole cluster"
                    .into(),
                patch(json!({ "failurePolicy": "Ignore", "timeoutSeconds": 1 })),
            ),
            (_, Some(_)) if item.object.deleted_at.is_some() => exempt(
                "skip-objects-being-deleted",
                "write to an object that is being deleted",
                "oldObject == null || !has(oldObject.metadata.deletionTimestamp)".into(),
            ),
            (_, Some("UPDATE")) => exempt("skip-updates", "update", "request.operation != \"UPDATE\"".into()),
            _ => exempt("skip-deletions", "deletion", "request.operation != \"DELETE\"".into()),
        }
    }

    fn bypass_policy(&self, hook: &Hook, fault: Fault) -> (String, String) {
        let (loss, command) = match (fault, &hook.policy) {
            (Fault::LacksParameters, _) => (
                "from then on the binding checks nothing wherever its parameters are missing",
                self.patch_holder(
                    hook,
                    "merge",
                    &json!({ "spec": { "paramRef": { "parameterNotFoundAction": "Allow" } } }),
                ),
            ),
            (Fault::Fails, Some(policy)) => (
                "from then on writes go unchecked whenever the policy cannot be evaluated",
                self.kubectl.patch(policy, "merge", &json!({ "spec": { "failurePolicy": "Ignore" } })),
            ),
            _ if hook.is_mutating() => {
                ("this ends all of the binding's changes, for every object that it matches", self.delete_holder(hook))
            }
            _ => (
                "from then on the binding only warns, for every object that it matches",
                self.patch_holder(hook, "merge", &json!({ "spec": { "validationActions": ["Warn"] } })),
            ),
        };
        (loss.into(), command)
    }

    fn patch_holder(&self, hook: &Hook, r#type: &str, patch: &Value) -> String {
        self.kubectl.command("", &["patch", &hook.argument(), &format!("--type={type}"), "-p", &patch.to_string()])
    }

    fn delete_holder(&self, hook: &Hook) -> String {
        self.kubectl.command("", &["delete", &hook.argument(), "--wait=false", "--ignore-not-found"])
    }
}
