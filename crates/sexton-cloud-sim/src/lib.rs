//! Runs the real Service, volume and sweep controllers, with one cloud's real planner, against a simulated API server and
//! account. Not published.
//!
//! A seed decides what users do, which calls are throttled or lose their reply, how late each create shows, and between
//! which two calls the process dies. The oracle checks every deletion against the true state, and the end of each run
//! for leaks. A cloud's crate implements [`Model`], and calls [`run_seeds`] from a test whose tokio clock is paused.
#![expect(missing_docs, reason = "only tests use these items, and many are explained by their names")]

mod account;
mod api_server;
mod cloud;
mod faults;
mod oracle;
mod scenario;

use std::collections::BTreeSet;

use serde_json::Value;
use sexton_cloud::cloud::Result;
use sexton_cloud::decide::Profile;
use sexton_cloud::decide::service::Planner;

pub use crate::account::{Account, Thing};

/// What the simulator needs to know of a cloud's load balancers.
pub trait Model: Sized + 'static {
    const PROFILE: Profile;
    /// Whether a create can stay invisible to reads after it was answered.
    const IS_EVENTUALLY_CONSISTENT: bool;
    /// The field of a Service's port with the port at which traffic reaches a node.
    const TARGET_PORT: &str = "nodePort";

    type Planner: Planner;
    /// What a [`Thing`] has beyond its kind, its marks and its links.
    type Data: Clone;

    fn planner() -> Self::Planner;

    /// The annotations from which Services choose.
    fn annotations() -> Vec<Value>;

    fn provider_id(server: &str) -> String;

    /// What a read of these things gives.
    fn stack(things: &[&Thing<Self::Data>]) -> <Self::Planner as Planner>::Stack;

    /// Does what the cloud does, refusals included. Returns the id of what was created.
    fn apply(write: &<Self::Planner as Planner>::Write, account: &mut Account<Self::Data>) -> Result<Option<String>>;

    /// Where a client that connects to `address` can go: each port, with the node port and the targets behind it.
    fn routes(account: &Account<Self::Data>, address: &str) -> BTreeSet<(i32, i32, BTreeSet<String>)>;
}

/// Panics with the seed on a wrong deletion, a leak, or work that never ends. `SEXTON_SEEDS=FROM..TO` overrides `count`.
pub async fn run_seeds<M: Model>(count: u64) {
    let chosen = std::env::var("SEXTON_SEEDS").ok().map(|range| {
        let (from, to) = range.split_once("..").expect("SEXTON_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let (seeds, mut total) = (chosen.unwrap_or(0..count), faults::Tally::default());
    for seed in seeds.clone() {
        total.add(scenario::run::<M>(seed).await.unwrap_or_else(|violation| panic!("seed {seed}: {violation}")));
    }
    println!("{} seeds passed, with {total:?}", seeds.end - seeds.start);
    assert!(seeds.count() < 20 || total.has_every_kind(), "some fault never happened: {total:?}");
}
