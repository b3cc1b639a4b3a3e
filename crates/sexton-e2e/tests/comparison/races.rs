//! Whether the outcome of a step depends on the order of work.
//!
//! The rule: from the state that a step leaves, try every order of single writes, once by kube-controller-manager's
//! rules and once with the differences that docs/switching.md lists. The step is fit to compare only if all of them
//! end in one state. This only chooses steps: no side is ever compared with what it predicts.

use std::collections::HashSet;

use sexton_core::Propagation;
use sexton_sim::Kind;

use crate::case::{Case, FOREGROUND, HOLD, Mismatch, ORPHAN, Reference, Step};

/// A step with more states than this behind it counts as unfit.
const SEARCH_LIMIT: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Rules {
    Upstream,
    Sexton,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Item {
    pub(crate) deleting: bool,
    /// By the foreign finalizer or, for a namespace, by its own.
    pub(crate) held: bool,
    pub(crate) cascade: Option<&'static str>,
    pub(crate) owners: Vec<Reference>,
}

/// The objects of a case that still exist.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct AbstractState(pub(crate) Vec<Option<Item>>);

impl AbstractState {
    pub(crate) fn new(case: &Case) -> Self {
        let items = case.nodes.iter().map(|node| Item {
            deleting: false,
            held: node.kind == Kind::Namespace || node.finalizers.contains(&HOLD),
            cascade: node.finalizers.iter().copied().find(|finalizer| *finalizer != HOLD),
            owners: node.owners.clone(),
        });
        Self(items.map(Some).collect())
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = (usize, &Item)> {
        self.0.iter().enumerate().filter_map(|(node, item)| Some((node, item.as_ref()?)))
    }

    /// Before any controller has acted.
    pub(crate) fn after(&self, step: &Step) -> Self {
        match step {
            Step::Refer(node, reference) => self.with(*node, |item| item.owners.push(*reference)),
            Step::Delete(node, None) => self.delete(*node, self.0[*node].as_ref().and_then(|item| item.cascade)),
            Step::Delete(node, Some(Propagation::Orphan)) => self.delete(*node, Some(ORPHAN)),
            Step::Delete(node, Some(Propagation::Foreground)) => self.delete(*node, Some(FOREGROUND)),
            Step::Delete(node, Some(_)) => self.delete(*node, None),
            Step::Release(nodes, finalizer) => nodes.iter().fold(self.clone(), |state, node| {
                state.with(*node, |item| if *finalizer == HOLD { item.held = false } else { item.cascade = None })
            }),
        }
    }

    /// Where every order of work ends, if that is one state.
    pub(crate) fn only_outcome(&self, case: &Case) -> Option<Self> {
        let mut outcome = None;
        for rules in [Rules::Upstream, Rules::Sexton] {
            let (mut seen, mut open) = (HashSet::new(), vec![self.clone()]);
            while let Some(state) = open.pop() {
                let mut next: Vec<_> = state.items().flat_map(|item| state.writes(case, rules, item)).collect();
                next.retain(|next| *next != state);
                if seen.len() > SEARCH_LIMIT || state.unblocks_cluster_scoped(case) {
                    return None;
                }
                if next.is_empty() && *outcome.get_or_insert(state.clone()) != state {
                    return None;
                }
                open.extend(next.into_iter().filter(|next| seen.insert(next.clone())));
            }
        }
        outcome
    }

    /// Whether orphaning is about to free a cluster-scoped object from a namespaced owner, which had kept its other
    /// references from being judged. Upstream judges them only when something else happens to wake it.
    fn unblocks_cluster_scoped(&self, case: &Case) -> bool {
        let frees = |each: &Reference| case.nodes[each.owner].namespace.is_some() && self.waits(each.owner, ORPHAN);
        let mut cluster_scoped = self.items().filter(|(node, _)| case.nodes[*node].namespace.is_none());
        cluster_scoped.any(|(_, item)| !item.deleting && item.owners.len() > 1 && item.owners.iter().any(frees))
    }

    /// The states that one write to an object can lead to.
    fn writes(&self, case: &Case, rules: Rules, (node, item): (usize, &Item)) -> Vec<Self> {
        let mut next = Vec::new();
        let is_deleting = |node: usize| self.0[node].as_ref().is_some_and(|item| item.deleting);
        if case.nodes[node].namespace.is_some_and(is_deleting) {
            next.push(self.delete(node, None));
            if rules == Rules::Sexton && !item.held {
                next.push(self.delete(node, item.cascade));
            }
        }
        let is_empty = || self.items().all(|(other, _)| case.nodes[other].namespace != Some(node));
        if case.nodes[node].kind == Kind::Namespace && item.deleting && is_empty() {
            next.push(self.with(node, |item| item.held = false));
        }

        let orphans =
            |reference: &Reference| reference.mismatch != Some(Mismatch::Uid) && self.waits(reference.owner, ORPHAN);
        for reference in item.owners.iter().filter(|reference| orphans(reference)) {
            next.push(self.with(node, |item| item.owners.retain(|each| each != reference)));
        }
        let blockers = self.blockers(case, rules, node);
        if (self.waits(node, ORPHAN) && self.dependents(node).next().is_none())
            || (self.waits(node, FOREGROUND) && blockers.is_empty())
        {
            next.push(self.with(node, |item| item.cascade = None));
        }
        if rules == Rules::Sexton && self.waits(node, FOREGROUND) {
            for blocker in blockers.into_iter().filter(|blocker| self.waits_for(case, *blocker, node)) {
                next.push(self.unblock(blocker, |reference| reference.owner == node));
            }
        }

        let namespaced = |node: usize| case.nodes[node].namespace.is_some();
        if item.deleting || (!namespaced(node) && item.owners.iter().any(|reference| namespaced(reference.owner))) {
            return next;
        }
        let exists = |each: &Reference| is_sound(case, node, each) && self.0[each.owner].is_some();
        let waiting = |each: &Reference| exists(each) && self.waits(each.owner, FOREGROUND);
        let solid = |each: &Reference| exists(each) && !waiting(each);
        if rules == Rules::Sexton && item.owners.iter().any(orphans) {
            next.push(self.with(node, |item| item.owners.retain(|each| solid(each) && !orphans(each))));
        } else if item.owners.is_empty() || item.owners.iter().any(solid) {
            next.push(self.with(node, |item| item.owners.retain(solid)));
        } else if item.owners.iter().any(waiting) && self.dependents(node).next().is_some() {
            // Upstream suspects a cycle if a dependent waits, or did so once.
            let suspects = |test: &dyn Fn(usize) -> bool| {
                rules == Rules::Upstream && self.dependents(node).any(|(dependent, _)| test(dependent))
            };
            if suspects(&is_deleting) {
                next.push(self.unblock(node, |_| true).delete(node, Some(FOREGROUND)));
            }
            if !suspects(&|dependent| self.waits(dependent, FOREGROUND)) {
                next.push(self.delete(node, Some(FOREGROUND)));
            }
        } else {
            next.push(self.delete(node, item.cascade));
        }
        next
    }

    fn waits(&self, node: usize, finalizer: &str) -> bool {
        self.0[node].as_ref().is_some_and(|item| item.deleting && item.cascade == Some(finalizer))
    }

    /// Whether a chain of foreground deletions leads from one object to the other.
    fn waits_for(&self, case: &Case, from: usize, to: usize) -> bool {
        let (mut seen, mut open) = (HashSet::from([from]), vec![from]);
        while let Some(node) = open.pop() {
            if self.waits(node, FOREGROUND) {
                open.extend(self.blockers(case, Rules::Sexton, node).into_iter().filter(|next| seen.insert(*next)));
            }
        }
        seen.contains(&to)
    }

    /// By uid alone.
    fn dependents(&self, owner: usize) -> impl Iterator<Item = (usize, &Reference)> {
        let all = self.items().flat_map(|(node, item)| item.owners.iter().map(move |reference| (node, reference)));
        all.filter(move |(_, reference)| reference.owner == owner && reference.mismatch != Some(Mismatch::Uid))
    }

    fn blockers(&self, case: &Case, rules: Rules, owner: usize) -> Vec<usize> {
        let counts = |node, each: &Reference| each.blocks && (rules == Rules::Upstream || is_sound(case, node, each));
        self.dependents(owner).filter(|(node, each)| counts(*node, each)).map(|(node, _)| node).collect()
    }

    fn unblock(&self, node: usize, which: impl Fn(&Reference) -> bool) -> Self {
        self.with(node, |item| item.owners.iter_mut().filter(|each| which(each)).for_each(|each| each.blocks = false))
    }

    fn delete(&self, node: usize, cascade: Option<&'static str>) -> Self {
        self.with(node, |item| (item.deleting, item.cascade) = (true, cascade))
    }

    fn with(&self, node: usize, change: impl FnOnce(&mut Item)) -> Self {
        let mut next = self.clone();
        next.0[node].as_mut().map(change);
        next.0[node].take_if(|item| item.deleting && !item.held && item.cascade.is_none());
        next
    }
}

fn is_sound(case: &Case, dependent: usize, reference: &Reference) -> bool {
    reference.mismatch.is_none() && case.in_scope(dependent, reference.owner)
}
