//! Sexton's controllers on a thread and a runtime of their own, so that they outlive the caller's runtime and a
//! synchronous drop can stop them.

use std::future::pending;
use std::thread::{self, JoinHandle};

use sexton_controllers::{Controllers, Options};
use sexton_runtime::Connection;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::environment::START_TIMEOUT;
use crate::error::with_causes;
use crate::{Error, Result};

const PANICKED: &str = "their thread panicked";

#[derive(Debug)]
enum State {
    Starting,
    Synced,
    Failed(String),
}

#[derive(Debug)]
pub(crate) struct ControllerThread {
    state: watch::Receiver<State>,
    /// Dropping the sender tells the thread to stop.
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl ControllerThread {
    /// Returns once every kind has been listed, or has failed to be.
    pub(crate) async fn start(config: kube::Config, options: Options) -> Result<Self> {
        let (report, state) = watch::channel(State::Starting);
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("sexton-controllers".to_owned()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let outcome = runtime
                .map_err(Into::into)
                .and_then(|runtime| runtime.block_on(run(config, options, &report, stopped)));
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
    config: kube::Config,
    options: Options,
    report: &watch::Sender<State>,
    mut stopped: oneshot::Receiver<()>,
) -> Result<(), Box<dyn std::error::Error>> {
    let controllers = tokio::select! {
        started = Controllers::start(Connection::from(config), options) => started?,
        _ = &mut stopped => return Ok(()),
    };
    let report_sync = async {
        controllers.synced().await;
        report.send_replace(State::Synced);
        pending().await
    };
    let failure = tokio::select! {
        failure = controllers.failure() => Some(failure),
        never = report_sync => never,
        _ = stopped => None,
    };
    let stop = controllers.stop().await;
    match failure {
        Some(failure) => Err(failure.into()),
        None => Ok(stop?),
    }
}
