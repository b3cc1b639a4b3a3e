//! Turns requests into HTTP.

use std::collections::BTreeMap;
use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::event::Event;
use crate::model::{Edit, Name, NamespaceState, Object, Quota, Request, Resource, Shape, Warning};

const JSON: &str = "application/json";
const JSON_PATCH: &str = "application/json-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
/// The `Accept` header that asks for the metadata of one object, or of the objects of a watch.
pub const ACCEPT_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// The same for a list.
pub const ACCEPT_METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// The `Accept` header that prefers protobuf, for an object, a list or a watch. A kind that has none comes as JSON.
pub const ACCEPT_PROTOBUF: &str = "application/vnd.kubernetes.protobuf,application/json";
/// [`ACCEPT_METADATA`], preferring protobuf.
pub const ACCEPT_PROTOBUF_METADATA: &str = concat!(
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,",
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
);
/// [`ACCEPT_METADATA_LIST`], preferring protobuf.
pub const ACCEPT_PROTOBUF_METADATA_LIST: &str = concat!(
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,",
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
);

/// Names of some kinds may hold almost any character.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A request as it goes to the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Http {
    /// The method.
    pub method: &'static str,
    /// The path and query, escaped.
    pub path: String,
    /// The `Accept` header.
    pub accept: &'static str,
    /// The `Content-Type` header and the body.
    pub body: Option<(&'static str, String)>,
}

/// `None` for [`Request::Discover`], which takes several calls.
pub fn encode_request(request: &Request) -> Option<Http> {
    Some(match request {
        Request::Discover { .. } => return None,
        Request::Get { resource, namespace, name } => {
            Http { method: "GET", path: object_path(resource, namespace, name), accept: ACCEPT_METADATA, body: None }
        }
        Request::List { resource, namespace, shape, limit, resume } => {
            let mut path = format!("{}?limit={limit}", collection_path(resource, namespace));
            if let Some(token) = resume {
                _ = write!(path, "&continue={}", escape(token));
            }
            let accept = if *shape == Shape::Metadata { ACCEPT_METADATA_LIST } else { JSON };
            Http { method: "GET", path, accept, body: None }
        }
        Request::ListOne { resource, namespace, name, at } => {
            let selector =
                format!("metadata.name={}", name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="));
            let mut path = format!("{}?fieldSelector={}", collection_path(resource, namespace), escape(&selector));
            if let Some(revision) = at {
                _ = write!(path, "&resourceVersionMatch=Exact&resourceVersion={revision}");
            }
            Http { method: "GET", path, accept: ACCEPT_METADATA_LIST, body: None }
        }
        // The server sends a bookmark two seconds before the timeout, so no shorter watch gets one.
        Request::NextEvent { resource, after } => {
            let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds=3&resourceVersion={after}");
            Http {
                method: "GET",
                path: format!("{}?{query}", collection_path(resource, "")),
                accept: ACCEPT_METADATA,
                body: None,
            }
        }
        Request::Replay { resource, shape, after, .. } => {
            let path = format!("{}?watch=true&timeoutSeconds=2&resourceVersion={after}", collection_path(resource, ""));
            Http {
                method: "GET",
                path,
                accept: if *shape == Shape::Metadata { ACCEPT_METADATA } else { JSON },
                body: None,
            }
        }
        Request::Write { resource, object, edit, .. } => encode_write(resource, object, edit),
        Request::Create { resource, namespace, name } => {
            let object =
                json!({ "apiVersion": resource.api_version(), "kind": resource.kind, "metadata": { "name": name } });
            Http {
                method: "POST",
                path: collection_path(resource, namespace),
                accept: ACCEPT_METADATA,
                body: Some((JSON, object.to_string())),
            }
        }
        Request::Warn(warning) => encode_warning(warning),
    })
}

/// A [`Request::Write`] that passes admission and is then dropped. An aggregated API may carry it out all the same.
pub fn encode_dry_run(request: &Request) -> Option<Http> {
    let Request::Write { resource, object, edit, .. } = request else { return None };
    let mut http = encode_write(resource, object, edit);
    http.path.push_str("?dryRun=All");
    // The server ignores the query of a DELETE that has a body.
    if let ("DELETE", Some((_, body))) = (http.method, &mut http.body) {
        let mut options: Value = serde_json::from_str(body).ok()?;
        options["dryRun"] = json!(["All"]);
        *body = options.to_string();
    }
    Some(http)
}

/// Makes `text` one segment of a path, or one value of a query.
pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

fn collection_path(resource: &Resource, namespace: &str) -> String {
    let (version, plural) = (escape(&resource.version), escape(&resource.plural));
    let root = if resource.group.is_empty() { "/api".into() } else { format!("/apis/{}", escape(&resource.group)) };
    if resource.namespaced && !namespace.is_empty() {
        format!("{root}/{version}/namespaces/{}/{plural}", escape(namespace))
    } else {
        format!("{root}/{version}/{plural}")
    }
}

/// The escaped path of one object.
pub fn object_path(resource: &Resource, namespace: &str, name: &str) -> String {
    format!("{}/{}", collection_path(resource, namespace), escape(name))
}

/// The uid and resourceVersion that a write was decided on. Some aggregated APIs give objects neither.
fn preconditions(object: &Object) -> Value {
    let facts = [("uid", object.uid.to_string()), ("resourceVersion", object.resource_version.to_string())];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

fn encode_write(resource: &Resource, object: &Object, edit: &Edit) -> Http {
    let path = object_path(resource, &object.namespace, &object.name);
    // A patch without lists means the same in both formats, and the strategic one costs the server less. Only
    // built-in kinds take it.
    let is_built_in = matches!(&*resource.group, "" | "apps" | "autoscaling" | "batch" | "policy");
    let without_lists = if is_built_in { STRATEGIC_PATCH } else { MERGE_PATCH };
    let patch_metadata = |field: &str, before: Value, list: Value| {
        if object.tests_list {
            let at = format!("/metadata/{field}");
            let steps = json!([
                { "op": "test", "path": "/metadata/uid", "value": object.uid },
                { "op": "test", "path": at, "value": before },
                { "op": "replace", "path": at, "value": list },
            ]);
            return ("PATCH", path.clone(), JSON_PATCH, steps);
        }
        let (mut metadata, is_empty) = (preconditions(object), list == json!([]));
        metadata[field] = if is_empty { Value::Null } else { list };
        ("PATCH", path.clone(), if is_empty { without_lists } else { MERGE_PATCH }, json!({ "metadata": metadata }))
    };
    let delete = |option: &str, value: Value| {
        let options = json!({ "apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions(object), option: value });
        ("DELETE", path.clone(), JSON, options)
    };
    let patch_status = |format, status| {
        ("PATCH", format!("{path}/status"), format, json!({ "metadata": preconditions(object), "status": status }))
    };
    let (method, path, content_type, body) = match edit {
        Edit::Delete(propagation) => delete("propagationPolicy", json!(propagation)),
        Edit::DeleteNow => delete("gracePeriodSeconds", json!(0)),
        Edit::Owners(owners) => patch_metadata("ownerReferences", json!(object.owners), json!(owners)),
        Edit::Finalizers(finalizers) => patch_metadata("finalizers", json!(object.finalizers), json!(finalizers)),
        Edit::Conditions(conditions) => patch_status(MERGE_PATCH, json!({ "conditions": conditions })),
        Edit::Status(patch) => patch_status(STRATEGIC_PATCH, patch.clone()),
        Edit::Finalize(finalizers) => {
            let document = NamespaceState::of(object).and_then(|state| serde_json::from_str(&state.document).ok());
            let mut document: Map<String, Value> = document.unwrap_or_default();
            document.insert("spec".into(), json!({ "finalizers": finalizers }));
            ("PUT", format!("{path}/finalize"), JSON, document.into())
        }
        Edit::QuotaUsage(used) => {
            let quota = Quota::of(object).cloned().unwrap_or_default();
            patch_status(
                without_lists,
                json!({ "hard": replacing(&quota.enforced, &quota.hard), "used": replacing(&quota.used, used) }),
            )
        }
    };
    Http { method, path, accept: ACCEPT_METADATA, body: Some((content_type, body.to_string())) }
}

/// The merge patch that turns one map into another.
fn replacing<V: serde::Serialize>(old: &BTreeMap<Name, V>, new: &BTreeMap<Name, V>) -> Value {
    old.keys().chain(new.keys()).map(|name| (name.as_str(), json!(new.get(name)))).collect()
}

fn encode_warning(Warning { resource, object, reason, message, at }: &Warning) -> Http {
    let event = Event {
        component: "sexton",
        api_version: &resource.api_version(),
        kind: &resource.kind,
        namespace: &object.namespace,
        name: &object.name,
        uid: &object.uid.to_string(),
        is_warning: true,
        reason,
        message,
        at: *at,
    };
    Http { method: "POST", path: event.path(), accept: ACCEPT_METADATA, body: Some((JSON, event.body().to_string())) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Propagation;

    #[test]
    fn every_write_has_preconditions_and_names_stay_in_their_segment() {
        let resource =
            Resource { version: "v1".into(), plural: "roles".into(), namespaced: true, ..Resource::default() };
        let (uid, resource_version) = ("u".into(), "7".into());
        let object =
            Object { uid, resource_version, namespace: "n".into(), name: "a b?#/é".into(), ..Object::default() };
        let table = [
            (Edit::Delete(Propagation::Background), "preconditions"),
            (Edit::Owners(Vec::new()), "metadata"),
            (Edit::Finalizers(vec!["hold".into()]), "metadata"),
        ];
        for (edit, field) in table {
            let http = encode_write(&resource, &object, &edit);
            assert_eq!(http.path, "/api/v1/namespaces/n/roles/a%20b%3F%23%2F%C3%A9");
            let body: Value = serde_json::from_str(&http.body.unwrap().1).unwrap();
            assert_eq!((&body[field]["uid"], &body[field]["resourceVersion"]), (&json!("u"), &json!("7")), "{edit:?}");
        }
    }
}
