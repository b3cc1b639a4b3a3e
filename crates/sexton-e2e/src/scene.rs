//! A graph of owners on a real cluster. [`sexton_sim::notation`] explains how graphs and actions are written.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::{Value, json};
use sexton_sim::notation::{Action, Bindings, Label, Node, parse_actions, parse_graph, parse_state};

use crate::{Api, HOLD, Kind, wait_for};

/// Creates a graph, acts on it, and reads it back in the same notation.
pub struct Scene {
    api: Api,
    pub namespace: String,
    /// The namespace of objects that are marked `@away`.
    away: Option<String>,
    bindings: Bindings,
    /// A kind that cannot be read at present. Checks and canaries leave it out.
    pub unreadable: Option<Kind>,
}

impl Scene {
    /// Creates a graph in a new namespace, and lets the running collector catch up with it.
    pub async fn new(api: &Api, graph: &str) -> Self {
        let scene = Self::without_collector(api, graph).await;
        scene.settle().await;
        scene
    }

    /// Creates a graph in a new namespace.
    pub async fn without_collector(api: &Api, graph: &str) -> Self {
        let mut scene = Self::within(api, api.new_namespace().await);
        scene.create(graph).await;
        scene
    }

    fn within(api: &Api, namespace: String) -> Self {
        Self { api: api.clone(), namespace, away: None, bindings: Bindings::new(fastrand::u64(..)), unreadable: None }
    }

    pub async fn step(&mut self, actions: &str, after: &str) {
        self.act(actions).await;
        self.expect(after).await;
    }

    pub async fn act(&mut self, actions: &str) {
        for action in parse_actions(actions) {
            match action {
                Action::Create(node) => self.create(node).await,
                Action::Delete(label, policy) => self.api.delete_with(&self.path(label), &format!("{policy:?}")).await,
                Action::Release(label) => self.release(label).await,
            }
        }
    }

    async fn release(&self, label: &str) {
        let path = self.path(label);
        // The collector's own finalizers are for it to remove.
        wait_for(json!([HOLD]), async || self.api.get(&path).await.unwrap()["metadata"]["finalizers"].take()).await;
        self.api.remove_finalizers(&path).await;
    }

    /// Waits for exactly this graph, and checks that it is still so once the collector has done later work.
    pub async fn expect(&self, graph: &str) {
        self.wait_for(graph).await;
        self.settle().await;
        self.assert_is(graph).await;
    }

    pub async fn assert_is(&self, graph: &str) {
        assert_eq!(self.read().await, parse_state(graph));
    }

    async fn wait_for(&self, graph: &str) {
        wait_for(parse_state(graph), async || self.read().await).await;
    }

    /// Waits for a warning about an object, and returns its message.
    pub async fn warning(&self, label: &str, reason: &str) -> String {
        self.api.wait_for_event(reason, &format!("type=Warning,involvedObject.uid={}", self.bindings.uid(label))).await
    }

    /// Sends a canary cascade of each of the graph's kinds through the collector. It comes later on the same watches
    /// and queue, and needs an owner looked up, a deletion and a finalizer removed, so it outlasts earlier work.
    async fn settle(&self) {
        let kinds: BTreeSet<&str> = self.readable().map(|label| Label::parse(label).kind).collect();
        let canaries = kinds.into_iter().filter(|kind| *kind != "Event").map(async |kind| {
            let prefix = format!("{kind}:canary-{}", fastrand::u64(..));
            let mut canary = Self::within(&self.api, self.namespace.clone());
            canary.create(&format!("{prefix}-a; {prefix}-b -> {prefix}-a!; {prefix}-c -> {prefix}-gone")).await;
            canary.act(&format!("foreground {prefix}-a")).await;
            canary.wait_for("").await;
        });
        join_all(canaries).await;
    }

    async fn create(&mut self, graph: &str) {
        let nodes = parse_graph(graph);
        for node in &nodes {
            if Label::parse(node.label).away && self.away.is_none() {
                self.away = Some(self.api.new_namespace().await);
            }
            let (kind, name) = identify(&self.namespace, node.label);
            let namespace = self.namespace_of(node.label).to_owned();
            let metadata = json!({"name": name, "finalizers": node.finalizers});
            let mut object = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata});
            if kind.name == "Event" {
                object["involvedObject"] = json!({"namespace": namespace});
            }
            if !node.has_later_owner {
                object["metadata"]["ownerReferences"] = self.owner_references(node);
            }
            let created = self.api.create(&kind.collection(&namespace), object).await;
            self.bindings.bind(node.label, created["metadata"]["uid"].as_str().unwrap());
        }
        for node in nodes.iter().filter(|node| node.has_later_owner) {
            let patch = json!({"metadata": {"ownerReferences": self.owner_references(node)}});
            self.api.patch(&self.path(node.label), patch).await;
        }
    }

    fn owner_references(&mut self, node: &Node) -> Value {
        self.bindings.owner_references(node, |label| {
            let (kind, name) = identify(&self.namespace, label);
            json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": name})
        })
    }

    fn namespace_of(&self, label: &str) -> &str {
        if Label::parse(label).away { self.away.as_ref().unwrap() } else { &self.namespace }
    }

    fn path(&self, label: &str) -> String {
        let (kind, name) = identify(&self.namespace, label);
        kind.path(self.namespace_of(label), &name)
    }

    fn readable(&self) -> impl Iterator<Item = &str> {
        let unreadable = self.unreadable.as_ref().map(|kind| kind.name.as_str());
        self.bindings.labels().filter(move |label| Some(Label::parse(label).kind) != unreadable)
    }

    async fn read(&self) -> BTreeSet<String> {
        let mut graph = BTreeSet::new();
        for label in self.readable() {
            graph.extend(self.bindings.describe(label, &self.api.get_or_null(&self.path(label)).await["metadata"]));
        }
        graph
    }
}

/// The kind and name of an object of the scene in `namespace`.
fn identify(namespace: &str, label: &str) -> (Kind, String) {
    let Label { kind, name, .. } = Label::parse(label);
    let kind = Kind::named(kind);
    // Scenes share a cluster, so cluster-scoped names must differ.
    let name = if kind.namespaced { name } else { format!("{namespace}-{name}") };
    (kind, name)
}
