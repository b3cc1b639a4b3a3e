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
        "expired",
        "namespace_deleting",
        "namespace_empty",
        "namespace_gone",
        "never_scheduled",
        "no_kubelet",
        "node_gone",
        "node_out_of_service",
        "orphan_wait_over",
        "orphaned",
        "other_owner_lives",
        "over_threshold",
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
        let run = || check(Scenario::generate(seed)).map_err(|failure| failure.to_string());
        assert_eq!(run(), run(), "seed {seed}");
    }
}

/// Each reaches a rare order of events. A change to the generator or to the core's timing may move it to other seeds.
#[test]
fn rare_orders_break_no_rule() {
    let seeds = [
        (116_547, "an owner is orphaned twice while its watch lags"),
        (142_216, "a kind is listed between two restores"),
        (158_310, "an object comes and goes between a quota's proof and its watch"),
        (174_707, "conflicts precede a restore that takes back nothing that a watch has shown"),
        (305_187, "a busy dependent outlasts the confirmation of its owner"),
        (447_187, "a restore takes back one deletion, and a later one is repeated"),
        (511_611, "a deletion is repeated at its revision after a restore"),
        (611_593, "a connection ends between a kind's last deletion and its CRD's"),
        (698_120, "the last deletion before a restore is repeated, and an earlier one is not"),
        (715_650, "conflicts precede a restore"),
        (771_073, "a watch is replaced just before a restore"),
        (806_445, "a record is refused with a conflict, but does not exist"),
        (908_073, "a namespace is written within a second of a restore"),
    ];
    for (seed, order) in seeds {
        check(Scenario::generate(seed)).unwrap_or_else(|failure| panic!("{order}: {failure}"));
    }
}
