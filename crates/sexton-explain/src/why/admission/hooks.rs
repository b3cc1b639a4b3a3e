//! The admission webhooks and policies of a cluster.

use serde_json::Value;
use sexton_core::Failure;
use sexton_core::explain::Item;
use sexton_core::internal::FailureCause;

use crate::json::{self, items, text};
use crate::kinds::{
    MUTATING_BINDINGS, MUTATING_POLICIES, MUTATING_WEBHOOKS, VALIDATING_BINDINGS, VALIDATING_POLICIES,
    VALIDATING_WEBHOOKS,
};
use crate::kubectl::Kubectl;
use crate::reader::Reader;
use crate::why::backends::Backend;

/// The API server runs them in this order, and stops after the first phase that refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    MutatingPolicy,
    MutatingWebhook,
    ValidatingPolicy,
    ValidatingWebhook,
}

/// A webhook, or a policy with one of its bindings.
pub(super) struct Hook {
    pub(super) phase: Phase,
    /// The webhook's or the policy's.
    pub(super) name: String,
    /// The webhook's configuration, or the binding.
    pub(super) holder: Item,
    /// The webhook's entry in its configuration, or the policy's spec.
    pub(super) spec: Value,
    /// For a policy: the policy itself, and the binding's spec.
    pub(super) policy: Option<Item>,
    pub(super) binding: Value,
    /// Whether all webhooks of its configuration have its server.
    pub(super) serves_whole_configuration: bool,
    /// Set by [`diagnose`](Self::diagnose).
    pub(super) backend: Option<Backend>,
    pub(super) lacks_parameters: bool,
}

/// In the order in which the API server runs them.
pub(super) async fn read(reader: &mut Reader<'_>) -> Vec<Hook> {
    let mut hooks = Vec::new();
    for (phase, kind) in [(Phase::MutatingWebhook, MUTATING_WEBHOOKS), (Phase::ValidatingWebhook, VALIDATING_WEBHOOKS)]
    {
        for json in &reader.required_list(kind, "").await.objects {
            let Some(holder) = reader.item(kind, json) else { continue };
            hooks.extend(items(&json["webhooks"]).map(|spec| Hook {
                serves_whole_configuration: items(&json["webhooks"]).all(|other| server(other) == server(spec)),
                ..Hook::new(phase, text(&spec["name"]), holder.clone(), spec)
            }));
        }
    }
    let policy_kinds = [
        (Phase::MutatingPolicy, MUTATING_POLICIES, MUTATING_BINDINGS),
        (Phase::ValidatingPolicy, VALIDATING_POLICIES, VALIDATING_BINDINGS),
    ];
    for (phase, policy_kind, binding_kind) in policy_kinds {
        if reader.resource(binding_kind).is_none() {
            continue;
        }
        for binding in &reader.required_list(binding_kind, "").await.objects {
            let (policies, name) = (reader.required_list(policy_kind, "").await, text(&binding["spec"]["policyName"]));
            let Some(policy) = policies.objects.iter().find(|policy| json::name(policy) == name) else { continue };
            hooks.extend(reader.item(binding_kind, binding).map(|holder| Hook {
                policy: reader.item(policy_kind, policy),
                binding: binding["spec"].clone(),
                ..Hook::new(phase, name, holder, &policy["spec"])
            }));
        }
    }
    hooks.sort_by_key(|hook| hook.phase);
    hooks
}

/// How the API server's errors spell a webhook's server, without the path.
fn server(webhook: &Value) -> String {
    let (url, service) = (text(&webhook["clientConfig"]["url"]), &webhook["clientConfig"]["service"]);
    match url.strip_prefix("https://") {
        Some(rest) => format!("https://{}", rest.split('/').next().unwrap_or_default()),
        None => format!(
            "https://{}.{}.svc:{}",
            text(&service["name"]),
            text(&service["namespace"]),
            service["port"].as_u64().unwrap_or(443)
        ),
    }
}

impl Hook {
    pub(super) fn new(phase: Phase, name: &str, holder: Item, spec: &Value) -> Self {
        let (policy, binding, serves_whole_configuration, backend, lacks_parameters) = Default::default();
        Self {
            phase,
            name: name.into(),
            holder,
            spec: spec.clone(),
            policy,
            binding,
            serves_whole_configuration,
            backend,
            lacks_parameters,
        }
    }

    pub(super) fn is_webhook(&self) -> bool {
        matches!(self.phase, Phase::MutatingWebhook | Phase::ValidatingWebhook)
    }

    pub(super) fn is_mutating(&self) -> bool {
        self.phase <= Phase::MutatingWebhook
    }

    /// Whether a write is refused when it cannot be called or evaluated.
    pub(super) fn fails_closed(&self) -> bool {
        self.spec["failurePolicy"] != "Ignore"
    }

    /// Whether CEL expressions, which are not evaluated here, may keep a write from it.
    pub(super) fn is_conditional(&self) -> bool {
        items(&self.spec["matchConditions"]).len() > 0
    }

    pub(super) fn server(&self) -> String {
        server(&self.spec)
    }

    /// Whether an error quotes its address.
    pub(super) fn is_addressed_in(&self, failure: &Failure) -> bool {
        let config = &self.spec["clientConfig"];
        let url = config["url"].as_str().map_or_else(|| self.server() + text(&config["service"]["path"]), Into::into);
        let mut rests = failure.message.split(url.trim_end_matches('/')).skip(1);
        rests.any(|rest| rest.trim_start_matches('/').starts_with(['?', '"']))
    }

    pub(super) fn is_named_in(&self, failure: &Failure) -> bool {
        match FailureCause::policy_name(failure) {
            Some((policy, binding)) => {
                !self.is_webhook() && self.name == policy && binding.is_none_or(|name| name == self.holder.object.name)
            }
            None => self.is_webhook() && FailureCause::webhook_name(failure) == Some(&self.name),
        }
    }

    /// Its configuration or binding, as `type/name`.
    pub(super) fn argument(&self) -> String {
        format!("{}/{}", self.holder.resource.kind.to_lowercase(), self.holder.object.name)
    }

    pub(super) fn description(&self) -> String {
        let (name, holder) = (&self.name, format!("{} {}", self.holder.resource.kind, self.holder.object.name));
        match &self.policy {
            Some(policy) => format!("the {} {name} with the {holder}", policy.resource.kind),
            None => format!("the webhook {name}{} of {holder}", self.backend.as_ref().map_or("", |each| &each.address)),
        }
    }

    /// Its parameters in words, if it has any.
    pub(super) fn parameters(&self) -> Option<String> {
        let (kind, reference) = (self.spec["paramKind"]["kind"].as_str()?, self.binding["paramRef"].as_object()?);
        let scope = reference.get("namespace").map(|namespace| format!("{}/", text(namespace))).unwrap_or_default();
        Some(match reference.get("name") {
            Some(name) => format!("{kind} {scope}{}", text(name)),
            None => format!("each {kind} that the binding selects"),
        })
    }

    /// Reads what the cluster shows of its server or its parameters.
    pub(super) async fn diagnose(&mut self, reader: &mut Reader<'_>, kubectl: &Kubectl) {
        if self.is_webhook() {
            self.backend = Some(Backend::read(reader, kubectl, &self.spec["clientConfig"], &self.argument()).await);
            return;
        }
        let (kind, reference) = (&self.spec["paramKind"], &self.binding["paramRef"]);
        let (namespace, name) = (text(&reference["namespace"]), text(&reference["name"]));
        // Without a namespace of its own, a reference means that of each object.
        if let Some(resource) = reader.resource_named(text(&kind["apiVersion"]), text(&kind["kind"]))
            && reference["parameterNotFoundAction"] == "Deny"
            && !name.is_empty()
            && resource.namespaced != namespace.is_empty()
        {
            self.lacks_parameters = reader
                .source
                .get(&resource, namespace, name)
                .await
                .is_err_and(|failure| failure.proves_absent(&resource, name));
        }
    }
}
