//! The report of [`Explainer::tree`](crate::Explainer::tree): an object's dependents or its owners.

use std::collections::HashMap;
use std::slice;

use serde::Serialize;
use sexton_core::explain::{Item, Owner};
use sexton_core::{Name, OwnerRef};

use crate::reader::Reader;
use crate::{Error, ObjectRef, Target, Unreadable};

/// Which way to follow owner references.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Direction {
    /// Down, to all that the target owns.
    Dependents,
    /// Up, to all that owns the target.
    Owners,
}

/// The graph of owner references around the target. It can have shared nodes and cycles.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Each object once, with the target first.
    pub nodes: Vec<Node>,
    /// The owner references between them.
    pub edges: Vec<Edge>,
    /// What could not be read, and may hold further nodes.
    pub unreadable: Vec<Unreadable>,
}

/// An object, or an owner that a reference names but that was not found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Node {
    /// The object.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// What is known of it.
    pub state: State,
    /// Its `metadata.finalizers`.
    pub finalizers: Vec<String>,
}

/// What is known of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum State {
    /// It exists, and is not being deleted.
    Live,
    /// It has a deletionTimestamp.
    Deleting,
    /// It is proved not to exist.
    Absent,
    /// It could not be read.
    Unknown,
    /// Its kind is not served.
    Unserved,
    /// It is namespaced, and a cluster-scoped object names it as its owner.
    OutOfScope,
}

/// An owner reference.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Edge {
    /// The owner's position in [`Report::nodes`].
    pub owner: usize,
    /// The dependent's position in [`Report::nodes`].
    pub dependent: usize,
    /// Whether a foreground deletion of the owner waits for the dependent.
    pub block_owner_deletion: bool,
}

/// The far end of one owner reference.
struct Neighbour {
    node: Node,
    /// `None` if it was not found, so that the walk ends there.
    item: Option<Item>,
    block_owner_deletion: bool,
}

impl Neighbour {
    fn found(reader: &Reader<'_>, item: Item, block_owner_deletion: bool) -> Self {
        Self { node: node_of(reader, &item), item: Some(item), block_owner_deletion }
    }

    fn owner(reader: &Reader<'_>, dependent: &Item, reference: &OwnerRef) -> Self {
        let block_owner_deletion = reference.block_owner_deletion == Some(true);
        let state = match reader.graph.owner(&dependent.object, reference) {
            Owner::Found(owner) => return Self::found(reader, owner, block_owner_deletion),
            Owner::Absent(_) => State::Absent,
            Owner::Unserved => State::Unserved,
            Owner::OutOfScope => State::OutOfScope,
            _ => State::Unknown,
        };
        let node = Node { object: reader.names.owner(reference), state, finalizers: Vec::new() };
        Self { node, item: None, block_owner_deletion }
    }
}

fn node_of(reader: &Reader<'_>, item: &Item) -> Node {
    let state = if item.object.deleted_at.is_some() { State::Deleting } else { State::Live };
    Node {
        object: reader.names.of(item),
        state,
        finalizers: item.object.finalizers.iter().map(Name::to_string).collect(),
    }
}

pub(crate) async fn run(mut reader: Reader<'_>, target: &Target, direction: Direction) -> Result<Report, Error> {
    let target = target.find(&mut reader).await?;
    if direction == Direction::Dependents {
        reader.load_all(&target.object.namespace).await;
    }
    // References may name one object at different versions.
    let key = |Node { object, .. }: &Node| (object.to_string(), object.uid.clone());
    let (mut nodes, mut edges) = (vec![node_of(&reader, &target)], Vec::new());
    let (mut positions, mut unvisited) = (HashMap::from([(key(&nodes[0]), 0)]), vec![(0, target)]);
    while let Some((from, item)) = unvisited.pop() {
        for Neighbour { node, item, block_owner_deletion } in neighbours(&mut reader, &item, direction).await {
            let to = *positions.entry(key(&node)).or_insert_with(|| {
                unvisited.extend(item.map(|item| (nodes.len(), item)));
                nodes.push(node);
                nodes.len() - 1
            });
            edges.push(match direction {
                Direction::Dependents => Edge { owner: from, dependent: to, block_owner_deletion },
                Direction::Owners => Edge { owner: to, dependent: from, block_owner_deletion },
            });
        }
    }
    Ok(Report { nodes, edges, unreadable: reader.unreadable() })
}

async fn neighbours(reader: &mut Reader<'_>, item: &Item, direction: Direction) -> Vec<Neighbour> {
    match direction {
        Direction::Dependents => reader
            .graph
            .dependents(item)
            .into_iter()
            .map(|(each, blocks)| Neighbour::found(reader, each, blocks))
            .collect(),
        Direction::Owners => {
            reader.resolve_owners(slice::from_ref(item)).await;
            item.object.owners.iter().map(|reference| Neighbour::owner(reader, item, reference)).collect()
        }
    }
}
