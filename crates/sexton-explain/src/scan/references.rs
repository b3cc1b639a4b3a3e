//! Owner references that do not lead to their owner.

use sexton_core::OwnerRef;
use sexton_core::explain::{Item, Owner};

use super::{Finding, Problem};
use crate::kinds::split;
use crate::reader::Reader;

pub(super) async fn check(reader: &mut Reader<'_>, items: &[Item]) -> Vec<Finding> {
    // The garbage collector no longer follows the references of an object that is being deleted.
    let live: Vec<Item> = items.iter().filter(|item| item.object.deleted_at.is_none()).cloned().collect();
    reader.resolve_owners(&live).await;
    let mut findings = Vec::new();
    for item in &live {
        findings.extend(item.object.owners.iter().filter_map(|reference| check_reference(reader, item, reference)));
    }
    findings
}

pub(crate) fn check_reference(reader: &Reader<'_>, item: &Item, reference: &OwnerRef) -> Option<Finding> {
    let OwnerRef { api_version, uid, .. } = reference;
    let (problem, detail) = match reader.graph.owner(&item.object, reference) {
        Owner::Found(owner) if !may_serve_version(reader, &owner, api_version) => {
            (Problem::UnservedVersion, format!("is named at {api_version}, which is not served"))
        }
        Owner::Absent(Some(other)) if other.resource.namespaced && other.object.namespace != item.object.namespace => (
            Problem::CrossNamespaceReference,
            format!("is in the namespace {}, and so counts as gone", other.object.namespace),
        ),
        Owner::Absent(_) => (Problem::DanglingReference, format!("does not exist with the uid {uid}")),
        Owner::OutOfScope => (
            Problem::WronglyScopedReference,
            "is namespaced, which the owner of a cluster-scoped object cannot be".to_owned(),
        ),
        // The kinds of an unavailable API are unknown, so the owner's may be among them.
        Owner::Unserved if !reader.is_unavailable(split(api_version).0) => {
            (Problem::UnservedKind, format!("is of a kind that {api_version} does not serve, so it is never collected"))
        }
        _ => return None,
    };
    Some(Finding::new(reader, item, problem, format!("its owner {} {detail}", reader.names.owner(reference))))
}

/// Whether the owner's kind is served at `api_version`, or that API is unavailable and may serve it.
fn may_serve_version(reader: &Reader<'_>, owner: &Item, api_version: &str) -> bool {
    let version = api_version.rsplit('/').next().unwrap_or_default();
    let kinds = reader.source.served_kinds().iter();
    let mut versions =
        kinds.filter(|kind| owner.is(&kind.resource.group, &kind.resource.plural)).flat_map(|kind| &kind.versions);
    version == owner.resource.version
        || !reader.source.has_discovery()
        || versions.any(|served| served == version)
        || reader.unavailable_apis().iter().any(|api| api == api_version)
}
