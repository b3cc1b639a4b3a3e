//! Running a scenario, and cutting one that fails down to what makes it fail.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use sexton_core::{Edit, Reply, Request};

use crate::world::{Violation, World};
use crate::{Scenario, Statistics, Store};

/// The end of a trace is where its failure is.
const TRACE_LINES: usize = 250;

/// A rule that a seed broke, with the shortest run found that still breaks it.
#[derive(Debug)]
pub struct Failure {
    /// The seed.
    pub seed: u64,
    /// The rule.
    pub rule: &'static str,
    detail: String,
    actions: usize,
    trace: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seed {} breaks the rule \"{}\". Shrunk to {} actions:", self.seed, self.rule, self.actions)?;
        self.trace[self.trace.len().saturating_sub(TRACE_LINES)..].iter().try_for_each(|line| writeln!(f, "{line}"))?;
        write!(f, "seed {}: {}: {}", self.seed, self.rule, self.detail)
    }
}

fn run(scenario: &Scenario, tracing: bool) -> (World, Result<(), Violation>) {
    let mut world = World::new(scenario.seed, Store::default(), scenario.has_storage, tracing);
    let outcome = catch_unwind(AssertUnwindSafe(|| world.play(scenario)));
    (world, outcome.unwrap_or_else(|_| Err(Violation("nothing panics", "see the message above".into()))))
}

/// Runs a scenario under the oracle.
pub fn check(mut scenario: Scenario) -> Result<Statistics, Failure> {
    let (rule, mut detail) = match run(&scenario, false) {
        (world, Ok(())) => return Ok(world.statistics),
        (_, Err(Violation(rule, detail))) => (rule, detail),
    };
    let mut chunk = scenario.actions.len();
    while chunk > 0 {
        let before = scenario.actions.len();
        for start in (0..before).step_by(chunk).rev() {
            let mut shorter = scenario.clone();
            shorter.actions.drain(start..(start + chunk).min(shorter.actions.len()));
            if let (_, Err(violation)) = run(&shorter, false)
                && violation.0 == rule
            {
                (scenario, detail) = (shorter, violation.1);
            }
        }
        chunk = if scenario.actions.len() < before { chunk } else { chunk / 2 };
    }
    let trace = run(&scenario, true).0.trace.unwrap_or_default();
    Err(Failure { seed: scenario.seed, rule, detail, actions: scenario.actions.len(), trace })
}

/// One line of a trace.
pub(crate) fn describe(request: &Request, reply: &Reply) -> String {
    let asked = match request {
        Request::Get { resource, namespace, name } => format!("get {resource} {namespace}/{name}"),
        Request::List { resource, namespace, .. } => format!("list {resource} in {namespace:?}"),
        Request::Write { resource, object, edit, reason } => {
            let edit = match edit {
                Edit::Owners(owners) => {
                    format!("Owners({:?})", owners.iter().map(|each| &each.uid).collect::<Vec<_>>())
                }
                Edit::Conditions(_) => "Conditions".into(),
                Edit::QuotaUsage(used) => format!(
                    "Usage({:?})",
                    used.iter().map(|(entry, used)| format!("{entry}={used}")).collect::<Vec<_>>()
                ),
                other => format!("{other:?}"),
            };
            format!("{edit} of {resource} {} at revision {}, since {reason}", object.path(), object.resource_version)
        }
        Request::ListOne { resource, namespace, name, at } => format!("list {resource} {namespace}/{name} at {at:?}"),
        Request::NextEvent { resource, after } => format!("watch {resource} after {after}"),
        Request::Replay { resource, after, count, .. } => format!("replay {count} of {resource} after {after}"),
        Request::Create { name, .. } => format!("create {name}"),
        Request::Warn(warning) => format!("warn {}", warning.reason),
        other => format!("{other:?}"),
    };
    match reply {
        Reply::Catalog(catalog) => format!(
            "{asked}: {} kinds, lacking {:?} {:?}",
            catalog.resources.len(),
            catalog.stale,
            catalog.undiscovered
        ),
        Reply::Object(object) => format!("{asked}: revision {}", object.resource_version),
        Reply::Page { objects, version, .. } => format!("{asked}: {} objects at {version:?}", objects.len()),
        Reply::Events(events) => format!("{asked}: {} events", events.len()),
        Reply::Failed(failure) => format!("{asked}: {failure}"),
        _ => asked,
    }
}
