//! Reading a ResourceQuota.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::{Detail, Name, Object, ObjectMeta, Quantity, Quota, ResourceList, Scope, ScopeFacts, Usage};

/// An object for [`Shape::Quota`](crate::Shape::Quota).
#[derive(Deserialize)]
pub struct ResourceQuota {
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
    used: ResourceList,
}

impl From<ResourceQuota> for Object {
    fn from(ResourceQuota { metadata, spec, status }: ResourceQuota) -> Self {
        let plain = spec.scopes.into_iter().map(|scope_name| Scope {
            scope_name,
            operator: "Exists".into(),
            values: Vec::new(),
        });
        let scopes = plain.chain(spec.scope_selector.match_expressions).collect();
        let quota = Quota { hard: spec.hard, enforced: status.hard, used: status.used, scopes };
        metadata.with(Some(Detail::Quota(quota)))
    }
}

pub(super) fn with_usage(
    metadata: ObjectMeta,
    amounts: impl IntoIterator<Item = (Name, Quantity)>,
    scope_facts: ScopeFacts,
) -> Object {
    metadata.with(Some(Detail::Usage(Usage { amounts: amounts.into_iter().collect(), scope_facts, expires_at: None })))
}
