//! Runs one cluster of a fleet for as long as this replica holds it, through changes of its kubeconfig and failures.

use std::time::Duration;

use sexton_runtime::{Backoff, ConnectError, Connection, Share, TaskError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::KubeconfigSource;
use super::status::{FleetStatus, ManagerHandle, StatusEntry};
use crate::Options;
use crate::manager::{ClusterClient, Manager};

/// A plugin or a file that a kubeconfig names can recover without any change to the kubeconfig.
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

/// Only a task that blocks its thread takes more than a moment.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Fails only if a task would not stop. The share is given back last.
pub(super) async fn run(
    share: Share,
    source: watch::Receiver<KubeconfigSource>,
    status: &FleetStatus,
    options: &Options,
) -> Result<(), TaskError> {
    let mut member =
        Member { share: &share, options, status: status.register(share.key()), source: source.clone(), running: None };
    let removed = async {
        let mut source = source;
        while source.changed().await.is_ok() {}
    };
    tracing::info!("taking on the cluster");
    let outcome = tokio::select! {
        error = member.work() => Err(error),
        () = share.revoked() => Ok(()),
        () = removed => Ok(()),
    };
    let outcome = outcome.and(member.stop_manager().await);
    tracing::info!("let go of the cluster");
    outcome
}

struct Member<'a> {
    share: &'a Share,
    options: &'a Options,
    status: StatusEntry<'a>,
    source: watch::Receiver<KubeconfigSource>,
    running: Option<(Manager, ClusterClient)>,
}

impl Member<'_> {
    async fn work(&mut self) -> TaskError {
        let mut backoff = RETRY;
        loop {
            let connection = self.source.borrow_and_update().connection();
            let mut source = self.source.clone();
            // A plugin that hangs must not keep the next kubeconfig waiting.
            let mut reconnected = tokio::select! {
                reconnected = self.reconnect(connection) => reconnected,
                Ok(()) = source.changed() => continue,
            };
            if let Some(cluster) = reconnected.as_mut().ok().and_then(Option::take)
                && let Err(error) = self.restart_with(cluster).await
            {
                return error;
            }
            let problem = reconnected.err();
            let retry = problem.is_some().then(|| backoff.delay());
            if self.status.set_problem(problem.as_ref().map(ToString::to_string)) {
                problem.inspect(|error| tracing::warn!(%error, "the kubeconfig is unusable"));
            }
            let failure = async {
                let Some((manager, cluster)) = &self.running else { return std::future::pending().await };
                tokio::select! {
                    error = manager.failure() => error,
                    error = cluster.connections.failure() => error,
                }
            };
            tokio::select! {
                Ok(()) = source.changed() => backoff.reset(),
                () = tokio::time::sleep(retry.unwrap_or_default()), if retry.is_some() => {}
                error = failure => {
                    tracing::error!(%error, "the controllers have died, and will be started again");
                    if let Err(error) = self.stop_manager().await {
                        return error;
                    }
                    tokio::time::sleep(backoff.delay()).await;
                }
            }
        }
    }

    /// Gives the running client the new credentials, or returns a new client if the server has changed. After an
    /// error, the old credentials stay in force.
    async fn reconnect(
        &self,
        connection: Result<Connection, ConnectError>,
    ) -> Result<Option<ClusterClient>, ConnectError> {
        let connection = connection?;
        match &self.running {
            Some((_, cluster)) if cluster.client.reconfigure(connection.clone()).await? => Ok(None),
            _ => ClusterClient::open(connection).await.map(Some),
        }
    }

    /// Starts a new manager, because another server is another cluster.
    async fn restart_with(&mut self, cluster: ClusterClient) -> Result<(), TaskError> {
        self.stop_manager().await?;
        let manager = Manager::start(&cluster.client, self.share.leadership(), self.options);
        self.status
            .set_manager(Some(ManagerHandle { reporter: manager.reporter.clone(), client: cluster.client.clone() }));
        self.running = Some((manager, cluster));
        Ok(())
    }

    /// Cancel safe.
    async fn stop_manager(&mut self) -> Result<(), TaskError> {
        self.status.set_manager(None);
        let Some((manager, cluster)) = &self.running else { return Ok(()) };
        let deadline = Instant::now() + STOP_TIMEOUT;
        let outcomes = [manager.stop(deadline).await, cluster.connections.stop(deadline).await];
        self.running = None;
        outcomes.into_iter().find(|outcome| matches!(outcome, Err(TaskError::Overran(_)))).unwrap_or(Ok(()))
    }
}
