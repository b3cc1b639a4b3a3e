//! What holds an object that is being deleted, and what keeps one that is not.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use sexton_core::explain::{Item, Owner};

use super::Search;
use super::apis::broken_apis;
use super::cause::{Cause, Lead, Role, items, text};
use crate::explain::format::age;
use crate::explain::report::{Identity, overdue};

/// Of objects that are alike, this many are followed. Each takes a request or two.
const EXAMPLES: usize = 5;

/// kube-controller-manager waits 5 s before it empties a namespace, and up to 30 s to find a new kind.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(40);

impl Search<'_> {
    pub(super) async fn holders(&mut self, item: &Item, time: Duration) -> Vec<Lead> {
        let mut leads = Vec::new();
        if item.is("", "pods") && item.object.in_grace {
            leads.push(self.pod_in_grace(item).await.into());
        }
        if item.is("", "namespaces") {
            leads.extend(self.namespace(item, time).await);
        }
        for finalizer in &item.object.finalizers {
            leads.push(match finalizer.as_str() {
                "foregroundDeletion" => self.foreground(item, time).await,
                "orphan" => self.orphaning(item, time).await,
                "customresourcecleanup.apiextensions.k8s.io" if item.is_definition() => {
                    self.definition(item, time).await
                }
                "kubernetes.io/pvc-protection" if item.is("", "persistentvolumeclaims") => self.claim(item, time).await,
                "kubernetes.io/pv-protection" if item.is("", "persistentvolumes") => self.volume(item, time).await,
                foreign => self.foreign(item, foreign).await,
            });
        }
        if leads.is_empty() {
            let again = self.kubectl.on("delete", item, &["--wait=false"]);
            leads
                .push(Cause::new("NothingHolds", "nothing holds it").fix("If it stays, delete it again", again).into());
        }
        leads
    }

    async fn foreign(&mut self, item: &Item, finalizer: &str) -> Lead {
        let whole = self.reader.whole_item(item).await;
        let field = format!("v:{}", json!(finalizer));
        let added = |entry: &&Value| !entry["fieldsV1"]["f:metadata"]["f:finalizers"][&field].is_null();
        let manager = items(&whole["metadata"]["managedFields"]).find(added).map(|entry| text(&entry["manager"]));
        let (by, controller) =
            manager.map_or((String::new(), "its controller"), |manager| (format!(", added by {manager},"), manager));
        let cause = Cause::new("Finalizer", format!("the finalizer {finalizer}{by} is still on it"))
            .about(item)
            .fix(
                format!("Find out why {controller} has not finished, and get it to"),
                self.kubectl.on("describe", item, &[]),
            )
            .last_resort(
                "this abandons the clean-up that it stands for, so what that would remove leaks",
                self.removal(item, finalizer),
            );
        Lead::Cause(cause, self.refusal_of_update(item, finalizer).await.into_iter().map(Lead::from).collect())
    }

    /// A patch that takes off this one finalizer, and fails if the list has changed.
    pub(super) fn removal(&self, item: &Item, finalizer: &str) -> String {
        let position = item.object.finalizers.iter().position(|each| each == finalizer).unwrap_or_default();
        let path = format!("/metadata/finalizers/{position}");
        let patch = json!([{ "op": "test", "path": path, "value": finalizer }, { "op": "remove", "path": path }]);
        self.kubectl.on("patch", item, &["--type=json", "-p", &patch.to_string()])
    }

    /// Nothing that can be seen is in the way, so the controller has not got to it or does not run.
    pub(super) fn idle(&self, controller: &str, time: Duration) -> Cause {
        if !self.reader.unreadable().is_empty() {
            return Cause::new(
                "Unreadable",
                "nothing that could be read is in the way, but the cause may be among what could not",
            );
        }
        let leases = self.kubectl.command("kube-system", &["get", "leases"]);
        let message = if time < CONTROLLER_PATIENCE {
            format!("nothing is in the way: the {controller} has not got to it yet, or none is at work")
        } else {
            format!("nothing has been in the way for {}: no {controller} is at work", age(time))
        };
        Cause::new("NoController", message)
            .fix(format!("Check that kube-controller-manager or Sexton leads, and runs the {controller}"), leases)
    }

    /// Why a finalizer whose work is done is still there.
    pub(super) async fn unreleased(
        &mut self,
        item: &Item,
        finalizer: &str,
        controller: &str,
        time: Duration,
    ) -> Vec<Lead> {
        vec![self.refusal_of_update(item, finalizer).await.unwrap_or_else(|| self.idle(controller, time)).into()]
    }

    async fn foreground(&mut self, item: &Item, time: Duration) -> Lead {
        self.reader.load_all(&item.object.namespace).await;
        let blocking: Vec<Item> = self
            .reader
            .graph
            .dependents(item)
            .into_iter()
            .filter(|(_, blocks)| *blocks)
            .map(|(each, _)| each)
            .collect();
        let message = format!("its foreground deletion waits for {}", counted(blocking.len(), "blocking dependent"));
        let below = match blocking.is_empty() {
            true => self.unreleased(item, "foregroundDeletion", "garbage collector", time).await,
            false => examples(blocking, Role::Dependent(time)),
        };
        let mut cause = Cause::new("Dependents", message).about(item);
        if self.waits_for_itself(item) {
            cause = Cause::new("Cycle", format!("{}, and through them for itself", cause.message))
                .about(item)
                .fix("Let it go first; its dependents follow", self.removal(item, "foregroundDeletion"));
        }
        Lead::Cause(cause, below)
    }

    /// Searches upwards, and only so far, since it is asked for every link of a chain.
    fn waits_for_itself(&self, item: &Item) -> bool {
        const FARTHEST: usize = 100;
        let graph = &self.reader.graph;
        let (mut above, mut next) = (vec![item.clone()], 0);
        while let Some(each) = above.get(next).filter(|_| next < FARTHEST).cloned() {
            for reference in each.object.owners.iter().filter(|reference| reference.block_owner_deletion == Some(true))
            {
                let Owner::Found(owner) = graph.owner(&each.object, reference) else { continue };
                if owner.object.uid == item.object.uid {
                    return true;
                }
                let waits = owner.object.deleted_at.is_some()
                    && owner.object.finalizers.iter().any(|each| each == "foregroundDeletion");
                if waits && !above.iter().any(|seen| seen.object.uid == owner.object.uid) {
                    above.push(owner);
                }
            }
            next += 1;
        }
        false
    }

    async fn orphaning(&mut self, item: &Item, time: Duration) -> Lead {
        let failed = self.reader.load_all(&item.object.namespace).await;
        let dependents = self.reader.graph.dependents(item);
        let mut below: Vec<Lead> =
            broken_apis(self.reader, self.kubectl, &failed).await.into_iter().map(Lead::from).collect();
        for (dependent, _) in dependents.iter().take(EXAMPLES) {
            below.extend(
                self.refusal(dependent, Some(json!({ "metadata": { "ownerReferences": null } }))).await.map(Lead::from),
            );
        }
        if below.is_empty() {
            below = self.unreleased(item, "orphan", "garbage collector", time).await;
        }
        let message = format!("it waits until no dependent names it; {} still do", dependents.len());
        Lead::Cause(Cause::new("Orphaning", message).about(item), below)
    }

    async fn definition(&mut self, item: &Item, time: Duration) -> Lead {
        let failed = self.reader.load(self.reader.graph.defined_by(item).into_iter().collect(), "").await;
        let contents = self.reader.graph.contents(item);
        let mut below = Vec::new();
        for (resource, failure) in &failed {
            below.extend(
                super::apis::broken_conversion(self.reader, self.kubectl, resource, failure).await.map(Lead::from),
            );
        }
        let message = match failed.is_empty() {
            true => format!("it waits for {} of its kind", counted(contents.len(), "object")),
            false => "it waits for the objects of its kind, which cannot be listed".to_owned(),
        };
        below.extend(examples(contents, Role::Content(time)));
        Lead::Cause(Cause::new("Content", message).about(item), below)
    }

    async fn namespace(&mut self, item: &Item, time: Duration) -> Vec<Lead> {
        let mut whole = self.reader.whole_item(item).await;
        let finalizers: Vec<String> = items(&whole["spec"]["finalizers"]).map(|each| text(each).to_owned()).collect();
        let mut leads: Vec<Lead> = Vec::new();
        if whole.is_null() || finalizers.iter().any(|each| each == "kubernetes") {
            let failed = self.reader.load_all(&item.object.name).await;
            leads.extend(broken_apis(self.reader, self.kubectl, &failed).await.into_iter().map(Lead::from));
            let mut contents = self.reader.graph.contents(item);
            // The rest is not deleted before the pods have gone, so it is no cause yet.
            let pods_remain = contents.iter().any(|each| each.is("", "pods"));
            let later = contents
                .extract_if(.., |each| pods_remain && !each.is("", "pods") && each.object.deleted_at.is_none())
                .count();
            leads.extend(examples(contents, Role::Content(time)));
            leads.extend((later > 0).then(|| {
                Cause::new("PodsFirst", format!("{} will be deleted after the pods", counted(later, "more object")))
                    .into()
            }));
            if leads.is_empty() {
                let conditions =
                    items(&whole["status"]["conditions"]).filter(|condition| condition["status"] == "True");
                leads.extend(conditions.map(|each| {
                    Cause::new("Condition", format!("its controller last said: {}", text(&each["message"]))).into()
                }));
                leads.push(self.idle("namespace controller", time).into());
            }
        }
        for foreign in finalizers.iter().filter(|each| *each != "kubernetes") {
            whole["spec"]["finalizers"] = finalizers.iter().filter(|each| *each != foreign).cloned().collect();
            let finalize = format!("/api/v1/namespaces/{}/finalize", item.object.name);
            let command = self
                .kubectl
                .piped(&without_managed_fields(&whole).to_string(), &["replace", "--raw", &finalize, "-f", "-"]);
            let cause = Cause::new("Finalizer", format!("the finalizer {foreign} is still in its spec"))
                .about(item)
                .fix(
                    "Find out why its controller has not finished, and get it to",
                    self.kubectl.on("describe", item, &[]),
                )
                .last_resort("this abandons the clean-up that it stands for, so what that would remove leaks", command);
            leads.push(cause.into());
        }
        leads
    }

    pub(super) async fn keepers(&mut self, item: &Item, role: Role) -> Vec<Lead> {
        let (mut leads, mut kept) = (Vec::new(), false);
        if !matches!(role, Role::Content(_)) {
            self.reader.resolve_owners([item.object.clone()]).await;
            for reference in &item.object.owners {
                let named = Identity::from(reference);
                let edit = self.kubectl.on("edit", item, &[]);
                let undecided = |why: &str| {
                    Cause::new("UndecidedOwner", format!("its owner {named} {why}, so the collector leaves it alone"))
                        .about(item)
                };
                let (cause, keeps) = match self.reader.graph.owner(&item.object, reference) {
                    Owner::Found(owner) => {
                        let foreground = owner.object.finalizers.iter().any(|each| each == "foregroundDeletion");
                        let (state, keeps) = match overdue(&owner) {
                            Some(_) if foreground => ("owns it, and is being deleted in the foreground", false),
                            Some(_) => ("owns it, and keeps it until its own deletion ends", true),
                            None => ("owns it, and keeps it alive", true),
                        };
                        (Cause::new("Owner", state).about(&owner), keeps)
                    }
                    Owner::Absent(_) => (Cause::new("Owner", "owned it, and is gone").about(named), false),
                    Owner::Unserved => (
                        undecided("is of a kind that is not served")
                            .fix("Restore that API, or take the reference off", edit),
                        true,
                    ),
                    Owner::OutOfScope => {
                        (undecided("is namespaced while it is not").fix("Take the reference off", edit), true)
                    }
                    _ => (Cause::new("Unreadable", format!("its owner {named} could not be read")), true),
                };
                // A foreground deletion does not wait for a dependent with a live owner: it takes its reference off.
                kept |= keeps && (matches!(role, Role::Target) || cause.cause != "Owner");
                leads.extend((matches!(role, Role::Target) || cause.cause != "Owner").then(|| Lead::from(cause)));
            }
        }
        if let (Role::Target, Some(namespace)) = (role, self.terminating_namespace(item).await) {
            leads.push(Lead::Object(namespace, role));
        } else if matches!(role, Role::Target) && item.object.owners.is_empty() {
            leads.push(Cause::new("NoOwner", "it has no owner, so it stays until it is deleted").into());
        } else if !kept {
            let (controller, time) = match role {
                Role::Content(time) => ("controller that should delete it", time),
                Role::Dependent(time) => ("garbage collector", time),
                Role::Target => ("garbage collector", Duration::ZERO),
            };
            leads.push(self.refusal(item, None).await.unwrap_or_else(|| self.idle(controller, time)).into());
        }
        leads
    }

    async fn terminating_namespace(&mut self, item: &Item) -> Option<Item> {
        let namespaces = self.reader.graph.resource("", "namespaces").filter(|_| !item.object.namespace.is_empty())?;
        match self.reader.api.get(&namespaces, "", &item.object.namespace).await {
            sexton_core::Reply::Object(namespace) if namespace.deleted_at.is_some() => {
                Some(Item::new(namespaces, namespace))
            }
            _ => None,
        }
    }
}

fn without_managed_fields(object: &Value) -> Value {
    let mut object = object.clone();
    object["metadata"].as_object_mut().and_then(|metadata| metadata.remove("managedFields"));
    object
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A few of each group of objects that are of one kind and in one state, and a count of the rest.
pub(super) fn examples(all: Vec<Item>, role: Role) -> Vec<Lead> {
    let mut groups: BTreeMap<_, Vec<Item>> = BTreeMap::new();
    for item in all {
        groups
            .entry((item.object.deleted_at.is_none(), item.resource.kind.clone(), item.object.finalizers.clone()))
            .or_default()
            .push(item);
    }
    let mut leads = Vec::new();
    for ((_, kind, _), group) in groups {
        let rest = group.len().saturating_sub(EXAMPLES);
        leads.extend(group.into_iter().take(EXAMPLES).map(|item| Lead::Object(item, role)));
        leads.extend(
            (rest > 0).then(|| {
                Cause::new("More", format!("… and {rest} more of kind {kind}, with the same finalizers")).into()
            }),
        );
    }
    leads
}
