//! What a round does with the replies to its reads.

use std::sync::Arc;
use std::time::Duration;

use super::{CatchUp, Outstanding, REPLY_TIMEOUT, Round, is_indexed};
use crate::engine::barrier::gap::ReadGap;
use crate::engine::barrier::query::{BarrierScope, OnWatchLag};
use crate::engine::barrier::read::{KindRead, ListPage, Read, RoundContext};
use crate::model::{Failure, Object, PAGE_SIZE, Reply, Time, smaller_page};
use crate::store::{KindId, KindObject, ObjectKey, Storage};

/// The most objects that a round reads of one kind in a namespace. One shows that it is not empty; the others are
/// read only to be deleted, so the rest can wait for the next round.
const MAX_CONTENT: usize = 10 * PAGE_SIZE;

/// A busy kind's watch passes the revision by itself within this time. A quiet kind's needs a bookmark.
const EVENT_WAIT: Duration = Duration::from_millis(250);

/// A bookmark comes within 2.25 s of asking, if the server can give one.
const BOOKMARK_WAIT: Duration = Duration::from_millis(3500);

/// How often a read is repeated whose connection broke.
const MAX_RESENDS: u32 = 3;

impl Round {
    pub(in crate::engine::barrier) fn handle_reply(
        &mut self,
        cx: &mut RoundContext,
        KindRead { kind, read, resends, .. }: KindRead,
        reply: Reply,
    ) {
        if let Read::NextEvent(_) = read {
            return self.handle_next_event(cx.now, kind, &reply);
        }
        self.last_reply = cx.now;
        match self.outstanding.get_mut(&kind) {
            Some(lists) if lists.count > 1 => *lists = Outstanding { count: lists.count - 1, unanswered_since: None },
            _ => _ = self.outstanding.remove(&kind),
        }
        let is_aggregated = cx.kinds.get(kind).is_some_and(|kind| kind.storage == Storage::Aggregated);
        match (read, reply) {
            (read, Reply::Failed(Failure { status: None, .. })) if resends < MAX_RESENDS && !is_aggregated => {
                self.enqueue(cx, kind, read, resends + 1)
            }
            (Read::List(page), reply) => self.handle_page(cx, kind, page, reply),
            (_, reply) => match reply.revision() {
                Some(revision) => self.handle_revision(cx, kind, revision),
                None if self.scope == BarrierScope::Revision(kind) => self.fail(cx, kind, "", reply.into_failure()),
                None => self.list_kind(cx, kind),
            },
        }
    }

    fn handle_revision(&mut self, cx: &mut RoundContext, kind: KindId, revision: u64) {
        cx.reads.timeouts.remove(&kind);
        self.record_revision(revision);
        let gets_bookmarks = cx.reads.expects_bookmarks(cx.now);
        let wait = match self.scope {
            BarrierScope::Revision(_) => return,
            BarrierScope::Unindexed(_, OnWatchLag::List) => Duration::ZERO,
            BarrierScope::Unindexed(_, OnWatchLag::Wait) => BOOKMARK_WAIT,
            _ if gets_bookmarks => BOOKMARK_WAIT,
            _ => EVENT_WAIT,
        };
        let ask_at = gets_bookmarks.then_some(cx.now + EVENT_WAIT);
        self.catching_up.insert(kind, CatchUp { revision, ask_at, list_at: cx.now + wait });
    }

    fn handle_next_event(&mut self, now: Time, kind: KindId, reply: &Reply) {
        let Some(catch_up) = self.catching_up.get_mut(&kind) else { return };
        match reply {
            // The kind has changed, which its own watch will show in a moment.
            Reply::Page { objects, .. } if !objects.is_empty() => catch_up.ask_at = Some(now + EVENT_WAIT),
            _ if self.scope.is_about_owners() => catch_up.list_at = now,
            _ => {}
        }
    }

    fn handle_page(&mut self, cx: &mut RoundContext, kind: KindId, page: ListPage, reply: Reply) {
        let revision = reply.revision();
        match reply {
            Reply::Page { mut objects, resume: continue_token, .. }
                if continue_token.is_none() || !page.is_cluster_wide =>
            {
                let seen = page.seen + objects.len();
                // Every object answers such a query, so the round would otherwise hold a second copy of the kind.
                if matches!(self.scope, BarrierScope::Unindexed(..)) {
                    objects.retain(|object| !is_indexed(cx.kinds, cx.index, kind, object));
                }
                self.record_found(kind, &objects);
                revision.into_iter().for_each(|revision| self.record_revision(revision));
                let read_at = self.read_at.entry(kind).or_default();
                *read_at = revision.unwrap_or(u64::MAX).max(*read_at);
                if cx.now < self.began + REPLY_TIMEOUT {
                    cx.reads.timeouts.remove(&kind);
                }
                if continue_token.is_some() && (self.scope.builds_on_index() || seen < MAX_CONTENT) {
                    self.enqueue(cx, kind, Read::List(ListPage { continue_token, seen, ..page }), 0);
                }
            }
            // There are too many objects for one page, or an unreadable one, which may be in another namespace.
            _ if page.is_cluster_wide => self.list_namespaces(cx, kind),
            Reply::Failed(failure) if let Some(limit) = smaller_page(page.limit, &failure) => {
                self.enqueue(cx, kind, Read::List(ListPage { limit, ..page }), 0);
            }
            other => self.fail(cx, kind, &page.namespace, other.into_failure()),
        }
    }

    fn record_revision(&mut self, revision: u64) {
        if !self.scope.needs_discovery() {
            self.results.iter_mut().for_each(|result| result.revision = result.revision.max(Some(revision)));
        }
    }

    pub(super) fn fail(&mut self, cx: &mut RoundContext, kind: KindId, namespace: &str, failure: Failure) {
        cx.reads.timeouts.entry(kind).or_default();
        let gap = match cx.kinds.resource(kind) {
            Some(resource) => ReadGap::List(resource.clone(), failure),
            None => ReadGap::RemovedKind(failure),
        };
        self.record_gap(namespace, &gap);
    }

    fn record_found(&mut self, kind: KindId, objects: &[Arc<Object>]) {
        for object in objects {
            if !self.scope.is_about_owners() {
                let first = self.results.partition_point(|result| result.namespace < object.namespace);
                let results =
                    self.results[first..].iter_mut().take_while(|result| result.namespace == object.namespace);
                results.for_each(|result| result.found.push(KindObject { kind, object: object.clone() }));
                continue;
            }
            for uid in object.owners.iter().map(|owner| &owner.uid).chain([&object.uid]) {
                let first = self.results.partition_point(|result| result.about.uid < *uid);
                let results = self.results[first..].iter_mut().take_while(|result| result.about.uid == *uid);
                // The owner itself is left out, since the controller knows that it exists.
                results
                    .filter(|result| result.about != ObjectKey::of(kind, object))
                    .for_each(|result| result.found.push(KindObject { kind, object: object.clone() }));
            }
        }
    }
}
