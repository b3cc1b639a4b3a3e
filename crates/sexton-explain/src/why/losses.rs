//! Adds to each last resort what it destroys, by planning the deletions that it lets happen.

use std::collections::{BTreeMap, BTreeSet};

use sexton_core::Uid;
use sexton_core::explain::Item;

use super::cause::Action;
use super::cause_graph::CauseGraph;
use crate::kinds::{PVCS, PVS};
use crate::plan::{Storage, storage_of};
use crate::reader::Reader;
use crate::report::{counted, listed};

/// All that one command acts on. Many objects can have the same fix.
#[derive(Default)]
struct Reach {
    released: BTreeMap<Uid, Item>,
    /// The nodes that offer it.
    holders: Vec<usize>,
}

struct Planner<'a, 'b> {
    reader: &'a mut Reader<'b>,
    /// What goes with each object, itself included.
    losses: BTreeMap<Uid, Vec<Item>>,
    storage: BTreeMap<String, Storage>,
}

pub(super) async fn describe(reader: &mut Reader<'_>, graph: &mut CauseGraph) {
    let mut commands: BTreeMap<String, Reach> = BTreeMap::new();
    let nodes = graph.nodes.iter().enumerate().map(|(position, node)| (Some(position), &node.branch));
    for (holder, branch) in nodes.chain(graph.tops.iter().map(|top| (None, top))) {
        for fix in branch.causes().flat_map(|cause| &cause.fixes) {
            if let Action::Release(items) = &fix.action {
                let reach = commands.entry(fix.command.clone()).or_default();
                reach.released.extend(items.iter().map(|item| (item.object.uid.clone(), item.clone())));
                reach.holders.extend(holder);
            }
        }
    }
    let waiting = graph.with_waiting(commands.values().flat_map(|reach| reach.holders.iter().copied()));
    let deleting = |node: &usize| Some(&graph.nodes[*node].item).filter(|item| item.object.deleted_at.is_some());
    let released = commands.values().flat_map(|reach| reach.released.values());
    let mut planner = Planner { reader, losses: BTreeMap::new(), storage: BTreeMap::new() };
    planner.plan(released.chain(waiting.iter().filter_map(deleting)).collect()).await;

    let has_data = |node: &usize| planner.data_of(deleting(node)).next().is_some();
    let with_data: BTreeSet<usize> = waiting.iter().copied().filter(has_data).collect();
    let describe = |reach: &Reach| {
        let waiting = if with_data.is_empty() {
            BTreeSet::new()
        } else {
            &graph.with_waiting(reach.holders.clone()) & &with_data
        };
        planner.sentences(&reach.released, waiting.iter().filter_map(deleting).collect())
    };
    let sentences: BTreeMap<&String, String> =
        commands.iter().map(|(command, reach)| (command, describe(reach))).collect();
    for branch in graph.nodes.iter_mut().map(|node| &mut node.branch).chain(&mut graph.tops) {
        branch.for_each_cause(&mut |cause| {
            cause.fixes.iter_mut().for_each(|fix| fix.effect.extend(sentences.get(&fix.command).map(String::as_str)));
        });
    }
}

impl Planner<'_, '_> {
    async fn plan(&mut self, targets: Vec<&Item>) {
        // Cluster-scoped objects come first, since reading for them covers every namespace.
        for namespace in BTreeSet::from_iter(targets.iter().map(|item| &item.object.namespace)) {
            self.reader.load_all(namespace).await;
        }
        let reached: Vec<Item> =
            targets.iter().flat_map(|target| self.reader.graph.reach(target).split_off(1)).collect();
        self.reader.resolve_owners_above(&reached, 0).await;
        let mut stores = BTreeMap::new();
        for target in targets {
            let losses =
                self.losses.entry(target.object.uid.clone()).or_insert_with(|| self.reader.graph.losses(target));
            // A volume that is forced out leaves its disk behind.
            let with_data = losses
                .iter()
                .filter(|item| PVCS.contains(item) || (PVS.contains(item) && item.object.deleted_at.is_none()));
            stores.extend(with_data.map(|item| (item.object.uid.clone(), item.clone())));
        }
        let storage = storage_of(self.reader, &Vec::from_iter(stores.into_values())).await;
        self.storage = storage.into_iter().map(|each| (each.object.uid.clone(), each)).collect();
    }

    fn losses_of<'c>(&'c self, items: impl IntoIterator<Item = &'c Item>) -> impl Iterator<Item = &'c Item> {
        items.into_iter().filter_map(|item| self.losses.get(&item.object.uid)).flatten()
    }

    /// The claims and volumes whose data would or may go with these objects.
    fn data_of<'c>(&'c self, items: impl IntoIterator<Item = &'c Item>) -> impl Iterator<Item = &'c Storage> {
        let stores = self.losses_of(items).filter(|item| PVCS.contains(item) || PVS.contains(item));
        stores
            .filter_map(|item| self.storage.get(&item.object.uid.to_string()))
            .filter(|each| each.data_goes != Some(false))
    }

    fn sentences(&self, released: &BTreeMap<Uid, Item>, waiting: Vec<&Item>) -> String {
        let (mut text, mut seen, mut kinds) =
            (String::new(), BTreeSet::from_iter(released.keys()), BTreeMap::<String, usize>::new());
        for item in self.losses_of(released.values()).filter(|item| seen.insert(&item.object.uid)) {
            *kinds.entry(self.reader.names.of(item).kind_name()).or_default() += 1;
        }
        if !kinds.is_empty() {
            let by_kind = listed(kinds.iter().map(|(kind, count)| format!("{count} {kind}")));
            text += &format!(". It also deletes {} ({by_kind})", counted(kinds.values().sum(), "dependent"));
        }
        let is_protected = |item: &&Item| item.object.marks.is_protected && !released.contains_key(&item.object.uid);
        let protected = self.losses_of(released.values()).filter(is_protected);
        let protected = listed(BTreeSet::from_iter(protected.map(|item| self.reader.names.of(item).to_string())));
        text.extend((!protected.is_empty()).then(|| format!(". It reaches the protected {protected}")));
        let mut seen = BTreeSet::new();
        let own: Vec<&Storage> = self.data_of(released.values()).filter(|each| seen.insert(&each.object.uid)).collect();
        let further: Vec<&Storage> = self.data_of(waiting).filter(|each| seen.insert(&each.object.uid)).collect();
        for (subject, storage) in [("It", own), ("The deletion that waits for it then goes on, and", further)] {
            for (verb, data_goes) in [("destroys", Some(true)), ("may destroy", None)] {
                let names =
                    storage.iter().filter(|each| each.data_goes == data_goes).map(|each| each.object.to_string());
                let names = listed(names);
                text.extend((!names.is_empty()).then(|| format!(". {subject} {verb} the data of {names}")));
            }
        }
        if self.reader.is_partial() && !released.is_empty() {
            text += ". More may go with it, since not everything could be read";
        }
        text
    }
}
