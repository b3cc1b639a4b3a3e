//! One cluster, for as long as this replica has it: through new credentials, a new server, and failures.

use std::time::Duration;

use sexton_runtime::{Backoff, ConnectError, Connection, Share, TaskError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Origin;
use super::pages::{Pages, Post};
use crate::Options;
use crate::crew::{Crew, Line};

/// A plugin or a file that a kubeconfig names can recover without any change to the kubeconfig.
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

/// Only a task that blocks its thread takes more than a moment.
const STOP_PATIENCE: Duration = Duration::from_secs(30);

impl Origin {
    fn connection(&self) -> Result<Connection, ConnectError> {
        match self {
            Self::File(path, _) => Ok(Connection::infer(Some(path.clone()), None)),
            Self::Secret(text, trust) => Connection::from_kubeconfig(text, *trust),
        }
    }
}

/// Fails only if a task would not stop. The share is given back last.
pub(super) async fn run(
    share: Share,
    origin: watch::Receiver<Origin>,
    pages: &Pages,
    options: &Options,
) -> Result<(), TaskError> {
    let mut member =
        Member { share: &share, options, post: pages.post(share.key()), origin: origin.clone(), running: None };
    let removed = async {
        let mut origin = origin;
        while origin.changed().await.is_ok() {}
    };
    tracing::info!("taking on the cluster");
    let outcome = tokio::select! {
        error = member.work() => Err(error),
        () = share.revoked() => Ok(()),
        () = removed => Ok(()),
    };
    let outcome = outcome.and(member.halt().await);
    tracing::info!("let go of the cluster");
    outcome
}

struct Member<'a> {
    share: &'a Share,
    options: &'a Options,
    post: Post<'a>,
    origin: watch::Receiver<Origin>,
    running: Option<(Crew, Line)>,
}

impl Member<'_> {
    async fn work(&mut self) -> TaskError {
        let mut backoff = RETRY;
        loop {
            let connection = self.origin.borrow_and_update().connection();
            let mut origin = self.origin.clone();
            // A plugin that hangs must not keep the next kubeconfig waiting.
            let mut successor = tokio::select! {
                successor = self.successor(connection) => successor,
                Ok(()) = origin.changed() => continue,
            };
            if let Some(line) = successor.as_mut().ok().and_then(Option::take)
                && let Err(error) = self.move_to(line).await
            {
                return error;
            }
            let problem = successor.err();
            let retry = problem.is_some().then(|| backoff.delay());
            if self.post.set_problem(problem.as_ref().map(ToString::to_string)) {
                problem.inspect(|error| tracing::warn!(%error, "the kubeconfig is unusable"));
            }
            let failure = async {
                let Some((crew, line)) = &self.running else { return std::future::pending().await };
                tokio::select! {
                    error = crew.failure() => error,
                    error = line.connections.failure() => error,
                }
            };
            tokio::select! {
                Ok(()) = origin.changed() => backoff.reset(),
                () = tokio::time::sleep(retry.unwrap_or_default()), if retry.is_some() => {}
                error = failure => {
                    tracing::error!(%error, "the controllers have died, and will be started again");
                    if let Err(error) = self.halt().await {
                        return error;
                    }
                    tokio::time::sleep(backoff.delay()).await;
                }
            }
        }
    }

    /// A line to start afresh on, unless new credentials will do. After an error, the old ones stay in force.
    async fn successor(&self, connection: Result<Connection, ConnectError>) -> Result<Option<Line>, ConnectError> {
        let connection = connection?;
        match &self.running {
            Some((_, line)) if line.client.reconfigure(connection.clone()).await? => Ok(None),
            _ => Line::open(connection).await.map(Some),
        }
    }

    /// Another server is another cluster, and inherits nothing.
    async fn move_to(&mut self, line: Line) -> Result<(), TaskError> {
        self.halt().await?;
        let crew = Crew::start(&line.client, self.share.leadership(), self.options);
        self.post.set_crew(Some((crew.reporter.clone(), line.client.clone())));
        self.running = Some((crew, line));
        Ok(())
    }

    /// Cancel safe.
    async fn halt(&mut self) -> Result<(), TaskError> {
        self.post.set_crew(None);
        let Some((crew, line)) = &self.running else { return Ok(()) };
        let deadline = Instant::now() + STOP_PATIENCE;
        let outcomes = [crew.stop(deadline).await, line.connections.stop(deadline).await];
        self.running = None;
        outcomes.into_iter().find(|outcome| matches!(outcome, Err(TaskError::Overran(_)))).unwrap_or(Ok(()))
    }
}
