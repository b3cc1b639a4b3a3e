//! The result of a search: each object that it looked at once, with the tree of causes below it.

use std::collections::{BTreeMap, BTreeSet};

use sexton_core::explain::Item;

use super::Cause;
use crate::ObjectRef;

pub(super) enum Branch {
    /// A cause, with the branches below it.
    Cause(Box<Cause>, Vec<Branch>),
    /// Another object, by its position among the nodes.
    Object(usize),
    /// Only during the search: a question to admission, by its position among them.
    Pending(usize),
}

impl Cause {
    pub(super) fn because_of(self, below: Vec<Branch>) -> Branch {
        Branch::Cause(Box::new(self), below)
    }

    pub(super) fn leaf(self) -> Branch {
        self.because_of(Vec::new())
    }
}

impl Branch {
    /// Itself and all below it, in depth-first order. It does not go on into other objects.
    pub(super) fn descendants(&self) -> impl Iterator<Item = &Self> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let branch = stack.pop()?;
            if let Self::Cause(_, below) = branch {
                stack.extend(below.iter().rev());
            }
            Some(branch)
        })
    }

    pub(super) fn causes(&self) -> impl Iterator<Item = &Cause> {
        self.descendants().filter_map(|branch| if let Self::Cause(cause, _) = branch { Some(&**cause) } else { None })
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = usize> {
        self.descendants().filter_map(|branch| if let Self::Object(node) = branch { Some(*node) } else { None })
    }

    pub(super) fn for_each_cause(&mut self, change: &mut impl FnMut(&mut Cause)) {
        if let Self::Cause(cause, below) = self {
            change(cause);
            below.iter_mut().for_each(|branch| branch.for_each_cause(change));
        }
    }
}

pub(super) struct Node {
    pub(super) item: Item,
    pub(super) name: ObjectRef,
    pub(super) branch: Branch,
}

pub(super) struct CauseGraph {
    /// What was asked about.
    pub(super) tops: Vec<Branch>,
    pub(super) nodes: Vec<Node>,
    /// For each node, those that wait for it directly.
    waiting: Vec<Vec<usize>>,
}

impl CauseGraph {
    pub(super) fn new(tops: Vec<Branch>, nodes: Vec<Node>) -> Self {
        let mut waiting = vec![Vec::new(); nodes.len()];
        for (position, node) in nodes.iter().enumerate() {
            node.branch.objects().for_each(|awaited| waiting[awaited].push(position));
        }
        Self { tops, nodes, waiting }
    }

    /// These nodes, and all that wait for one of them through any chain.
    pub(super) fn with_waiting(&self, nodes: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let (mut reached, mut stack) = (BTreeSet::new(), Vec::from_iter(nodes));
        while let Some(node) = stack.pop() {
            if reached.insert(node) {
                stack.extend(&self.waiting[node]);
            }
        }
        reached
    }

    /// Each root cause by its title, with the nodes that have it.
    pub(super) fn roots(&self) -> BTreeMap<&str, Vec<usize>> {
        let mut roots: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (position, node) in self.nodes.iter().enumerate() {
            let titles: BTreeSet<&str> = node.branch.causes().filter_map(|cause| cause.root.as_deref()).collect();
            titles.into_iter().for_each(|title| roots.entry(title).or_default().push(position));
        }
        roots
    }
}
