//! The nodes by name, each with the pods that are bound to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{Detail, Name, Object, Time};
use crate::store::{Delta, ObjectKey};

#[derive(Default)]
pub(super) struct Node {
    /// `None` if the index has no node of this name, which proves nothing.
    pub(super) object: Option<Arc<Object>>,
    /// When it went, or was first named by a pod.
    pub(super) missing_since: Time,
    pods: BTreeSet<ObjectKey>,
}

impl Node {
    pub(super) fn is_healthy(&self) -> bool {
        self.object.is_some() && !self.is_out_of_service()
    }

    pub(super) fn is_out_of_service(&self) -> bool {
        let mut details = self.object.iter().flat_map(|object| object.details());
        details.any(|detail| *detail == Detail::Node { is_out_of_service: true })
    }
}

#[derive(Default)]
pub(super) struct Nodes(BTreeMap<Name, Node>);

impl Nodes {
    pub(super) fn get(&self, name: &str) -> Option<&Node> {
        self.0.get(name)
    }

    pub(super) fn move_pod(&mut self, now: Time, pod: &ObjectKey, from: Option<&Name>, to: Option<&Name>) {
        if from != to {
            from.into_iter().for_each(|name| self.change(now, name, |node| _ = node.pods.remove(pod)));
            to.into_iter().for_each(|name| self.change(now, name, |node| _ = node.pods.insert(pod.clone())));
        }
    }

    /// Takes a change to the node `name`, and gives the pods that it may concern.
    pub(super) fn track(&mut self, now: Time, name: &Name, delta: &Delta) -> Vec<ObjectKey> {
        let mut concerned = Vec::new();
        self.change(now, name, |node| {
            let was_healthy = node.is_healthy();
            if delta.new.is_some() || node.object.as_ref().is_some_and(|known| known.uid == delta.key.uid) {
                (node.object, node.missing_since) = (delta.new.clone(), now);
            }
            if !(was_healthy && node.is_healthy()) {
                concerned.extend(node.pods.iter().cloned());
            }
        });
        concerned
    }

    fn change(&mut self, now: Time, name: &Name, change: impl FnOnce(&mut Node)) {
        let node = self.0.entry(name.clone()).or_insert_with(|| Node { missing_since: now, ..Node::default() });
        change(node);
        if node.object.is_none() && node.pods.is_empty() {
            self.0.remove(name);
        }
    }

    pub(super) fn entries(&self) -> usize {
        self.0.values().map(|node| 1 + node.pods.len()).sum()
    }
}
