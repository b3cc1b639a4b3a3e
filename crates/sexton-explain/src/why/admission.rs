//! Finds what refuses the write that a deletion needs, by trying that write as a dry run.

use serde_json::Value;
use sexton_core::Failure;
use sexton_core::explain::Item;
use sexton_core::internal::FailureCause;

use super::apis::Backend;
use super::json::{items, text, uid};
use super::search::Search;
use super::{Cause, CauseKind};
use crate::ObjectRef;
use crate::kinds::WEBHOOK_CONFIGURATIONS;
use crate::source::{DryRun, Write};

struct Webhook {
    /// The mutating or validating webhook configuration that lists it.
    configuration: ObjectRef,
    /// Its entry in that configuration's `webhooks`.
    spec: Value,
}

impl Webhook {
    fn name(&self) -> &str {
        text(&self.spec["name"])
    }

    /// Whether one of its rules covers the operation. Its selectors and match conditions are not evaluated.
    fn covers(&self, operation: &str, item: &Item) -> bool {
        let has = |list: &Value, wanted: &str| items(list).any(|each| each == wanted || each == "*" || each == "*/*");
        items(&self.spec["rules"]).any(|rule| {
            has(&rule["operations"], operation)
                && has(&rule["apiGroups"], &item.resource.group)
                && has(&rule["resources"], &item.resource.plural)
        })
    }
}

impl Search<'_> {
    /// What refuses this write, or may refuse it.
    pub(super) async fn refusal(&mut self, item: &Item, write: Write) -> Option<Cause> {
        let (operation, description) = match write {
            Write::Delete => ("DELETE", format!("the deletion of {}", ObjectRef::of(item))),
            Write::MergePatch(_) => ("UPDATE", format!("updates of {}", ObjectRef::of(item))),
        };
        match self.reader.source.dry_run(item, &write).await {
            DryRun::Accepted => None,
            DryRun::Refused(failure) => Some(self.explain_refusal(&failure, &description).await),
            DryRun::Unavailable => self.possible_webhooks(item, operation, &description).await,
        }
    }

    async fn webhooks(&mut self) -> Vec<Webhook> {
        let mut webhooks = Vec::new();
        for kind in WEBHOOK_CONFIGURATIONS {
            let Some(resource) = self.reader.resource(kind) else { continue };
            for json in self.reader.list_json(&resource).await {
                let name = text(&json["metadata"]["name"]);
                let configuration =
                    ObjectRef::cluster_scoped(&resource.api_version(), &resource.kind, name, uid(&json));
                let webhook = |spec: &Value| Webhook { configuration: configuration.clone(), spec: spec.clone() };
                webhooks.extend(items(&json["webhooks"]).map(webhook));
            }
        }
        webhooks
    }

    async fn explain_refusal(&mut self, failure: &Failure, write: &str) -> Cause {
        let said = &failure.message;
        let Some(name) = FailureCause::webhook_name(failure) else {
            return Cause::new(CauseKind::Refused, format!("the API server refuses {write}: {said}"));
        };
        let is_down = FailureCause::WebhookCall.explains(failure);
        let refuses = format!("{} {write}: {said}", if is_down { "fails on" } else { "denies" });
        let mut namesakes = self.webhooks().await;
        namesakes.retain(|webhook| webhook.name() == name);
        let Some(Webhook { configuration, spec }) = namesakes.first() else {
            return Cause::new(CauseKind::AdmissionWebhook, format!("the webhook {name} {refuses}"));
        };

        let argument = format!("{}/{}", configuration.kind.to_lowercase(), configuration.name);
        let Backend { address, inspect_command } = Backend::new(self.kubectl, &spec["clientConfig"], &argument);
        let configurations: Vec<String> = namesakes.iter().map(|each| each.configuration.to_string()).collect();
        let message = format!("the webhook {name}{address} of {} {refuses}", configurations.join(" or "));
        let cause = Cause::new(CauseKind::AdmissionWebhook, message).about_ref(configuration.clone());
        let cause = if is_down {
            cause.fix("Bring the webhook back", inspect_command)
        } else {
            let describe = self.kubectl.command("", &["describe", &argument]);
            cause.fix("Do what its message asks, or exempt the object in its configuration", describe)
        };
        cause.last_resort(
            "this ends all of that configuration's checks, for the whole cluster",
            self.kubectl.command("", &["delete", &argument]),
        )
    }

    /// The webhooks whose rules cover a write that could not be tried.
    async fn possible_webhooks(&mut self, item: &Item, operation: &str, write: &str) -> Option<Cause> {
        let webhooks = self.webhooks().await;
        let covering = webhooks.iter().filter(|webhook| webhook.covers(operation, item));
        let names: Vec<String> = covering.map(|each| format!("{} of {}", each.name(), each.configuration)).collect();
        let message =
            format!("these webhooks may refuse {write}, which could not be tried as a dry run: {}", names.join(", "));
        (!names.is_empty()).then(|| Cause::new(CauseKind::PossibleWebhook, message))
    }
}
