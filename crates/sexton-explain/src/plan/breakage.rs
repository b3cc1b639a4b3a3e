//! What stays but stops working, and what keeps a deletion from finishing.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;
use sexton_core::explain::Item;
use sexton_core::{Propagation, Uid};

use crate::fields::POD_HOLDERS;
use crate::json::{condition, items, text};
use crate::kinds::{
    API_SERVICES, CRDS, FOREGROUND_FINALIZER, GroupResource, MUTATING_WEBHOOKS, NAMESPACES, NODES, ORPHAN_FINALIZER,
    PODS, SERVICES, VALIDATING_WEBHOOKS, WORKLOADS, built_in,
};
use crate::reader::Reader;
use crate::report::{age, counted};
use crate::why::workload_of_finalizer;
use crate::{ObjectRef, selector};

/// Controllers create these again at once.
const RECREATED: [(&str, &str); 2] = [("ConfigMap", "kube-root-ca.crt"), ("ServiceAccount", "default")];

/// One thing that a deletion breaks.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Breakage {
    /// The object that is affected.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// How.
    pub problem: BreakageKind,
    /// The details, in words.
    pub message: String,
}

/// How a deletion affects an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub enum BreakageKind {
    /// A workload that stays uses a Secret, a ConfigMap, a claim or a service account that goes.
    LosesDependency,
    /// A webhook or an APIService that stays calls a Service that goes.
    LosesService,
    /// An object goes together with the controller that would remove its finalizer.
    LosesController,
    /// The deletion has to wait for an object whose own deletion has not ended.
    AlreadyStuck,
    /// A pod is bound to a node that goes, so the pod garbage collector will delete it.
    LosesNode,
}

impl BreakageKind {
    pub(super) fn blocks(self) -> bool {
        matches!(self, Self::LosesController | Self::AlreadyStuck)
    }
}

struct Finder<'a, 'b> {
    reader: &'a mut Reader<'b>,
    going: &'a [Item],
    uids: BTreeSet<&'a Uid>,
    found: Vec<Breakage>,
}

/// `reach` is all that the deletion could affect. What cannot be read is left out, and does not make the plan partial.
pub(super) async fn find(
    reader: &mut Reader<'_>,
    going: &[Item],
    reach: &[Item],
    propagation: Propagation,
) -> Vec<Breakage> {
    let mut finder =
        Finder { reader, going, uids: going.iter().map(|item| &item.object.uid).collect(), found: Vec::new() };
    finder.lost_dependencies().await;
    finder.lost_nodes().await;
    finder.lost_services().await;
    finder.lost_controllers().await;
    finder.already_stuck(reach, propagation);
    finder.found
}

impl Finder<'_, '_> {
    fn add(&mut self, item: &Item, problem: BreakageKind, message: String) {
        self.found.push(Breakage { object: self.reader.names.of(item), problem, message });
    }

    /// The objects of a kind that stay.
    async fn staying(&mut self, kind: GroupResource, namespace: &str) -> Vec<(Item, Value)> {
        let list = self.reader.list_json(kind, namespace).await;
        let all = list.objects.iter().filter_map(|json| Some((self.reader.item(kind, json)?, json.clone())));
        all.filter(|(item, _)| item.object.deleted_at.is_none() && !self.uids.contains(&item.object.uid)).collect()
    }

    async fn lost_nodes(&mut self) {
        let nodes =
            BTreeSet::from_iter(self.going.iter().filter(|item| NODES.contains(item)).map(|item| &*item.object.name));
        if nodes.is_empty() {
            return;
        }
        for (pod, json) in self.staying(PODS, "").await {
            if let Some(node) = nodes.get(text(&json["spec"]["nodeName"])) {
                let fate = match pod.object.marks.is_protected {
                    true => "kube-controller-manager deletes it 40s later, and only Sexton honours its protection",
                    false => "the pod garbage collector deletes it 40s later, unless the node registers again",
                };
                self.add(&pod, BreakageKind::LosesNode, format!("its node {node} goes, so {fate}"));
            }
        }
    }

    async fn lost_dependencies(&mut self) {
        let emptied = BTreeSet::from_iter(
            self.going.iter().filter(|item| NAMESPACES.contains(item)).map(|item| &item.object.name),
        );
        let mut by_namespace: BTreeMap<&str, BTreeSet<(&str, &str)>> = BTreeMap::new();
        for Item { resource, object, .. } in
            self.going.iter().filter(|item| item.resource.group.is_empty() && !emptied.contains(&item.object.namespace))
        {
            let key = (&*resource.kind, &*object.name);
            if ["ConfigMap", "PersistentVolumeClaim", "Secret", "ServiceAccount"].contains(&key.0)
                && !RECREATED.contains(&key)
            {
                by_namespace.entry(&object.namespace).or_default().insert(key);
            }
        }
        for (namespace, lost) in by_namespace {
            // A pod is not named if its workload has been, for the same object.
            let mut reported: Vec<(Value, &(&str, &str))> = Vec::new();
            for (group, kind, pointer) in POD_HOLDERS {
                let Some(plural) = built_in().find(|each| each.kind == kind).map(|each| each.plural) else { continue };
                for (item, json) in self
                    .staying(GroupResource { group, plural }, namespace)
                    .await
                    .iter()
                    .filter(|(_, json)| !has_finished(json))
                {
                    let pod = json.pointer(pointer).unwrap_or(&Value::Null);
                    let labels = &pod["metadata"]["labels"];
                    for need in
                        needs(&pod["spec"]).into_iter().filter_map(|need| lost.iter().find(|each| **each == need))
                    {
                        let is_reported =
                            |(template, other): &(Value, _)| *other == need && selector::has_all(labels, template);
                        if item.object.owners.is_empty() || !reported.iter().any(is_reported) {
                            self.add(
                                item,
                                BreakageKind::LosesDependency,
                                format!("it stays, but uses the {} {}", need.0, need.1),
                            );
                            reported.extend((kind != "Pod").then(|| (labels.clone(), need)));
                        }
                    }
                }
            }
        }
    }

    async fn lost_services(&mut self) {
        let services = self.going.iter().filter(|item| SERVICES.contains(item));
        let services = BTreeSet::from_iter(services.map(|item| (&*item.object.namespace, &*item.object.name)));
        for kind in
            [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, API_SERVICES, CRDS].into_iter().filter(|_| !services.is_empty())
        {
            for (item, json) in self.staying(kind, "").await {
                let webhooks = items(&json["webhooks"]).map(|webhook| {
                    let effect = if webhook["failurePolicy"] == "Ignore" {
                        "checks nothing"
                    } else {
                        "makes every write that it matches fail"
                    };
                    (&webhook["clientConfig"], format!("the webhook {} {effect}", text(&webhook["name"])))
                });
                let api = (&json["spec"], "no namespace can finish its deletion".to_owned());
                let conversion = (
                    &json["spec"]["conversion"]["webhook"]["clientConfig"],
                    "objects of its kind may be unreadable".to_owned(),
                );
                for (config, effect) in webhooks.chain([api, conversion]) {
                    let service = (text(&config["service"]["namespace"]), text(&config["service"]["name"]));
                    if services.contains(&service) {
                        self.add(
                            &item,
                            BreakageKind::LosesService,
                            format!("it stays but loses the Service {}/{}, so {effect}", service.0, service.1),
                        );
                    }
                }
            }
        }
    }

    async fn lost_controllers(&mut self) {
        if !self.going.iter().any(|item| WORKLOADS.iter().any(|kind| kind.contains(item))) {
            return;
        }
        let mut similar: BTreeMap<_, Vec<&Item>> = BTreeMap::new();
        for item in self.going {
            for finalizer in item
                .object
                .finalizers
                .iter()
                .filter(|each| ![FOREGROUND_FINALIZER, ORPHAN_FINALIZER].contains(&each.as_str()))
            {
                similar.entry((finalizer, item.resource.to_string(), &item.object.namespace)).or_default().push(item);
            }
        }
        for ((finalizer, ..), held) in similar {
            let workload = workload_of_finalizer(self.reader, held[0], finalizer).await;
            if let Some(workload) = workload.filter(|workload| self.uids.contains(&workload.object.uid)) {
                let others = if held.len() > 1 {
                    format!(", as may {}", counted(held.len() - 1, "more object"))
                } else {
                    String::new()
                };
                let controller = self.reader.names.of(&workload);
                self.add(
                    held[0],
                    BreakageKind::LosesController,
                    format!("{controller} removes its finalizer {finalizer} and goes too, so it may get stuck{others}"),
                );
            }
        }
    }

    fn already_stuck(&mut self, reach: &[Item], propagation: Propagation) {
        let now = self.reader.source.now();
        let is_held = |item: &&Item| {
            item.object.deleted_at.is_some_and(|at| at <= now)
                && (item.object.in_grace || !item.object.finalizers.is_empty())
        };
        let below = self.going.iter().flat_map(|item| match propagation {
            Propagation::Orphan => self.reader.graph.contents(item),
            _ => self.reader.graph.below(item).collect(),
        });
        let affected = BTreeSet::from_iter(below.map(|item| item.object.uid.clone()));
        for item in reach.iter().filter(is_held) {
            if affected.contains(&item.object.uid) || self.uids.contains(&item.object.uid) {
                let held_by = if item.object.finalizers.is_empty() {
                    String::new()
                } else {
                    format!(", held by {}", item.object.finalizers.join(", "))
                };
                let elapsed = age(self.reader.deleting_for(item).unwrap_or_default());
                self.add(
                    item,
                    BreakageKind::AlreadyStuck,
                    format!("it has been deleting for {elapsed} already{held_by}"),
                );
            }
        }
    }
}

fn has_finished(workload: &Value) -> bool {
    matches!(text(&workload["status"]["phase"]), "Succeeded" | "Failed")
        || ["Complete", "Failed"].iter().any(|r#type| condition(workload, r#type)["status"] == "True")
}

/// The kind and the name of each object that a pod's spec refers to, unless the reference is optional.
fn needs(pod: &Value) -> BTreeSet<(&'static str, &str)> {
    let mut references = vec![("ServiceAccount", pod, "serviceAccountName")];
    references.extend(items(&pod["imagePullSecrets"]).map(|secret| ("Secret", secret, "name")));
    for volume in items(&pod["volumes"]) {
        references.extend([
            ("Secret", &volume["secret"], "secretName"),
            ("PersistentVolumeClaim", &volume["persistentVolumeClaim"], "claimName"),
        ]);
        references.push(("ConfigMap", &volume["configMap"], "name"));
        for source in items(&volume["projected"]["sources"]) {
            references.extend([("Secret", &source["secret"], "name"), ("ConfigMap", &source["configMap"], "name")]);
        }
    }
    for container in items(&pod["containers"]).chain(items(&pod["initContainers"])) {
        for source in items(&container["envFrom"]) {
            references
                .extend([("Secret", &source["secretRef"], "name"), ("ConfigMap", &source["configMapRef"], "name")]);
        }
        for source in items(&container["env"]).map(|variable| &variable["valueFrom"]) {
            references.extend([
                ("Secret", &source["secretKeyRef"], "name"),
                ("ConfigMap", &source["configMapKeyRef"], "name"),
            ]);
        }
    }
    let required = references.into_iter().filter(|(_, reference, _)| reference["optional"] != true);
    required.filter_map(|(kind, reference, field)| Some((kind, reference[field].as_str()?))).collect()
}
