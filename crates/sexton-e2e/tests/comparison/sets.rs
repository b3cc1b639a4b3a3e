//! The plan of several deletes at once, and the guard's verdicts on them in turn, held against what KCM deletes.

use std::collections::BTreeSet;
use std::sync::Arc;

use sexton_core::explain::{Fate, Graph, Item};
use sexton_core::{Name, Object, Policy, Propagation, Rule};
use sexton_e2e::wait_for;

use crate::case::{Case, Step};
use crate::generator::{Mode, generate};
use crate::side::Side;

/// The label of these cases' objects.
const BATCH: u64 = 0;

/// The graph of a seed, with a set to delete.
struct SetCase {
    case: Case,
    targets: Vec<usize>,
    policy: Propagation,
    protected: BTreeSet<Name>,
}

impl SetCase {
    fn generate(seed: u64) -> Self {
        let (mut case, mut random) = (generate(seed, Mode::WithControllers), fastrand::Rng::with_seed(seed));
        // With them, the outcome would depend on the order of work, or not come at all.
        case.nodes.iter_mut().for_each(|node| node.finalizers.clear());
        let mut others: Vec<usize> = (0..case.nodes.len()).collect();
        random.shuffle(&mut others);
        // The owners of a shared dependent are what a plan of one object gets wrong.
        let shared = others.iter().map(|node| &case.nodes[*node].owners).find(|owners| owners.len() > 1);
        let targets = BTreeSet::from_iter(shared.into_iter().flatten().map(|each| each.owner).chain([others[0]]));
        let protected = others.iter().rev().take(2).map(|node| case.name(*node).into()).collect();
        let policy = if random.bool() { Propagation::Background } else { Propagation::Foreground };
        // A dependent is deleted before its owner, or it might have gone already.
        Self { case, targets: targets.into_iter().rev().collect(), policy, protected }
    }

    fn items(&self, graph: &Graph) -> Vec<Item> {
        let find = |node: &usize| graph.items().find(|item| item.object.name == self.case.name(*node)).unwrap();
        self.targets.iter().map(find).collect()
    }

    /// What the guard expects to go, and whether it objects, if its watches show none of the deletions.
    fn guard(&self, mut graph: Graph) -> (BTreeSet<Name>, bool) {
        for item in Vec::from_iter(graph.items().filter(|item| self.protected.contains(&item.object.name))) {
            let mut object = Object::clone(&item.object);
            object.marks.is_protected = true;
            graph.insert(&item.resource, Arc::new(object));
        }
        let (mut allowed, mut names, mut objects) = (BTreeSet::new(), BTreeSet::new(), false);
        for target in self.items(&graph) {
            let prediction = graph.predict(&target, Some(self.policy), &|uid| allowed.contains(uid)).prediction;
            objects |= !Policy::new([Rule::Protected], None).violations(&prediction).is_empty();
            allowed.extend(prediction.doomed.iter().map(|each| each.object.uid.clone()));
            names.extend(prediction.doomed.iter().map(|each| each.object.name.clone()));
        }
        (names, objects)
    }
}

fn names(graph: &Graph) -> BTreeSet<Name> {
    graph.items().map(|item| item.object.name.clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn plans_of_sets_and_the_guards_verdicts_match_what_upstream_deletes() {
    let side = Side::start("kube-controller-manager").await;
    let _upstream = side.cluster.run_controller_manager("garbagecollector,namespace");
    let (sets, mut uids) = (Vec::from_iter(crate::seeds().map(SetCase::generate)), Vec::new());
    for set in &sets {
        uids.push(side.build(&set.case, BATCH).await);
    }
    side.catch_up().await;
    let before = side.read(BATCH).await;
    let (mut expected, mut beyond_single_plans) = (Vec::new(), 0);
    for (set, uids) in sets.iter().zip(&uids) {
        let graph = before.graph(&set.case);
        let deleted = |targets: &[Item]| {
            let outcomes =
                graph.plan_all(targets, set.policy).into_iter().filter(|each| matches!(each.fate, Fate::Deleted(_)));
            BTreeSet::from_iter(outcomes.map(|each| each.item.object.name.clone()))
        };
        let (targets, planned) = (set.items(&graph), deleted(&set.items(&graph)));
        beyond_single_plans += usize::from(planned != targets.chunks(1).flat_map(deleted).collect());
        expected.push(&names(&graph) - &planned);
        for node in &set.targets {
            side.take(&set.case, uids, &before, &Step::Delete(*node, Some(set.policy))).await.unwrap();
        }
    }
    let left = async || {
        let now = side.read(BATCH).await;
        Vec::from_iter(sets.iter().map(|set| names(&now.graph(&set.case))))
    };
    wait_for(expected.clone(), left).await;
    side.catch_up().await;
    let (left, mut objections) = (left().await, 0);
    assert_eq!(left, expected);
    for (set, left) in sets.iter().zip(left) {
        let gone = &names(&before.graph(&set.case)) - &left;
        let has_lost_protected = !gone.is_disjoint(&set.protected);
        assert_eq!(set.guard(before.graph(&set.case)), (gone, has_lost_protected), "seed {}", set.case.seed);
        objections += usize::from(has_lost_protected);
    }
    let report = format!(
        "{} sets, {beyond_single_plans} take more than their single plans, {objections} objections",
        sets.len()
    );
    assert!(
        sets.len() < 10 || (beyond_single_plans > 0 && (1..sets.len()).contains(&objections)),
        "too little was compared: {report}"
    );
    println!("{report}");
}
