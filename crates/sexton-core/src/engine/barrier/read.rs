//! The requests that rounds send, and the queue that they share.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::query::{BarrierId, BarrierScope};
use crate::engine::fair_queue::FairQueue;
use crate::model::{Name, PAGE_SIZE, Request, Resource, Shape, Time};
use crate::store::{Index, KindId, Kinds};

/// Lists mostly wait for the server's cache to catch up, so many run at once.
const CONCURRENT_LISTS: usize = 32;

/// On etcd 3.4 a quiet kind gets no bookmark. A server that has never given one is asked again after this long.
const BOOKMARK_RETRY_PERIOD: Duration = Duration::from_secs(3600);

/// One request of a round.
pub(super) struct KindRead {
    pub(super) scope: BarrierScope,
    pub(super) round: BarrierId,
    pub(super) kind: KindId,
    pub(super) read: Read,
    pub(super) resends: u32,
}

#[derive(Clone)]
pub(super) enum Read {
    /// Asks only for the kind's current revision.
    Revision,
    /// Watches from this revision, to get a bookmark.
    NextEvent(u64),
    List(ListPage),
}

impl Read {
    pub(super) fn request(&self, resource: Arc<Resource>) -> Request {
        match self.clone() {
            // A list of one name is the cheapest, and it has a revision even if no object has that name.
            Self::Revision => {
                let namespace = if resource.namespaced { "default" } else { "" }.into();
                Request::ListOne { resource, namespace, name: "-".into(), at: None }
            }
            Self::NextEvent(after) => Request::NextEvent { resource, after },
            Self::List(ListPage { namespace, limit, continue_token, .. }) => {
                Request::List { resource, namespace, shape: Shape::Metadata, limit, resume: continue_token }
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct ListPage {
    pub(super) namespace: Name,
    pub(super) continue_token: Option<String>,
    pub(super) limit: usize,
    /// How many objects the earlier pages had.
    pub(super) seen: usize,
    /// Whether this is one page of the whole cluster, which replaces a list of each namespace if all objects fit.
    pub(super) is_cluster_wide: bool,
}

impl ListPage {
    pub(super) fn first(namespace: Name) -> Self {
        Self { namespace, continue_token: None, limit: PAGE_SIZE, seen: 0, is_cluster_wide: false }
    }
}

/// The queued requests of all rounds, and what earlier replies have shown about the server.
pub(super) struct ReadQueue {
    pub(super) lists: FairQueue<KindRead>,
    /// These only wait and cost the server nothing meanwhile, so they take no slot.
    watches: VecDeque<KindRead>,
    /// The kinds whose last read failed, with how often they timed out.
    pub(super) timeouts: BTreeMap<KindId, u32>,
    has_given_bookmarks: bool,
    no_bookmarks_until: Time,
}

impl ReadQueue {
    pub(super) fn new() -> Self {
        Self {
            lists: FairQueue::new(CONCURRENT_LISTS),
            watches: VecDeque::new(),
            timeouts: BTreeMap::new(),
            has_given_bookmarks: false,
            no_bookmarks_until: Time::default(),
        }
    }

    pub(super) fn context<'a>(&'a mut self, now: Time, kinds: &'a Kinds, index: &'a Index) -> RoundContext<'a> {
        RoundContext { now, reads: self, kinds, index }
    }

    pub(super) fn push(&mut self, now: Time, kind_read: KindRead) {
        match &kind_read.read {
            Read::NextEvent(_) => self.watches.push_back(kind_read),
            Read::Revision => self.lists.push(now, &Name::default(), kind_read.kind, kind_read),
            Read::List(page) => self.lists.push(now, &page.namespace.clone(), kind_read.kind, kind_read),
        }
    }

    pub(super) fn pop(&mut self, now: Time) -> Option<KindRead> {
        self.watches.pop_front().or_else(|| self.lists.pop(now))
    }

    pub(super) fn expects_bookmarks(&self, now: Time) -> bool {
        self.has_given_bookmarks || self.no_bookmarks_until <= now
    }

    pub(super) fn record_bookmark(&mut self) {
        self.has_given_bookmarks = true;
    }

    pub(super) fn record_missing_bookmark(&mut self, now: Time) {
        self.no_bookmarks_until = now + BOOKMARK_RETRY_PERIOD;
    }
}

/// What a round needs from outside itself.
pub(super) struct RoundContext<'a> {
    pub(super) now: Time,
    pub(super) reads: &'a mut ReadQueue,
    pub(super) kinds: &'a Kinds,
    pub(super) index: &'a Index,
}
