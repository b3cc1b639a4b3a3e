//! Keeping one store in step with the server: list, watch, and list again after anything but a clean end.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::frames::{self, Frame, Lines};
use super::view::Codec;
use super::{Shared, Source, SyncState, escape, list_all};
use crate::backoff::Backoff;
use crate::client::Response;
use crate::{Call, RequestError, lock};

const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// The server ends a watch after between this and twice this, as it does client-go's, which spreads the load over
/// API servers. One that outlasts its time by the margin is taken for dead.
const WATCH_SECONDS: u64 = 300;
const WATCH_MARGIN: Duration = Duration::from_secs(30);

/// A server that ignores `sendInitialEvents` never ends the initial events. This much silence gives it away.
const STREAMING_PATIENCE: Duration = Duration::from_secs(5);

/// A watch that lasted this long was healthy, so the next failure starts the backoff afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);

/// An outage is retried sooner than a refusal: a failed attempt costs the server nothing, and all kinds wait on it.
const LONGEST_OUTAGE_DELAY: Duration = Duration::from_secs(2);

/// A list waits this long for its turn and then goes anyway, so that kinds that hang hold up no other.
const LIST_TURN_PATIENCE: Duration = Duration::from_secs(1);

/// An open watch.
struct Events {
    response: Response,
    lines: Lines,
    overdue_at: Instant,
}

pub(super) struct Follower<T> {
    source: Arc<Source>,
    shared: Arc<Shared<T>>,
    codec: Codec<T>,
    /// Where to resume.
    resource_version: String,
    may_stream: bool,
}

impl<T: Send + Sync> Follower<T> {
    pub(super) fn new(source: Arc<Source>, shared: Arc<Shared<T>>, codec: Codec<T>) -> Self {
        Self { source, shared, codec, resource_version: String::new(), may_stream: true }
    }

    /// New credentials end whatever is under way, so that the old ones' connection closes.
    pub(super) async fn run(mut self) {
        let mut rotations = self.source.client.rotations();
        loop {
            let authorities = *rotations.borrow_and_update();
            tokio::select! {
                () = self.follow() => {}
                _ = rotations.changed() => {}
            }
            // The cluster may have been rebuilt at the same address, and would not know where to resume.
            if *rotations.borrow() != authorities {
                self.report(&RequestError::Unreachable("the cluster's authority has changed".into()));
            }
        }
    }

    async fn follow(&mut self) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
        loop {
            let began = Instant::now();
            let error = self.list_and_watch().await;
            let healthy = began.elapsed() >= HEALTHY_AFTER && !lock(&self.shared.store).is_failing();
            if healthy {
                backoff.reset();
            }
            self.report(&error);
            let mut delay = backoff.delay();
            if matches!(error, RequestError::Unreachable(_)) && self.source.client.is_disconnected() {
                delay = delay.min(LONGEST_OUTAGE_DELAY.mul_f64(0.5 + fastrand::f64() / 2.0));
            }
            let asked = error.status().and_then(|status| status.retry_after).unwrap_or_default();
            tokio::time::sleep(asked).await;
            _ = tokio::time::timeout(delay.saturating_sub(asked), self.shared.retry.notified()).await;
        }
    }

    fn report(&self, error: &RequestError) {
        let mut store = lock(&self.shared.store);
        let kind = &self.shared.collection;
        // Expiry and removal are routine, and an outage is reported once, not for each kind.
        let routine = matches!(error, RequestError::Unreachable(_)) || matches!(error.code(), Some(404 | 410 | 429));
        if routine || store.is_failing() {
            tracing::debug!(%kind, %error, "watch interrupted");
        } else {
            tracing::warn!(%kind, %error, "cannot watch a kind");
        }
        self.shared.state.send_replace(SyncState::Failed(error.clone()));
        store.fail(error);
    }

    fn replace(&self, records: Vec<Arc<T>>) {
        let mut store = lock(&self.shared.store);
        store.replace(records);
        self.shared.state.send_replace(SyncState::Synced);
    }

    /// A broken connection leads to a list and not to a resumed watch: if etcd was restored meanwhile, a watch from
    /// a revision of the future would stay silent.
    async fn list_and_watch(&mut self) -> RequestError {
        let is_synced = *self.shared.state.borrow() == SyncState::Synced;
        let mut open = match if is_synced { Ok(None) } else { self.list().await } {
            Ok(open) => open,
            Err(error) => return error,
        };
        let mut pause = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
        loop {
            let began = Instant::now();
            if let Err(error) = self.watch(open.take()).await {
                return error;
            }
            if began.elapsed() >= HEALTHY_AFTER {
                pause.reset();
            } else {
                tokio::time::sleep(pause.delay()).await;
            }
        }
    }

    /// Fills the store, and returns the watch that is already open if the server streamed the list.
    async fn list(&mut self) -> Result<Option<Events>, RequestError> {
        if self.may_stream && self.source.streams_lists.load(Ordering::Relaxed) {
            match self.stream_list().await {
                Ok(events) => return Ok(Some(events)),
                // The cache of a new kind is not ready at first, but a paged list does not need it.
                Err(RequestError::Refused(status)) if status.message.contains("initializing") => {}
                Err(error)
                    if matches!(error, RequestError::Unreachable(_))
                        || matches!(error.code(), Some(401 | 403 | 404 | 429 | 503)) =>
                {
                    return Err(error);
                }
                Err(_) => {
                    self.may_stream = false;
                    // What holds for the core group holds for the server, which spares the other kinds their attempt.
                    self.source.streams_lists.fetch_and(!self.shared.collection.group.is_empty(), Ordering::Relaxed);
                }
            }
        }
        let _turn = tokio::time::timeout(LIST_TURN_PATIENCE, self.source.list_turns.acquire()).await;
        let mut records = Vec::new();
        let (client, collection) = (&self.source.client, &self.shared.collection);
        let keep = |record| records.push(Arc::new(record));
        self.resource_version = list_all(client, collection, self.codec.metadata_only, self.codec.object, keep).await?;
        self.replace(records);
        Ok(None)
    }

    async fn stream_list(&mut self) -> Result<Events, RequestError> {
        let mut events = self.open("sendInitialEvents=true&resourceVersionMatch=NotOlderThan").await?;
        let mut initial = Some(Vec::new());
        while initial.is_some() {
            let chunk = tokio::time::timeout(STREAMING_PATIENCE, events.response.chunk()).await;
            let chunk = chunk.map_err(|_| RequestError::TimedOut(STREAMING_PATIENCE))??;
            let chunk = chunk.ok_or_else(|| RequestError::Malformed("the streamed list ended early".into()))?;
            events.lines.feed(&chunk, |line| {
                match (frames::parse(line, self.codec.event)?, &mut initial) {
                    (frame, None) => self.apply(frame),
                    (Frame::Applied(record), Some(records)) => records.push(Arc::new(record)),
                    (Frame::Bookmark { resource_version, ends_initial_events: true }, Some(_)) => {
                        self.resource_version = resource_version;
                        self.replace(initial.take().unwrap_or_default());
                    }
                    (Frame::Bookmark { .. }, Some(_)) => {}
                    (Frame::Deleted(_), Some(_)) => {
                        return Err(RequestError::Malformed("the list was not streamed".into()));
                    }
                }
                Ok(())
            })?;
        }
        Ok(events)
    }

    async fn open(&self, from: &str) -> Result<Events, RequestError> {
        let seconds = fastrand::u64(WATCH_SECONDS..2 * WATCH_SECONDS);
        let path = self
            .shared
            .collection
            .query(format_args!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&{from}"));
        let call = Call::new("GET", path);
        let response =
            self.source.client.watch(if self.codec.metadata_only { call.accept(METADATA) } else { call }).await?;
        Ok(Events {
            response,
            lines: Lines::default(),
            overdue_at: Instant::now() + Duration::from_secs(seconds) + WATCH_MARGIN,
        })
    }

    /// Follows one watch to its clean end.
    async fn watch(&mut self, open: Option<Events>) -> Result<(), RequestError> {
        let Events { mut response, mut lines, overdue_at } = match open {
            Some(events) => events,
            None => self.open(&format!("resourceVersion={}", escape(&self.resource_version))).await?,
        };
        let follow = async {
            while let Some(chunk) = response.chunk().await? {
                lines.feed(&chunk, |line| frames::parse(line, self.codec.event).map(|frame| self.apply(frame)))?;
            }
            if lines.is_between_lines() {
                Ok(())
            } else {
                Err(RequestError::Malformed("the watch ended within an event".into()))
            }
        };
        timeout_at(overdue_at, follow).await.unwrap_or(Err(RequestError::TimedOut(WATCH_MARGIN)))
    }

    fn apply(&mut self, frame: Frame<T>) {
        let (record, deleted) = match frame {
            Frame::Applied(record) => (record, false),
            Frame::Deleted(record) => (record, true),
            Frame::Bookmark { resource_version, .. } => return self.resource_version = resource_version,
        };
        (self.codec.identity)(&record).resource_version.clone_into(&mut self.resource_version);
        let mut store = lock(&self.shared.store);
        if deleted { store.delete(Arc::new(record)) } else { store.apply(Arc::new(record)) }
    }
}
