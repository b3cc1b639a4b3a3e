//! The fixed set of seeds that CI runs.

use sexton_sim::{Scenario, Statistics, check};

#[test]
fn no_seed_breaks_a_rule_and_every_kind_of_write_occurs() {
    let mut total = Statistics::default();
    for seed in 0..2000 {
        total += check(Scenario::generate(seed)).unwrap_or_else(|failure| panic!("{failure}"));
    }
    let reasons = [
        "counted",
        "cycle",
        "dependents_done",
        "namespace_deleting",
        "namespace_empty",
        "namespace_gone",
        "no_kubelet",
        "orphan_wait_over",
        "orphaned",
        "other_owner_lives",
        "owner_deleting",
        "owners_gone",
        "record_spent",
        "unprotected",
        "unused",
    ];
    assert_eq!(total.writes.into_keys().collect::<Vec<_>>(), reasons);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..50 {
        assert_eq!(check(Scenario::generate(seed)).ok(), check(Scenario::generate(seed)).ok(), "seed {seed}");
    }
}
