//! APIs and conversion webhooks that keep kinds from being listed.

use std::sync::Arc;

use serde_json::Value;
use sexton_core::{Failure, Resource};

use super::cause::{Cause, identity, items, text};
use crate::explain::reader::Reader;
use crate::explain::shell::Kubectl;

/// Each API that is unavailable, and each of the `failed` kinds whose conversion webhook is to blame.
pub(in crate::explain) async fn broken_apis(
    reader: &mut Reader,
    kubectl: &Kubectl,
    failed: &[(Arc<Resource>, Failure)],
) -> Vec<Cause> {
    let mut causes = Vec::new();
    for api in reader.served.stale().map(str::to_owned).collect::<Vec<_>>() {
        causes.push(unavailable(reader, kubectl, &api).await);
    }
    for (resource, failure) in failed {
        causes.extend(broken_conversion(reader, kubectl, resource, failure).await);
    }
    causes
}

async fn unavailable(reader: &mut Reader, kubectl: &Kubectl, api: &str) -> Cause {
    let (group, version) = api.split_once('/').unwrap_or(("", api));
    let name = format!("{version}.{group}");
    let whole =
        reader.whole(("apiregistration.k8s.io", "apiservices"), "", &name).await.ok().flatten().unwrap_or_default();
    let (address, inspect) = backend(kubectl, &whole["spec"]);
    let condition =
        items(&whole["status"]["conditions"]).find(|each| each["type"] == "Available" && each["status"] != "True");
    let detail = condition.map(|each| format!(": {}", text(&each["message"]))).unwrap_or_default();
    let object = format!("apiservice/{name}");
    Cause::new("UnavailableAPI", format!("the APIService {name}{address} is unavailable{detail}"))
        .about(identity("apiregistration.k8s.io/v1", "APIService", &name, &whole))
        .fix("Bring its server back", inspect.unwrap_or_else(|| kubectl.command("", &["describe", &object])))
        .last_resort(
            "if that server is gone for good; this abandons any objects that it stores",
            kubectl.command("", &["delete", &object]),
        )
}

pub(super) async fn broken_conversion(
    reader: &mut Reader,
    kubectl: &Kubectl,
    resource: &Resource,
    failure: &Failure,
) -> Option<Cause> {
    // A webhook that hangs shows only as a timeout.
    if !failure.message.contains("conversion webhook") && failure.status != Some(504) {
        return None;
    }
    let name = resource.to_string();
    let whole = reader
        .whole(("apiextensions.k8s.io", "customresourcedefinitions"), "", &name)
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    let config = &whole["spec"]["conversion"]["webhook"]["clientConfig"];
    if config.is_null() && !failure.message.contains("conversion webhook") {
        return None;
    }
    let ((address, inspect), object) = (backend(kubectl, config), format!("crd/{name}"));
    let disable =
        ["patch", &object, "--type=merge", "-p", r#"{"spec":{"conversion":{"strategy":"None","webhook":null}}}"#];
    let cause = Cause::new(
        "ConversionWebhook",
        format!("{name} cannot be listed, because its conversion webhook{address} fails: {}", failure.message),
    )
    .about(identity("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, &whole))
    .fix("Bring the webhook back", inspect.unwrap_or_else(|| kubectl.command("", &["describe", &object])))
    .last_resort(
        "this stops converting the kind in every namespace, so fields that differ between its versions can be lost",
        kubectl.command("", &disable),
    );
    Some(cause)
}

/// For a `clientConfig` or an APIService's spec: where it points, as an aside; and how to look at its Service.
pub(super) fn backend(kubectl: &Kubectl, config: &Value) -> (String, Option<String>) {
    match (config["service"]["name"].as_str(), config["url"].as_str()) {
        (Some(name), _) => {
            let namespace = text(&config["service"]["namespace"]);
            (
                format!(" (Service {namespace}/{name})"),
                Some(kubectl.command(namespace, &["describe", &format!("service/{name}")])),
            )
        }
        (None, Some(url)) => (format!(" ({url})"), None),
        (None, None) => (String::new(), None),
    }
}
