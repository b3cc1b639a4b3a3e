//! What each deletion waits for first. `why` goes on to the root cause, which takes lists and dry runs.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use serde_json::Value;
use sexton_core::explain::Item;
use sexton_core::internal::FailureCause;
use sexton_core::{Name, Uid};

use super::watches::Watches;
use crate::json::{items, text};
use crate::kinds::{
    CRD_FINALIZER, FOREGROUND_FINALIZER, NAMESPACE_FINALIZER, NAMESPACES, NODES, ORPHAN_FINALIZER, PODS, PV_FINALIZER,
    PVC_FINALIZER,
};
use crate::source::Source;
use crate::why::{CauseKind, is_ready};

/// One pass sends at most this many GETs, however much is stuck. The rest wait for later passes.
const MAX_GETS: usize = 200;
const CONCURRENT_GETS: usize = 4;

/// What metadata does not show of a stuck pod or namespace, or of a pod's node.
#[derive(Default)]
struct Details {
    resource_version: Name,
    node: Name,
    is_unready: bool,
    spec_finalizers: Vec<Name>,
    /// What its conditions say has refused a write.
    refusal: Option<CauseKind>,
}

impl Details {
    fn new(item: &Item, json: &Value) -> Self {
        let mut refusals =
            items(&json["status"]["conditions"]).flat_map(|each| FailureCause::quoted_refusals(text(&each["message"])));
        Self {
            resource_version: item.object.resource_version.clone(),
            node: text(&json["spec"]["nodeName"]).into(),
            is_unready: NODES.contains(item) && !is_ready(json),
            spec_finalizers: items(&json["spec"]["finalizers"]).map(|each| text(each).into()).collect(),
            refusal: refusals.next().map(|refusal| match FailureCause::policy_name(&refusal) {
                Some(_) => CauseKind::AdmissionPolicy,
                None => CauseKind::AdmissionWebhook,
            }),
        }
    }
}

#[derive(Default)]
pub(super) struct Deletions(BTreeMap<Uid, Details>);

impl Deletions {
    /// Gets an object again only if it has changed.
    pub(super) async fn read_details(&mut self, source: &dyn Source, watches: &Watches, mut stuck: Vec<&Item>) {
        let mut earlier = std::mem::take(&mut self.0);
        stuck.retain(|item| NAMESPACES.contains(item) || (PODS.contains(item) && item.object.in_grace));
        self.read(source, stuck, &mut earlier).await;
        let Some(watch) = watches.of(NODES) else { return };
        let names = BTreeSet::from_iter(self.0.values().map(|details| &details.node));
        let nodes = Vec::from_iter(
            names
                .into_iter()
                .filter_map(|name| Some(Item::new(watch.resource.clone(), watch.cache.get("", name)?.unpack()))),
        );
        self.read(source, nodes.iter().collect(), &mut earlier).await;
    }

    async fn read(&mut self, source: &dyn Source, mut wanted: Vec<&Item>, earlier: &mut BTreeMap<Uid, Details>) {
        self.0.extend(wanted.iter().filter_map(|item| earlier.remove_entry(&item.object.uid)));
        let known = |item: &Item| self.0.get(&item.object.uid).map(|details| &details.resource_version);
        wanted.retain(|item| known(item) != Some(&item.object.resource_version));
        wanted.sort_by_key(|item| known(item).is_some());
        let gets = wanted.into_iter().take(MAX_GETS).map(|item| async move {
            let json = source.get_json(&item.resource, &item.object.namespace, &item.object.name).await.ok()?;
            Some((item.object.uid.clone(), Details::new(item, &json)))
        });
        let mut replies = stream::iter(Vec::from_iter(gets)).buffer_unordered(CONCURRENT_GETS);
        // After one failure the others would most likely fail too, each after the whole timeout.
        while let Some(Some((uid, details))) = replies.next().await {
            self.0.insert(uid, details);
        }
    }

    /// Each thing that holds the object, with its finalizer, and the most telling first. `occupied` are the namespaces
    /// that have objects.
    pub(super) fn causes(
        &self,
        source: &dyn Source,
        watches: &Watches,
        item: &Item,
        occupied: &BTreeSet<Name>,
    ) -> Vec<(CauseKind, Name)> {
        let (unread, object) = (Details::default(), &item.object);
        let details = self.0.get(&object.uid).unwrap_or(&unread);
        let mut causes = Vec::new();
        if PODS.contains(item) && object.in_grace {
            let node = watches.of(NODES).and_then(|watch| self.0.get(watch.cache.get("", &details.node)?.uid()));
            let cause = match node {
                Some(node) if node.is_unready => CauseKind::UnreadyNode,
                _ if watches.lacks(NODES, &details.node) => CauseKind::LostNode,
                _ => CauseKind::Kubelet,
            };
            causes.push((cause, Name::default()));
        }
        let mut finalizers = Vec::from_iter(details.spec_finalizers.iter().chain(&object.finalizers).cloned());
        if NAMESPACES.contains(item) && !self.0.contains_key(&object.uid) {
            finalizers.push(NAMESPACE_FINALIZER.into());
        }
        let mut held_by = Vec::from_iter(finalizers.into_iter().map(|finalizer| {
            let cause = match finalizer.as_str() {
                _ if watches.lacks(NAMESPACES, &object.namespace) => CauseKind::NamespaceGone,
                FOREGROUND_FINALIZER => CauseKind::Dependents,
                ORPHAN_FINALIZER => CauseKind::Orphaning,
                CRD_FINALIZER => CauseKind::Content,
                PVC_FINALIZER | PV_FINALIZER => CauseKind::Protection,
                NAMESPACE_FINALIZER if NAMESPACES.contains(item) => {
                    namespace_cause(source, watches, details, occupied.contains(&object.name))
                }
                _ => CauseKind::Finalizer,
            };
            (cause, finalizer)
        }));
        held_by.sort_by_key(|(cause, _)| *cause != CauseKind::Finalizer);
        causes.extend(held_by);
        causes.extend(causes.is_empty().then(|| (CauseKind::NothingHolds, Name::default())));
        causes
    }
}

fn namespace_cause(source: &dyn Source, watches: &Watches, details: &Details, has_content: bool) -> CauseKind {
    let failures =
        Vec::from_iter(watches.all().filter(|watch| watch.resource.namespaced).filter_map(|watch| watch.failure()));
    match details.refusal {
        _ if !source.catalog().stale.is_empty() => CauseKind::UnavailableApi,
        _ if failures.iter().any(|failure| FailureCause::ConversionWebhook.explains(failure)) => {
            CauseKind::ConversionWebhook
        }
        Some(refusal) => refusal,
        None if has_content => CauseKind::Content,
        None if !failures.is_empty() => CauseKind::Unreadable,
        None => CauseKind::NoController,
    }
}
