//! A graph on a cluster: making it, acting on it, and reading it back in the same notation.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use serde_json::{Value, json};

use super::notation::{Label, Node, Owner, items};
use super::{Api, Kind, wait_until};

const HOLD: &str = "example.test/hold";

pub(crate) struct Scene {
    api: Api,
    pub(crate) namespace: String,
    away: Option<String>,
    /// By label.
    uids: BTreeMap<String, Value>,
    /// Each reference as it was sent, and its notation. One that comes back with any field changed matches none.
    references: Vec<(Value, String)>,
    /// A kind that cannot be read just now. Checks and canaries leave it out.
    pub(crate) unreadable: Option<Kind>,
}

impl Scene {
    /// Creates a graph in a new namespace, and lets the running collector catch up with it.
    pub(crate) async fn new(api: &Api, graph: &str) -> Self {
        let scene = Self::unattended(api, graph).await;
        scene.settle().await;
        scene
    }

    /// Creates a graph in a new namespace, and needs no collector.
    pub(crate) async fn unattended(api: &Api, graph: &str) -> Self {
        let mut scene = Self::within(api, api.new_namespace().await);
        scene.create(graph).await;
        scene
    }

    fn within(api: &Api, namespace: String) -> Self {
        let (uids, references) = (BTreeMap::new(), Vec::new());
        Self { api: api.clone(), namespace, away: None, uids, references, unreadable: None }
    }

    pub(crate) async fn step(&mut self, actions: &str, after: &str) {
        self.act(actions).await;
        self.expect(after).await;
    }

    pub(crate) async fn act(&mut self, actions: &str) {
        for action in items(actions) {
            match action.split_once(' ') {
                Some(("create", node)) => self.create(node).await,
                Some(("delete", label)) => self.api.delete(&self.path(label), "Background").await,
                Some(("foreground", label)) => self.api.delete(&self.path(label), "Foreground").await,
                Some(("orphan", label)) => self.api.delete(&self.path(label), "Orphan").await,
                Some(("release", label)) => self.release(label).await,
                _ => panic!("unknown action: {action}"),
            }
        }
    }

    async fn release(&self, label: &str) {
        let path = self.path(label);
        // The collector's own finalizers are for it to remove.
        wait_until(&format!("{label} to have only the foreign finalizer"), async || {
            let finalizers = &self.api.get(&path).await.unwrap()["metadata"]["finalizers"];
            (*finalizers == json!([HOLD])).then_some(()).ok_or_else(|| finalizers.to_string())
        })
        .await;
        self.api.patch(&path, json!({"metadata": {"finalizers": null}})).await;
    }

    /// Waits for exactly this graph, and checks that it is still so once the collector has done later work.
    pub(crate) async fn expect(&self, graph: &str) {
        self.wait_for(graph).await;
        self.settle().await;
        self.assert_is(graph).await;
    }

    pub(crate) async fn assert_is(&self, graph: &str) {
        assert_eq!(self.read().await, items(graph).map(str::to_owned).collect());
    }

    pub(crate) async fn wait_for(&self, graph: &str) {
        let expected: BTreeSet<String> = items(graph).map(str::to_owned).collect();
        wait_until(&format!("{expected:?}"), async || {
            let seen = self.read().await;
            (seen == expected).then_some(()).ok_or_else(|| format!("{seen:?}"))
        })
        .await;
    }

    /// Waits for a warning about an object, and returns its message.
    pub(crate) async fn warning(&self, label: &str, reason: &str) -> String {
        let uid = self.uids[label].as_str().unwrap();
        let path = format!("/api/v1/events?fieldSelector=type=Warning,reason={reason},involvedObject.uid={uid}");
        wait_until(&format!("{reason} about {label}"), async || {
            let events = self.api.list(&path).await;
            events.first().map(|event| event["message"].as_str().unwrap().to_owned()).ok_or_else(|| "none".to_owned())
        })
        .await
    }

    /// Sends a canary cascade of each of the graph's kinds through the collector. It comes later on the same watches
    /// and queue, and needs an owner looked up, a deletion and a finalizer removed, so it outlasts earlier work.
    async fn settle(&self) {
        let kinds: BTreeSet<Kind> = self.readable().map(|label| Label::parse(label).kind).collect();
        let canaries = kinds.iter().filter(|kind| kind.name != "Event").map(async |kind| {
            let prefix = format!("{}:canary-{}", kind.name, fastrand::u64(..));
            let mut canary = Self::within(&self.api, self.namespace.clone());
            canary.create(&format!("{prefix}-a; {prefix}-b -> {prefix}-a!; {prefix}-c -> {prefix}-gone")).await;
            canary.act(&format!("foreground {prefix}-a")).await;
            canary.wait_for("").await;
        });
        join_all(canaries).await;
    }

    async fn create(&mut self, graph: &str) {
        let nodes: Vec<Node> = items(graph).map(Node::parse).collect();
        let mut in_cycles = Vec::new();
        for (position, node) in nodes.iter().enumerate() {
            if Label::parse(node.label).away && self.away.is_none() {
                self.away = Some(self.api.new_namespace().await);
            }
            let (kind, namespace, name) = self.locate(node.label);
            let collection = kind.collection(namespace);
            let finalizers: Vec<_> = node.marks.iter().map(|&mark| if mark == "hold" { HOLD } else { mark }).collect();
            let metadata = json!({"name": name, "finalizers": finalizers});
            let mut object = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata});
            if kind.name == "Event" {
                object["involvedObject"] = json!({"namespace": namespace});
            }
            let has_no_uid_yet = |owner| nodes[position..].iter().any(|later| later.label == Owner::parse(owner).label);
            if node.owners.iter().copied().any(has_no_uid_yet) {
                in_cycles.push(node);
            } else {
                object["metadata"]["ownerReferences"] = self.owners(node);
            }
            let created = self.api.create(&collection, object).await;
            self.uids.insert(node.label.to_owned(), created["metadata"]["uid"].clone());
        }
        for node in in_cycles {
            let patch = json!({"metadata": {"ownerReferences": self.owners(node)}});
            self.api.patch(&self.path(node.label), patch).await;
        }
    }

    fn owners(&mut self, node: &Node) -> Value {
        node.owners.iter().map(|text| self.reference(text)).collect()
    }

    fn reference(&mut self, text: &str) -> Value {
        let owner = Owner::parse(text);
        let (kind, _, name) = self.locate(owner.label);
        let unused_uid = || json!(format!("00000000-0000-4000-8000-{:012x}", fastrand::u64(..1 << 48)));
        let uid = self.uids.get(owner.label).cloned().unwrap_or_else(unused_uid);
        let mut reference = json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": name, "uid": uid});
        for (field, _) in [("blockOwnerDeletion", owner.blocks), ("controller", owner.controls)].iter().filter(|f| f.1)
        {
            reference[field] = json!(true);
        }
        if let Some((field, value)) = owner.replaced {
            reference[field] = json!(value);
        }
        let mut unblocked = reference.clone();
        unblocked["blockOwnerDeletion"] = json!(false);
        self.references.push((reference.clone(), text.to_owned()));
        self.references.push((unblocked, format!("{}(unblocked)", owner.label)));
        reference
    }

    fn locate(&self, label: &str) -> (Kind, &str, String) {
        let Label { kind, name, away } = Label::parse(label);
        let namespace = if away { self.away.as_ref().unwrap() } else { &self.namespace };
        // Cases share a cluster, so cluster-scoped names must differ.
        let name = if kind.namespaced { name } else { format!("{namespace}-{name}") };
        (kind, namespace, name)
    }

    fn path(&self, label: &str) -> String {
        let (kind, namespace, name) = self.locate(label);
        kind.path(namespace, &name)
    }

    fn readable(&self) -> impl Iterator<Item = &str> {
        self.uids.keys().map(String::as_str).filter(|label| Some(Label::parse(label).kind) != self.unreadable)
    }

    async fn read(&self) -> BTreeSet<String> {
        let mut graph = BTreeSet::new();
        for label in self.readable() {
            let object = self.api.get(&self.path(label)).await;
            let own = object.filter(|object| object["metadata"]["uid"] == self.uids[label]);
            graph.extend(own.map(|object| self.describe(label, &object["metadata"])));
        }
        graph
    }

    fn describe(&self, label: &str, metadata: &Value) -> String {
        let mut text = format!("{label}{}", if metadata["deletionTimestamp"].is_null() { "" } else { "+deleting" });
        for (position, reference) in metadata["ownerReferences"].as_array().into_iter().flatten().enumerate() {
            text += if position == 0 { " -> " } else { " " };
            let known = self.references.iter().find(|(sent, _)| sent == reference);
            text += &known.map_or_else(|| reference.to_string(), |(_, notation)| notation.clone());
        }
        text
    }
}
