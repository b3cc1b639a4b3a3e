//! Asking whether etcd was restored.
//!
//! A broken connection raises the question, since a watch that resumes on a restored etcd stays silent. The answer
//! comes from the newest [`Witness`]. If etcd holds that very change, it holds all earlier ones, whether or not its
//! revision has caught up. The later events are replayed and compared. Nothing else is sent until the answer is in.

mod attempt;
mod read;
mod verified;

use std::collections::BTreeSet;
use std::time::Duration;

use self::attempt::Attempt;
use self::read::Finding;
pub(crate) use self::verified::Verified;
use crate::history::Witness;
use crate::kinds::{Kinds, Watch};
use crate::time::Backoff;
use crate::{KindId, Reply, Request, Time};

/// All work waits for the check, so it is retried soon.
const RETRY: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };

/// The watches of one connection break within this time of each other, and one attempt serves for all.
const GATHERING: Duration = Duration::from_millis(10);

/// How often a kind is tried before it is left out.
const READS_OF_A_KIND: u32 = 3;

/// A read that takes longer hangs on something of its kind's own, such as a conversion webhook.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// When this many kinds in a row cannot be read, the trouble may be the server's, and they are tried again. Each
/// time, one more kind may be left out and a read may take longer.
const KINDS_TRIED: usize = 3;

/// A server that works, but refuses this question for this long, is taken to have been restored.
const PATIENCE: Duration = Duration::from_secs(30);

struct Question {
    since: Time,
    /// The newest witness of the watches that broke. Another watch may have started on the restored etcd already.
    interrupted: Option<Witness>,
    unreadable: BTreeSet<KindId>,
    attempt: Option<Attempt>,
    not_before: Time,
    failures: u32,
    passes: u32,
    refused_since: Option<Time>,
}

impl Question {
    /// Does without the current read. An older witness verifies less, and what it leaves out is listed again.
    fn skip_read(&mut self, kinds: &Kinds) {
        let Some(attempt) = &mut self.attempt else { return };
        attempt.times_out_at = None;
        let Some(witness) = attempt.witness() else { return attempt.fall_back(kinds) };
        self.unreadable.insert(witness.kind);
        self.attempt = None;
        if self.unreadable.len() >= KINDS_TRIED + self.passes as usize {
            self.unreadable.clear();
            self.passes += 1;
        }
    }
}

/// Tells the reply to this attempt's read from one to an earlier attempt's.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Serial(u64);

#[derive(Default)]
pub(crate) struct RestoreCheck {
    question: Option<Question>,
    serial: Serial,
}

impl RestoreCheck {
    /// Since when the question has been open.
    pub(crate) fn open_since(&self) -> Option<Time> {
        self.question.as_ref().map(|question| question.since)
    }

    /// Raises the question. An attempt that is under way no longer answers it.
    pub(crate) fn raise(&mut self, now: Time, interrupted: Option<&Watch>) {
        // A watch that was listed after the first break may show the restored etcd.
        let is_earlier = |watch: &&Watch| self.open_since().is_none_or(|since| watch.started < since);
        let interrupted = interrupted.filter(is_earlier).and_then(|watch| watch.history.witness.clone());
        let question = self.question.get_or_insert_with(|| Question {
            since: now,
            interrupted: None,
            unreadable: BTreeSet::new(),
            attempt: None,
            not_before: now,
            failures: 0,
            passes: 0,
            refused_since: None,
        });
        question.interrupted =
            question.interrupted.take().into_iter().chain(interrupted).max_by_key(|each| each.revision);
        if question.attempt.take().is_some() {
            question.not_before = now + GATHERING;
        }
        question.refused_since = None;
        self.serial.0 += 1;
    }

    /// Chooses the reads, and gives the answer if none is left.
    pub(crate) fn advance(&mut self, now: Time, kinds: &Kinds) -> Option<Verified> {
        let question = self.question.as_mut().filter(|question| question.not_before <= now)?;
        if question.attempt.as_ref().and_then(|attempt| attempt.times_out_at).is_some_and(|at| at <= now) {
            question.skip_read(kinds);
            self.serial.0 += 1;
        }
        let Question { since, interrupted, unreadable, attempt, .. } = question;
        let attempt = attempt.get_or_insert_with(|| Attempt::new(now, *since, interrupted.as_ref(), unreadable, kinds));
        while attempt.times_out_at.is_none() && attempt.reads.last().is_some_and(|read| read.request(kinds).is_none()) {
            attempt.fall_back(kinds);
        }
        let is_answered = attempt.reads.is_empty();
        Some(self.question.take_if(|_| is_answered)?.attempt?.verified)
    }

    pub(crate) fn poll(&mut self, now: Time, kinds: &Kinds) -> Option<(Serial, Request)> {
        let question = self.question.as_mut().filter(|question| question.not_before <= now)?;
        let attempt = question.attempt.as_mut().filter(|attempt| attempt.times_out_at.is_none())?;
        let request = attempt.reads.last()?.request(kinds)?;
        attempt.times_out_at = Some(now + READ_TIMEOUT * (1 << question.passes.min(5)));
        Some((self.serial, request))
    }

    /// Gives the answer if it is that etcd was, or may have been, restored.
    pub(crate) fn handle_reply(
        &mut self,
        now: Time,
        serial: Serial,
        reply: &Reply,
        kinds: &Kinds,
        random: &mut fastrand::Rng,
    ) -> Option<Verified> {
        let question = self.question.as_mut().filter(|_| serial == self.serial)?;
        let attempt = question.attempt.as_mut()?;
        attempt.times_out_at = None;
        let finding = attempt.reads.last()?.examine(reply, attempt.newest);
        let mut is_restored = finding == Finding::Restored;
        match finding {
            Finding::Agrees => attempt.confirm(),
            Finding::Unconfirmed => attempt.fall_back(kinds),
            Finding::Restored => {}
            Finding::Unreadable => {
                let (failure, was_witness) = (reply.failure()?, attempt.witness().is_some());
                question.failures = question.failures.saturating_add(1);
                let is_final = matches!(failure.status, Some(404 | 410));
                if is_final || question.failures.is_multiple_of(READS_OF_A_KIND) {
                    question.skip_read(kinds);
                }
                if was_witness || !is_final {
                    let asked_for = failure.retry_after.unwrap_or_default().min(READ_TIMEOUT);
                    question.not_before = now + RETRY.delay(question.failures - 1, random).max(asked_for);
                }
                // While the server is down, busy or rejects the credentials, no other work could go on either.
                let is_refused = was_witness && !matches!(failure.status, Some(401 | 429 | 502..=504));
                is_restored = is_refused && now >= *question.refused_since.get_or_insert(now) + PATIENCE;
            }
        }
        self.question.take_if(|_| is_restored).map(|_| Verified { as_of: now, ..Verified::default() })
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let question = self.question.as_ref()?;
        question.attempt.as_ref().and_then(|attempt| attempt.times_out_at).or(Some(question.not_before))
    }
}
