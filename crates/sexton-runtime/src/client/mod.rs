//! Requests to one API server.

pub(crate) mod account;
mod batching;
mod error;
mod identity;
mod plugin;
mod pool;
mod token_file;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderName, HeaderValue};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tokio::sync::watch;
use tokio::time::Instant;

use self::batching::Activity;
pub use self::error::{RequestError, Status};
use self::identity::{Fingerprint, Identity};
use self::pool::{Link, Pool, SendError};
use crate::tasks::Spawner;
use crate::{ConnectError, Connection, Tasks, lock};

const AGENT: &str = concat!("sexton/", env!("CARGO_PKG_VERSION"));

/// A little over the API server's own limit of 60 s, so that its error comes first.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);

/// The most that one reply or watch event may hold. etcd stores objects of up to 1.5 MiB.
pub(crate) const LARGEST_REPLY: usize = 32 << 20;

/// The least time between two readings of the credentials.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// How often a request is sent again that the server never took. kube-apiserver turns away 2% of them at most.
const RESENDS: u32 = 5;

/// Changes whenever a client loses a connection that carried watches, and so may next reach a restored etcd.
#[doc(hidden)]
#[derive(Clone)]
pub struct Continuity(Arc<Activity>, u64);

impl Continuity {
    /// Whether no such connection has been lost since this was taken.
    pub fn holds(&self) -> bool {
        self.0.losses.load(Ordering::Relaxed) == self.1
    }
}

impl std::fmt::Debug for Continuity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Continuity").field(&self.1).finish()
    }
}

/// One request.
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    method: &'static str,
    path: String,
    accept: &'static str,
    header: Option<(HeaderName, HeaderValue)>,
    body: Bytes,
    not_after: Option<Instant>,
    continuity: Option<Continuity>,
    is_for_lease: bool,
}

impl Call {
    /// A request for JSON. `path` includes the query, and must be escaped already.
    pub fn new(method: &'static str, path: impl Into<String>) -> Self {
        Self {
            method,
            path: path.into(),
            accept: "application/json",
            header: None,
            body: Bytes::new(),
            not_after: None,
            continuity: None,
            is_for_lease: false,
        }
    }

    /// Asks for another representation.
    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// Adds a body.
    pub fn body(self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self {
            header: HeaderValue::from_str(content_type).ok().map(|value| (CONTENT_TYPE, value)),
            body: body.into(),
            ..self
        }
    }

    /// Fails rather than be sent after `deadline`, however long connecting or credentials take.
    pub fn not_after(self, deadline: Instant) -> Self {
        Self { not_after: Some(deadline), ..self }
    }

    /// Fails rather than be sent once `continuity` no longer holds.
    #[doc(hidden)]
    pub fn only_while(self, continuity: Continuity) -> Self {
        Self { continuity: Some(continuity), ..self }
    }

    /// Goes on a connection of its own, where no large list or burst of writes is ahead of it.
    pub(crate) fn for_lease(self) -> Self {
        Self { is_for_lease: true, ..self }
    }

    pub(crate) fn if_none_match(self, etag: Option<HeaderValue>) -> Self {
        Self { header: etag.map(|etag| (http::header::IF_NONE_MATCH, etag)), ..self }
    }
}

/// A client for one API server. Clones share their connections.
///
/// It repeats a request only if the server never took it, as after a GOAWAY, and never past its deadline. Any other
/// hidden retry could outlive the decision or the lease that it was sent under.
/// Watches have connections of their own, so that no number of them can hold up a request.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    spawner: Spawner,
    identity: Mutex<Arc<Identity>>,
    source: tokio::sync::Mutex<(Connection, Instant)>,
    /// Wakes when it is given other credentials, and counts the changes of authority among them.
    rotations: watch::Sender<u64>,
    requests: Pool,
    watches: Pool,
    leases: Pool,
    activity: Arc<Activity>,
    counts: Mutex<BTreeMap<(&'static str, Option<u16>), u64>>,
}

/// Counts a request when dropped, so that one which times out or is abandoned is counted too.
struct Tally<'a> {
    client: &'a Client,
    verb: &'static str,
    code: Option<u16>,
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        *lock(&self.client.0.counts).entry((self.verb, self.code)).or_default() += 1;
    }
}

/// A successful reply whose body is still to be read.
pub(crate) struct Response {
    pub(crate) head: http::response::Parts,
    body: Incoming,
    _link: Arc<Link>,
}

impl Response {
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, RequestError> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(data) = frame.map_err(|error| RequestError::of_transport(&error))?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    pub(crate) async fn bytes(mut self) -> Result<Vec<u8>, RequestError> {
        let mut all = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if all.len() + chunk.len() > LARGEST_REPLY {
                return Err(RequestError::TooLarge(LARGEST_REPLY));
            }
            all.extend_from_slice(&chunk);
        }
        Ok(all)
    }
}

impl Client {
    /// Reads the configuration and credentials; the server is not contacted yet. The connections belong to `tasks`,
    /// and close when it stops.
    pub async fn new(mut connection: Connection, tasks: &Tasks) -> Result<Self, ConnectError> {
        let (identity, activity) = (Identity::new(connection.load().await?).await?, Arc::<Activity>::default());
        Ok(Self(Arc::new(Inner {
            spawner: tasks.spawner(),
            identity: Mutex::new(identity),
            source: tokio::sync::Mutex::new((connection, Instant::now())),
            rotations: watch::Sender::new(0),
            // Replies are never held back.
            requests: Pool::new(tasks.spawner(), Arc::default()),
            watches: Pool::new(tasks.spawner(), activity.clone()),
            leases: Pool::new(tasks.spawner(), Arc::default()),
            activity,
            counts: Mutex::default(),
        })))
    }

    /// Takes its credentials from `connection` from now on. If they differ, open watches move to them.
    ///
    /// It gives `false` and changes nothing if `connection` names another server or proxy, since all that is known belongs to
    /// the old one.
    pub async fn reconfigure(&self, mut connection: Connection) -> Result<bool, ConnectError> {
        let config = connection.load().await?;
        let mut source = self.0.source.lock().await;
        let (old, new) = (lock(&self.0.identity).fingerprint, Fingerprint::of(&config));
        if new.route != old.route {
            return Ok(false);
        }
        if new != old {
            let identity = Identity::new(config).await?;
            *lock(&self.0.identity) = identity;
            self.disconnect();
            self.0.rotations.send_modify(|count| *count += u64::from(new.authority != old.authority));
        }
        source.0 = connection;
        Ok(true)
    }

    /// Saves CPU on a busy cluster: while a steady flow of watch events leads to no request from this client, they are
    /// read in batches, at most 40 ms late.
    pub fn batch_idle_events(&self) {
        self.0.activity.allow_batches();
    }

    /// The state of the watches' connections now.
    #[doc(hidden)]
    pub fn continuity(&self) -> Continuity {
        Continuity(self.0.activity.clone(), self.0.activity.losses.load(Ordering::Relaxed))
    }

    pub(crate) fn rotations(&self) -> watch::Receiver<u64> {
        self.0.rotations.subscribe()
    }

    /// Closes each connection as soon as it is idle. A later request opens a new one.
    pub(crate) fn disconnect(&self) {
        self.0.requests.clear();
        self.0.watches.clear();
        self.0.leases.clear();
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> String {
        lock(&self.0.identity).namespace.clone()
    }

    /// How many requests have ended, by verb and HTTP status; `None` stands for no reply.
    pub(crate) fn request_counts(&self) -> Vec<(&'static str, Option<u16>, u64)> {
        lock(&self.0.counts).iter().map(|((verb, code), count)| (*verb, *code, *count)).collect()
    }

    /// Sends a request and gives the body of a successful reply. Dropping the future abandons the request, which
    /// the server may still carry out.
    pub async fn send(&self, call: Call) -> Result<Vec<u8>, RequestError> {
        within_timeout(async { self.request(call).await?.bytes().await }).await
    }

    /// Opens a watch and gives its body up to `count` events, or all if it ends sooner. It goes the way of other
    /// requests, and so most likely to the API server that answered the last.
    #[doc(hidden)]
    pub async fn first_events(&self, call: Call, count: usize) -> Result<Vec<u8>, RequestError> {
        within_timeout(async {
            let mut response = self.open(&self.0.requests, "WATCH", call).await?;
            let (mut body, mut lines) = (Vec::new(), 0);
            while lines < count
                && body.len() <= LARGEST_REPLY
                && let Some(chunk) = response.chunk().await?
            {
                body.extend_from_slice(&chunk);
                lines += chunk.iter().filter(|byte| **byte == b'\n').count();
            }
            Ok(body)
        })
        .await
    }

    /// Whether no connection is open, as when the server is down.
    pub(crate) fn is_disconnected(&self) -> bool {
        self.0.requests.is_empty() && self.0.watches.is_empty()
    }

    pub(crate) async fn get_json<T: serde::de::DeserializeOwned>(&self, call: Call) -> Result<T, RequestError> {
        serde_json::from_slice(&self.send(call).await?).map_err(|error| RequestError::malformed(&error))
    }

    pub(crate) async fn request(&self, call: Call) -> Result<Response, RequestError> {
        self.open(if call.is_for_lease { &self.0.leases } else { &self.0.requests }, call.method, call).await
    }

    pub(crate) async fn watch(&self, call: Call) -> Result<Response, RequestError> {
        within_timeout(self.open(&self.0.watches, "WATCH", call)).await
    }

    async fn open(&self, pool: &Pool, verb: &'static str, call: Call) -> Result<Response, RequestError> {
        self.0.activity.note_request();
        let identity = self.identity().await;
        let mut tally = Tally { client: self, verb, code: None };
        // Boxed, so that a watch does not keep this state for all its life.
        let outcome = Box::pin(exchange(pool, &identity, call)).await;
        let code = outcome.as_ref().map_or_else(RequestError::code, |response| Some(response.head.status.as_u16()));
        tally.code = code;
        // A rotated token or client certificate shows as 401, and a rotated authority as a failed handshake.
        let rotated =
            |error: &RequestError| matches!(error, RequestError::Unreachable(why) if why.contains("ertificate"));
        if code == Some(401) || outcome.as_ref().is_err_and(rotated) {
            self.0.spawner.spawn("reload credentials", self.clone().reload(identity, None));
        }
        outcome
    }

    async fn identity(&self) -> Arc<Identity> {
        let identity = lock(&self.0.identity).clone();
        let Some(config) = identity.due_for_renewal().cloned() else { return identity };
        // In a task of its own, so that a request which gives up does not cut a login short.
        let (client, (done, renewed)) = (self.clone(), tokio::sync::oneshot::channel());
        self.0.spawner.spawn("renew credentials", async move {
            client.reload(identity, Some(config)).await;
            _ = done.send(());
        });
        _ = renewed.await;
        // Another task may be the one that renews them.
        drop(self.0.source.lock().await);
        lock(&self.0.identity).clone()
    }

    /// Replaces the identity with one made from `config`, or else from a new reading of the kubeconfig.
    async fn reload(self, rejected: Arc<Identity>, config: Option<kube::Config>) {
        let Ok(mut source) = self.0.source.try_lock() else { return };
        let (connection, last) = &mut *source;
        if last.elapsed() < RELOAD_INTERVAL || !Arc::ptr_eq(&rejected, &lock(&self.0.identity)) {
            return;
        }
        let successor =
            async { Identity::new(if let Some(config) = config { config } else { connection.load().await? }).await };
        match successor.await {
            Ok(identity) if identity.fingerprint.route == rejected.fingerprint.route => {
                *lock(&self.0.identity) = identity
            }
            // All that is known belongs to the old server.
            Ok(_) => tracing::warn!("the kubeconfig now names another server; restart to use it"),
            Err(error) => tracing::warn!(%error, "cannot read the credentials again"),
        }
        *last = Instant::now();
    }
}

pub(crate) async fn within_timeout<T>(
    request: impl Future<Output = Result<T, RequestError>>,
) -> Result<T, RequestError> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.unwrap_or(Err(RequestError::TimedOut(REQUEST_TIMEOUT)))
}

async fn exchange(pool: &Pool, identity: &Arc<Identity>, call: Call) -> Result<Response, RequestError> {
    let mut resends = 0..RESENDS;
    let (link, sent) = loop {
        let builder = http::Request::builder().method(call.method).uri(&call.path);
        let builder = builder.header(ACCEPT, call.accept).header(USER_AGENT, AGENT);
        let builder = call.header.iter().fold(builder, |builder, (name, value)| builder.header(name, value));
        let request = builder.body(Full::new(call.body.clone()));
        let request = request.map_err(|error| RequestError::Malformed(format!("the request is not valid: {error}")))?;
        let request = identity.sign(request).await?;
        let link = pool.acquire(identity).await?;
        if call.not_after.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(RequestError::Unreachable("its deadline passed before it could be sent".into()));
        }
        if call.continuity.as_ref().is_some_and(|continuity| !continuity.holds()) {
            return Err(RequestError::Unreachable("a connection was lost before it could be sent".into()));
        }
        let SendError { cause, never_taken } = match link.send(request).await {
            Ok(sent) => break (link, sent),
            Err(error) => error,
        };
        let error = RequestError::of_transport(&cause);
        if never_taken || matches!(error, RequestError::Unreachable(_)) {
            pool.discard(&link);
        }
        if !never_taken || resends.next().is_none() {
            return Err(error);
        }
    };
    let (head, body) = sent.into_parts();
    let response = Response { head, body, _link: link };
    let status = response.head.status;
    if status.is_success() || status == http::StatusCode::NOT_MODIFIED {
        return Ok(response);
    }
    let retry_after = response.head.headers.get(RETRY_AFTER).cloned();
    Err(Status::parse(Some(status.as_u16()), retry_after.as_ref(), &response.bytes().await.unwrap_or_default()))
}
