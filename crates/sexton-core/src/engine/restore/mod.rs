//! Checks whether etcd was restored from a backup.
//!
//! A watch that resumes on a restored etcd stays silent, so each broken connection opens a check, and all other work
//! waits for it. The check reads back the newest [`UniqueWrite`] that a watch has shown. If etcd still holds that
//! write, it holds all earlier ones too. The events after it are replayed and compared one by one.

mod attempt;
mod outcome;
mod read;

use std::collections::BTreeSet;
use std::time::Duration;

use self::attempt::Attempt;
pub(crate) use self::outcome::RestoreOutcome;
use self::read::ReadResult;
use crate::model::{Backoff, Reply, Request, Time};
use crate::store::{Index, KindId, Kinds, UniqueWrite, Watch};

/// All work waits for the check, so it is retried soon.
const RETRY: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };

/// The watches of one connection break within this time of each other, and one attempt serves for all.
const DEBOUNCE: Duration = Duration::from_millis(10);

/// How often a kind is tried before it is left out.
const TRIES_PER_KIND: u32 = 3;

/// A read that takes longer hangs on something of its kind's own, such as a conversion webhook.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// When this many kinds in a row cannot be read, the trouble may be the server's, and they are tried again. Each
/// time, one more kind may be left out and a read may take longer.
const MAX_SKIPPED_KINDS: usize = 3;

/// A server that works, but refuses these reads for this long, is taken to have been restored.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(30);

struct OpenCheck {
    since: Time,
    /// The newest unique write of the watches that broke. Other watches may have started on the restored etcd.
    interrupted: Option<UniqueWrite>,
    unreadable: BTreeSet<KindId>,
    attempt: Option<Attempt>,
    not_before: Time,
    failures: u32,
    passes: u32,
    refused_since: Option<Time>,
}

impl OpenCheck {
    /// Skips the current read. An older unique write confirms less, and the kinds that it leaves out are listed again.
    fn skip_read(&mut self, kinds: &Kinds) {
        let Some(attempt) = &mut self.attempt else { return };
        attempt.times_out_at = None;
        let Some(unique_write) = attempt.unique_write() else { return attempt.fall_back(kinds) };
        self.unreadable.insert(unique_write.kind);
        self.attempt = None;
        if self.unreadable.len() >= MAX_SKIPPED_KINDS + self.passes as usize {
            self.unreadable.clear();
            self.passes += 1;
        }
    }
}

/// Pairs a reply with its attempt, so that a late reply to an earlier attempt is ignored.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct AttemptId(u64);

#[derive(Default)]
pub(crate) struct RestoreCheck {
    check: Option<OpenCheck>,
    attempt_id: AttemptId,
}

impl RestoreCheck {
    /// Since when the check has been running, if it is.
    pub(crate) fn open_since(&self) -> Option<Time> {
        self.check.as_ref().map(|check| check.since)
    }

    /// Opens the check, or restarts it: an attempt that began before this break proves nothing about it.
    pub(crate) fn open(&mut self, now: Time, interrupted: Option<&Watch>) {
        // A watch that was listed after the first break may show the restored etcd.
        let is_earlier = |watch: &&Watch| self.open_since().is_none_or(|since| watch.started < since);
        let interrupted = interrupted.filter(is_earlier).and_then(|watch| watch.history.unique_write.clone());
        let check = self.check.get_or_insert_with(|| OpenCheck {
            since: now,
            interrupted: None,
            unreadable: BTreeSet::new(),
            attempt: None,
            not_before: now,
            failures: 0,
            passes: 0,
            refused_since: None,
        });
        check.interrupted = check.interrupted.take().into_iter().chain(interrupted).max_by_key(|each| each.revision);
        if check.attempt.take().is_some() {
            check.not_before = now + DEBOUNCE;
        }
        check.refused_since = None;
        self.attempt_id.0 += 1;
    }

    /// Plans the reads, and gives the outcome once none is left.
    pub(crate) fn advance(&mut self, now: Time, kinds: &Kinds, index: &Index) -> Option<RestoreOutcome> {
        let check = self.check.as_mut().filter(|check| check.not_before <= now)?;
        if check.attempt.as_ref().and_then(|attempt| attempt.times_out_at).is_some_and(|at| at <= now) {
            check.skip_read(kinds);
            self.attempt_id.0 += 1;
        }
        let OpenCheck { since, interrupted, unreadable, attempt, .. } = check;
        let attempt =
            attempt.get_or_insert_with(|| Attempt::new(now, *since, interrupted.as_ref(), unreadable, kinds, index));
        while attempt.times_out_at.is_none() && attempt.reads.last().is_some_and(|read| read.request(kinds).is_none()) {
            attempt.fall_back(kinds);
        }
        let is_answered = attempt.reads.is_empty();
        Some(self.check.take_if(|_| is_answered)?.attempt?.outcome)
    }

    pub(crate) fn poll(&mut self, now: Time, kinds: &Kinds) -> Option<(AttemptId, Request)> {
        let check = self.check.as_mut().filter(|check| check.not_before <= now)?;
        let attempt = check.attempt.as_mut().filter(|attempt| attempt.times_out_at.is_none())?;
        let request = attempt.reads.last()?.request(kinds)?;
        attempt.times_out_at = Some(now + READ_TIMEOUT * (1 << check.passes.min(5)));
        Some((self.attempt_id, request))
    }

    /// Gives the outcome if the reply shows that etcd was, or may have been, restored.
    pub(crate) fn handle_reply(
        &mut self,
        now: Time,
        attempt_id: AttemptId,
        reply: &Reply,
        kinds: &Kinds,
        random: &mut fastrand::Rng,
    ) -> Option<RestoreOutcome> {
        let check = self.check.as_mut().filter(|_| attempt_id == self.attempt_id)?;
        let attempt = check.attempt.as_mut()?;
        attempt.times_out_at = None;
        let result = attempt.reads.last()?.examine(reply, attempt.newest);
        let mut is_restored = result == ReadResult::Restored;
        match result {
            ReadResult::Agrees => attempt.confirm(),
            ReadResult::Unconfirmed => attempt.fall_back(kinds),
            ReadResult::Restored => {}
            ReadResult::Unreadable => {
                let (failure, was_unique_write) = (reply.failure()?, attempt.unique_write().is_some());
                check.failures = check.failures.saturating_add(1);
                let is_final = matches!(failure.status, Some(404 | 410));
                if is_final || check.failures.is_multiple_of(TRIES_PER_KIND) {
                    check.skip_read(kinds);
                }
                if was_unique_write || !is_final {
                    let asked_for = failure.retry_after.unwrap_or_default().min(READ_TIMEOUT);
                    check.not_before = now + RETRY.delay(check.failures - 1, random).max(asked_for);
                }
                // While the server is down, busy or rejects the credentials, no other work could go on either.
                let is_refused = was_unique_write && !matches!(failure.status, Some(401 | 429 | 502..=504));
                is_restored = is_refused && now >= *check.refused_since.get_or_insert(now) + REFUSAL_TIMEOUT;
            }
        }
        self.check.take_if(|_| is_restored).map(|_| RestoreOutcome { as_of: now, ..RestoreOutcome::default() })
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let check = self.check.as_ref()?;
        check.attempt.as_ref().and_then(|attempt| attempt.times_out_at).or(Some(check.not_before))
    }
}
