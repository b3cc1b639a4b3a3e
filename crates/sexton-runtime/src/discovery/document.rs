//! The aggregated discovery document.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::client::error::RequestError;
use crate::collection::Collection;

/// One kind, at the most preferred version that is available.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApiResource {
    /// Its group, version and plural.
    pub collection: Collection,
    /// The `kind` field of its objects.
    pub kind: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// The API verbs that it supports.
    pub verbs: Vec<String>,
    /// Its singular and its short names, as kubectl takes them.
    pub aliases: Vec<String>,
    /// The categories that it is in, such as `all`.
    pub categories: Vec<String>,
    /// The available versions at which it is served besides that of `collection`.
    pub other_versions: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    pub(super) resources: Vec<ApiResource>,
    pub(super) stale: Vec<String>,
    /// Each listed version, stale or not, as the name of its APIService.
    pub(super) api_services: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Document {
    kind: String,
    items: Option<Vec<Group>>,
}

#[derive(Deserialize)]
struct Group {
    metadata: Option<GroupMeta>,
    /// The most preferred first.
    versions: Option<Vec<Version>>,
}

#[derive(Deserialize)]
struct GroupMeta {
    name: Option<String>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
    freshness: Option<String>,
    resources: Option<Vec<Resource>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: Option<String>,
    singular_resource: Option<String>,
    short_names: Option<Vec<String>>,
    categories: Option<Vec<String>>,
    verbs: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: Option<String>,
}

impl Groups {
    pub(super) fn parse(body: &[u8]) -> Result<Self, RequestError> {
        let document: Document = serde_json::from_slice(body).map_err(RequestError::malformed)?;
        // A legacy reply has no items, and must not pass for a server without kinds.
        if document.kind != "APIGroupDiscoveryList" {
            return Err(RequestError::Malformed(
                "the server lacks aggregated discovery: it needs Kubernetes 1.31 or later".into(),
            ));
        }
        let mut groups = Self::default();
        for Group { metadata, versions } in document.items.into_iter().flatten() {
            let group = metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            let mut positions: BTreeMap<String, usize> = BTreeMap::new();
            for Version { version, freshness, resources } in versions.into_iter().flatten() {
                groups.api_services.insert(format!("{version}.{group}"));
                if freshness.as_deref() == Some("Stale") {
                    groups.stale.push(if group.is_empty() { version } else { format!("{group}/{version}") });
                    continue;
                }
                for Resource { resource, response_kind, scope, singular_resource, short_names, categories, verbs } in
                    resources.into_iter().flatten()
                {
                    // An entry that only carries subresources has no kind.
                    let Some(kind) = response_kind.and_then(|kind| kind.kind).filter(|kind| !kind.is_empty()) else {
                        continue;
                    };
                    if let Some(position) = positions.get(&resource) {
                        groups.resources[*position].other_versions.push(version.clone());
                    } else {
                        positions.insert(resource.clone(), groups.resources.len());
                        let collection = Collection::new(&group, &version, resource);
                        let namespaced = scope.as_deref() == Some("Namespaced");
                        groups.resources.push(ApiResource {
                            collection,
                            kind,
                            namespaced,
                            verbs: verbs.unwrap_or_default(),
                            aliases: singular_resource.into_iter().chain(short_names.into_iter().flatten()).collect(),
                            categories: categories.unwrap_or_default(),
                            other_versions: Vec::new(),
                        });
                    }
                }
            }
        }
        Ok(groups)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_is_taken_at_its_best_available_version() {
        let kind = |plural: &str| json!({ "resource": plural, "responseKind": { "kind": "K" }, "scope": "Cluster" });
        let versions = json!([
            { "version": "v3", "freshness": "Stale" },
            { "version": "v2", "freshness": "Current", "resources": [kind("both"), { "resource": "bare" }] },
            { "version": "v1", "resources": [kind("both"), kind("old")] },
        ]);
        let document = json!({ "kind": "APIGroupDiscoveryList", "items": [{ "metadata": { "name": "g" }, "versions": versions }] });
        let groups = Groups::parse(document.to_string().as_bytes()).unwrap();
        let found: Vec<_> = groups.resources.into_iter().map(|resource| resource.collection).collect();
        assert_eq!(found, [Collection::new("g", "v2", "both"), Collection::new("g", "v1", "old")]);
        assert_eq!(groups.stale, ["g/v3"]);
    }

    #[test]
    fn legacy_discovery_is_not_an_empty_server() {
        assert!(Groups::parse(br#"{"kind":"APIGroupList","groups":[]}"#).is_err());
    }

    #[test]
    fn any_bytes_give_named_kinds_or_an_error() {
        let pods =
            json!({ "resource": "pods", "responseKind": { "kind": "Pod" }, "scope": "Namespaced", "verbs": ["get"] });
        let versions =
            json!([{ "version": "v2", "freshness": "Stale" }, { "version": "v1", "resources": [pods, pods] }]);
        let valid = json!({ "kind": "APIGroupDiscoveryList", "items": [{ "metadata": { "name": "g" }, "versions": versions }] });
        let mut kinds = 0;
        sexton_sim::for_mangled(&[&valid.to_string()], 10_000, |bytes| match Groups::parse(bytes) {
            Ok(Groups { resources, .. }) => {
                assert!(resources.iter().all(|resource| !resource.kind.is_empty()));
                assert!(resources.windows(2).all(|pair| pair[0].collection != pair[1].collection));
                kinds += resources.len();
            }
            Err(error) => assert!(matches!(error, RequestError::Malformed(_)), "{error}"),
        });
        assert!(kinds > 100, "{kinds}");
    }
}
