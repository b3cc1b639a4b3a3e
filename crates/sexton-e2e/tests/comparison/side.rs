//! Cases on a real cluster.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::join_all;
use serde_json::{Value, json};
use sexton_core::explain::{Graph, Owner};
use sexton_core::{Catalog, Failure, Object, OwnerRef, Reply, Resource, wire};
use sexton_e2e::{Api, AuditedCluster};
use sexton_sim::Kind;

use crate::case::{Case, GONE, KINDS, State, Step, describe};

/// A cluster that serves the model's kinds.
pub(crate) struct Side {
    pub(crate) name: &'static str,
    pub(crate) cluster: AuditedCluster,
}

/// The metadata of a batch's objects, by name.
pub(crate) struct Snapshot(HashMap<String, Value>);

impl Side {
    pub(crate) async fn start(name: &'static str) -> Self {
        let cluster = AuditedCluster::start().await;
        for kind in [Kind::Widget, Kind::Gadget] {
            cluster.api.define(&served(kind)).await;
            // Upstream would take 30 s to find a kind that it missed at its start.
            cluster.api.wait_for_status(&format!("/apis/{}", served(kind).api_version()), 200).await;
        }
        Self { name, cluster }
    }

    fn api(&self) -> &Api {
        &self.cluster.api
    }

    /// Creates the graph, and gives the uids.
    pub(crate) async fn build(&self, case: &Case, batch: u64) -> Vec<String> {
        let mut uids = Vec::new();
        for (position, node) in case.nodes.iter().enumerate() {
            let owners: Vec<_> = node.owners.iter().map(|reference| case.owner_ref(reference, &uids)).collect();
            let metadata = json!({
                "name": case.name(position),
                "labels": {"batch": batch.to_string()},
                "finalizers": node.finalizers,
                "ownerReferences": owners,
            });
            let kind = served(node.kind);
            let object = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata});
            let created = self.api().create(&kind.collection(&case.namespace(position)), object).await;
            uids.push(created["metadata"]["uid"].as_str().unwrap().to_owned());
        }
        uids
    }

    /// Takes a step from the settled state that `before` shows. An error is the server's refusal.
    pub(crate) async fn take(
        &self,
        case: &Case,
        uids: &[String],
        before: &Snapshot,
        step: &Step,
    ) -> Result<(), String> {
        let send = async |method, node: usize, body: Value| {
            let path = served(case.nodes[node].kind).path(&case.namespace(node), &case.name(node));
            let response = self.api().send(method, &path, &body).await;
            response.is_success().then_some(()).ok_or_else(|| format!("  {} answered {response:?}\n", self.name))
        };
        let list = |node, field: &str| {
            before.0.get(&case.name(node)).and_then(|metadata| metadata[field].as_array().cloned()).unwrap_or_default()
        };
        match step {
            Step::Delete(node, policy) => {
                let policy = policy.map(|policy| format!("{policy:?}"));
                let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": policy});
                send("DELETE", *node, options).await
            }
            Step::Refer(node, reference) => {
                let mut owners = list(*node, "ownerReferences");
                owners.push(json!(case.owner_ref(reference, uids)));
                send("PATCH", *node, json!({"metadata": {"ownerReferences": owners}})).await
            }
            Step::Release(nodes, finalizer) => {
                for node in nodes {
                    let mut finalizers = list(*node, "finalizers");
                    finalizers.retain(|each| each != finalizer);
                    send("PATCH", *node, json!({"metadata": {"finalizers": finalizers}})).await?;
                }
                Ok(())
            }
        }
    }

    pub(crate) async fn read(&self, batch: u64) -> Snapshot {
        let mut all = HashMap::new();
        for kind in KINDS.into_iter().chain([Kind::Namespace]) {
            let everywhere = sexton_e2e::Kind { namespaced: false, ..served(kind) }.collection("");
            for mut object in self.api().list(&format!("{everywhere}?labelSelector=batch%3D{batch}")).await {
                all.insert(object["metadata"]["name"].as_str().unwrap().to_owned(), object["metadata"].take());
            }
        }
        Snapshot(all)
    }

    /// The case's objects, with the owners that they lack looked up as `sexton plan` does.
    pub(crate) async fn resolved_graph(&self, case: &Case, snapshot: &Snapshot) -> Graph {
        let mut graph = snapshot.graph(case);
        for item in graph.items().collect::<Vec<_>>() {
            for reference in &item.object.owners {
                let Owner::Unknown(resource, namespace) = graph.owner(&item.object, reference) else { continue };
                let reply = match self.api().get(&wire::object_path(&resource, &namespace, &reference.name)).await {
                    Some(owner) => Reply::Object(decode(&owner["metadata"])),
                    None => {
                        let mut failure = Failure::refused(404, "not found");
                        failure.subject = Some((resource.plural.clone(), reference.name.clone()));
                        Reply::Failed(failure)
                    }
                };
                graph.record_lookup(&resource, &namespace, reference, reply).unwrap();
            }
        }
        graph
    }

    /// Has the collector delete a piece of garbage of each kind. That comes later on the same watches and queue, so
    /// by then it has seen every earlier change.
    pub(crate) async fn catch_up(&self) {
        let canaries = KINDS.map(async |kind| {
            let (kind, name) = (served(kind), format!("canary-{}", fastrand::u64(..)));
            let owner = json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": "never", "uid": name});
            let metadata = json!({"name": name, "ownerReferences": [owner]});
            let object = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata});
            self.api().create(&kind.collection("default"), object).await;
            self.api().wait_for_deletion(&kind.path("default", &name)).await;
        });
        join_all(canaries).await;
    }
}

impl Snapshot {
    pub(crate) fn graph(&self, case: &Case) -> Graph {
        let mut catalog = Catalog::default();
        catalog.resources = KINDS.into_iter().chain([Kind::Namespace]).map(resource).collect();
        let mut graph = Graph::new(catalog);
        for (position, node) in case.nodes.iter().enumerate() {
            if let Some(metadata) = self.0.get(&case.name(position)) {
                graph.insert(&resource(node.kind), decode(metadata));
            }
        }
        graph
    }

    pub(crate) fn state(&self, case: &Case, uids: &[String]) -> State {
        let line = |node| {
            let Some(metadata) = self.0.get(&case.name(node)) else { return GONE.to_owned() };
            let list = |field: &str| metadata[field].as_array().into_iter().flatten();
            let finalizers: Vec<_> = list("finalizers").map(|each| each.as_str().unwrap()).collect();
            let owners: Vec<OwnerRef> =
                list("ownerReferences").map(|each| serde_json::from_value(each.clone()).unwrap()).collect();
            describe(!metadata["deletionTimestamp"].is_null(), &finalizers, &owners, uids)
        };
        (0..case.nodes.len()).map(line).collect()
    }
}

fn decode(metadata: &Value) -> Arc<Object> {
    let text = json!({"metadata": metadata}).to_string();
    Arc::new(serde_json::from_str::<wire::Metadata>(&text).unwrap().into())
}

fn resource(kind: Kind) -> Resource {
    let (kind, mut resource) = (served(kind), Resource::default());
    (resource.plural, resource.namespaced) = (kind.plural().into(), kind.namespaced);
    (resource.group, resource.version, resource.kind) = (kind.group.into(), "v1".into(), kind.name.into());
    resource.verbs = ["get", "list", "watch", "patch", "delete", "deletecollection"].into_iter().collect();
    resource
}

fn served(kind: Kind) -> sexton_e2e::Kind {
    let (group, name, _) = kind.names();
    sexton_e2e::Kind { name: name.to_owned(), group: group.to_owned(), namespaced: kind.is_namespaced() }
}
