//! The kinds of a dump that has no discovery: the built-in ones, those of its CRDs, and those that its objects name.

use std::collections::BTreeMap;
use std::sync::Arc;

use sexton_core::{Name, Resource};

use super::contents::{GroupKind, Saved, group_kind};
use crate::json::{condition, items, text};
use crate::kinds::{built_in, split};
use crate::source::ServedKind;

const VERBS: [&str; 5] = ["create", "delete", "get", "list", "watch"];

/// The built-in kinds of the category `all`.
const IN_ALL: [&str; 10] = [
    "pods",
    "replicationcontrollers",
    "services",
    "daemonsets.apps",
    "deployments.apps",
    "replicasets.apps",
    "statefulsets.apps",
    "horizontalpodautoscalers.autoscaling",
    "cronjobs.batch",
    "jobs.batch",
];

pub(super) fn served_kinds(saved: &BTreeMap<GroupKind, Saved>) -> Vec<ServedKind> {
    let (mut kinds, mut positions) = (Vec::new(), BTreeMap::new());
    let mut add =
        |api_version: &str, kind: &str, plural: &dyn Fn() -> String, namespaced: bool, aliases: Vec<String>| {
            positions.entry(group_kind(api_version, kind)).or_insert_with(|| {
                let first = saved.get(&group_kind(api_version, kind)).and_then(|saved| saved.records.values().next());
                let api_version = first.map_or(api_version, |record| &record.api_version);
                let (versions, verbs) = (vec![split(api_version).1.into()], Vec::from(VERBS.map(String::from)));
                kinds.push(served_kind(api_version, kind, &plural(), namespaced, aliases, versions, verbs));
            });
        };
    for each in built_in() {
        add(
            each.api_version,
            each.kind,
            &|| each.plural.into(),
            each.namespaced,
            each.short_names.into_iter().map(Into::into).collect(),
        );
    }
    for crd in values(saved, "apiextensions.k8s.io/v1", "CustomResourceDefinition") {
        let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
        let Some(version) = items(&spec["versions"]).find(|version| version["served"] == true) else { continue };
        let aliases =
            items(&names["shortNames"]).chain([&names["singular"]]).filter_map(|name| Some(name.as_str()?.into()));
        let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
        add(
            &api_version,
            text(&names["kind"]),
            &|| text(&names["plural"]).into(),
            spec["scope"] != "Cluster",
            aliases.collect(),
        );
    }
    for kind in saved.values() {
        let Some(first) = kind.records.values().next() else { continue };
        let plural = || kind.plural.as_ref().map_or_else(|| guess_plural(&first.kind), Name::to_string);
        add(&first.api_version, &first.kind, &plural, !first.object.namespace.is_empty(), Vec::new());
    }
    // Otherwise these would count as not served, which the dump cannot show.
    for dependent in saved.values().flat_map(|kind| kind.records.values()).map(|record| &record.object) {
        for owner in &dependent.owners {
            add(
                &owner.api_version,
                &owner.kind,
                &|| guess_plural(&owner.kind),
                !dependent.namespace.is_empty(),
                Vec::new(),
            );
        }
    }
    kinds
}

pub(super) fn served_kind(
    api_version: &str,
    kind: &str,
    plural: &str,
    namespaced: bool,
    aliases: Vec<String>,
    versions: Vec<String>,
    verbs: Vec<String>,
) -> ServedKind {
    let (mut resource, (group, version)) = (Resource::default(), split(api_version));
    (resource.group, resource.version, resource.kind, resource.plural) =
        (group.into(), version.into(), kind.into(), plural.into());
    (resource.namespaced, resource.verbs) = (namespaced, verbs.iter().map(String::as_str).collect());
    let categories = Vec::from_iter(IN_ALL.contains(&resource.to_string().as_str()).then(|| "all".into()));
    ServedKind { resource: Arc::new(resource), aliases, versions, verbs, categories }
}

/// Each `group/version` whose APIService says that it does not answer.
pub(super) fn unavailable_apis(saved: &BTreeMap<GroupKind, Saved>) -> Vec<Name> {
    let unavailable = values(saved, "apiregistration.k8s.io/v1", "APIService")
        .filter(|api| condition(api, "Available")["status"] == "False");
    unavailable.map(|api| format!("{}/{}", text(&api["spec"]["group"]), text(&api["spec"]["version"])).into()).collect()
}

fn values(
    saved: &BTreeMap<GroupKind, Saved>,
    api_version: &str,
    kind: &str,
) -> impl Iterator<Item = serde_json::Value> {
    saved
        .get(&group_kind(api_version, kind))
        .into_iter()
        .flat_map(|kind| kind.records.values())
        .map(|record| record.value())
}

/// What kubebuilder would have chosen, for all but irregular words.
fn guess_plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|end| kind.ends_with(end)) => kind + "es",
        _ => kind + "s",
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_plural_is_guessed_by_the_rules_of_english() {
        let plurals = ["Widget", "Policy", "Gateway", "Class", "Mesh"].map(super::guess_plural);
        assert_eq!(plurals, ["widgets", "policies", "gateways", "classes", "meshes"]);
    }
}
