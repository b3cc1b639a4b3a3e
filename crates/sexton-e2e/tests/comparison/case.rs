//! A graph and what a user does to it, in terms that belong to no cluster.

use std::fmt;

use sexton_core::{OwnerRef, Propagation};

pub(crate) use sexton_e2e::HOLD;
use sexton_sim::Kind;

/// The kinds that a graph has besides its namespaces.
pub(crate) const KINDS: [Kind; 5] = [Kind::ConfigMap, Kind::Secret, Kind::Widget, Kind::ClusterRole, Kind::Gadget];

pub(crate) const ORPHAN: &str = "orphan";
pub(crate) const FOREGROUND: &str = "foregroundDeletion";

/// Objects are known by their positions in `nodes`.
pub(crate) struct Case {
    pub(crate) seed: u64,
    /// In the order of creation. Each refers only to earlier ones, and soundly, so there is no garbage yet.
    pub(crate) nodes: Vec<Node>,
    pub(crate) steps: Vec<Step>,
    /// How many steps were drawn but not kept, because they have more than one right outcome.
    pub(crate) left_out: usize,
}

pub(crate) struct Node {
    pub(crate) kind: Kind,
    pub(crate) namespace: Option<usize>,
    pub(crate) finalizers: Vec<&'static str>,
    pub(crate) owners: Vec<Reference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reference {
    pub(crate) owner: usize,
    pub(crate) blocks: bool,
    pub(crate) mismatch: Option<Mismatch>,
}

/// The field of a reference that does not match the owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mismatch {
    Uid,
    Name,
    Kind,
}

#[derive(Debug)]
pub(crate) enum Step {
    /// Adds a reference. Cycles and unsound references come about this way.
    Refer(usize, Reference),
    Delete(usize, Option<Propagation>),
    /// Takes a finalizer off each of the objects.
    Release(Vec<usize>, &'static str),
}

/// One line for each object, which is the same on every side that agrees.
pub(crate) type State = Vec<String>;

pub(crate) const GONE: &str = "gone";

impl Case {
    pub(crate) fn name(&self, node: usize) -> String {
        format!("seed{}-{node}", self.seed)
    }

    /// Empty for a cluster-scoped object.
    pub(crate) fn namespace(&self, node: usize) -> String {
        self.nodes[node].namespace.map(|namespace| self.name(namespace)).unwrap_or_default()
    }

    /// Whether an object can have the other as its owner.
    pub(crate) fn in_scope(&self, dependent: usize, owner: usize) -> bool {
        self.nodes[owner].namespace.is_none() || self.nodes[owner].namespace == self.nodes[dependent].namespace
    }

    /// The reference as it is written on a side whose objects have these uids.
    pub(crate) fn owner_ref(&self, reference: &Reference, uids: &[String]) -> OwnerRef {
        let Reference { owner, blocks, mismatch } = *reference;
        let (mut kind, mut name, mut uid) = (self.nodes[owner].kind, self.name(owner), uids[owner].clone());
        match mismatch {
            Some(Mismatch::Uid) => uid = format!("never-{name}"),
            Some(Mismatch::Name) => name += "-misnamed",
            Some(Mismatch::Kind) => {
                let same_scope = |other: &Kind| *other != kind && other.is_namespaced() == kind.is_namespaced();
                kind = KINDS.into_iter().find(same_scope).unwrap();
            }
            None => {}
        }
        let (group, kind, _) = kind.names();
        let mut owner_ref = OwnerRef::default();
        owner_ref.api_version = format!("{group}/v1").trim_start_matches('/').into();
        (owner_ref.kind, owner_ref.name, owner_ref.uid) = (kind.into(), name.as_str().into(), uid.as_str().into());
        owner_ref.block_owner_deletion = blocks.then_some(true);
        owner_ref
    }
}

/// An object's line in a [`State`]. Uids differ between sides, so they are given as positions.
pub(crate) fn describe(deleting: bool, finalizers: &[&str], owners: &[OwnerRef], uids: &[String]) -> String {
    let mut line = format!("{} {finalizers:?}", if deleting { "deleting" } else { "live" });
    for OwnerRef { kind, name, uid, block_owner_deletion, .. } in owners {
        let uid = uid.to_string();
        let uid = uids.iter().position(|each| *each == uid).map_or(uid, |position| position.to_string());
        line += &format!(" -> {kind}:{name}(uid {uid}, blocks {block_owner_deletion:?})");
    }
    line
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Node { kind, namespace, finalizers, owners }) in self.nodes.iter().enumerate() {
            let scope = namespace.map(|namespace| format!(" in {namespace}")).unwrap_or_default();
            writeln!(f, "  object {position}: {kind:?}{scope} {finalizers:?} -> {owners:?}")?;
        }
        self.steps.iter().enumerate().try_for_each(|(position, step)| writeln!(f, "  step {}: {step:?}", position + 1))
    }
}
