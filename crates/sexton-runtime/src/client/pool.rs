//! Connections to one API server.
//!
//! The server limits the streams of an HTTP/2 connection, and hyper queues a request beyond that limit for as long
//! as the watches before it last. So streams are counted here, and another connection is opened in good time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::batching::{Activity, Batched};
use super::error::h2_cause;
use super::identity::Identity;
use crate::backoff::Backoff;
use crate::tasks::Spawner;
use crate::{RequestError, lock};

/// kube-apiserver allows 100 unless told otherwise.
const STREAMS_PER_CONNECTION: usize = 80;

/// HTTP/1.1 connections kept for reuse; about the controllers' default concurrency.
const IDLE_CONNECTIONS: usize = 32;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection that went silent without a reset is found after these two together.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// Bounds what is buffered for a reader that is behind, while one stream can still fill a fast link.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 4 << 20;

pub(super) type Body = Full<Bytes>;

enum Sender {
    Shared(http2::SendRequest<Body>),
    /// For proxies that do not speak HTTP/2.
    Exclusive(tokio::sync::Mutex<http1::SendRequest<Body>>),
}

/// One connection. It closes when the pool and every stream on it have dropped it.
pub(super) struct Link {
    sender: Sender,
    identity: Arc<Identity>,
    _close: DropGuard,
}

impl Link {
    fn is_open(&self) -> bool {
        match &self.sender {
            Sender::Shared(sender) => !sender.is_closed(),
            Sender::Exclusive(sender) => sender.try_lock().map_or(true, |sender| !sender.is_closed()),
        }
    }

    /// Each holder other than the pool is one stream.
    fn has_room(self: &Arc<Self>) -> bool {
        let streams = Arc::strong_count(self) - 1;
        match &self.sender {
            Sender::Shared(_) => streams < STREAMS_PER_CONNECTION,
            Sender::Exclusive(sender) => streams == 0 && sender.try_lock().is_ok_and(|sender| sender.is_ready()),
        }
    }

    pub(super) async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, SendError> {
        let outcome = match &self.sender {
            Sender::Shared(sender) => sender.clone().try_send_request(request).await,
            Sender::Exclusive(sender) => {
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
            let turned_away = |error: &h2::Error| match error.reason() {
                Some(h2::Reason::NO_ERROR) => error.is_go_away() && error.is_remote(),
                reason => reason == Some(h2::Reason::REFUSED_STREAM) && error.is_remote(),
            };
            SendError { never_taken: never_sent || h2_cause(&cause).is_some_and(turned_away), cause }
        })
    }
}

pub(super) struct SendError {
    pub(super) cause: hyper::Error,
    /// Whether the request is known to have had no effect.
    pub(super) never_taken: bool,
}

/// The last attempt to connect failed, and stands for all that are made before `until`.
struct Outage {
    error: RequestError,
    until: Instant,
}

pub(super) struct Pool {
    spawner: Spawner,
    activity: Arc<Activity>,
    links: Mutex<Vec<Arc<Link>>>,
    /// Held while connecting, so that many requests share one new connection, or one failure.
    dialing: tokio::sync::Mutex<(Backoff, Option<Outage>)>,
}

impl Pool {
    pub(super) fn new(spawner: Spawner, activity: Arc<Activity>) -> Self {
        let backoff = Backoff::new(Duration::from_millis(25), Duration::from_millis(500));
        Self { spawner, activity, links: Mutex::default(), dialing: tokio::sync::Mutex::new((backoff, None)) }
    }

    /// A connection with room for one more stream, which lasts for as long as the result is held.
    pub(super) async fn acquire(&self, identity: &Arc<Identity>) -> Result<Arc<Link>, RequestError> {
        if let Some(link) = self.find(identity) {
            return Ok(link);
        }
        let (backoff, outage) = &mut *self.dialing.lock().await;
        if let Some(link) = self.find(identity) {
            return Ok(link);
        }
        if let Some(outage) = outage.as_ref().filter(|outage| Instant::now() < outage.until) {
            return Err(outage.error.clone());
        }
        let timed_out =
            |_| Err(RequestError::Unreachable(format!("no connection within {} s", CONNECT_TIMEOUT.as_secs())));
        match tokio::time::timeout(CONNECT_TIMEOUT, Box::pin(self.connect(identity))).await.unwrap_or_else(timed_out) {
            Ok(link) => {
                backoff.reset();
                lock(&self.links).push(link.clone());
                Ok(link)
            }
            Err(error) => Err(outage.insert(Outage { error, until: Instant::now() + backoff.delay() }).error.clone()),
        }
    }

    fn find(&self, identity: &Arc<Identity>) -> Option<Arc<Link>> {
        let mut links = lock(&self.links);
        let mut idle = 0;
        links.retain(|link| {
            idle += usize::from(Arc::strong_count(link) == 1);
            let spare = Arc::strong_count(link) == 1 && idle > IDLE_CONNECTIONS;
            link.is_open() && Arc::ptr_eq(&link.identity, identity) && !spare
        });
        links.iter().find(|link| link.has_room()).cloned()
    }

    pub(super) fn is_empty(&self) -> bool {
        !lock(&self.links).iter().any(|link| link.is_open())
    }

    /// Each connection closes when its last stream ends.
    pub(super) fn clear(&self) {
        lock(&self.links).clear();
    }

    /// Takes a connection out of use after it failed a request, in case the server is closing it.
    pub(super) fn discard(&self, failed: &Arc<Link>) {
        lock(&self.links).retain(|link| !Arc::ptr_eq(link, failed));
    }

    async fn connect(&self, identity: &Arc<Identity>) -> Result<Arc<Link>, RequestError> {
        let stream = identity.dial().await?;
        let executor = Executor { spawner: self.spawner.clone(), closing: CancellationToken::new() };
        let close = executor.closing.clone().drop_guard();
        let failed = |error| RequestError::unreachable(&error);
        let is_shared = stream.connected().is_negotiated_h2();
        let stream = TokioIo::new(Batched::new(TokioIo::new(stream), self.activity.clone(), executor.closing.clone()));
        let sender = if is_shared {
            let mut builder = http2::Builder::new(executor.clone());
            builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_TIMEOUT);
            builder.keep_alive_while_idle(true).initial_stream_window_size(STREAM_WINDOW);
            let (sender, driver) =
                builder.initial_connection_window_size(CONNECTION_WINDOW).handshake(stream).await.map_err(failed)?;
            hyper::rt::Executor::execute(&executor, driver);
            Sender::Shared(sender)
        } else {
            let (sender, driver) = http1::handshake(stream).await.map_err(failed)?;
            hyper::rt::Executor::execute(&executor, driver);
            Sender::Exclusive(sender.into())
        };
        Ok(Arc::new(Link { sender, identity: identity.clone(), _close: close }))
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
