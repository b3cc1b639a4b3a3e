//! What blocks an object that is being deleted: each of its finalizers, and what that finalizer waits for.

use std::time::Duration;

use serde_json::{Value, json};
use sexton_core::explain::{Item, Owner};
use sexton_core::internal::OwnerState;

use super::cause::counted;
use super::json::{items, text};
use super::search::{Branch, Role, SAMPLE_SIZE, Search, sample};
use super::volumes::{PV_PROTECTION, PVC_PROTECTION};
use super::{Cause, CauseKind, broken_apis};
use crate::kinds::{CRDS, NAMESPACES, PODS, PVCS, PVS};
use crate::source::Write;

const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";
const CRD_CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

/// The search for a cycle visits at most this many owners, because it is repeated for every link of a chain.
const MAX_CYCLE_SEARCH: usize = 100;

impl Search<'_> {
    pub(super) async fn why_still_deleting(&mut self, item: &Item, elapsed: Duration) -> Vec<Branch> {
        let mut branches = Vec::new();
        if PODS.contains(item) && item.object.in_grace {
            branches.push(self.terminating_pod(item).await.leaf());
        }
        if NAMESPACES.contains(item) {
            branches.extend(self.terminating_namespace(item, elapsed).await);
        }
        for finalizer in &item.object.finalizers {
            branches.push(match finalizer.as_str() {
                FOREGROUND => self.foreground_deletion(item, elapsed).await,
                ORPHAN => self.orphaning(item, elapsed).await,
                CRD_CLEANUP if CRDS.contains(item) => self.crd_cleanup(item, elapsed).await,
                PVC_PROTECTION if PVCS.contains(item) => self.pvc_protection(item, elapsed).await,
                PV_PROTECTION if PVS.contains(item) => self.pv_protection(item, elapsed).await,
                foreign => self.foreign_finalizer(item, foreign).await,
            });
        }
        if branches.is_empty() {
            let cause = Cause::new(CauseKind::NothingHolds, "nothing holds it");
            let delete = self.kubectl.on("delete", item, &["--wait=false"]);
            branches.push(cause.fix("If it stays, delete it again", delete).leaf());
        }
        branches
    }

    async fn foreign_finalizer(&mut self, item: &Item, finalizer: &str) -> Branch {
        let json = self.reader.json_of(item).await;
        let manager = field_manager(&json, finalizer);
        let added_by = manager.map(|manager| format!(", added by {manager},")).unwrap_or_default();
        let message = format!("the finalizer {finalizer}{added_by} is still on it");
        let cause = self.finalizer_cause(item, message, manager, self.removal_command(item, finalizer));
        cause.because_of(self.refusal_of_removal(item, finalizer).await.into_iter().map(Cause::leaf).collect())
    }

    /// The cause for another controller's finalizer, which `removal_command` removes by force.
    pub(super) fn finalizer_cause(
        &self,
        item: &Item,
        message: String,
        manager: Option<&str>,
        removal_command: String,
    ) -> Cause {
        let advice = format!("Find out why {} has not finished, and get it to", manager.unwrap_or("its controller"));
        Cause::new(CauseKind::Finalizer, message)
            .about(item)
            .fix(advice, self.kubectl.on("describe", item, &[]))
            .last_resort(
                "this abandons the clean-up that it stands for, so what that would remove leaks",
                removal_command,
            )
    }

    /// A patch that removes this one finalizer, and fails if another has taken its place in the list.
    fn removal_command(&self, item: &Item, finalizer: &str) -> String {
        let position = item.object.finalizers.iter().position(|each| each == finalizer).unwrap_or_default();
        let path = format!("/metadata/finalizers/{position}");
        let patch = json!([{ "op": "test", "path": path, "value": finalizer }, { "op": "remove", "path": path }]);
        self.kubectl.on("patch", item, &["--type=json", "-p", &patch.to_string()])
    }

    async fn refusal_of_removal(&mut self, item: &Item, finalizer: &str) -> Option<Cause> {
        let others: Vec<_> = item.object.finalizers.iter().filter(|each| *each != finalizer).collect();
        self.refusal(item, Write::MergePatch(json!({ "metadata": { "finalizers": others } }))).await
    }

    /// Why a finalizer that has nothing left to wait for is still on the object.
    pub(super) async fn why_not_removed(
        &mut self,
        item: &Item,
        finalizer: &str,
        controller: &str,
        elapsed: Duration,
    ) -> Branch {
        let refusal = self.refusal_of_removal(item, finalizer).await;
        refusal.unwrap_or_else(|| self.idle_controller(controller, elapsed)).leaf()
    }

    async fn foreground_deletion(&mut self, item: &Item, elapsed: Duration) -> Branch {
        self.reader.load_all(&item.object.namespace).await;
        let dependents = self.reader.graph.dependents(item);
        let blocking: Vec<Item> = dependents.into_iter().filter_map(|(each, blocks)| blocks.then_some(each)).collect();
        let message = format!("its foreground deletion waits for {}", counted(blocking.len(), "blocking dependent"));
        let mut below = sample(blocking, Role::Dependent(elapsed));
        if below.is_empty() {
            below.push(self.why_not_removed(item, FOREGROUND, "garbage collector", elapsed).await);
        }
        let cause = if self.waits_for_itself(item) {
            Cause::new(CauseKind::Cycle, format!("{message}, and through them for itself"))
                .fix("Let it go first; its dependents follow", self.removal_command(item, FOREGROUND))
        } else {
            Cause::new(CauseKind::Dependents, message)
        };
        cause.about(item).because_of(below)
    }

    /// Whether blocking references lead from the item back to it, through owners that are deleted in the foreground.
    fn waits_for_itself(&self, item: &Item) -> bool {
        let mut waiting = vec![item.object.clone()];
        for next in 0..MAX_CYCLE_SEARCH {
            let Some(dependent) = waiting.get(next).cloned() else { break };
            for reference in dependent.owners.iter().filter(|each| each.block_owner_deletion == Some(true)) {
                let owner = self.reader.graph.owner(&dependent, reference);
                let Owner::Found(Item { object, .. }) = &owner else { continue };
                if object.uid == item.object.uid {
                    return true;
                }
                if owner.state() == OwnerState::Foreground && !waiting.iter().any(|seen| seen.uid == object.uid) {
                    waiting.push(object.clone());
                }
            }
        }
        false
    }

    async fn orphaning(&mut self, item: &Item, elapsed: Duration) -> Branch {
        let incomplete = self.reader.load_all(&item.object.namespace).await;
        let dependents = self.reader.graph.dependents(item);
        let mut causes = broken_apis(&mut self.reader, self.kubectl, &incomplete).await;
        for (dependent, _) in dependents.iter().take(SAMPLE_SIZE) {
            let orphan = Write::MergePatch(json!({ "metadata": { "ownerReferences": null } }));
            causes.extend(self.refusal(dependent, orphan).await);
        }
        let mut below: Vec<Branch> = causes.into_iter().map(Cause::leaf).collect();
        if below.is_empty() {
            below.push(self.why_not_removed(item, ORPHAN, "garbage collector", elapsed).await);
        }
        let message = format!("it waits until no dependent names it; {} still do", dependents.len());
        Cause::new(CauseKind::Orphaning, message).about(item).because_of(below)
    }
}

/// The field manager that added a finalizer.
fn field_manager<'a>(object: &'a Value, finalizer: &str) -> Option<&'a str> {
    let field = format!("v:{}", json!(finalizer));
    let owns_it = |entry: &&Value| !entry["fieldsV1"]["f:metadata"]["f:finalizers"][&field].is_null();
    items(&object["metadata"]["managedFields"]).find(owns_it).map(|entry| text(&entry["manager"]))
}
