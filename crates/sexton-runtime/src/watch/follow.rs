//! Keeping one store in step with the server: list, watch, and after a failure list again or, if supervised, resume.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::frames::{self, Frame, Lines};
use super::store::Order;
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

/// After this many, a list is tried instead. Its error tells more, and it needs no watch cache.
const MOST_REFUSED_RESUMES: u32 = 4;

/// An open watch.
struct Events {
    response: Response,
    lines: Lines,
    overdue_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    List,
    Watch,
    /// Once the supervisor allows it.
    Resume,
}

pub(super) struct Follower<T> {
    source: Arc<Source>,
    shared: Arc<Shared<T>>,
    codec: Codec<T>,
    /// Where to resume.
    resource_version: String,
    may_stream: bool,
    next: Next,
    backoff: Backoff,
    refused_resumes: u32,
    /// The next attempt waits until the first for the server's sake, and until the second unless it is told to retry.
    pause: (Instant, Instant),
}

impl<T: Send + Sync> Follower<T> {
    pub(super) fn new(source: Arc<Source>, shared: Arc<Shared<T>>, codec: Codec<T>) -> Self {
        Self {
            source,
            shared,
            codec,
            resource_version: String::new(),
            may_stream: true,
            next: Next::List,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(30)),
            refused_resumes: 0,
            pause: (Instant::now(), Instant::now()),
        }
    }

    /// New credentials end whatever is under way, so that the old ones' connection closes.
    pub(super) async fn run(mut self) {
        let (mut rotations, shared) = (self.source.client.rotations(), self.shared.clone());
        loop {
            let authorities = *rotations.borrow_and_update();
            tokio::select! {
                biased;
                () = shared.order(|order| (*order == Order::Relist).then_some(())) => {
                    (lock(&shared.store).order, self.next) = (None, Next::List);
                }
                _ = rotations.changed() => {}
                () = self.follow() => {}
            }
            // The cluster may have been rebuilt at the same address, and would not know where to resume.
            if *rotations.borrow() != authorities {
                self.next = Next::List;
                self.report(&RequestError::Unreachable("the cluster's authority has changed".into()));
            }
        }
    }

    async fn follow(&mut self) {
        loop {
            if Instant::now() < self.pause.1 {
                tokio::time::sleep_until(self.pause.0).await;
                _ = timeout_at(self.pause.1, self.shared.retry.notified()).await;
                self.pause.1 = self.pause.0;
            }
            let began = Instant::now();
            let error = self.list_and_watch().await;
            let is_outage = matches!(error, RequestError::Unreachable(_));
            if began.elapsed() >= HEALTHY_AFTER && self.next == Next::Watch {
                self.refused_resumes = 0;
            }
            self.next = if self.can_resume_after(&error) { Next::Resume } else { Next::List };
            let is_reset = is_outage && self.next == Next::Resume;
            let healthy_after = if is_reset { LONGEST_OUTAGE_DELAY } else { HEALTHY_AFTER };
            if began.elapsed() >= healthy_after && !lock(&self.shared.store).is_failing() {
                self.backoff.reset();
            }
            self.report(&error);
            let mut delay = self.backoff.delay();
            if is_reset || (is_outage && self.source.client.is_disconnected()) {
                delay = delay.min(LONGEST_OUTAGE_DELAY.mul_f64(0.5 + fastrand::f64() / 2.0));
            }
            let (now, asked) =
                (Instant::now(), error.status().and_then(|status| status.retry_after).unwrap_or_default());
            self.pause = (now + asked, now + delay.max(asked));
        }
    }

    /// A watch that has expired needs a list, and so does one with an event that would fail again.
    fn can_resume_after(&mut self, error: &RequestError) -> bool {
        let is_passing = match error {
            RequestError::Unreachable(_) | RequestError::TimedOut(_) => true,
            // A list would only add to the load.
            RequestError::Refused(status) if status.code == 429 && !status.message.contains("initializing") => true,
            _ => {
                self.refused_resumes += 1;
                let may_pass = matches!(error, RequestError::Aborted(_))
                    || matches!(error.code(), Some(401 | 403 | 404 | 429 | 502 | 503));
                may_pass && self.refused_resumes <= MOST_REFUSED_RESUMES
            }
        };
        self.source.is_supervised && self.next != Next::List && is_passing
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
        store.fail(error, self.next == Next::Resume);
    }

    fn replace(&mut self, records: Vec<Arc<T>>) {
        (self.next, self.refused_resumes) = (Next::Watch, 0);
        let mut store = lock(&self.shared.store);
        store.advance(&self.resource_version);
        store.replace(records);
        self.shared.state.send_replace(SyncState::Synced);
    }

    async fn resume(&mut self) -> Result<Option<Events>, RequestError> {
        self.resource_version =
            self.shared.order(|order| if let Order::Resume(from) = order { Some(from.clone()) } else { None }).await;
        let events = self.open(&format!("resourceVersion={}", escape(&self.resource_version))).await?;
        self.next = Next::Watch;
        lock(&self.shared.store).resume();
        self.shared.state.send_replace(SyncState::Synced);
        Ok(Some(events))
    }

    async fn list_and_watch(&mut self) -> RequestError {
        let opened = match self.next {
            Next::List => self.list().await,
            Next::Watch => Ok(None),
            Next::Resume => self.resume().await,
        };
        let mut open = match opened {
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
                        || self.next == Next::Watch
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
        let source = self.source.clone();
        let _turn = tokio::time::timeout(LIST_TURN_PATIENCE, source.list_turns.acquire()).await;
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
        self.refused_resumes = 0;
        let mut store = lock(&self.shared.store);
        let (record, deleted) = match frame {
            Frame::Applied(record) => (record, false),
            Frame::Deleted(record) => (record, true),
            Frame::Bookmark { resource_version, .. } => {
                store.advance(&resource_version);
                store.bookmark(&resource_version);
                return self.resource_version = resource_version;
            }
        };
        (self.codec.identity)(&record).resource_version.clone_into(&mut self.resource_version);
        store.advance(&self.resource_version);
        if deleted { store.delete(Arc::new(record)) } else { store.apply(Arc::new(record)) }
    }
}
