//! The garbage collector's two finalizers: foreground deletion and orphaning.

use std::sync::Arc;

use sexton_core::Object;
use sexton_core::explain::{Item, Owner};
use sexton_core::internal::OwnerState;

use super::admission::Actor;
use super::apis::broken_conversions;
use super::cause_graph::Branch;
use super::search::{Role, Search, Wait};
use super::{Cause, CauseKind, broken_apis};
use crate::kinds::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use crate::report::counted;
use crate::source::Write;

pub(super) const COLLECTOR: &str = "garbage collector";

/// The search for a cycle visits at most this many owners, because it is repeated for every link of a chain.
const MAX_CYCLE_SEARCH: usize = 100;

/// Of an orphaning owner's dependents, this many get a dry run.
const ORPHAN_SAMPLE_SIZE: usize = 20;

impl Search<'_> {
    pub(super) async fn foreground_deletion(&mut self, item: &Item, wait: Wait) -> Branch {
        let incomplete = self.reader.load_all(&item.object.namespace).await;
        let dependents = self.reader.graph.dependents(item);
        let blocking: Vec<Item> = dependents.into_iter().filter_map(|(each, blocks)| blocks.then_some(each)).collect();
        let message = format!("its foreground deletion waits for {}", counted(blocking.len(), "blocking dependent"));
        let mut below = Vec::new();
        if !blocking.iter().any(|each| each.object.deleted_at.is_some()) {
            // A blocking dependent may be of that kind, and kube-controller-manager can stall on it altogether.
            below.extend(
                broken_conversions(&mut self.reader, self.kubectl, &incomplete).await.into_iter().map(Cause::leaf),
            );
        }
        let wait = Wait { is_explained: wait.is_explained || !below.is_empty(), ..wait };
        if blocking.is_empty() {
            below.push(self.ask(
                item,
                [Write::RemoveFinalizer(FOREGROUND_FINALIZER.into())],
                Some(Actor(COLLECTOR, wait)),
            ));
        }
        below.extend(self.visit_all(blocking, Role::Dependent(wait)));
        let Some(is_first) = self.cycle_through(item) else {
            return self.cause_about(item, CauseKind::Dependents, message).because_of(below);
        };
        let mut cause = self.cause_about(item, CauseKind::Cycle, format!("{message}, and through them for itself"));
        // The others go by themselves after one has, and a command for them would then fail.
        if is_first {
            let command = self.kubectl.remove_finalizer(item, FOREGROUND_FINALIZER);
            cause = cause
                .root("foreground deletions wait for each other")
                .fix("Let it go first; its dependents follow", command);
        }
        cause.because_of(below)
    }

    /// If blocking references lead from the item back to it, through owners that are deleted in the foreground: whether
    /// its uid is the least in that cycle.
    fn cycle_through(&self, item: &Item) -> Option<bool> {
        let mut waiting: Vec<(Arc<Object>, bool)> = vec![(item.object.clone(), true)];
        for next in 0..MAX_CYCLE_SEARCH {
            let (dependent, is_least) = waiting.get(next).cloned()?;
            for reference in dependent.owners.iter().filter(|each| each.block_owner_deletion == Some(true)) {
                let owner = self.reader.graph.owner(&dependent, reference);
                let Owner::Found(Item { object, .. }) = &owner else { continue };
                if object.uid == item.object.uid {
                    return Some(is_least);
                }
                if owner.state() == OwnerState::Foreground && !waiting.iter().any(|(seen, _)| seen.uid == object.uid) {
                    waiting.push((object.clone(), is_least && item.object.uid < object.uid));
                }
            }
        }
        None
    }

    pub(super) async fn orphaning(&mut self, item: &Item, wait: Wait) -> Branch {
        let incomplete = self.reader.load_all(&item.object.namespace).await;
        let dependents = self.reader.graph.dependents(item);
        let message = format!("it waits until no dependent names it; {} still do", dependents.len());
        let apis = broken_apis(&mut self.reader, self.kubectl, &incomplete).await;
        let wait = Wait { is_explained: wait.is_explained || !apis.is_empty(), ..wait };
        let sample =
            dependents.into_iter().take(ORPHAN_SAMPLE_SIZE).map(|(dependent, _)| (dependent, Write::RemoveOwners));
        let writes = sample.chain([(item.clone(), Write::RemoveFinalizer(ORPHAN_FINALIZER.into()))]);
        let question = self.ask_all(writes.collect(), Some(Actor(COLLECTOR, wait)));
        let below = apis.into_iter().map(Cause::leaf).chain([question]);
        self.cause_about(item, CauseKind::Orphaning, message).because_of(below.collect())
    }
}
