//! Whether a round lists a kind in each namespace that it is asked about, or in the whole cluster.

use crate::engine::barrier::query::BarrierScope;

/// A request costs the server about as much as this many objects in a list. So a kind with fewer is listed outright,
/// and one with fewer for each namespace asked about is listed once for the whole cluster.
pub(super) const OBJECTS_PER_REQUEST: usize = 25;

#[derive(Debug, PartialEq)]
pub(super) enum ListPlan {
    /// One page of the whole cluster, with this limit.
    OnePage(usize),
    /// The whole cluster, page by page. Lists of many large namespaces at once would hold them all in memory.
    AllPages,
    EachNamespace,
}

impl ListPlan {
    /// The index has `inside` objects of the kind in the round's namespaces, and `total` in all.
    pub(super) fn choose(scope: BarrierScope, namespaces: usize, inside: usize, total: usize) -> Self {
        let limit = namespaces.saturating_sub(1) * OBJECTS_PER_REQUEST;
        match scope {
            _ if total < limit => Self::OnePage(limit),
            // Only for quotas: they need the kind's watch anyway, so an unreadable object elsewhere stops no more of them.
            BarrierScope::Unindexed(..) if namespaces > 1 && 2 * inside > total => Self::AllPages,
            _ => Self::EachNamespace,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::barrier::OnWatchLag;
    use crate::store::KindId;

    #[test]
    fn the_whole_cluster_is_listed_if_it_is_small_or_quotas_cover_most_of_it() {
        let quotas = BarrierScope::Unindexed(KindId::FIRST, OnWatchLag::List);
        let table = [
            (BarrierScope::Pods, 1, 0, 0, ListPlan::EachNamespace),
            (BarrierScope::Pods, 3, 10, 49, ListPlan::OnePage(50)),
            (BarrierScope::Pods, 100, 30_000, 30_000, ListPlan::EachNamespace),
            (quotas, 100, 30_000, 30_000, ListPlan::AllPages),
            (quotas, 100, 15_000, 30_000, ListPlan::EachNamespace),
            (quotas, 1, 30_000, 30_000, ListPlan::EachNamespace),
        ];
        for (scope, namespaces, inside, total, expected) in table {
            assert_eq!(ListPlan::choose(scope, namespaces, inside, total), expected, "{scope:?} {namespaces} {inside}");
        }
    }
}
