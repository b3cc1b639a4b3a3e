//! Sexton's controllers on a thread and a runtime of their own, so that they outlive the caller's runtime and a
//! synchronous drop can stop them.

use std::future::pending;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use sexton_controllers::{Controllers, Journal, Options};
use sexton_core::Report;
use sexton_runtime::internal::{SHUTDOWN_TIMEOUT, with_causes};
use sexton_runtime::{Caches, Client, Connection, Tasks};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use crate::environment::START_TIMEOUT;
use crate::{Builder, Controller, Error, Result, node, roles};

const PANICKED: &str = "their thread panicked";

#[derive(Debug)]
enum State {
    Starting,
    Synced,
    Failed(String),
}

/// What runs on the thread.
pub(crate) struct Plan {
    options: Option<Options>,
    aggregates_roles: bool,
    node: Option<node::Options>,
}

impl Plan {
    /// `None` if nothing is to run.
    pub(crate) fn of(builder: &Builder, journal: &Journal) -> Option<Self> {
        let mut choice = builder.controllers.clone();
        let finishes_other_pods = choice.runs(Controller::PodFinisher);
        let node = builder.simulates_node.then_some(node::Options { finishes_other_pods });
        if node.is_some() {
            // It would cut short the time that the node gives a pod to stop.
            choice.turn_off(Controller::PodFinisher);
        }
        let mut options = choice.options();
        options.iter_mut().for_each(|options| options.journal = Some(journal.clone()));
        // kube-controller-manager does it if it runs.
        let aggregates_roles = choice.runs(Controller::RoleAggregation) && !builder.workloads;
        (options.is_some() || aggregates_roles || node.is_some()).then_some(Self { options, aggregates_roles, node })
    }
}

type Query = oneshot::Sender<Report>;

#[derive(Debug)]
pub(crate) struct ControllerThread {
    state: watch::Receiver<State>,
    /// Dropping the sender tells the thread to stop.
    running: Option<(mpsc::Sender<Query>, JoinHandle<()>)>,
}

impl ControllerThread {
    /// Returns once every kind has been listed, or has failed to be.
    pub(crate) async fn start(connection: Connection, plan: Plan) -> Result<Self> {
        let (report, state) = watch::channel(State::Starting);
        let (stop, queries) = mpsc::channel(1);
        let thread = thread::Builder::new().name("sexton-controllers".to_owned()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let outcome = runtime
                .map_err(Into::into)
                .and_then(|runtime| runtime.block_on(run(connection, plan, &report, queries)));
            if let Err(error) = outcome {
                report.send_replace(State::Failed(with_causes(&*error)));
            }
        });
        let thread = thread.map_err(|error| failed(with_causes(&error)))?;
        let controllers = Self { state, running: Some((stop, thread)) };

        let mut state = controllers.state.clone();
        let synced = async { state.wait_for(|state| matches!(state, State::Synced)).await.is_ok() };
        tokio::select! {
            true = synced => Ok(controllers),
            failure = timeout(START_TIMEOUT, controllers.failure()) => {
                Err(failure.unwrap_or_else(|_| failed(format!("they have not synced after {START_TIMEOUT:?}"))))
            }
        }
    }

    pub(crate) async fn failure(&self) -> Error {
        let _ = self.state.clone().wait_for(|state| matches!(state, State::Failed(_))).await;
        self.check().err().unwrap_or_else(|| failed(PANICKED))
    }

    /// `None` unless a controller of the registry runs.
    pub(crate) async fn report(&self) -> Option<Report> {
        let (query, report) = oneshot::channel();
        self.running.as_ref()?.0.send(query).await.ok()?;
        report.await.ok()
    }

    pub(crate) fn stop(mut self) -> Result<()> {
        self.join().and(self.check())
    }

    fn check(&self) -> Result<()> {
        match &*self.state.borrow() {
            State::Failed(reason) => Err(failed(reason)),
            State::Starting | State::Synced => Ok(()),
        }
    }

    fn join(&mut self) -> Result<()> {
        let Some((stop, thread)) = self.running.take() else { return Ok(()) };
        drop(stop);
        thread.join().map_err(|_| failed(PANICKED))
    }
}

impl Drop for ControllerThread {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

fn failed(reason: impl Into<String>) -> Error {
    Error::Controllers { reason: reason.into() }
}

async fn run(
    connection: Connection,
    plan: Plan,
    state: &watch::Sender<State>,
    mut queries: mpsc::Receiver<Query>,
) -> Result<(), Box<dyn std::error::Error>> {
    let tasks = Tasks::new();
    let caches = Caches::new(Client::new(connection.clone(), &tasks).await?, &tasks, Duration::ZERO);
    let mut helpers = FuturesUnordered::new();
    helpers.extend(plan.aggregates_roles.then(|| roles::run(caches.clone()).boxed_local()));
    helpers.extend(plan.node.map(|options| node::run(caches, options).boxed_local()));
    let controllers = match plan.options {
        Some(options) => Some(Controllers::start(connection, options).await?),
        None => None,
    };
    let watch_over = async {
        let Some(controllers) = &controllers else {
            state.send_replace(State::Synced);
            return pending().await;
        };
        controllers.synced().await;
        state.send_replace(State::Synced);
        controllers.failure().await
    };
    let answer = async {
        while let Some(query) = queries.recv().await {
            if let Some(controllers) = &controllers
                && let Some(report) = controllers.report().await
            {
                let _ = query.send(report);
            }
        }
    };
    let outcome = tokio::select! {
        failure = watch_over => Err(failure.into()),
        failure = tasks.failure() => Err(failure.into()),
        Some(()) = helpers.next() => Err("a watch has ended".into()),
        () = answer => Ok(()),
    };
    let mut stop = tasks.stop(Instant::now() + SHUTDOWN_TIMEOUT).await.map_err(Into::into);
    if let Some(controllers) = controllers {
        stop = stop.and(controllers.stop().await);
    }
    outcome.and(stop.map_err(Into::into))
}
