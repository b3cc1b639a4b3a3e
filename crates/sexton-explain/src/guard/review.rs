//! An AdmissionReview, as far as the guard reads it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sexton_core::explain::Item;
use sexton_core::{Name, Propagation, Resource, Shape, wire};

use crate::kinds::{FOREGROUND_FINALIZER, PVS};
use crate::pattern;

/// Kubernetes' own controllers and kubelets.
const BUILT_IN_USERS: [&str; 8] = [
    "system:apiserver",
    "system:kube-controller-manager",
    "system:kube-scheduler",
    "system:node:*",
    "system:serviceaccount:kube-system:*-controller",
    "system:serviceaccount:kube-system:*-garbage-collector",
    "system:serviceaccount:kube-system:persistent-volume-binder",
    "system:serviceaccount:kube-system:token-cleaner",
];

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request<'a> {
    pub(super) uid: String,
    operation: Name,
    #[serde(default)]
    kind: Type,
    #[serde(default)]
    resource: Type,
    sub_resource: Option<Name>,
    #[serde(default)]
    pub(super) user_info: User,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
    options: Option<DeleteOptions>,
    dry_run: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Type {
    group: Name,
    version: Name,
    kind: Name,
    resource: Name,
}

#[derive(Default, Deserialize)]
pub(super) struct User {
    #[serde(default)]
    pub(super) username: String,
    uid: Option<String>,
    groups: Option<Vec<String>>,
    extra: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeleteOptions {
    propagation_policy: Option<Name>,
    orphan_dependents: Option<bool>,
}

impl<'a> Request<'a> {
    /// The error quotes nothing of the body, which can hold a Secret.
    pub(super) fn parse(body: &'a [u8]) -> Result<Self, String> {
        let review: serde_json::Result<Review> = serde_json::from_slice(body);
        let fault = |error: serde_json::Error| {
            format!("this is no AdmissionReview with a request (line {}, column {})", error.line(), error.column())
        };
        review.map(|review| review.request).map_err(fault)
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.dry_run == Some(true)
    }

    /// The object that is to be deleted, or `None` for any other request. An item of a collection has its name only here.
    pub(super) fn target(&self) -> Result<Option<Item>, String> {
        let is_deletion = self.operation == "DELETE" && self.sub_resource.as_ref().is_none_or(|name| name.is_empty());
        let Some(json) = self.old_object.filter(|_| is_deletion) else { return Ok(None) };
        let mut resource = Resource::default();
        (resource.group, resource.version) = (self.resource.group.clone(), self.resource.version.clone());
        (resource.kind, resource.plural) = (self.kind.kind.clone(), self.resource.resource.clone());
        let shape = if PVS.is(&resource) { Shape::Volume } else { Shape::Metadata };
        let object = wire::decode_object(shape, json.get()).map_err(|_| "its oldObject has no valid metadata")?;
        resource.namespaced = !object.namespace.is_empty();
        Ok(Some(Item::new(Arc::new(resource), object)))
    }

    /// `None` leaves the choice to the object's finalizers.
    pub(super) fn propagation(&self, target: &Item) -> Option<Propagation> {
        let options = self.options.as_ref();
        match (
            options.and_then(|each| each.orphan_dependents),
            options.and_then(|each| each.propagation_policy.as_deref()),
        ) {
            (Some(true), _) | (None, Some("Orphan")) => Some(Propagation::Orphan),
            (None, Some("Foreground")) => Some(Propagation::Foreground),
            (Some(false), _) | (None, Some(_)) => Some(Propagation::Background),
            // These two kinds orphan their pods unless they are told otherwise.
            (None, None) => {
                let orphans = target.is("batch", "jobs") || target.is("", "replicationcontrollers");
                (orphans && !target.object.finalizers.iter().any(|each| each == FOREGROUND_FINALIZER))
                    .then_some(Propagation::Orphan)
            }
        }
    }
}

impl User {
    pub(super) fn is_exempt(&self, users: &[String], groups: &[String]) -> bool {
        let mut users = users.iter().map(String::as_str).chain(BUILT_IN_USERS);
        users.any(|user| pattern::matches(user, &self.username))
            || groups.iter().any(|group| self.groups.iter().flatten().any(|own| pattern::matches(group, own)))
    }

    /// Asks whether the user may list a kind in a namespace, and so see its objects' names.
    pub(super) fn access_review(&self, resource: &Resource, namespace: &str) -> Value {
        let attributes =
            json!({ "verb": "list", "group": resource.group, "resource": resource.plural, "namespace": namespace });
        let spec = json!({ "user": self.username, "uid": self.uid, "groups": self.groups, "extra": self.extra, "resourceAttributes": attributes });
        json!({ "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec })
    }
}
