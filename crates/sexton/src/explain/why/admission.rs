//! Admission that refuses the write which a deletion needs, found by sending that write as a dry run.

use serde_json::{Value, json};
use sexton_core::Failure;
use sexton_core::explain::Item;

use super::Search;
use super::apis::backend;
use super::cause::{Cause, identity, items, text};
use crate::explain::report::Identity;

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const KINDS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

impl Search<'_> {
    /// What refuses taking a finalizer off the object.
    pub(super) async fn refusal_of_update(&mut self, item: &Item, finalizer: &str) -> Option<Cause> {
        let others: Vec<_> = item.object.finalizers.iter().filter(|each| *each != finalizer).collect();
        self.refusal(item, Some(json!({ "metadata": { "finalizers": others } }))).await
    }

    /// What refuses a patch of the object or, without one, its deletion.
    pub(super) async fn refusal(&mut self, item: &Item, patch: Option<Value>) -> Option<Cause> {
        let (operation, write) = if patch.is_some() { ("UPDATE", "updates") } else { ("DELETE", "the deletion") };
        let write = format!("{write} of {}", Identity::from(item));
        let outcome = if self.is_local(item).await { Some(self.reader.api.dry_run(item, patch).await) } else { None };
        match outcome {
            Some(Ok(())) => None,
            Some(Err(failure)) if failure.proves_absent(&item.resource, &item.object.name) => None,
            Some(Err(failure)) if !is_unauthorized(&failure) => Some(self.explain_refusal(&failure, &write).await),
            _ => self.suspects(item, operation, &write).await,
        }
    }

    async fn is_local(&mut self, item: &Item) -> bool {
        if item.resource.group.is_empty() {
            return true;
        }
        let path =
            format!("/apis/apiregistration.k8s.io/v1/apiservices/{}.{}", item.resource.version, item.resource.group);
        self.reader
            .api
            .json(path)
            .await
            .is_ok_and(|service| service["spec"].is_object() && service["spec"]["service"].is_null())
    }

    /// Each webhook, with its configuration's kind and the configuration.
    async fn webhooks(&mut self) -> Vec<(&'static str, Value, Value)> {
        let mut all = Vec::new();
        for kind in KINDS {
            let plural = format!("{}s", kind.to_lowercase());
            let listed = self.reader.api.json(format!("/apis/{API_VERSION}/{plural}")).await;
            let listed = listed.inspect_err(|failure| {
                self.reader.could_not_read(format!("{plural}.admissionregistration.k8s.io"), failure)
            });
            for configuration in items(&listed.unwrap_or_default()["items"]) {
                let metadata = json!({ "metadata": configuration["metadata"] });
                all.extend(items(&configuration["webhooks"]).map(|hook| (kind, metadata.clone(), hook.clone())));
            }
        }
        all
    }

    async fn explain_refusal(&mut self, failure: &Failure, write: &str) -> Cause {
        let said = &failure.message;
        let named = said.split_once("webhook \"").and_then(|(_, rest)| rest.split_once('"')).map(|(name, _)| name);
        let Some(name) = named else { return Cause::new("Refused", format!("the API server refuses {write}: {said}")) };
        let (fails, all) = (said.contains("failed calling webhook"), self.webhooks().await);
        let verb = if fails { "fails on" } else { "denies" };
        let matching: Vec<_> = all.iter().filter(|(.., hook)| hook["name"] == name).collect();
        let Some((kind, configuration, hook)) = matching.first() else {
            return Cause::new("AdmissionWebhook", format!("the webhook {name} {verb} {write}: {said}"));
        };
        let names: Vec<String> =
            matching.iter().map(|(kind, each, _)| format!("{kind} {}", text(&each["metadata"]["name"]))).collect();
        let (address, inspect) = backend(self.kubectl, &hook["clientConfig"]);
        let configuration_name = text(&configuration["metadata"]["name"]);
        let object = format!("{}/{configuration_name}", kind.to_lowercase());
        let describe = self.kubectl.command("", &["describe", &object]);
        let cause = Cause::new(
            "AdmissionWebhook",
            format!("the webhook {name}{address} of {} {verb} {write}: {said}", names.join(" or ")),
        )
        .about(identity(API_VERSION, kind, configuration_name, configuration));
        let cause = match fails {
            true => cause.fix("Bring the webhook back", inspect.unwrap_or(describe)),
            false => cause.fix("Do what its message asks, or exempt the object in its configuration", describe),
        };
        cause.last_resort(
            "this ends all of that configuration's checks, for the whole cluster",
            self.kubectl.command("", &["delete", &object]),
        )
    }

    /// Where no dry run is possible: the webhooks whose rules cover the write.
    async fn suspects(&mut self, item: &Item, operation: &str, write: &str) -> Option<Cause> {
        let has = |list: &Value, wanted: &str| items(list).any(|each| each == wanted || each == "*" || each == "*/*");
        let covers = |rule: &Value| {
            has(&rule["operations"], operation)
                && has(&rule["apiGroups"], &item.resource.group)
                && has(&rule["resources"], &item.resource.plural)
        };
        let all = self.webhooks().await;
        let matching = all.iter().filter(|(.., hook)| items(&hook["rules"]).any(covers));
        let names: Vec<String> = matching
            .map(|(kind, each, hook)| format!("{} of {kind} {}", text(&hook["name"]), text(&each["metadata"]["name"])))
            .collect();
        let message =
            format!("these webhooks may refuse {write}, which could not be tried as a dry run: {}", names.join(", "));
        (!names.is_empty()).then(|| Cause::new("PossibleWebhook", message))
    }
}

/// Whether it is our own user who may not write, which says nothing about the collector.
fn is_unauthorized(failure: &Failure) -> bool {
    matches!(failure.status, None | Some(401))
        || (failure.status == Some(403) && failure.message.contains(" cannot ") && failure.message.contains("User \""))
}
