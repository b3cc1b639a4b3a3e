//! Requests to one API server.

pub(crate) mod activity;
mod batching;
pub(crate) mod call;
mod credentials;
pub(crate) mod error;
mod exchange;
pub(crate) mod list;
mod pool;
pub(crate) mod response;
pub(crate) mod service_account;
mod socket;
mod stats;
pub(crate) mod timeout;
mod transport;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;

use self::activity::{Activity, ConnectionEpoch};
use self::call::Call;
use self::credentials::{Credentials, Update};
use self::error::{AttemptError, RequestError};
use self::exchange::exchange;
use self::pool::Pool;
use self::response::{MAX_RESPONSE_BYTES, Response};
use self::stats::{RequestStats, VerbStats};
use self::timeout::{REQUEST_TIMEOUT, with_timeout};
use crate::connection::Connection;
use crate::connection::error::ConnectError;
use crate::tasks::{Spawner, Tasks};

/// A client for one API server. Clones share their connections.
///
/// It repeats a request only if the server never took it, as after a GOAWAY, and never past its deadline. Any other
/// hidden retry could outlive the decision or the lease that it was sent under.
/// Watches have connections of their own, so that no number of them can hold up a request.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    spawner: Spawner,
    credentials: Arc<Credentials>,
    /// Notifies of each reconfiguration. Its value counts those that changed the certificate authority.
    reconfigurations: watch::Sender<u64>,
    requests: Pool,
    watches: Pool,
    leases: Pool,
    activity: Arc<Activity>,
    stats: RequestStats,
}

impl Client {
    /// Reads the configuration and credentials; the server is not contacted yet. The connections belong to `tasks`,
    /// and close when it stops.
    pub async fn new(connection: Connection, tasks: &Tasks) -> Result<Self, ConnectError> {
        let activity = Arc::<Activity>::default();
        Ok(Self(Arc::new(Inner {
            spawner: tasks.spawner(),
            credentials: Credentials::load(connection, tasks.spawner()).await?,
            reconfigurations: watch::Sender::new(0),
            // Only the watches' pool shares the activity, so other responses are never batched.
            requests: Pool::new(tasks.spawner(), Arc::default()),
            watches: Pool::new(tasks.spawner(), activity.clone()),
            leases: Pool::new(tasks.spawner(), Arc::default()),
            activity,
            stats: RequestStats::default(),
        })))
    }

    /// Takes its credentials from `connection` from now on. If they differ, open watches move to them.
    ///
    /// It returns `false` and changes nothing if `connection` names another server or proxy, because all that is
    /// cached belongs to the old one.
    pub async fn reconfigure(&self, connection: Connection) -> Result<bool, ConnectError> {
        let update = self.0.credentials.update(connection).await?;
        if let Update::Replaced { ca_changed } = update {
            self.disconnect();
            self.0.reconfigurations.send_modify(|count| *count += u64::from(ca_changed));
        }
        Ok(update != Update::OtherServer)
    }

    /// Saves CPU on a busy cluster: while a steady flow of watch events leads to no request from this client, they are
    /// read in batches, at most 40 ms late.
    pub fn batch_idle_events(&self) {
        self.0.activity.enable_batching();
    }

    /// The epoch that lasts until the next watch connection is lost.
    #[doc(hidden)]
    pub fn connection_epoch(&self) -> ConnectionEpoch {
        ConnectionEpoch::current(self.0.activity.clone())
    }

    pub(crate) fn reconfigurations(&self) -> watch::Receiver<u64> {
        self.0.reconfigurations.subscribe()
    }

    /// Closes each connection as soon as it is idle. A later request opens a new one.
    pub(crate) fn disconnect(&self) {
        self.0.requests.clear();
        self.0.watches.clear();
        self.0.leases.clear();
    }

    /// Whether no connection is open, as when the server is down.
    pub(crate) fn is_disconnected(&self) -> bool {
        self.0.requests.is_empty() && self.0.watches.is_empty()
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> String {
        self.0.credentials.current().namespace.clone()
    }

    pub(crate) fn request_stats(&self) -> BTreeMap<&'static str, VerbStats> {
        self.0.stats.by_verb()
    }

    /// Sends a request and returns the body of a successful response. Dropping the future abandons the request, which
    /// the server may still carry out.
    pub async fn send(&self, call: Call) -> Result<Vec<u8>, RequestError> {
        with_timeout(REQUEST_TIMEOUT, async { self.request(call).await?.bytes().await }).await
    }

    /// Opens a watch and returns its body up to `count` events, or all if it ends sooner. It uses the connections of
    /// ordinary requests, and so most likely reaches the API server that answered the last one.
    #[doc(hidden)]
    pub async fn first_events(&self, call: Call, count: usize) -> Result<Vec<u8>, RequestError> {
        with_timeout(REQUEST_TIMEOUT, async {
            let mut response = self.open(&self.0.requests, call.for_watch()).await?;
            let (mut body, mut lines) = (Vec::new(), 0);
            while lines < count
                && body.len() <= MAX_RESPONSE_BYTES
                && let Some(chunk) = response.chunk().await?
            {
                body.extend_from_slice(&chunk);
                lines += chunk.iter().filter(|byte| **byte == b'\n').count();
            }
            Ok(body)
        })
        .await
    }

    pub(crate) async fn send_for_json<T: serde::de::DeserializeOwned>(&self, call: Call) -> Result<T, RequestError> {
        serde_json::from_slice(&self.send(call).await?).map_err(RequestError::malformed)
    }

    /// Returns once the headers have arrived. The caller sets the timeout.
    pub(crate) async fn request(&self, call: Call) -> Result<Response, RequestError> {
        self.open(if call.is_for_lease { &self.0.leases } else { &self.0.requests }, call).await
    }

    pub(crate) async fn watch(&self, call: Call) -> Result<Response, RequestError> {
        with_timeout(REQUEST_TIMEOUT, self.open(&self.0.watches, call.for_watch())).await
    }

    async fn open(&self, pool: &Pool, call: Call) -> Result<Response, RequestError> {
        self.0.activity.note_request();
        let transport = self.0.credentials.unexpired().await;
        let outcome = exchange(pool, &transport, &self.0.stats, call).await;
        if outcome.as_ref().is_err_and(AttemptError::suggests_stale_credentials) {
            self.0.credentials.reload_in_background(transport);
        }
        outcome.map_err(|failure| failure.error)
    }
}
