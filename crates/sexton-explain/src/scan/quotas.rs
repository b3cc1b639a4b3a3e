//! ResourceQuotas whose `status.used` differs from a fresh count.

use std::collections::BTreeSet;

use sexton_core::explain::Item;
use sexton_core::{Detail, Name, Quota, Shape};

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
                findings.push(Finding::new(&item, Problem::QuotaDrift, differences.join("; ")));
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
        for (entry, _) in entries {
            let actual = quota.count(reader.source.now(), &entry, objects.iter().map(|object| &**object));
            match quota.used.get(&entry) {
                Some(used) if *used == actual || (*used > actual && quota.also_counts_claims(&entry)) => {}
                Some(used) => differences.push(format!("{entry} is given as {used}, but is {actual}")),
                None => differences.push(format!("{entry} is not counted, and is {actual}")),
            }
        }
    }
    differences
}
