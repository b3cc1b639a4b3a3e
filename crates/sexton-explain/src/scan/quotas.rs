//! ResourceQuotas whose `status.used` differs from a fresh count.

use std::collections::BTreeSet;
use std::sync::Arc;

use sexton_core::explain::Item;
use sexton_core::{Detail, Name, Object, Quota, Shape, Time};

use super::{Finding, Problem};
use crate::kinds::QUOTAS;
use crate::reader::Reader;

pub(super) async fn check(reader: &mut Reader<'_>, items: &[Item]) -> Vec<Finding> {
    let Some(quotas) = reader.resource(QUOTAS) else { return Vec::new() };
    let namespaces: BTreeSet<Name> =
        items.iter().filter(|item| QUOTAS.contains(item)).map(|item| item.object.namespace.clone()).collect();
    let mut findings = Vec::new();
    for namespace in namespaces {
        for object in reader.list(&quotas, &namespace, Shape::Quota).await.unwrap_or_default() {
            let Some(Detail::Quota(quota)) = object.detail.as_deref() else { continue };
            let differences = differences(reader, &namespace, quota).await;
            // If the quota has changed meanwhile, admission or the controller is at work, which may be the difference.
            if !differences.is_empty()
                && let Ok(current) = reader.source.get(&quotas, &namespace, &object.name).await
                && current.resource_version == object.resource_version
            {
                let item = Item::new(quotas.clone(), object);
                findings.push(Finding::new(reader, &item, Problem::QuotaDrift, differences.join("; ")));
            }
        }
    }
    findings
}

async fn differences(reader: &mut Reader<'_>, namespace: &str, quota: &Quota) -> Vec<String> {
    let mut differences = Vec::new();
    for resource in reader.graph.deletable_kinds() {
        let entries = quota.entries_counting(&resource);
        let Some(shape) = entries.iter().map(|(_, shape)| *shape).max() else { continue };
        // The graph's list is older than the quota that was just read, so the kind is listed again.
        let Some(objects) = reader.list(&resource, namespace, shape).await else { continue };
        differences
            .extend(entries.iter().filter_map(|(entry, _)| difference(quota, reader.source.now(), entry, &objects)));
    }
    differences
}

/// How one entry differs from a count of `objects`, in words.
pub(crate) fn difference(quota: &Quota, now: Time, entry: &str, objects: &[Arc<Object>]) -> Option<String> {
    let actual = quota.count(now, entry, objects.iter().map(|object| &**object));
    match quota.used.get(entry) {
        Some(used) if *used == actual || (*used > actual && quota.also_counts_claims(entry)) => None,
        Some(used) => Some(format!("{entry} is given as {used}, but is {actual}")),
        None => Some(format!("{entry} is not counted, and is {actual}")),
    }
}
