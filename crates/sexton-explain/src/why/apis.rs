//! APIServices and conversion webhooks that keep kinds from being listed.

use serde_json::Value;
use sexton_core::internal::FailureCause;

use super::json::{items, text, uid};
use super::{Cause, CauseKind};
use crate::ObjectRef;
use crate::kinds::{API_SERVICES, CRDS};
use crate::kubectl::Kubectl;
use crate::reader::{IncompleteKind, Reader};

/// A cause for each API that is unavailable, and for each `incomplete` kind whose conversion webhook is at fault.
pub(crate) async fn broken_apis(
    reader: &mut Reader<'_>,
    kubectl: &Kubectl,
    incomplete: &[IncompleteKind],
) -> Vec<Cause> {
    let mut causes = Vec::new();
    for api in reader.unavailable_apis() {
        causes.push(unavailable_api(reader, kubectl, api).await);
    }
    causes.extend(broken_conversions(reader, kubectl, incomplete).await);
    causes
}

async fn unavailable_api(reader: &mut Reader<'_>, kubectl: &Kubectl, api: &str) -> Cause {
    let (group, version) = api.split_once('/').unwrap_or(("", api));
    let name = format!("{version}.{group}");
    let json = reader.get_json(API_SERVICES, &name).await.or_null();
    let argument = format!("apiservice/{name}");
    let Backend { address, inspect_command } = Backend::new(kubectl, &json["spec"], &argument);
    let condition =
        items(&json["status"]["conditions"]).find(|each| each["type"] == "Available" && each["status"] != "True");
    let detail = condition.map(|each| format!(": {}", text(&each["message"]))).unwrap_or_default();
    Cause::new(CauseKind::UnavailableApi, format!("the APIService {name}{address} is unavailable{detail}"))
        .about_ref(ObjectRef::cluster_scoped("apiregistration.k8s.io/v1", "APIService", &name, uid(&json)))
        .fix("Bring its server back", inspect_command)
        .last_resort(
            "if that server is gone for good; this abandons any objects that it stores",
            kubectl.command("", &["delete", &argument]),
        )
}

pub(super) async fn broken_conversions(
    reader: &mut Reader<'_>,
    kubectl: &Kubectl,
    incomplete: &[IncompleteKind],
) -> Vec<Cause> {
    let mut causes = Vec::new();
    for kind in incomplete {
        causes.extend(broken_conversion(reader, kubectl, kind).await);
    }
    causes
}

async fn broken_conversion(reader: &mut Reader<'_>, kubectl: &Kubectl, kind: &IncompleteKind) -> Option<Cause> {
    // A webhook that hangs shows only as a timeout, and is blamed if the CRD has one.
    let said = &kind.failure.message;
    let blames_webhook = FailureCause::ConversionWebhook.explains(&kind.failure);
    if !blames_webhook && kind.failure.status != Some(504) {
        return None;
    }
    let name = kind.resource.to_string();
    let crd = reader.get_json(CRDS, &name).await.or_null();
    let client_config = &crd["spec"]["conversion"]["webhook"]["clientConfig"];
    if !blames_webhook && client_config.is_null() {
        return None;
    }
    let argument = format!("crd/{name}");
    let Backend { address, inspect_command } = Backend::new(kubectl, client_config, &argument);
    let patch = r#"{"spec":{"conversion":{"strategy":"None","webhook":null}}}"#;
    let message = format!("{name} cannot be listed, because its conversion webhook{address} fails: {said}");
    let cause = Cause::new(CauseKind::ConversionWebhook, message)
        .about_ref(ObjectRef::cluster_scoped("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, uid(&crd)))
        .fix("Bring the webhook back", inspect_command)
        .last_resort(
            "this stops converting the kind in every namespace, so fields that differ between its versions can be lost",
            kubectl.command("", &["patch", &argument, "--type=merge", "-p", patch]),
        );
    Some(cause)
}

/// The server behind a webhook or an APIService.
pub(super) struct Backend {
    /// Its Service or URL in parentheses, to follow a name in a message. Empty if it is unknown.
    pub(super) address: String,
    /// Describes its Service or, without one, the object that configures it.
    pub(super) inspect_command: String,
}

impl Backend {
    /// `config` is a `clientConfig` or an APIService's spec. `configured_by` is the object that has it, as `type/name`.
    pub(super) fn new(kubectl: &Kubectl, config: &Value, configured_by: &str) -> Self {
        let Some(name) = config["service"]["name"].as_str() else {
            let address = config["url"].as_str().map(|url| format!(" ({url})")).unwrap_or_default();
            return Self { address, inspect_command: kubectl.command("", &["describe", configured_by]) };
        };
        let namespace = text(&config["service"]["namespace"]);
        let inspect_command = kubectl.command(namespace, &["describe", &format!("service/{name}")]);
        Self { address: format!(" (Service {namespace}/{name})"), inspect_command }
    }
}
