//! How graphs and actions are written.
//!
//! A graph is a list of objects with their owners: `a; b -> a; Secret:c+hold -> a! b`.
//!
//! | Object | |
//! |---|---|
//! | `a`, `Secret:a` | a ConfigMap; an object of another kind |
//! | `a'` | a namesake of `a`, with another uid |
//! | `a@away` | in a second namespace |
//! | `a+hold`, `a+orphan` | with a foreign finalizer; with the named one (only when creating) |
//! | `a+deleting` | has a deletionTimestamp (only when checking) |
//!
//! | Owner | |
//! |---|---|
//! | `a` | if no graph has declared it, it never existed |
//! | `a!`, `a*` | blockOwnerDeletion; controller |
//! | `a(unblocked)` | blockOwnerDeletion was set to false (only when checking) |
//! | `a~kind=Secret` | with that field of the reference replaced |
//!
//! Actions are a list too: `delete a`, `foreground a` and `orphan a` delete with that policy, `release a` takes off
//! the foreign finalizer, and `create b -> a` adds to the graph. In a name, `␣` is a space.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};
use sexton_core::Propagation;

/// The foreign finalizer that `+hold` stands for.
pub const HOLD: &str = "example.test/hold";

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(';').map(str::trim).filter(|item| !item.is_empty())
}

/// One object of a graph to create.
pub struct Node<'a> {
    /// What the notation calls it. [`Label`] parses that.
    pub label: &'a str,
    /// The finalizers to create it with.
    pub finalizers: Vec<&'a str>,
    /// Whether an owner has no uid yet when the object is created, as in a cycle. A patch must add the references.
    pub has_later_owner: bool,
    owners: Vec<&'a str>,
}

/// Parses a graph to create.
pub fn parse_graph(graph: &str) -> Vec<Node<'_>> {
    let (mut nodes, mut later) = (Vec::new(), BTreeSet::new());
    for item in Vec::from_iter(items(graph)).into_iter().rev() {
        let (object, owners) = item.split_once("->").unwrap_or((item, ""));
        let mut parts = object.trim().split('+');
        let label = parts.next().expect("a split has a first part");
        later.insert(label);
        nodes.push(Node {
            label,
            finalizers: parts.map(|mark| if mark == "hold" { HOLD } else { mark }).collect(),
            has_later_owner: owners.split_whitespace().any(|owner| later.contains(Owner::parse(owner).label)),
            owners: owners.split_whitespace().collect(),
        });
    }
    nodes.reverse();
    nodes
}

/// Parses an expected graph into the lines that [`Bindings::describe`] gives.
pub fn parse_state(graph: &str) -> BTreeSet<String> {
    items(graph).map(str::to_owned).collect()
}

/// What a user does.
pub enum Action<'a> {
    /// Creates this graph.
    Create(&'a str),
    /// Deletes the object with this label.
    Delete(&'a str, Propagation),
    /// Removes [`HOLD`] from the object with this label.
    Release(&'a str),
}

/// Parses a list of actions, and panics on an unknown one.
pub fn parse_actions(actions: &str) -> impl Iterator<Item = Action<'_>> {
    items(actions).map(|action| match action.split_once(' ') {
        Some(("create", graph)) => Action::Create(graph),
        Some(("delete", label)) => Action::Delete(label, Propagation::Background),
        Some(("foreground", label)) => Action::Delete(label, Propagation::Foreground),
        Some(("orphan", label)) => Action::Delete(label, Propagation::Orphan),
        Some(("release", label)) => Action::Release(label),
        _ => panic!("unknown action: {action}"),
    })
}

/// What a label such as `Secret:a@away` says.
pub struct Label<'a> {
    /// The object's kind.
    pub kind: &'a str,
    /// The object's name.
    pub name: String,
    /// Whether the object is in the second namespace.
    pub away: bool,
}

impl<'a> Label<'a> {
    /// Parses a label.
    pub fn parse(text: &'a str) -> Self {
        let (kind, rest) = text.split_once(':').unwrap_or(("ConfigMap", text));
        let name = rest.trim_end_matches("@away").trim_end_matches('\'').replace('␣', " ");
        Self { kind, name, away: rest.ends_with("@away") }
    }
}

struct Owner<'a> {
    label: &'a str,
    blocks: bool,
    controls: bool,
    replaced: Option<(&'a str, &'a str)>,
}

impl<'a> Owner<'a> {
    fn parse(text: &'a str) -> Self {
        let (head, field) = text.split_once('~').unwrap_or((text, ""));
        let label = head.trim_end_matches(['!', '*']);
        Self { label, blocks: head.contains('!'), controls: head.contains('*'), replaced: field.split_once('=') }
    }
}

/// Ties a graph's notation to the uids and owner references that a server holds, so that it can be read back.
pub struct Bindings {
    /// By label.
    uids: BTreeMap<String, String>,
    /// Each reference as it was sent, and its notation. One that comes back with any field changed matches none.
    references: Vec<(Value, String)>,
    random: Rng,
}

impl Bindings {
    /// `seed` gives the uids of owners that never existed.
    pub fn new(seed: u64) -> Self {
        Self { uids: BTreeMap::new(), references: Vec::new(), random: Rng::with_seed(seed) }
    }

    /// Records the uid that the server gave an object.
    pub fn bind(&mut self, label: &str, uid: &str) {
        self.uids.insert(label.to_owned(), uid.to_owned());
    }

    /// The uid of an object that has been created.
    pub fn uid(&self, label: &str) -> &str {
        &self.uids[label]
    }

    /// The labels of all objects that have been created.
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.uids.keys().map(String::as_str)
    }

    /// A node's `ownerReferences`. `identify` gives the `apiVersion`, `kind` and `name` that a label stands for.
    pub fn owner_references(&mut self, node: &Node, identify: impl Fn(&str) -> Value) -> Value {
        let reference = |text: &&str| {
            let owner = Owner::parse(text);
            let mut reference = identify(owner.label);
            reference["uid"] = match self.uids.get(owner.label) {
                Some(uid) => json!(uid),
                None => json!(format!("00000000-0000-4000-8000-{:012x}", self.random.u64(..1 << 48))),
            };
            if owner.blocks {
                reference["blockOwnerDeletion"] = json!(true);
            }
            if owner.controls {
                reference["controller"] = json!(true);
            }
            if let Some((field, value)) = owner.replaced {
                reference[field] = json!(value);
            }
            let mut unblocked = reference.clone();
            unblocked["blockOwnerDeletion"] = json!(false);
            self.references.push((reference.clone(), (*text).to_owned()));
            self.references.push((unblocked, format!("{}(unblocked)", owner.label)));
            reference
        };
        node.owners.iter().map(reference).collect()
    }

    /// Writes an object's metadata in the notation. `None` if the metadata is null, or a namesake's.
    pub fn describe(&self, label: &str, metadata: &Value) -> Option<String> {
        if metadata["uid"] != self.uid(label) {
            return None;
        }
        let mut text = format!("{label}{}", if metadata["deletionTimestamp"].is_null() { "" } else { "+deleting" });
        for (position, reference) in metadata["ownerReferences"].as_array().into_iter().flatten().enumerate() {
            text += if position == 0 { " -> " } else { " " };
            let known = self.references.iter().find(|(sent, _)| sent == reference);
            text += &known.map_or_else(|| reference.to_string(), |(_, notation)| notation.clone());
        }
        Some(text)
    }
}
