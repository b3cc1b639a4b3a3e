//! The same seeded graphs and deletes on kube-controller-manager, on Sexton and on the simulator's model.
//!
//! `SEXTON_SEEDS=0..200 cargo test --workspace --test comparison -- --nocapture` runs more seeds than the default.
//! [`races`] has the rule that keeps out steps whose outcome depends on the order of work.
//! [`plan_check`] holds the plan of each delete against what follows, and [`sets`] does so for several deletes at once.

mod case;
mod generator;
mod model;
mod plan_check;
mod races;
mod reaping;
mod runner;
mod sets;
mod side;

use std::env;
use std::ops::Range;

use self::generator::{Mode, generate};
use self::side::Side;

const DEFAULT_SEEDS: &str = "0..10";

#[tokio::test(flavor = "multi_thread")]
async fn upstream_sexton_and_the_model_agree() {
    let (upstream, sexton) = tokio::join!(Side::start("kube-controller-manager"), Side::start("Sexton"));
    let _upstream = upstream.cluster.run_controller_manager("garbagecollector,namespace");
    let _controllers = sexton.cluster.run(|_| {}).await;
    check(Mode::WithControllers, &[&upstream, &sexton]).await;
}

#[tokio::test]
async fn the_model_agrees_with_a_server_that_has_no_controllers() {
    check(Mode::WithoutControllers, &[&Side::start("kube-apiserver").await]).await;
}

fn seeds() -> Range<u64> {
    let seeds = env::var("SEXTON_SEEDS").unwrap_or_else(|_| DEFAULT_SEEDS.to_owned());
    let range = seeds.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("SEXTON_SEEDS is like 0..200")
}

async fn check(mode: Mode, sides: &[&Side]) {
    let cases: Vec<_> = seeds().map(|seed| generate(seed, mode)).collect();
    let report = runner::compare(&cases, mode, sides).await;
    assert!(report.failures.is_empty(), "seeds {:?} failed: {report}", report.failures);
    assert!(report.changes > 0, "nothing happened: {report}");
    // One seed alone, as when a failure is repeated, may well be mostly races.
    assert!(report.seeds < 10 || report.left_out * 4 < report.steps, "too little was compared: {report}");
    let enough_plans =
        mode == Mode::WithoutControllers || report.seeds < 10 || report.plans.ended * 3 > report.plans.compared;
    assert!(enough_plans, "too few plans were followed to their end: {report}");
    println!("{}: {report}", sides.iter().map(|side| side.name).collect::<Vec<_>>().join(" and "));
}
