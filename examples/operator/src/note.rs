//! The custom resource, in both its versions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::crd::merge_crds;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.test", version = "v1", kind = "Note", namespaced)]
pub struct NoteSpec {
    pub text: String,
}

pub mod v1alpha1 {
    use super::*;

    #[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
    #[kube(group = "example.test", version = "v1alpha1", kind = "Note", namespaced)]
    pub struct NoteSpec {
        pub message: String,
    }
}

/// The definition as it is deployed: both versions, converted by the operator's Service.
pub fn definition() -> CustomResourceDefinition {
    let mut definition = merge_crds(vec![Note::crd(), v1alpha1::Note::crd()], "v1").expect("the versions agree");
    let service = json!({ "namespace": "notes", "name": "note-operator", "path": "/convert" });
    let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": { "service": service } });
    definition.spec.conversion =
        from_value(json!({ "strategy": "Webhook", "webhook": webhook })).expect("this is a conversion");
    definition
}
