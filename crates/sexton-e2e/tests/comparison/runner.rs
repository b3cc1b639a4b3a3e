//! Takes cases through real clusters, and compares each with the model, and with the plan, after every step.
//!
//! The cases of a batch move in step, so that one list of each kind and one round of canaries serve them all.

use std::fmt;
use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{StreamExt, stream};
use sexton_e2e::wait_until;

use crate::case::{Case, State, Step};
use crate::generator::Mode;
use crate::model;
use crate::plan_check::PlanCheck;
use crate::side::{Side, Snapshot};

const BATCH: usize = 100;
const WRITERS: usize = 8;
/// A side that differs for this long is wrong. Upstream looks at a namespace that waits only every 8 s.
const CONVERGENCE_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) seeds: usize,
    pub(crate) steps: usize,
    pub(crate) left_out: usize,
    pub(crate) objects: usize,
    /// How often an object's line differed from the one before the step.
    pub(crate) changes: usize,
    pub(crate) plans: Plans,
    /// The seeds with a difference.
    pub(crate) failures: Vec<u64>,
}

/// Counted over all sides.
#[derive(Default)]
pub(crate) struct Plans {
    pub(crate) compared: usize,
    /// Those that were also compared once no finalizer held anything up.
    pub(crate) ended: usize,
}

/// One case on one side.
struct Run<'a> {
    case: &'a Case,
    expected: &'a [State],
    uids: Vec<String>,
    plan_check: Option<PlanCheck>,
}

pub(crate) async fn compare(cases: &[Case], mode: Mode, sides: &[&Side]) -> Report {
    let mut report = Report { seeds: cases.len(), ..Report::default() };
    for batch in cases.chunks(BATCH) {
        let expected: Vec<_> = batch.iter().map(|case| model::states(case, mode)).collect();
        for (case, states) in batch.iter().zip(&expected) {
            report.steps += case.steps.len();
            report.left_out += case.left_out;
            report.objects += case.nodes.len();
            let pairs = states.windows(2).flat_map(|pair| pair[0].iter().zip(&pair[1]));
            report.changes += pairs.filter(|(before, after)| before != after).count();
        }
        for (failures, plans) in join_all(sides.iter().map(|side| run_batch(side, mode, batch, &expected))).await {
            report.failures.extend(failures);
            report.plans.compared += plans.compared;
            report.plans.ended += plans.ended;
        }
    }
    report
}

/// A case is taken no further than its first difference.
async fn run_batch(side: &Side, mode: Mode, cases: &[Case], expected: &[Vec<State>]) -> (Vec<u64>, Plans) {
    let batch = cases[0].seed;
    let build = async |(case, expected)| {
        let expected: &Vec<State> = expected;
        Run { case, expected, uids: side.build(case, batch).await, plan_check: None }
    };
    let mut runs: Vec<Run> = stream::iter(cases.iter().zip(expected)).map(build).buffered(WRITERS).collect().await;
    let (mut failures, mut plans, mut taken) = (Vec::new(), Plans::default(), 0);
    let mut refusals: Vec<Result<(), String>> = vec![Ok(()); runs.len()];
    while !runs.is_empty() {
        if mode == Mode::WithControllers {
            settle(side, batch, &runs, taken).await;
        }
        let snapshot = side.read(batch).await;
        let mut refusals_in_order = refusals.into_iter();
        runs.retain_mut(|run| {
            let refusal = refusals_in_order.next().unwrap().err().unwrap_or_default();
            let (case, fault) = (run.case, refusal + run.difference(&snapshot, taken).as_str());
            let fault = fault + run.check_plan(&snapshot, taken, &mut plans).as_str();
            if !fault.is_empty() {
                // At once, since a long run may be cut short.
                eprintln!("seed {}: {} differs after step {taken}\n{case}{fault}", case.seed, side.name);
                failures.push(case.seed);
            }
            fault.is_empty() && taken < case.steps.len()
        });
        if mode == Mode::WithControllers {
            join_all(runs.iter_mut().map(|run| run.plan(side, &snapshot, taken))).await;
        }
        let steps = runs.iter().map(|run| side.take(run.case, &run.uids, &snapshot, &run.case.steps[taken]));
        refusals = stream::iter(steps).buffered(WRITERS).collect().await;
        taken += 1;
    }
    (failures, plans)
}

/// Waits until the side agrees with the model, then gives it the chance to go too far.
async fn settle(side: &Side, batch: u64, runs: &[Run<'_>], taken: usize) {
    let deadline = Instant::now() + CONVERGENCE_TIMEOUT;
    side.catch_up().await;
    wait_until("a side to agree with the model", async || {
        let snapshot = side.read(batch).await;
        let agrees = runs.iter().all(|run| run.difference(&snapshot, taken).is_empty());
        agrees || Instant::now() > deadline
    })
    .await;
    side.catch_up().await;
}

impl Run<'_> {
    /// Comes before the next step is taken.
    async fn plan(&mut self, side: &Side, snapshot: &Snapshot, taken: usize) {
        self.plan_check = match &self.case.steps[taken] {
            Step::Delete(node, policy) => {
                let graph = side.resolved_graph(self.case, snapshot).await;
                Some(PlanCheck::new(graph, &self.case.name(*node), *policy))
            }
            step => self.plan_check.take().and_then(|plan_check| plan_check.through(self.case, step)),
        };
    }

    /// Empty if the plan, where there is one, has held so far.
    fn check_plan(&mut self, snapshot: &Snapshot, taken: usize, plans: &mut Plans) -> String {
        let Some(plan_check) = &self.plan_check else { return String::new() };
        let now = snapshot.graph(self.case);
        let difference = plan_check.difference(&now);
        plans.compared += usize::from(matches!(self.case.steps[taken - 1], Step::Delete(..)));
        plans.ended += usize::from(self.plan_check.take_if(|plan_check| plan_check.is_due(&now)).is_some());
        difference
    }

    /// Empty if there is none.
    fn difference(&self, snapshot: &Snapshot, taken: usize) -> String {
        let lines = snapshot.state(self.case, &self.uids).into_iter().zip(&self.expected[taken]).enumerate();
        let differing = lines.filter(|(_, (real, model))| real != *model);
        differing
            .map(|(node, (real, model))| format!("  object {node} is {real}\n    in the model {model}\n"))
            .collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seeds, steps, left_out, objects, changes, plans: Plans { compared, ended }, failures } = self;
        write!(f, "{seeds} seeds, {objects} objects compared after each step and none masked, ")?;
        write!(f, "{steps} steps taken and {left_out} left out, {changes} changes, ")?;
        write!(f, "{compared} plans compared and {ended} of them to their end, {} differences", failures.len())
    }
}
