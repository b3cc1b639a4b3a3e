//! Asking whether etcd was restored.
//!
//! A broken connection raises the question, since a watch that resumes on a restored etcd stays silent. The answer
//! comes from a witness: the newest change that the watches have shown. If etcd holds that very change, it holds all
//! earlier ones, whether or not its revision has caught up. Nothing else is sent until the answer is in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::kinds::{Kind, Kinds, Storage};
use crate::time::Backoff;
use crate::{KindId, Object, Reply, Request, Time};

/// All work waits for the check, so it is retried soon.
const RETRY: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };

/// The watches of one connection break within this time of each other, and one attempt serves for all.
const GATHERING: Duration = Duration::from_millis(10);

/// A removed kind cannot be read. The deletion of its CRD vouches for its last events, and follows them this soon.
const DEFINITION_DELAY: Duration = Duration::from_millis(100);

/// How often a witness is tried before one of another kind is.
const READS_OF_A_KIND: u32 = 3;

/// A read that takes longer hangs on something of its kind's own, such as a conversion webhook.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// When this many kinds in a row cannot be read, the trouble may be the server's, and they are tried again. Each
/// time, one more kind may be left out and a read may take longer.
const KINDS_TRIED: usize = 3;

/// A server that works, but refuses this question for this long, is taken to have been restored.
const PATIENCE: Duration = Duration::from_secs(30);

/// A change that a watch or its list has shown.
#[derive(Clone, Debug)]
pub(crate) struct Witness {
    pub(crate) kind: KindId,
    pub(crate) revision: u64,
    pub(crate) object: Arc<Object>,
    pub(crate) deleted: bool,
}

impl Witness {
    pub(crate) fn of(kind: KindId, object: &Arc<Object>, deleted: bool) -> Option<Self> {
        Some(Self { kind, revision: object.revision()?, object: object.clone(), deleted })
    }

    /// The time tells this write from one that a restored etcd gave the same revision.
    fn is(&self, stored: &Object) -> bool {
        let same_time = stored.written_at == self.object.written_at || self.object.written_at == 0;
        stored.uid == self.object.uid && stored.revision() == Some(self.revision) && same_time
    }
}

/// How much of what was known still holds.
pub(crate) struct Verified {
    /// etcd holds the history that was seen up to this revision. `None` if it was, or may have been, restored.
    pub(crate) revision: Option<u64>,
    /// When the witnesses were chosen. A later event came from a watch that has not broken since.
    pub(crate) as_of: Time,
    /// The kinds whose changes were newer than the witnesses, but could not be read.
    pub(crate) skipped: BTreeSet<KindId>,
}

impl Verified {
    pub(crate) fn includes(&self, revision: u64) -> bool {
        self.revision.is_some_and(|verified| revision <= verified)
    }

    /// Whether it includes all that the index holds of a kind.
    pub(crate) fn includes_kind(&self, kinds: &Kinds, kind: KindId) -> bool {
        self.revision.zip(kinds.get(kind)).is_some_and(|(revision, kind)| kind.was_read_by(revision))
    }
}

/// The reads for one witness, in order.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Read {
    Current,
    AtItsRevision,
    /// A deleted object must have been there just before, or etcd could be older than its creation.
    BeforeItsDeletion,
}

#[derive(Debug, PartialEq)]
enum Finding {
    Agrees,
    Differs,
    Next(Read),
    Unreadable,
}

fn examine(witness: &Witness, read: Read, reply: &Reply) -> Finding {
    let (stored, version) = match reply {
        Reply::Page { objects, version: Some(version), .. } => {
            (objects.iter().find(|each| each.uid == witness.object.uid), version.parse::<u64>().ok())
        }
        Reply::Failed(_) => return Finding::Unreadable,
        _ => return Finding::Differs,
    };
    match (read, witness.deleted, stored) {
        (Read::Current, ..) if version < Some(witness.revision) => Finding::Differs,
        (Read::Current | Read::AtItsRevision, false, Some(stored)) if witness.is(stored) => Finding::Agrees,
        (Read::Current, false, _) | (Read::Current, true, None) => Finding::Next(Read::AtItsRevision),
        (Read::AtItsRevision, true, None) => Finding::Next(Read::BeforeItsDeletion),
        (Read::BeforeItsDeletion, _, Some(_)) => Finding::Agrees,
        _ => Finding::Differs,
    }
}

struct Attempt {
    began: Time,
    /// The last one is being read.
    witnesses: Vec<Witness>,
    read: Read,
    newest: u64,
    /// Set while a read is in flight.
    times_out_at: Option<Time>,
}

struct Question {
    since: Time,
    /// The newest change of the watches that broke. Another watch may have started on the restored etcd already.
    interrupted: Option<Witness>,
    unreadable: BTreeSet<KindId>,
    attempt: Option<Attempt>,
    not_before: Time,
    failures: u32,
    passes: u32,
    /// Whether it has waited for the deletion of a removed kind's CRD.
    awaits_definition: bool,
    refused_since: Option<Time>,
}

impl Question {
    /// An older witness verifies less, and what it leaves out is listed again.
    fn skip(&mut self, kind: KindId) {
        self.unreadable.insert(kind);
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
    pub(crate) fn raise(&mut self, now: Time, interrupted: Option<Witness>) {
        let question = self.question.get_or_insert_with(|| Question {
            since: now,
            interrupted: None,
            unreadable: BTreeSet::new(),
            attempt: None,
            not_before: now,
            failures: 0,
            passes: 0,
            awaits_definition: false,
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

    /// Chooses the witnesses, and gives the answer if that needs no read or no further one.
    pub(crate) fn advance(&mut self, now: Time, kinds: &Kinds) -> Option<Verified> {
        let question = self.question.as_mut().filter(|question| question.not_before <= now)?;
        let hung = question.attempt.take_if(|attempt| attempt.times_out_at.is_some_and(|at| at <= now));
        if let Some(witness) = hung.and_then(|mut attempt| attempt.witnesses.pop()) {
            question.skip(witness.kind);
            self.serial.0 += 1;
        }
        let attempt = question.attempt.get_or_insert_with(|| {
            let is_usable = |witness: &&Witness| {
                let kind = kinds.get(witness.kind).filter(|kind| kind.is_served() && kind.storage == Storage::Local);
                kind.is_some() && !question.unreadable.contains(&witness.kind)
            };
            // A kind that was listed after the break may show the restored etcd.
            let watches = kinds.watched().filter_map(|(_, kind)| kind.watch.as_ref());
            let earlier = watches.filter(|watch| watch.started < question.since);
            let changes: Vec<_> = earlier
                .flat_map(|watch| [&watch.last_change, &watch.earlier_write])
                .flatten()
                .filter(is_usable)
                .collect();
            let newest = changes.iter().max_by_key(|witness| witness.revision);
            // A controller can repeat a deletion on a restored etcd, and a deletion has no time of writing.
            let newest_write = changes.iter().filter(|witness| !witness.deleted).max_by_key(|witness| witness.revision);
            let interrupted = question.interrupted.iter().filter(is_usable);
            let mut witnesses: Vec<_> =
                interrupted.chain(newest.into_iter().chain(newest_write).copied()).cloned().collect();
            witnesses.sort_by_key(|witness| witness.revision);
            witnesses.dedup_by_key(|witness| (witness.kind, witness.revision));
            let newest = witnesses.iter().map(|witness| witness.revision).max().unwrap_or(0);
            Attempt { began: now, witnesses, read: Read::Current, newest, times_out_at: None }
        });
        let (revision, as_of) = (Some(attempt.newest), attempt.began);
        let is_answered = attempt.witnesses.is_empty();
        let is_left_out = |(_, kind): (_, &Kind)| {
            let change = kind.watch.as_ref().and_then(|watch| watch.last_change.as_ref());
            (!kind.is_served() || kind.storage == Storage::Unknown)
                && change.is_some_and(|change| change.deleted && Some(change.revision) > revision)
        };
        if is_answered && !question.awaits_definition && kinds.watched().any(is_left_out) {
            (question.attempt, question.not_before, question.awaits_definition) = (None, now + DEFINITION_DELAY, true);
            return None;
        }
        self.question.take_if(|_| is_answered).map(|question| Verified {
            revision,
            as_of,
            skipped: question.unreadable,
        })
    }

    pub(crate) fn poll(&mut self, now: Time, kinds: &Kinds) -> Option<(Serial, Request)> {
        let question = self.question.as_mut()?;
        let attempt = question.attempt.as_mut().filter(|attempt| attempt.times_out_at.is_none())?;
        let Witness { kind, revision, object, .. } = attempt.witnesses.last()?;
        let at = match attempt.read {
            Read::Current => None,
            Read::AtItsRevision => Some(*revision),
            Read::BeforeItsDeletion => Some(revision.saturating_sub(1)),
        };
        let (namespace, name) = (object.namespace.clone(), object.name.clone());
        let request = Request::ListOne { resource: kinds.resource(*kind)?.clone(), namespace, name, at };
        attempt.times_out_at = Some(now + READ_TIMEOUT * (1 << question.passes.min(5)));
        Some((self.serial, request))
    }

    /// Gives the answer if it is that etcd was, or may have been, restored.
    pub(crate) fn handle_reply(
        &mut self,
        now: Time,
        serial: Serial,
        reply: &Reply,
        random: &mut fastrand::Rng,
    ) -> Option<Verified> {
        let question = self.question.as_mut().filter(|_| serial == self.serial)?;
        let attempt = question.attempt.as_mut()?;
        let witness = attempt.witnesses.last()?;
        attempt.times_out_at = None;
        let is_restored = match examine(witness, attempt.read, reply) {
            Finding::Agrees => {
                attempt.witnesses.pop();
                attempt.read = Read::Current;
                false
            }
            Finding::Next(read) => {
                attempt.read = read;
                false
            }
            Finding::Differs => true,
            Finding::Unreadable => {
                let (kind, failure) = (witness.kind, reply.failure()?);
                question.failures = question.failures.saturating_add(1);
                if matches!(failure.status, Some(404 | 410)) || question.failures.is_multiple_of(READS_OF_A_KIND) {
                    question.skip(kind);
                }
                let delay = RETRY
                    .delay(question.failures - 1, random)
                    .max(failure.retry_after.unwrap_or_default().min(READ_TIMEOUT));
                (question.attempt, question.not_before) = (None, now + delay);
                // While the server is down, busy or rejects the credentials, no other work could go on either.
                let is_refused = !matches!(failure.status, Some(401 | 429 | 502..=504));
                is_refused && now >= *question.refused_since.get_or_insert(now) + PATIENCE
            }
        };
        self.question.take_if(|_| is_restored).map(|_| Verified {
            revision: None,
            as_of: now,
            skipped: BTreeSet::new(),
        })
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let question = self.question.as_ref()?;
        question.attempt.as_ref().map_or(Some(question.not_before), |attempt| attempt.times_out_at)
    }
}

#[cfg(test)]
mod tests {
    use super::Finding::*;
    use super::Read::*;
    use super::*;

    #[test]
    fn only_the_very_change_that_was_seen_agrees() {
        let object = |uid: &str, revision: u64, written_at| {
            Arc::new(Object {
                uid: uid.into(),
                resource_version: revision.to_string().into(),
                written_at,
                ..Object::default()
            })
        };
        // The witness is "a" at revision 10, written at 5. Whether it was deleted, the read, and what the list shows.
        let table = [
            (false, Current, 12, Some(("a", 10, 5)), Agrees),
            (false, Current, 9, Some(("a", 8, 4)), Differs),
            (false, Current, 12, Some(("a", 10, 7)), Next(AtItsRevision)),
            (false, Current, 12, Some(("a", 11, 6)), Next(AtItsRevision)),
            (false, Current, 12, None, Next(AtItsRevision)),
            (false, AtItsRevision, 10, Some(("a", 10, 5)), Agrees),
            (false, AtItsRevision, 10, Some(("a", 10, 7)), Differs),
            (false, AtItsRevision, 10, Some(("a", 8, 4)), Differs),
            (false, AtItsRevision, 10, Some(("b", 10, 5)), Differs),
            (true, Current, 12, Some(("a", 8, 4)), Differs),
            (true, Current, 12, Some(("b", 11, 6)), Next(AtItsRevision)),
            (true, AtItsRevision, 10, Some(("a", 8, 4)), Differs),
            (true, AtItsRevision, 10, None, Next(BeforeItsDeletion)),
            (true, BeforeItsDeletion, 9, None, Differs),
            (true, BeforeItsDeletion, 9, Some(("a", 8, 4)), Agrees),
        ];
        for (deleted, read, version, stored, expected) in table {
            let witness = Witness::of(KindId::FIRST, &object("a", 10, 5), deleted).unwrap();
            let objects = stored.map(|(uid, revision, time)| object(uid, revision, time)).into_iter().collect();
            let reply = Reply::Page { objects, resume: None, version: Some(version.to_string().into()) };
            assert_eq!(examine(&witness, read, &reply), expected, "{deleted} {read:?} {version} {stored:?}");
        }
    }
}
