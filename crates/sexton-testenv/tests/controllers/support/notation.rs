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

use super::Kind;

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(';').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) struct Node<'a> {
    pub(super) label: &'a str,
    pub(super) marks: Vec<&'a str>,
    pub(super) owners: Vec<&'a str>,
}

impl<'a> Node<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let (object, owners) = text.split_once("->").unwrap_or((text, ""));
        let mut parts = object.trim().split('+');
        Self { label: parts.next().unwrap(), marks: parts.collect(), owners: owners.split_whitespace().collect() }
    }
}

pub(super) struct Label {
    pub(super) kind: Kind,
    pub(super) name: String,
    pub(super) away: bool,
}

impl Label {
    pub(super) fn parse(text: &str) -> Self {
        let (kind, rest) = text.split_once(':').unwrap_or(("ConfigMap", text));
        let name = rest.trim_end_matches("@away").trim_end_matches('\'').replace('␣', " ");
        Self { kind: Kind::named(kind), name, away: rest.ends_with("@away") }
    }
}

pub(super) struct Owner<'a> {
    pub(super) label: &'a str,
    pub(super) blocks: bool,
    pub(super) controls: bool,
    pub(super) replaced: Option<(&'a str, &'a str)>,
}

impl<'a> Owner<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let (head, field) = text.split_once('~').unwrap_or((text, ""));
        let label = head.trim_end_matches(['!', '*']);
        Self { label, blocks: head.contains('!'), controls: head.contains('*'), replaced: field.split_once('=') }
    }
}
