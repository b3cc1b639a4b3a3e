//! A case on the simulator's model of the API server.

use std::panic::{AssertUnwindSafe, catch_unwind};

use sexton_sim::{Kind, Place, Store};

use crate::case::{Case, GONE, State, Step, describe};
use crate::generator::Mode;

/// The state once the graph is built, and after each step.
pub(crate) fn states(case: &Case, mode: Mode) -> Vec<State> {
    let place = |node: usize| Place::new(case.nodes[node].kind, &case.namespace(node), &case.name(node));
    let (mut store, mut uids) = (Store::default(), Vec::new());
    store.define(Kind::Widget);
    store.define(Kind::Gadget);
    for (position, node) in case.nodes.iter().enumerate() {
        let owners = node.owners.iter().map(|reference| case.owner_ref(reference, &uids)).collect();
        uids.push(store.create(place(position), owners, &node.finalizers).unwrap().to_string());
    }

    let mut states = Vec::new();
    for step in [None].into_iter().chain(case.steps.iter().map(Some)) {
        match step {
            None => {}
            Some(Step::Delete(node, policy)) => store.delete(&place(*node), *policy),
            Some(Step::Refer(node, reference)) => store.update(&place(*node), |stored| {
                let owners = &mut stored.object.owners;
                *owners = owners.iter().cloned().chain([case.owner_ref(reference, &uids)]).collect();
            }),
            Some(Step::Release(nodes, finalizer)) => nodes.iter().for_each(|node| {
                store.update(&place(*node), |stored| {
                    let finalizers = &mut stored.object.finalizers;
                    *finalizers = finalizers.iter().filter(|each| each != finalizer).cloned().collect();
                });
            }),
        }
        if mode == Mode::WithControllers {
            store = catch_unwind(AssertUnwindSafe(|| sexton_sim::settle(store))).unwrap_or_else(|_| {
                panic!("seed {}: the core broke a rule at step {}\n{case}", case.seed, states.len())
            });
        }
        let line = |node| {
            let Some(object) = store.get(&place(node)).map(|stored| &stored.object) else { return GONE.to_owned() };
            let finalizers: Vec<_> = object.finalizers.iter().map(|each| each.as_str()).collect();
            describe(object.deleted_at.is_some(), &finalizers, &object.owners, &uids)
        };
        states.push((0..case.nodes.len()).map(line).collect());
    }
    states
}
