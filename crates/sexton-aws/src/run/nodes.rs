//! The cluster's nodes, for targets and zones.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Node;
use sexton_runtime::{Caches, Change};
use tokio::sync::watch;

use super::watch::{Seen, changes};
use crate::cluster::Machine;
use crate::decide::storage::Place;

/// How long work waits for the first list, before it says why it cannot go on.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

/// By name; `None` until they have been listed, since no nodes at all would empty every target group.
pub(super) struct Nodes(watch::Sender<Option<BTreeMap<String, Machine>>>);

impl Nodes {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(None))
    }

    pub(super) async fn follow(&self, caches: &Caches) {
        let mut changes = changes::<Node, Machine>(caches);
        let entry = |node: &Seen<Machine>| (node.name.clone(), node.facts.clone());
        while let Some(change) = changes.next().await {
            self.0.send_if_modified(|known| match (change, known) {
                (Change::Listed(all), known) => {
                    let listed = Some(all.iter().map(|node| entry(node)).collect());
                    std::mem::replace(known, listed) != *known
                }
                (Change::Applied(node), Some(known)) => {
                    known.insert(node.name.clone(), node.facts.clone()).as_ref() != Some(&node.facts)
                }
                (Change::Deleted(node), Some(known)) => known.remove(&node.name).is_some(),
                _ => false,
            });
        }
    }

    /// One item after each change that matters; a burst gives one.
    pub(super) fn changed(&self) -> impl Stream<Item = ()> + Unpin + use<> {
        Box::pin(futures::stream::unfold(self.0.subscribe(), async |mut nodes| {
            nodes.changed().await.ok().map(|()| ((), nodes))
        }))
    }

    async fn pick<T, C: FromIterator<T>>(&self, pick: impl Fn(&String, &Machine) -> Option<T>) -> Result<C> {
        let mut nodes = self.0.subscribe();
        let listed = tokio::time::timeout(PATIENCE, nodes.wait_for(Option::is_some)).await;
        let listed = listed.ok().and_then(Result::ok).context("the nodes cannot be listed")?;
        Ok(listed.iter().flatten().filter_map(|(name, machine)| pick(name, machine)).collect())
    }

    pub(super) async fn targets(&self) -> Result<BTreeSet<String>> {
        self.pick(|_, machine| machine.instance.clone().filter(|_| machine.takes_traffic)).await
    }

    pub(super) async fn places(&self) -> Result<Vec<Place>> {
        self.pick(|name, machine| Some((name.clone(), machine.zone.clone()?))).await
    }
}
