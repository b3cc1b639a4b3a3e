//! A graph of owners on the model, with the real engine at work and the oracle checking each write.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sexton_core::OwnerRef;

use crate::notation::{Action, Bindings, HOLD, Label, Node, parse_actions, parse_graph, parse_state};
use crate::scenario::NAMESPACES;
use crate::world::{CALM_TIMEOUT, Violation, World};
use crate::{Kind, Place, Store};

pub(super) struct Scene {
    seed: u64,
    world: World,
    bindings: Bindings,
}

impl Scene {
    pub(super) fn new(seed: u64, graph: &str) -> Self {
        let mut store = Store::default();
        store.define(Kind::Widget);
        for namespace in NAMESPACES {
            store.create(Place::of_namespace(namespace), Vec::new(), &[]);
        }
        let mut scene = Self { seed, world: World::new(seed, store, false, true), bindings: Bindings::new(seed) };
        scene.world.start_processes(1);
        scene.settle();
        scene.create(graph);
        scene.settle();
        scene
    }

    /// The actions follow each other at once, so the watches lag behind them.
    pub(super) fn step(&mut self, actions: &str, after: &str) {
        for action in parse_actions(actions) {
            let store = &mut self.world.server.store;
            match action {
                Action::Create(graph) => self.create(graph),
                Action::Delete(label, policy) => store.delete(&place(label), Some(policy)),
                Action::Release(label) => store.update(&place(label), |stored| stored.remove_finalizer(HOLD)),
            }
        }
        self.settle();
        assert_eq!(self.read(), parse_state(after), "{}", self.trace());
    }

    fn settle(&mut self) {
        self.world.publish();
        if let Err(Violation(rule, detail)) = self.world.run_for(CALM_TIMEOUT) {
            panic!("{rule}: {detail}\n{}", self.trace());
        }
    }

    fn trace(&self) -> String {
        format!("seed {}:\n{}", self.seed, self.world.trace.as_deref().unwrap_or_default().join("\n"))
    }

    fn create(&mut self, graph: &str) {
        let nodes = parse_graph(graph);
        for node in &nodes {
            let owners = if node.has_later_owner { Vec::new() } else { self.owners(node) };
            let uid = self.world.server.store.create(place(node.label), owners, &node.finalizers);
            self.bindings.bind(node.label, &uid.expect("the name is free").to_string());
        }
        for node in nodes.iter().filter(|node| node.has_later_owner) {
            let owners = self.owners(node);
            self.world.server.store.update(&place(node.label), |stored| stored.object.owners = owners.into());
        }
    }

    fn owners(&mut self, node: &Node) -> Vec<OwnerRef> {
        let references = self.bindings.owner_references(node, |label| {
            let Label { kind, name, .. } = Label::parse(label);
            match model_kind(kind).map(|kind| kind.resource("v1")) {
                Some(resource) => json!({"apiVersion": resource.api_version(), "kind": resource.kind, "name": name}),
                None => json!({"apiVersion": "unheard.test/v1", "kind": kind, "name": name}),
            }
        });
        serde_json::from_value(references).expect("they are owner references")
    }

    fn read(&self) -> BTreeSet<String> {
        let metadata = |label: &str| -> Option<Value> {
            let object = &self.world.server.store.get(&place(label))?.object;
            let deleted = object.deleted_at.map(|_| "any time");
            Some(json!({"uid": object.uid, "deletionTimestamp": deleted, "ownerReferences": object.owners}))
        };
        self.bindings.labels().filter_map(|label| self.bindings.describe(label, &metadata(label)?)).collect()
    }
}

/// The model has no Role. The tables use it only as one more namespaced kind.
fn model_kind(name: &str) -> Option<Kind> {
    if name == "Role" { Some(Kind::Widget) } else { Kind::named(name) }
}

fn place(label: &str) -> Place {
    let Label { kind, name, away } = Label::parse(label);
    Place::new(model_kind(kind).expect("the model has the kind"), NAMESPACES[usize::from(away)], &name)
}
