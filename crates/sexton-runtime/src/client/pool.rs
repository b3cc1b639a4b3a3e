//! Connections to one API server.
//!
//! The server limits the streams of an HTTP/2 connection, and hyper queues a request beyond that limit for as long
//! as the watches before it last. So streams are counted here, and another connection is opened in good time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioTimer;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::activity::Activity;
use super::batching::{PoolLink, PoolSlot};
use super::call::Body;
use super::error::{AttemptError, RequestError, h2_cause};
use super::transport::Transport;
use crate::backoff::Backoff;
use crate::sync::lock;
use crate::tasks::Spawner;

/// kube-apiserver allows 100 unless told otherwise.
const MAX_STREAMS_PER_CONNECTION: usize = 80;

/// HTTP/1.1 connections kept for reuse; about the controllers' default concurrency.
const MAX_IDLE_CONNECTIONS: usize = 32;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection that went silent without a reset is found after these two together.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// Bounds what is buffered for a reader that is behind, while one stream can still fill a fast network.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 4 << 20;

enum Sender {
    Http2(http2::SendRequest<Body>),
    /// For proxies that do not speak HTTP/2.
    Http1(tokio::sync::Mutex<http1::SendRequest<Body>>),
}

/// One connection. It closes when the pool and every stream on it have dropped it.
pub(super) struct PooledConnection {
    sender: Sender,
    transport: Arc<Transport>,
    _close: DropGuard,
}

impl PooledConnection {
    fn is_open(&self) -> bool {
        match &self.sender {
            Sender::Http2(sender) => !sender.is_closed(),
            Sender::Http1(sender) => sender.try_lock().map_or(true, |sender| !sender.is_closed()),
        }
    }

    /// Each holder other than the pool is one stream.
    fn has_capacity(self: &Arc<Self>) -> bool {
        let streams = Arc::strong_count(self) - 1;
        match &self.sender {
            Sender::Http2(_) => streams < MAX_STREAMS_PER_CONNECTION,
            Sender::Http1(sender) => streams == 0 && sender.try_lock().is_ok_and(|sender| sender.is_ready()),
        }
    }

    pub(super) async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, SendError> {
        let outcome = match &self.sender {
            Sender::Http2(sender) => sender.clone().try_send_request(request).await,
            Sender::Http1(sender) => {
                if let Some(host) = request.uri().authority().and_then(|authority| authority.as_str().parse().ok()) {
                    request.headers_mut().insert(http::header::HOST, host);
                }
                *request.uri_mut() = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
                let mut sender = sender.lock().await;
                sender.ready().await.map_err(|cause| SendError { cause, never_taken: true })?;
                sender.try_send_request(request).await
            }
        };
        outcome.map_err(|mut error| {
            let never_sent = error.take_message().is_some();
            let cause = error.into_error();
            // A graceful GOAWAY fails only the streams that the server did not, and will not, look at.
            let is_refused = |error: &h2::Error| match error.reason() {
                Some(h2::Reason::NO_ERROR) => error.is_go_away() && error.is_remote(),
                reason => reason == Some(h2::Reason::REFUSED_STREAM) && error.is_remote(),
            };
            SendError { never_taken: never_sent || h2_cause(&cause).is_some_and(is_refused), cause }
        })
    }
}

pub(super) struct SendError {
    pub(super) cause: hyper::Error,
    /// Whether the request is known to have had no effect.
    pub(super) never_taken: bool,
}

/// A failed attempt to connect. Until `until`, requests get its error without another attempt.
struct DialFailure {
    error: AttemptError,
    until: Instant,
}

struct DialState {
    backoff: Backoff,
    failure: Option<DialFailure>,
}

pub(super) struct Pool {
    spawner: Spawner,
    activity: Arc<Activity>,
    connections: Mutex<Vec<Arc<PooledConnection>>>,
    /// Held while connecting, so that many requests share one new connection, or one failure.
    dialing: tokio::sync::Mutex<DialState>,
}

impl Pool {
    pub(super) fn new(spawner: Spawner, activity: Arc<Activity>) -> Self {
        let backoff = Backoff::new(Duration::from_millis(25), Duration::from_millis(500));
        Self { spawner, activity, connections: Mutex::default(), dialing: DialState { backoff, failure: None }.into() }
    }

    /// A connection with room for one more stream, which lasts for as long as the result is held.
    pub(super) async fn acquire(&self, transport: &Arc<Transport>) -> Result<Arc<PooledConnection>, AttemptError> {
        if let Some(connection) = self.find(transport) {
            return Ok(connection);
        }
        let DialState { backoff, failure } = &mut *self.dialing.lock().await;
        if let Some(connection) = self.find(transport) {
            return Ok(connection);
        }
        if let Some(failure) = failure.as_ref().filter(|failure| Instant::now() < failure.until) {
            return Err(failure.error.clone());
        }
        let timed_out =
            |_| Err(RequestError::Unreachable(format!("no connection within {} s", CONNECT_TIMEOUT.as_secs())).into());
        match tokio::time::timeout(CONNECT_TIMEOUT, Box::pin(self.connect(transport))).await.unwrap_or_else(timed_out) {
            Ok(connection) => {
                backoff.reset();
                lock(&self.connections).push(connection.clone());
                Ok(connection)
            }
            Err(error) => {
                Err(failure.insert(DialFailure { error, until: Instant::now() + backoff.delay() }).error.clone())
            }
        }
    }

    fn find(&self, transport: &Arc<Transport>) -> Option<Arc<PooledConnection>> {
        let mut connections = lock(&self.connections);
        let mut idle = 0;
        connections.retain(|connection| {
            idle += usize::from(Arc::strong_count(connection) == 1);
            let spare = Arc::strong_count(connection) == 1 && idle > MAX_IDLE_CONNECTIONS;
            connection.is_open() && Arc::ptr_eq(&connection.transport, transport) && !spare
        });
        connections.iter().find(|connection| connection.has_capacity()).cloned()
    }

    pub(super) fn is_empty(&self) -> bool {
        !lock(&self.connections).iter().any(|connection| connection.is_open())
    }

    /// Each connection closes when its last stream ends.
    pub(super) fn clear(&self) {
        lock(&self.connections).clear();
    }

    /// Takes a connection out of use after it failed a request, in case the server is closing it.
    pub(super) fn discard(&self, failed: &Arc<PooledConnection>) {
        lock(&self.connections).retain(|connection| !Arc::ptr_eq(connection, failed));
    }

    async fn connect(&self, transport: &Arc<Transport>) -> Result<Arc<PooledConnection>, AttemptError> {
        let stream = transport.dial().await?;
        let executor = Executor { spawner: self.spawner.clone(), closing: CancellationToken::new() };
        let close = executor.closing.clone().drop_guard();
        let failed = |error: hyper::Error| AttemptError::caused_by(&error, RequestError::unreachable(&error));
        let (is_http2, mut extras) = (stream.connected().is_negotiated_h2(), http::Extensions::new());
        stream.connected().get_extras(&mut extras);
        let slot = extras.get::<PoolSlot>().expect("the dialer makes every socket a BatchedStream");
        slot.get_or_init(|| PoolLink { activity: self.activity.clone(), closing: executor.closing.clone() });
        let sender = if is_http2 {
            let mut builder = http2::Builder::new(executor.clone());
            builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_TIMEOUT);
            builder.keep_alive_while_idle(true).initial_stream_window_size(STREAM_WINDOW);
            let (sender, driver) =
                builder.initial_connection_window_size(CONNECTION_WINDOW).handshake(stream).await.map_err(failed)?;
            hyper::rt::Executor::execute(&executor, driver);
            Sender::Http2(sender)
        } else {
            let (sender, driver) = http1::handshake(stream).await.map_err(failed)?;
            hyper::rt::Executor::execute(&executor, driver);
            Sender::Http1(sender.into())
        };
        Ok(Arc::new(PooledConnection { sender, transport: transport.clone(), _close: close }))
    }
}

/// Gives hyper's tasks an owner, and ends them with their connection.
#[derive(Clone)]
struct Executor {
    spawner: Spawner,
    closing: CancellationToken,
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        let closing = self.closing.clone();
        self.spawner.spawn("connection", async move { _ = closing.run_until_cancelled(task).await });
    }
}
