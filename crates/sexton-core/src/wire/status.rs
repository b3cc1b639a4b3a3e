//! The two kinds whose status the controllers write.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::decode::ObjectMeta;
use crate::quota::usage::{Amounts, Scope};
use crate::{Condition, Detail, Name, NamespaceState, Object};

/// An object for [`Shape::Quota`](crate::Shape::Quota).
#[derive(Deserialize)]
pub struct Quota {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: QuotaSpec,
    #[serde(default)]
    status: QuotaStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    hard: BTreeMap<Name, Name>,
    scopes: Vec<Name>,
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Scope>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QuotaStatus {
    hard: BTreeMap<Name, Name>,
    used: Amounts,
}

impl From<Quota> for Object {
    fn from(Quota { metadata, spec, status }: Quota) -> Self {
        let plain = spec.scopes.into_iter().map(|scope_name| Scope {
            scope_name,
            operator: "Exists".into(),
            values: Vec::new(),
        });
        let scopes = plain.chain(spec.scope_selector.match_expressions).collect();
        let quota = crate::Quota { hard: spec.hard, enforced: status.hard, used: status.used, scopes };
        metadata.with(Some(Detail::Quota(quota)))
    }
}

/// An object for [`Shape::Namespace`](crate::Shape::Namespace).
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Namespace(Object);

#[derive(Deserialize)]
struct NamespaceFields {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: NamespaceSpec,
    #[serde(default)]
    status: NamespaceStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamespaceSpec {
    finalizers: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamespaceStatus {
    conditions: Vec<Condition>,
}

impl TryFrom<Value> for Namespace {
    type Error = serde_json::Error;

    fn try_from(document: Value) -> serde_json::Result<Self> {
        let NamespaceFields { metadata, spec, status } = NamespaceFields::deserialize(&document)?;
        let mut object = metadata.with(None);
        if object.is_deleting() {
            let state = NamespaceState {
                finalizers: spec.finalizers,
                conditions: status.conditions,
                document: document.to_string(),
            };
            object.detail = Some(Box::new(Detail::Namespace(state)));
        }
        Ok(Self(object))
    }
}

impl From<Namespace> for Object {
    fn from(Namespace(object): Namespace) -> Self {
        object
    }
}
