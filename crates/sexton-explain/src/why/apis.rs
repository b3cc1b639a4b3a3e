//! APIServices and conversion webhooks that keep kinds from being listed.

use sexton_core::Failure;
use sexton_core::internal::FailureCause;

use super::backends::Backend;
use super::search::Search;
use super::{Cause, CauseKind};
use crate::json::{condition, text, uid};
use crate::kinds::{API_SERVICES, CRDS, split};
use crate::kubectl::{Kubectl, settled};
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
    let (group, version) = split(api);
    let name = format!("{version}.{group}");
    let json = reader.get_json(API_SERVICES, "", &name).await.or_null();
    let argument = format!("apiservice/{name}");
    let backend = Backend::read(reader, kubectl, &json["spec"], &argument).await;
    let available = Some(condition(&json, "Available")).filter(|each| each.is_object() && each["status"] != "True");
    let detail = available.map(|each| format!(": {}", text(&each["message"]))).unwrap_or_default();
    let title = format!("the APIService {name}{} is unavailable", backend.address);
    let cause = Cause::new(CauseKind::UnavailableApi, format!("{title}{detail}"))
        .about(reader.names.object("apiregistration.k8s.io/v1", "APIService", "", &name, uid(&json)))
        .root(title);
    backend.explain(cause).last_resort(
        "if that server is gone for good; this abandons any objects that it stores",
        kubectl.command("", &["delete", &argument, "--wait=false", "--ignore-not-found"]),
        &Vec::from_iter(reader.item(API_SERVICES, &json)),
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

/// A conversion webhook that hangs shows only as a timeout.
pub(crate) fn may_be_conversion(failure: &Failure) -> bool {
    FailureCause::ConversionWebhook.explains(failure) || failure.status == Some(504)
}

pub(super) async fn broken_conversion(
    reader: &mut Reader<'_>,
    kubectl: &Kubectl,
    kind: &IncompleteKind,
) -> Option<Cause> {
    let failure = Some(&kind.failure).filter(|failure| may_be_conversion(failure))?;
    let name = kind.resource.to_string();
    let crd = reader.get_json(CRDS, "", &name).await.or_null();
    let client_config = &crd["spec"]["conversion"]["webhook"]["clientConfig"];
    if client_config.is_null() && !FailureCause::ConversionWebhook.explains(failure) {
        return None;
    }
    let argument = format!("crd/{name}");
    let backend = Backend::read(reader, kubectl, client_config, &argument).await;
    let patch = r#"{"spec":{"conversion":{"strategy":"None","webhook":null}}}"#;
    let title = format!("{name} cannot be read, because its conversion webhook{} fails", backend.address);
    let cause = Cause::new(CauseKind::ConversionWebhook, format!("{title}: {}", failure.message))
        .about(reader.names.object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &name, uid(&crd)))
        .root(title);
    Some(backend.explain(cause).last_resort(
        "this stops converting the kind in every namespace, so fields that differ between its versions can be lost",
        settled(kubectl.command("", &["patch", &argument, "--type=merge", "-p", patch])),
        &[],
    ))
}

impl Search<'_> {
    pub(super) async fn unconvertible_target(&mut self) -> Option<Cause> {
        let kind = self.reader.unconvertible_target.clone()?;
        broken_conversion(&mut self.reader, self.kubectl, &kind).await
    }
}
