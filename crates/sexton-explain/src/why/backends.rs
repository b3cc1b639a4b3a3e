//! The server behind a webhook or an APIService, and what the cluster shows of its health.

use serde_json::Value;

use super::workloads::Workloads;
use super::{Cause, CauseKind};
use crate::json::{items, text};
use crate::kinds::{ENDPOINT_SLICES, SERVICES};
use crate::kubectl::Kubectl;
use crate::reader::{Lookup, Reader};
use crate::selector;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Health {
    /// It has a URL, or its Service could not be read.
    Unknown,
    NoService,
    NoEndpoints,
    Ready,
}

pub(super) struct Backend {
    /// Its Service or URL in parentheses, to follow a name in a message. Empty if it is unknown.
    pub(super) address: String,
    pub(super) health: Health,
    /// What is wrong with it, to end a message, and the fixes for that.
    diagnosis: Cause,
}

impl Backend {
    /// `config` is a `clientConfig` or an APIService's spec. `configured_by` is the object that has it, as `type/name`.
    pub(super) async fn read(reader: &mut Reader<'_>, kubectl: &Kubectl, config: &Value, configured_by: &str) -> Self {
        let says = |words: String| Cause::new(CauseKind::ControllerDown, words);
        let describe_configuration = kubectl.command("", &["describe", configured_by]);
        let Some(name) = config["service"]["name"].as_str() else {
            let address = config["url"].as_str().map(|url| format!(" ({url})")).unwrap_or_default();
            let diagnosis = says(String::new()).inspect("Bring its server back", describe_configuration);
            return Self { address, health: Health::Unknown, diagnosis };
        };
        let namespace = text(&config["service"]["namespace"]);
        let address = format!(" (Service {namespace}/{name})");
        let service = match reader.optional_json(SERVICES, namespace, name).await {
            Lookup::Absent => {
                let diagnosis =
                    says("; that Service does not exist".into()).inspect("Install it again", describe_configuration);
                return Self { address, health: Health::NoService, diagnosis };
            }
            service => service.or_null(),
        };
        let slices = reader.list_json(ENDPOINT_SLICES, namespace).await;
        let own =
            slices.objects.iter().filter(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == name);
        let health =
            match own.flat_map(|slice| items(&slice["endpoints"])).any(|each| each["conditions"]["ready"] != false) {
                true => Health::Ready,
                false if slices.is_complete() && !service.is_null() && service["spec"]["type"] != "ExternalName" => {
                    Health::NoEndpoints
                }
                false => Health::Unknown,
            };
        let words = if health == Health::NoEndpoints { "; that Service has no ready endpoint" } else { "" };
        let (workloads, pods) = (Workloads::read(reader, namespace).await, &service["spec"]["selector"]);
        let workload = workloads.iter().find(|each| pods.is_object() && selector::has_all(each.pod_labels(), pods));
        let diagnosis = match workload.and_then(|workload| Some((workload, workload.item(reader)?))) {
            Some((workload, item)) => workload.add_fix(
                says(format!("{words}; {} {}", reader.names.of(&item), workload.state())),
                &item,
                kubectl,
            ),
            None => says(words.into()).inspect(
                "Bring its server back",
                kubectl.command(namespace, &["describe", &format!("service/{name}")]),
            ),
        };
        Self { address, health, diagnosis }
    }

    #[cfg(test)]
    pub(super) fn unknown() -> Self {
        Self { address: String::new(), health: Health::Unknown, diagnosis: Cause::new(CauseKind::ControllerDown, "") }
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(self.health, Health::NoService | Health::NoEndpoints)
    }

    /// Adds what is wrong with it, and how to bring it back, to the cause that it is behind.
    pub(super) fn explain(&self, mut cause: Cause) -> Cause {
        cause.message += &self.diagnosis.message;
        cause.fixes.extend(self.diagnosis.fixes.iter().cloned());
        cause
    }
}
