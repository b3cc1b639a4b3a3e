//! A cache of the cluster's nodes, for load balancer targets and volume zones.

use std::collections::{BTreeMap, BTreeSet};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Node;
use sexton_runtime::{Caches, Change};
use tokio::sync::watch;

use super::error::{ReconcileError, Result};
use super::watch::{Record, changes};
use crate::cluster::NodeInfo;
use crate::decide::storage::NodeZone;

/// How long a reconcile waits for the first list of nodes before it fails.
const SYNC_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

/// Nodes by name. `None` until the first list, because an empty map would deregister every target.
pub(super) struct NodeCache(watch::Sender<Option<BTreeMap<String, NodeInfo>>>);

impl NodeCache {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(None))
    }

    pub(super) async fn watch(&self, caches: &Caches) {
        let mut changes = changes::<Node, NodeInfo>(caches);
        let entry = |node: &Record<NodeInfo>| (node.key.name.clone(), node.data.clone());
        while let Some(change) = changes.next().await {
            self.0.send_if_modified(|known| match (change, known) {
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
        }
    }

    /// Yields after each relevant change. A burst of changes yields once.
    pub(super) fn changed(&self) -> impl Stream<Item = ()> + Unpin + use<> {
        Box::pin(futures::stream::unfold(self.0.subscribe(), async |mut nodes| {
            nodes.changed().await.ok().map(|()| ((), nodes))
        }))
    }

    async fn filter_map<T, C: FromIterator<T>>(&self, select: impl Fn(&String, &NodeInfo) -> Option<T>) -> Result<C> {
        let mut nodes = self.0.subscribe();
        let listed = tokio::time::timeout(SYNC_TIMEOUT, nodes.wait_for(Option::is_some)).await;
        let listed =
            listed.ok().and_then(Result::ok).ok_or_else(|| ReconcileError::other("the nodes cannot be listed"))?;
        Ok(listed.iter().flatten().filter_map(|(name, info)| select(name, info)).collect())
    }

    pub(super) async fn targets(&self) -> Result<BTreeSet<String>> {
        self.filter_map(|_, info| info.instance.clone().filter(|_| info.is_target)).await
    }

    pub(super) async fn zones(&self) -> Result<Vec<NodeZone>> {
        self.filter_map(|name, info| Some(NodeZone { node: name.clone(), zone: info.zone.clone()? })).await
    }
}
