//! Namespaces and CRDs, whose deletion waits for the objects in them.

use std::time::Duration;

use serde_json::Value;
use sexton_core::explain::Item;

use super::apis::{broken_apis, broken_conversions};
use super::cause::counted;
use super::json::{items, text};
use super::search::{Branch, Role, Search, sample};
use super::{Cause, CauseKind};
use crate::kinds::PODS;

/// The namespace controller's entry in `spec.finalizers`.
const NAMESPACE_FINALIZER: &str = "kubernetes";

impl Search<'_> {
    pub(super) async fn crd_cleanup(&mut self, crd: &Item, elapsed: Duration) -> Branch {
        let kinds = Vec::from_iter(self.reader.graph.defined_by(crd));
        let incomplete = self.reader.load(kinds, "").await;
        let contents = self.reader.graph.contents(crd);
        let message = if incomplete.is_empty() {
            format!("it waits for {} of its kind", counted(contents.len(), "object"))
        } else {
            "it waits for the objects of its kind, which cannot be listed".to_owned()
        };
        let conversions = broken_conversions(&mut self.reader, self.kubectl, &incomplete).await;
        let below = conversions.into_iter().map(Cause::leaf).chain(sample(contents, Role::Content(elapsed)));
        Cause::new(CauseKind::Content, message).about(crd).because_of(below.collect())
    }

    /// What the finalizers in a namespace's spec wait for.
    pub(super) async fn terminating_namespace(&mut self, namespace: &Item, elapsed: Duration) -> Vec<Branch> {
        let json = self.reader.json_of(namespace).await;
        let finalizers: Vec<&str> = items(&json["spec"]["finalizers"]).map(text).collect();
        let mut branches = Vec::new();
        if json.is_null() || finalizers.contains(&NAMESPACE_FINALIZER) {
            branches = self.namespace_contents(namespace, elapsed).await;
            if branches.is_empty() {
                for condition in items(&json["status"]["conditions"]).filter(|each| each["status"] == "True") {
                    let message = format!("its controller last said: {}", text(&condition["message"]));
                    branches.push(Cause::new(CauseKind::Condition, message).leaf());
                }
                branches.push(self.idle_controller("namespace controller", elapsed).leaf());
            }
        }
        for foreign in finalizers.into_iter().filter(|each| *each != NAMESPACE_FINALIZER) {
            let message = format!("the finalizer {foreign} is still in its spec");
            let command = self.finalize_command(namespace, json.clone(), foreign);
            branches.push(self.finalizer_cause(namespace, message, None, command).leaf());
        }
        branches
    }

    async fn namespace_contents(&mut self, namespace: &Item, elapsed: Duration) -> Vec<Branch> {
        let incomplete = self.reader.load_all(&namespace.object.name).await;
        let apis = broken_apis(&mut self.reader, self.kubectl, &incomplete).await;
        let mut contents = self.reader.graph.contents(namespace);
        // The namespace controller deletes nothing else until the pods have gone, so the rest is no cause yet.
        let has_pods = contents.iter().any(|each| PODS.contains(each));
        let deferred = contents
            .extract_if(.., |each| has_pods && !PODS.contains(each) && each.object.deleted_at.is_none())
            .count();

        let mut branches: Vec<Branch> = apis.into_iter().map(Cause::leaf).collect();
        branches.extend(sample(contents, Role::Content(elapsed)));
        if deferred > 0 {
            let message = format!("{} will be deleted after the pods", counted(deferred, "more object"));
            branches.push(Cause::new(CauseKind::PodsFirst, message).leaf());
        }
        branches
    }

    /// A command that removes one finalizer from the spec, which only the `finalize` subresource can change.
    fn finalize_command(&self, namespace: &Item, mut json: Value, finalizer: &str) -> String {
        json["spec"]["finalizers"] =
            items(&json["spec"]["finalizers"]).map(text).filter(|each| *each != finalizer).collect();
        json["metadata"].as_object_mut().and_then(|metadata| metadata.remove("managedFields"));
        let path = format!("/api/v1/namespaces/{}/finalize", namespace.object.name);
        self.kubectl.piped(&json.to_string(), &["replace", "--raw", &path, "-f", "-"])
    }
}
