//! `plan` on a wide owner and on a long chain. It sends no requests, so allocations are the measure of its work.

use sexton_core::Propagation::{self, Background, Foreground, Orphan};
use sexton_core::explain::Fate;

use crate::cost::assert_linear;
use crate::server::{NAMESPACE, Server, reference};

const SIZE: usize = 4_000;

/// Object 0, and `size` more that each have one owner.
fn tree(size: usize, owner_of: fn(usize) -> usize) -> Server {
    let mut server = Server::new();
    for number in 0..=size {
        let owner = (number > 0).then(|| reference(&owner_of(number).to_string()));
        server.create("configmaps", &number.to_string(), owner, None);
    }
    server
}

/// How many objects would be deleted, and how many orphaned.
fn plan(server: Server, target: &str, policy: Propagation) -> (usize, usize) {
    let graph = server.into_graph();
    let outcomes = graph.plan(&graph.items().find(|item| item.object.name == target).unwrap(), policy);
    let count = |fate: Fate| outcomes.iter().filter(|outcome| outcome.fate == fate).count();
    (count(Fate::Deleted(Vec::new())), count(Fate::Orphaned))
}

fn assert_plans_linear(shape: &str, owner_of: fn(usize) -> usize) {
    for (target, policy) in [("0", Background), ("0", Foreground), ("0", Orphan), (NAMESPACE, Background)] {
        assert_linear(&format!("plan for {target} of a {shape}, {policy:?}"), SIZE, |size| {
            let expected = match policy {
                Orphan => (1, (1..=size).filter(|number| owner_of(*number) == 0).count()),
                _ => (size + 1 + usize::from(target == NAMESPACE), 0),
            };
            assert_eq!(plan(tree(size, owner_of), target, policy), expected);
            0
        });
    }
}

#[test]
fn a_plan_for_a_wide_owner_is_linear() {
    assert_plans_linear("crowd", |_| 0);
}

#[test]
fn a_plan_for_a_long_chain_is_linear() {
    assert_plans_linear("chain", |number| number - 1);
}
