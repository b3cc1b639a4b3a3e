//! Namespaces and CRDs, whose deletion waits for the objects in them.

use sexton_core::explain::Item;

use super::admission::Actor;
use super::apis::{broken_apis, broken_conversions};
use super::cause_graph::Branch;
use super::search::{Role, Search, Wait};
use super::{Cause, CauseKind};
use crate::json::{condition, items, text};
use crate::kinds::{CRD_FINALIZER, NAMESPACE_FINALIZER, NAMESPACES, PODS};
use crate::reader::Lookup;
use crate::report::counted;
use crate::source::Write;

pub(super) const NAMESPACE_CONTROLLER: &str = "namespace controller";

/// What the namespace controller counted when it last looked.
const REMAINING_CONDITIONS: [&str; 2] = ["NamespaceContentRemaining", "NamespaceFinalizersRemaining"];

impl Search<'_> {
    pub(super) async fn crd_cleanup(&mut self, crd: &Item, wait: Wait) -> Branch {
        let kinds = Vec::from_iter(self.reader.graph.defined_by(crd));
        let incomplete = self.reader.load(kinds, "").await;
        let contents = self.reader.graph.contents(crd);
        let message = if incomplete.is_empty() || !contents.is_empty() {
            format!("it waits for {} of its kind", counted(contents.len(), "object"))
        } else {
            "it waits for the objects of its kind, which cannot be listed".to_owned()
        };
        let conversions = broken_conversions(&mut self.reader, self.kubectl, &incomplete).await;
        let mut below: Vec<Branch> = conversions.into_iter().map(Cause::leaf).collect();
        below.extend(self.visit_all(contents, Role::Content(wait)));
        if below.is_empty() {
            below.push(self.ask(crd, [Write::RemoveFinalizer(CRD_FINALIZER.into())], None));
        }
        self.cause_about(crd, CauseKind::Content, message).because_of(below)
    }

    /// What the finalizers in a namespace's spec wait for.
    pub(super) async fn terminating_namespace(&mut self, namespace: &Item, wait: Wait) -> Vec<Branch> {
        let json = self.reader.json_of(namespace).await;
        let finalizers: Vec<&str> = items(&json["spec"]["finalizers"]).map(text).collect();
        let mut branches = Vec::from_iter(self.held_namespace(namespace, &json).await.map(Cause::leaf));
        if !branches.is_empty() {
            return branches;
        }
        if json.is_null() || finalizers.contains(&NAMESPACE_FINALIZER) {
            branches = self.namespace_contents(namespace, wait).await;
            let mut wait = Wait { is_explained: wait.is_explained || !branches.is_empty(), ..wait };
            if branches.is_empty() || self.reader.is_partial() {
                for remaining in REMAINING_CONDITIONS.map(|r#type| condition(&json, r#type)) {
                    if remaining["status"] == "True" {
                        let message = format!("its controller last said: {}", text(&remaining["message"]));
                        branches.push(Cause::new(CauseKind::Condition, message).leaf());
                        wait.is_explained = true;
                    }
                }
            }
            let finalize = Write::Finalize(NAMESPACE_FINALIZER.into());
            let has_contents = branches.iter().any(|branch| branch.objects().next().is_some());
            branches.push(self.ask(
                namespace,
                [finalize],
                (!has_contents).then_some(Actor(NAMESPACE_CONTROLLER, wait)),
            ));
        }
        for foreign in finalizers.into_iter().filter(|each| *each != NAMESPACE_FINALIZER) {
            branches
                .push(self.foreign_finalizer(namespace, Write::Finalize(foreign.into()), &foreign.into(), wait).await);
        }
        branches
    }

    async fn namespace_contents(&mut self, namespace: &Item, wait: Wait) -> Vec<Branch> {
        let incomplete = self.reader.load_all(&namespace.object.name).await;
        let apis = broken_apis(&mut self.reader, self.kubectl, &incomplete).await;
        let mut contents = self.reader.graph.contents(namespace);
        // The namespace controller deletes nothing else until the pods have gone, so the rest is no cause yet.
        let has_pods = contents.iter().any(|each| PODS.contains(each));
        let deferred = contents
            .extract_if(.., |each| has_pods && !PODS.contains(each) && each.object.deleted_at.is_none())
            .count();

        let mut branches: Vec<Branch> = apis.into_iter().map(Cause::leaf).collect();
        branches.extend(self.visit_all(contents, Role::Content(wait)));
        if deferred > 0 {
            let message = format!("{} will be deleted after the pods", counted(deferred, "more object"));
            branches.push(Cause::new(CauseKind::PodsFirst, message).leaf());
        }
        branches
    }

    /// What is left of a namespace that was forced out before it was empty. `None` if nothing is.
    pub(super) async fn leftovers(&mut self, name: &str) -> Option<Branch> {
        self.reader.load_all(name).await;
        let mut contents: Vec<Item> = self.reader.graph.items().filter(|item| item.object.namespace == name).collect();
        contents.sort_by_cached_key(Item::order);
        let message = format!("the namespace {name} has gone, but has left {}", counted(contents.len(), "object"));
        let delete = ["delete", &format!("namespaces/{name}"), "--wait=false", "--ignore-not-found"];
        let cause = Cause::new(CauseKind::NamespaceGone, message)
            .about(self.reader.names.object("v1", "Namespace", "", name, ""))
            .last_resort("this deletes all that was left in it", self.kubectl.command("", &delete), &contents);
        (!contents.is_empty()).then(|| cause.because_of(self.visit_all(contents, Role::Leftover)))
    }

    /// If the object's namespace has gone, the API server refuses to update it.
    pub(super) async fn missing_namespace(&mut self, item: &Item) -> Option<Cause> {
        let name = &item.object.namespace;
        let is_gone =
            !name.is_empty() && matches!(self.reader.optional_json(NAMESPACES, "", name).await, Lookup::Absent);
        is_gone.then(|| self.namespace_gone(name))
    }

    pub(super) fn namespace_gone(&self, name: &str) -> Cause {
        let message = format!("its namespace {name} has gone without it, so the API server refuses to update it");
        Cause::new(CauseKind::NamespaceGone, message)
            .about(self.reader.names.object("v1", "Namespace", "", name, ""))
            .root(format!("the namespace {name} has gone"))
            .fix("Create the namespace again", self.kubectl.create_namespace(name))
    }
}
