//! The loop that observes one cluster.

use std::time::Duration;

use sexton_controllers::KubeconfigSource;
use sexton_runtime::{Caches, Clusters, Discovery, RequestError};
use tokio::sync::watch;

use super::Options;
use super::observation::{Observation, Observer};
use super::status::{Entry, Status};
use super::watches::Watches;
use crate::source::Live;

/// Observations are this far apart, or as far as `older_than` if that is shorter. It is a usual scrape interval.
const MAX_INTERVAL: Duration = Duration::from_secs(15);
const MIN_INTERVAL: Duration = Duration::from_secs(1);

/// A cluster that takes longer than this to answer discovery counts as down.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Cluster<'a> {
    name: String,
    options: &'a Options,
    status: Entry<'a>,
    watches: Watches,
    observer: Observer,
    /// The last reason that was logged for being blind.
    problem: Option<String>,
}

impl<'a> Cluster<'a> {
    pub(super) fn new(name: &str, options: &'a Options, status: &'a Status) -> Self {
        let (watches, observer, problem) = Default::default();
        Self { name: name.into(), options, status: status.register(name), watches, observer, problem }
    }

    /// Watches through changes of the kubeconfig, until its sender is dropped.
    pub(super) async fn follow(mut self, mut source: watch::Receiver<KubeconfigSource>, clusters: &Clusters) {
        // After a kubeconfig that is unusable, the earlier one stays in use.
        let mut earlier = None;
        loop {
            let connection = source.borrow_and_update().clone();
            let work = async {
                loop {
                    match async { clusters.connect(&self.name, connection.connection()?).await }.await {
                        Ok(caches) => earlier = Some(caches),
                        Err(error) if earlier.is_some() => tracing::warn!(%error, "the kubeconfig is unusable"),
                        Err(error) => self.publish(Err(format!("the kubeconfig is unusable: {error}"))),
                    }
                    match earlier.clone() {
                        Some(caches) => self.watch(caches).await,
                        None => tokio::time::sleep(MAX_INTERVAL).await,
                    }
                }
            };
            tokio::select! {
                () = work => {}
                changed = source.changed() => if changed.is_err() { return },
            }
        }
    }

    /// Never ends. At rest it sends only discovery's two conditional requests for each observation.
    pub(super) async fn watch(&mut self, caches: Caches) {
        let (client, discovery) = (caches.client(), Discovery::new(caches.client().clone()));
        client.batch_idle_events();
        self.status.set_client(client.clone());
        loop {
            let served = tokio::time::timeout(REQUEST_TIMEOUT, discovery.read()).await;
            let observation = match served.unwrap_or(Err(RequestError::TimedOut(REQUEST_TIMEOUT))) {
                Ok(served) => {
                    let source = Live::new(client.clone(), REQUEST_TIMEOUT, &served);
                    self.watches.update(&caches, &source).await;
                    Ok(self.observer.observe(&source, &self.watches, self.options).await)
                }
                Err(error) => Err(error.to_string()),
            };
            self.publish(observation);
            tokio::time::sleep(self.options.older_than.clamp(MIN_INTERVAL, MAX_INTERVAL)).await;
        }
    }

    fn publish(&mut self, observation: Result<Observation, String>) {
        match (&self.problem, observation.as_ref().err()) {
            (earlier, Some(error)) if earlier.as_ref() != Some(error) => {
                tracing::warn!(%error, "cannot see the cluster")
            }
            (Some(_), None) => tracing::info!("the cluster answers again"),
            _ => {}
        }
        self.problem = observation.as_ref().err().cloned();
        self.status.set_observation(observation.ok());
    }
}
