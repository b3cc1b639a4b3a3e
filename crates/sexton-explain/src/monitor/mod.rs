//! Watches clusters, and exports what is stuck or broken in them as metrics. It only reads.

// `cluster` keeps one cluster's `watches` open, and makes an `observation` of them at intervals. That looks at
// `deletions`, `references` and `quotas`, and counts what `ignore` leaves in `series`.
mod cluster;
mod deletions;
mod ignore;
mod observation;
mod quotas;
mod references;
mod series;
mod status;
mod watches;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sexton_controllers::{Error, KubeconfigSource, Listing, Sources};
use sexton_runtime::internal::SHUTDOWN_TIMEOUT;
use sexton_runtime::{Clusters, Connection, StatusServer, printable};
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::Instrument;

use self::cluster::Cluster;
pub use self::ignore::{Ignore, InvalidIgnore};
use self::status::Status;

/// What to watch and to export.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where a fleet's clusters are found. By default, only the connection's own cluster is watched.
    pub sources: Option<Sources>,
    /// The `cluster` label of that one cluster. The default is `local`.
    pub cluster_name: String,
    /// A deletion counts as stuck this long after its deletionTimestamp. The default is five minutes.
    pub older_than: Duration,
    /// The most series of one metric for one cluster. The default is 500.
    pub max_series: usize,
    /// What is not counted.
    pub ignore: Vec<Ignore>,
    /// Where to serve `/healthz`, `/readyz` and `/metrics`.
    pub http_address: Option<SocketAddr>,
}

impl Default for Options {
    fn default() -> Self {
        let (cluster_name, older_than) = ("local".into(), crate::scan::Options::default().older_than);
        Self { sources: None, cluster_name, older_than, max_series: 500, ignore: Vec::new(), http_address: None }
    }
}

/// A running monitor. Dropping this stops it without waiting.
#[must_use = "dropping the monitor stops it"]
pub struct Monitor {
    clusters: Arc<Clusters>,
    /// It stops first, because its tasks hold on to the clusters.
    tasks: sexton_runtime::Tasks,
    http_address: Option<SocketAddr>,
}

impl Monitor {
    /// Starts on the current tokio runtime. No API server need be up yet. With [`Options::sources`], `connection` is
    /// used only for the Secrets that they select.
    pub async fn start(connection: Connection, options: Options) -> Result<Self, Error> {
        let (clusters, tasks) = (Arc::new(Clusters::with_linger(Duration::ZERO)), sexton_runtime::Tasks::new());
        let (status, address) = (Arc::new(Status::default()), options.http_address);
        match &options.sources {
            None => {
                let caches = clusters.connect("", connection).await?;
                let status = status.clone();
                tasks.spawn("monitor", async move {
                    Cluster::new(&options.cluster_name, &options, &status).watch(caches).await
                });
            }
            Some(sources) => {
                let files = sources.watch_directory(&tasks)?;
                let home = if sources.secrets.is_some() {
                    Some(clusters.connect("", connection).await.map_err(Error::Home)?)
                } else {
                    None
                };
                let listings = [files, sources.watch_secrets(&tasks, home.as_ref())];
                tasks.spawn("monitor", follow_fleet(listings, clusters.clone(), options, status.clone()));
            }
        }
        let bind = |address| StatusServer::bind(address).map_err(|source| Error::Listen { address, source });
        let server = address.map(bind).transpose()?;
        let http_address = server.as_ref().map(StatusServer::address);
        if let Some(server) = server {
            tracing::info!(address = %server.address(), "serving health and metrics");
            server.serve(&tasks, move |page| std::future::ready(status.render(page)));
        }
        Ok(Self { clusters, tasks, http_address })
    }

    /// Where health and metrics are served, with the port that was chosen if the options named port 0.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Resolves only if a task dies. The monitor should then be stopped. Cancel safe.
    pub async fn failure(&self) -> Error {
        tokio::select! {
            error = self.tasks.failure() => error.into(),
            error = self.clusters.tasks().failure() => error.into(),
        }
    }

    /// Returns when every task has ended, or names those that have not after 1.5 s.
    pub async fn stop(self) -> Result<(), Error> {
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        Ok(self.tasks.stop(deadline).await.and(self.clusters.shut_down(deadline).await)?)
    }
}

/// Watches each cluster for as long as a listing has it.
async fn follow_fleet(
    listings: [watch::Receiver<Listing>; 2],
    clusters: Arc<Clusters>,
    options: Options,
    status: Arc<Status>,
) {
    let ([mut files, mut secrets], clusters, options, status) = (listings, &*clusters, &options, &*status);
    // A member ends when its sender is dropped.
    let (mut sources, mut members) =
        (BTreeMap::<String, watch::Sender<KubeconfigSource>>::new(), FuturesUnordered::new());
    loop {
        let listings = [&mut files, &mut secrets].map(|listing| listing.borrow_and_update().clone());
        let is_complete = listings.iter().all(Option::is_some);
        let listed = BTreeMap::from_iter(listings.into_iter().flatten().flatten());
        sources.retain(|name, _| listed.contains_key(name));
        for (name, source) in listed {
            let sender = sources.entry(name.clone()).or_insert_with(|| {
                let (sender, receiver) = watch::channel(source.clone());
                let span = tracing::error_span!("in", cluster = %printable(&name));
                members.push(Cluster::new(&name, options, status).follow(receiver, clusters).instrument(span));
                sender
            });
            sender.send_if_modified(|known| std::mem::replace(known, source.clone()) != source);
        }
        status.set_awaits_listing(!is_complete);
        tokio::select! {
            Ok(()) = files.changed() => {}
            Ok(()) = secrets.changed() => {}
            Some(()) = members.next() => {}
            else => return,
        }
    }
}
