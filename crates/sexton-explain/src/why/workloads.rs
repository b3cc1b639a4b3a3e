//! The Deployments, StatefulSets and DaemonSets that run controllers and webhooks.

use std::sync::Arc;

use serde_json::Value;
use sexton_core::explain::Item;

use super::Cause;
use crate::json::{items, text};
use crate::kinds::{GroupResource, WORKLOADS};
use crate::kubectl::Kubectl;
use crate::reader::Reader;
use crate::report::counted;
use crate::source::List;

/// The lists of all three kinds in a namespace, or in the cluster.
pub(super) struct Workloads(Vec<(GroupResource, Arc<List<Value>>)>);

#[derive(Clone, Copy)]
pub(super) struct Workload<'a> {
    kind: GroupResource,
    pub(super) json: &'a Value,
}

impl Workloads {
    pub(super) async fn read(reader: &mut Reader<'_>, namespace: &str) -> Self {
        let mut lists = Vec::new();
        for kind in WORKLOADS {
            lists.push((kind, reader.list_json(kind, namespace).await));
        }
        Self(lists)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.0.iter().all(|(_, list)| list.is_complete())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Workload<'_>> {
        self.0.iter().flat_map(|(kind, list)| list.objects.iter().map(|json| Workload { kind: *kind, json }))
    }
}

impl<'a> Workload<'a> {
    #[cfg(test)]
    pub(super) fn deployment(json: &'a Value) -> Self {
        Self { kind: WORKLOADS[0], json }
    }

    pub(super) fn item(self, reader: &Reader<'_>) -> Option<Item> {
        reader.item(self.kind, self.json)
    }

    pub(super) fn is_daemon_set(self) -> bool {
        self.kind.plural == "daemonsets"
    }

    pub(super) fn pod_labels(self) -> &'a Value {
        &self.json["spec"]["template"]["metadata"]["labels"]
    }

    /// Without their tags and digests.
    pub(super) fn images(self) -> impl Iterator<Item = &'a str> {
        items(&self.json["spec"]["template"]["spec"]["containers"]).map(|container| {
            let image = text(&container["image"]).split('@').next().unwrap_or_default();
            image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(repository, _)| repository)
        })
    }

    pub(super) fn ready(self) -> u64 {
        self.json["status"][if self.is_daemon_set() { "numberReady" } else { "readyReplicas" }].as_u64().unwrap_or(0)
    }

    fn is_scaled_to_zero(self) -> bool {
        self.json["spec"]["replicas"] == 0
    }

    /// Follows its name in a message.
    pub(super) fn state(self) -> String {
        match self.ready() {
            _ if self.is_scaled_to_zero() => "is scaled to zero".into(),
            0 => "has no ready pod".into(),
            ready => format!("has {}", counted(ready as usize, "ready pod")),
        }
    }

    /// Adds the command that starts it, or that shows its pods.
    pub(super) fn add_fix(self, cause: Cause, item: &Item, kubectl: &Kubectl) -> Cause {
        if self.is_scaled_to_zero() {
            return cause
                .fix("Unless it was stopped on purpose, start it", kubectl.on("scale", item, &["--replicas=1"]));
        }
        let labels = self.json["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let selector = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value)))).join(",");
        let pods = kubectl.command(&item.object.namespace, &["get", "pods", &format!("--selector={selector}")]);
        cause.inspect(
            if self.ready() == 0 {
                "Find out why its pods are not ready"
            } else {
                "Find its pods, and read their logs"
            },
            pods,
        )
    }
}
