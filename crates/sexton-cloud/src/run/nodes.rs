//! A cache of the cluster's nodes, for load balancer targets and volume zones.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Node;
use sexton_runtime::Change;
use tokio::sync::watch;

use super::error::{ReconcileError, Result};
use super::watch::{Record, Watches};
use crate::decide::Profile;
use crate::decide::node::NodeInfo;
use crate::decide::storage::NodeZone;

/// How long a reconcile waits for the first list of nodes before it fails.
const SYNC_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

/// Nodes by name. `None` until the first list, because an empty map would deregister every target.
pub(super) struct NodeCache {
    nodes: watch::Sender<Option<BTreeMap<String, NodeInfo>>>,
    generation: Cell<u64>,
}

impl NodeCache {
    pub(super) fn new() -> Self {
        Self { nodes: watch::Sender::new(None), generation: Cell::new(0) }
    }

    pub(super) async fn watch(&self, watches: &impl Watches) {
        let mut changes = watches.changes::<Node, NodeInfo>();
        let entry = |node: &Record<NodeInfo>| (node.key.name.clone(), node.data.clone());
        while let Some(change) = changes.next().await {
            let is_modified = self.nodes.send_if_modified(|known| match (change, known) {
                (Change::Listed(all), known) => {
                    let listed = Some(all.iter().map(|node| entry(node)).collect());
                    std::mem::replace(known, listed) != *known
                }
                (Change::Applied(node), Some(known)) => {
                    known.insert(node.key.name.clone(), node.data.clone()).as_ref() != Some(&node.data)
                }
                (Change::Deleted(node), Some(known)) => known.remove(&node.key.name).is_some(),
                _ => false,
            });
            self.generation.update(|generation| generation + u64::from(is_modified));
        }
    }

    /// Rises with each relevant change.
    pub(super) fn generation(&self) -> u64 {
        self.generation.get()
    }

    /// Yields after each relevant change. A burst of changes yields once.
    pub(super) fn changed(&self) -> impl Stream<Item = ()> + Unpin + use<> {
        Box::pin(futures::stream::unfold(self.nodes.subscribe(), async |mut nodes| {
            nodes.changed().await.ok().map(|()| ((), nodes))
        }))
    }

    async fn filter_map<T, C: FromIterator<T>>(&self, select: impl Fn(&String, &NodeInfo) -> Option<T>) -> Result<C> {
        let mut nodes = self.nodes.subscribe();
        let listed = tokio::time::timeout(SYNC_TIMEOUT, nodes.wait_for(Option::is_some)).await;
        let listed =
            listed.ok().and_then(Result::ok).ok_or_else(|| ReconcileError::other("the nodes cannot be listed"))?;
        Ok(listed.iter().flatten().filter_map(|(name, info)| select(name, info)).collect())
    }

    pub(super) async fn targets(&self, target: fn(&NodeInfo) -> Option<String>) -> Result<BTreeSet<String>> {
        self.filter_map(|_, info| target(info).filter(|_| info.is_target)).await
    }

    pub(super) async fn zones(&self, profile: &Profile) -> Result<Vec<NodeZone>> {
        self.filter_map(|name, info| Some(NodeZone { node: name.clone(), zone: info.zone(profile)?.into() })).await
    }
}
