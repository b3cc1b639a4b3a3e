//! Owner references that do not lead to their owner. Only the suspects go into a graph, which keeps a pass small.

use std::collections::{BTreeMap, BTreeSet};

use sexton_core::explain::{Item, Owner};
use sexton_core::{OwnerRef, Reply};

use super::watches::{Watch, Watches};
use crate::reader::Reader;
use crate::scan::Problem;
use crate::scan::references::check_reference;
use crate::source::{Source, not_found};

pub(super) fn check(source: &dyn Source, watches: &Watches) -> Vec<(Item, Problem)> {
    let synced: Vec<(String, &Watch)> = watches.synced().map(|watch| (watch.resource.api_version(), watch)).collect();
    let by_kind = BTreeMap::from_iter(
        synced.iter().map(|(api_version, watch)| ((&**api_version, &*watch.resource.kind), *watch)),
    );
    let is_found = |namespace: &str, OwnerRef { api_version, kind, name, uid, .. }: &OwnerRef| {
        let owner = |watch: &&Watch| watch.cache.get(if watch.resource.namespaced { namespace } else { "" }, name);
        by_kind.get(&(&**api_version, &**kind)).and_then(owner).is_some_and(|owner| owner.uid() == uid)
    };
    let mut suspects = Vec::new();
    for (_, watch) in &synced {
        // The garbage collector no longer follows the references of an object that is being deleted.
        let live = watch.cache.all().into_iter().filter(|record| record.deleted_at().is_none());
        let suspected =
            live.filter(|record| !record.owners().iter().all(|reference| is_found(record.namespace(), reference)));
        suspects.extend(suspected.map(|record| Item::new(watch.resource.clone(), record.unpack())));
    }
    if suspects.is_empty() {
        return Vec::new();
    }

    let progress = Default::default();
    let mut reader = Reader::new(source, &progress);
    let wanted =
        BTreeSet::from_iter(suspects.iter().flat_map(|item| &item.object.owners).map(|reference| &reference.uid));
    for (_, watch) in &synced {
        let owners = watch.cache.all().into_iter().filter(|record| wanted.contains(record.uid()));
        owners.for_each(|owner| reader.graph.insert_record(&watch.resource, owner));
    }
    let mut problems = Vec::new();
    for item in &suspects {
        for reference in &item.object.owners {
            // A cache miss proves nothing, but nothing is deleted on this, and a GET of each would follow every cascade.
            if let Owner::Unknown(resource, namespace) = reader.graph.owner(&item.object, reference)
                && synced.iter().any(|(_, watch)| watch.resource == resource)
            {
                _ = reader.graph.record_lookup(
                    &resource,
                    &namespace,
                    reference,
                    Reply::Failed(not_found(&resource, &reference.name)),
                );
            }
            problems.extend(check_reference(&reader, item, reference).map(|finding| (item.clone(), finding.problem)));
        }
    }
    problems
}
