//! Keeping one store in step with the server, like client-go's reflector.
//!
//! | Step | Does | On success | On failure |
//! |---|---|---|---|
//! | `List` | Replaces the store's records with a streamed or paged list | `Watch` | `List` |
//! | `Watch` | Applies events, and reopens a watch that ends cleanly | `Watch` | `List` or `Resume` |
//! | `Resume` | Waits for the supervisor's resourceVersion, and watches from it | `Watch` | `List` or `Resume` |
//!
//! Only a supervised watch resumes, and only after a transient error. Every failure is followed by a backoff.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sexton_core::internal::escape;
use sexton_core::internal::protobuf::Schema;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::event::{EventReader, WatchEvent};
use super::shared::{SharedWatch, SyncState};
use super::store::Command;
use super::view::Decoder;
use crate::backoff::Backoff;
use crate::client::Client;
use crate::client::call::Call;
use crate::client::error::RequestError;
use crate::client::list::list_pages;
use crate::client::response::Response;
use crate::client::timeout::with_timeout;
use crate::sync::lock;

/// The server ends a watch after between this and twice this, as it does client-go's, which spreads the load over
/// API servers. One that outlasts its time by the margin is treated as dead.
const MIN_WATCH_SECONDS: u64 = 300;
const WATCH_MARGIN: Duration = Duration::from_secs(30);

/// A server that ignores `sendInitialEvents` never ends the initial events. It is detected by this much silence.
const STREAMING_LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// A watch that lasted this long was healthy, so the next failure starts the backoff afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);

/// An outage is retried sooner than a refusal: a failed attempt costs the server nothing, and all kinds wait on it.
const MAX_OUTAGE_DELAY: Duration = Duration::from_secs(2);

/// A list waits this long for a permit and then starts anyway, so that lists which hang block no other kind.
const LIST_PERMIT_TIMEOUT: Duration = Duration::from_secs(1);

/// After this many refused resumes, a list is tried instead. Its error tells more, and it needs no watch cache.
const MAX_REFUSED_RESUMES: u32 = 4;

/// Paged lists under way at once. More would only queue at the server.
const MAX_CONCURRENT_LISTS: usize = 8;

const ENDED_WITHIN_EVENT: &str = "the watch ended within an event";
const LIST_ENDED_EARLY: &str = "the streamed list ended early";

/// What the reflectors of one cluster share.
pub(super) struct ReflectorContext {
    pub(super) client: Client,
    pub(super) is_supervised: bool,
    list_permits: Semaphore,
    /// False once the server has shown that it cannot stream a list.
    streams_lists: AtomicBool,
}

impl ReflectorContext {
    pub(super) fn new(client: Client, is_supervised: bool) -> Self {
        Self { client, is_supervised, list_permits: Semaphore::new(MAX_CONCURRENT_LISTS), streams_lists: true.into() }
    }
}

struct OpenWatch {
    response: Response,
    events: EventReader,
    deadline: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    List,
    Watch,
    /// Once the supervisor allows it.
    Resume,
}

pub(super) struct Reflector<T> {
    context: Arc<ReflectorContext>,
    shared: Arc<SharedWatch<T>>,
    decoder: Arc<Decoder<T>>,
    /// `None` too once a watch in protobuf could not be read.
    protobuf: Option<Schema>,
    /// Where to resume.
    resource_version: String,
    may_stream: bool,
    step: Step,
    backoff: Backoff,
    refused_resumes: u32,
    /// The end of the server's `Retry-After`, which nothing cuts short.
    retry_after: Instant,
    /// The end of the backoff, which `Cache::retry` cuts short.
    backoff_until: Instant,
}

impl<T: Send + Sync> Reflector<T> {
    pub(super) fn new(context: Arc<ReflectorContext>, shared: Arc<SharedWatch<T>>, decoder: Decoder<T>) -> Self {
        Self {
            context,
            shared,
            protobuf: decoder.protobuf,
            decoder: Arc::new(decoder),
            resource_version: String::new(),
            may_stream: true,
            step: Step::List,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(30)),
            refused_resumes: 0,
            retry_after: Instant::now(),
            backoff_until: Instant::now(),
        }
    }

    /// New credentials end whatever is under way, so that the old ones' connection closes.
    pub(super) async fn run(mut self) {
        let (mut reconfigurations, shared) = (self.context.client.reconfigurations(), self.shared.clone());
        loop {
            let ca_changes = *reconfigurations.borrow_and_update();
            tokio::select! {
                biased;
                () = shared.wait_for_command(|command| (*command == Command::Relist).then_some(())) => {
                    (lock(&shared.store).command, self.step) = (None, Step::List);
                }
                _ = reconfigurations.changed() => {}
                () = self.sync_with_retries() => {}
            }
            // The cluster may have been rebuilt at the same address, and would not know where to resume.
            if *reconfigurations.borrow() != ca_changes {
                self.step = Step::List;
                self.report_failure(&RequestError::Unreachable(
                    "the cluster's certificate authority has changed".into(),
                ));
            }
        }
    }

    async fn sync_with_retries(&mut self) {
        loop {
            if Instant::now() < self.backoff_until {
                tokio::time::sleep_until(self.retry_after).await;
                _ = timeout_at(self.backoff_until, self.shared.retry.notified()).await;
                self.backoff_until = self.retry_after;
            }
            let began = Instant::now();
            let error = self.list_and_watch().await;
            let is_outage = matches!(error, RequestError::Unreachable(_));
            self.protobuf.take_if(|_| blames_protobuf(&error));
            if began.elapsed() >= HEALTHY_AFTER && self.step == Step::Watch {
                self.refused_resumes = 0;
            }
            self.step = if self.can_resume_after(&error) { Step::Resume } else { Step::List };
            let is_reset = is_outage && self.step == Step::Resume;
            let healthy_after = if is_reset { MAX_OUTAGE_DELAY } else { HEALTHY_AFTER };
            if began.elapsed() >= healthy_after && !lock(&self.shared.store).is_failing() {
                self.backoff.reset();
            }
            self.report_failure(&error);
            let mut delay = self.backoff.delay();
            if is_reset || (is_outage && self.context.client.is_disconnected()) {
                delay = delay.min(MAX_OUTAGE_DELAY.mul_f64(0.5 + fastrand::f64() / 2.0));
            }
            let now = Instant::now();
            self.retry_after = now + error.retry_after();
            self.backoff_until = self.retry_after.max(now + delay);
        }
    }

    /// A watch that has expired needs a list, and so does one with an event that would fail again.
    fn can_resume_after(&mut self, error: &RequestError) -> bool {
        let is_transient = match error {
            RequestError::Unreachable(_) | RequestError::TimedOut(_) => true,
            // A list would only add to the load.
            RequestError::Refused(status) if status.code == 429 && !status.is_cache_initializing => true,
            _ => {
                self.refused_resumes += 1;
                let may_be_transient = matches!(error, RequestError::Aborted(_))
                    || matches!(error.code(), Some(401 | 403 | 404 | 429 | 502 | 503));
                may_be_transient && self.refused_resumes <= MAX_REFUSED_RESUMES
            }
        };
        self.context.is_supervised && self.step != Step::List && is_transient
    }

    fn report_failure(&self, error: &RequestError) {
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
        store.fail(error, self.step == Step::Resume);
    }

    fn replace(&mut self, records: Vec<Arc<T>>) {
        (self.step, self.refused_resumes) = (Step::Watch, 0);
        let mut store = lock(&self.shared.store);
        store.set_resource_version(&self.resource_version);
        store.replace(records);
        self.shared.state.send_replace(SyncState::Synced);
    }

    async fn resume(&mut self) -> Result<Option<OpenWatch>, RequestError> {
        self.resource_version = self
            .shared
            .wait_for_command(|command| if let Command::Resume(from) = command { Some(from.clone()) } else { None })
            .await;
        let events = self.open_at_resource_version().await?;
        self.step = Step::Watch;
        lock(&self.shared.store).resume();
        self.shared.state.send_replace(SyncState::Synced);
        Ok(Some(events))
    }

    async fn list_and_watch(&mut self) -> RequestError {
        let opened = match self.step {
            Step::List => self.list().await,
            Step::Watch => Ok(None),
            Step::Resume => self.resume().await,
        };
        let mut open = match opened {
            Ok(open) => open,
            Err(error) => return error,
        };
        let mut reopen_backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
        loop {
            let began = Instant::now();
            if let Err(error) = self.watch(open.take()).await {
                return error;
            }
            if began.elapsed() >= HEALTHY_AFTER {
                reopen_backoff.reset();
            } else {
                tokio::time::sleep(reopen_backoff.delay()).await;
            }
        }
    }

    /// Fills the store, and returns the watch that is already open if the server streamed the list.
    async fn list(&mut self) -> Result<Option<OpenWatch>, RequestError> {
        if self.may_stream && self.context.streams_lists.load(Ordering::Relaxed) {
            match self.stream_list().await {
                Ok(events) => return Ok(Some(events)),
                // The cache of a new kind is not ready at first, but a paged list does not need it.
                Err(RequestError::Refused(status)) if status.is_cache_initializing => {}
                Err(error)
                    if matches!(error, RequestError::Unreachable(_))
                        || self.step == Step::Watch
                        || matches!(error.code(), Some(401 | 403 | 404 | 429 | 503)) =>
                {
                    return Err(error);
                }
                Err(error) if self.protobuf.is_some() && blames_protobuf(&error) => self.protobuf = None,
                Err(_) => {
                    self.may_stream = false;
                    // What holds for the core group holds for the server, which spares the other kinds their attempt.
                    self.context.streams_lists.fetch_and(!self.shared.collection.group.is_empty(), Ordering::Relaxed);
                }
            }
        }
        let context = self.context.clone();
        let _permit = tokio::time::timeout(LIST_PERMIT_TIMEOUT, context.list_permits.acquire()).await;
        let mut records = Vec::new();
        let (client, collection) = (&self.context.client, &self.shared.collection);
        let on_item = |record| records.push(Arc::new(record));
        let get_page = |call| client.page_with(call, self.protobuf, &self.decoder.decode);
        self.resource_version = list_pages(collection, self.decoder.metadata_only, get_page, on_item).await?;
        self.replace(records);
        Ok(None)
    }

    async fn stream_list(&mut self) -> Result<OpenWatch, RequestError> {
        let mut open = self.open("sendInitialEvents=true&resourceVersionMatch=NotOlderThan").await?;
        let (mut initial, decoder) = (Some(Vec::new()), self.decoder.clone());
        while initial.is_some() {
            let chunk = with_timeout(STREAMING_LIST_TIMEOUT, open.response.chunk()).await?;
            let chunk = chunk.ok_or_else(|| RequestError::Malformed(LIST_ENDED_EARLY.into()))?;
            open.events.feed(&chunk, &decoder.decode, |event| {
                match (event, &mut initial) {
                    (event, None) => self.apply(event),
                    (WatchEvent::Applied(record), Some(records)) => records.push(Arc::new(record)),
                    (WatchEvent::Bookmark { resource_version, ends_initial_events: true }, Some(_)) => {
                        self.resource_version = resource_version;
                        self.replace(initial.take().unwrap_or_default());
                    }
                    (WatchEvent::Bookmark { .. }, Some(_)) => {}
                    (WatchEvent::Deleted(_), Some(_)) => {
                        return Err(RequestError::Malformed("the list was not streamed".into()));
                    }
                }
                Ok(())
            })?;
        }
        Ok(open)
    }

    async fn open_at_resource_version(&self) -> Result<OpenWatch, RequestError> {
        self.open(&format!("resourceVersion={}", escape(&self.resource_version))).await
    }

    async fn open(&self, from: &str) -> Result<OpenWatch, RequestError> {
        let seconds = fastrand::u64(MIN_WATCH_SECONDS..2 * MIN_WATCH_SECONDS);
        let path = self
            .shared
            .collection
            .query(format_args!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&{from}"));
        let response =
            self.context.client.watch(Call::new("GET", path).accept(self.decoder.accept(self.protobuf))).await?;
        Ok(OpenWatch {
            events: EventReader::new(self.protobuf.filter(|_| response.is_protobuf())),
            response,
            deadline: Instant::now() + Duration::from_secs(seconds) + WATCH_MARGIN,
        })
    }

    /// Applies the events of one watch until it ends.
    async fn watch(&mut self, open: Option<OpenWatch>) -> Result<(), RequestError> {
        let OpenWatch { mut response, mut events, deadline } = match open {
            Some(events) => events,
            None => self.open_at_resource_version().await?,
        };
        let decoder = self.decoder.clone();
        let apply_events = async {
            while let Some(chunk) = response.chunk().await? {
                events.feed(&chunk, &decoder.decode, |event| {
                    self.apply(event);
                    Ok(())
                })?;
            }
            if events.is_between_events() { Ok(()) } else { Err(RequestError::Malformed(ENDED_WITHIN_EVENT.into())) }
        };
        timeout_at(deadline, apply_events).await.unwrap_or(Err(RequestError::TimedOut(WATCH_MARGIN)))
    }

    fn apply(&mut self, event: WatchEvent<T>) {
        self.refused_resumes = 0;
        let mut store = lock(&self.shared.store);
        let (record, deleted) = match event {
            WatchEvent::Applied(record) => (record, false),
            WatchEvent::Deleted(record) => (record, true),
            WatchEvent::Bookmark { resource_version, .. } => {
                store.set_resource_version(&resource_version);
                store.bookmark(&resource_version);
                return self.resource_version = resource_version;
            }
        };
        (self.decoder.identity)(&record).resource_version.clone_into(&mut self.resource_version);
        store.set_resource_version(&self.resource_version);
        if deleted { store.delete(Arc::new(record)) } else { store.apply(Arc::new(record)) }
    }
}

/// Whether a watch that failed so should go on in JSON.
fn blames_protobuf(error: &RequestError) -> bool {
    match error {
        // A proxy can cut any stream short.
        RequestError::Malformed(why) => why != ENDED_WITHIN_EVENT && why != LIST_ENDED_EARLY,
        // Anything but a frame is taken for the length of a huge one.
        RequestError::TooLarge(_) => true,
        other => other.may_be_due_to_protobuf(),
    }
}
