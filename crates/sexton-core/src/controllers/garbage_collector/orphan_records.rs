//! Records of owners that were released before all of their dependents could be orphaned.
//!
//! A record is an empty Lease whose name holds the owner's uid. It is stored before the owner is released. The
//! collector looks for it before it treats an owner that may have been orphaning as absent. So a dependent that turns
//! up late is orphaned and not deleted, even by another process. The record is removed once a barrier shows that the
//! owner has gone and that no object names it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use smol_str::format_smolstr;

use super::verdict::Verdict;
use crate::engine::{BarrierId, BarrierResult, BarrierScope, Context, OnGap, ReadGap, Timers};
use crate::model::{Backoff, Edit, Name, Object, Propagation, Reason, Resource, Time, Uid};
use crate::store::{Delta, Kinds, ObjectKey};

/// Fixed, so that every process finds them, whatever its flags.
pub(crate) const NAMESPACE: &str = "kube-system";

/// With the version of the format. Records of any other version are left alone.
const PREFIX: &str = "sexton-orphaned.v1.";

/// When this many are stored, further owners wait.
const MAX_RECORDS: usize = 1000;

const MAX_NAME_LENGTH: usize = 253;

/// Between a record's barriers. Only the record's removal waits for them, so they can be rare.
const RETRY: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(100) };

/// How long a record is kept for an API that seems to have gone, in case it comes back.
const PRECAUTION_TTL: Duration = Duration::from_secs(86_400);

pub(super) fn resource(kinds: &Kinds) -> Option<Arc<Resource>> {
    kinds.find(&"coordination.k8s.io".into(), &"leases".into()).map(|(_, kind)| kind.resource.clone())
}

/// The prefix, the uid and, for a namespaced owner, a dot and its namespace. An aggregated API may use any text as a
/// uid; one that cannot be part of a name is given as `x` and its bytes in hexadecimal.
pub(super) fn name(uid: &Uid, namespace: &str) -> Option<Name> {
    name_with(PREFIX, uid, namespace)
}

pub(crate) fn name_with(prefix: &str, uid: &Uid, namespace: &str) -> Option<Name> {
    let uid = uid.to_string();
    let is_plain = uid.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && !uid.starts_with(['x', '-'])
        && !uid.ends_with('-');
    let hexadecimal = || uid.bytes().fold("x".to_owned(), |text, byte| format!("{text}{byte:02x}"));
    let (uid, dot) = (if is_plain { uid.clone() } else { hexadecimal() }, if namespace.is_empty() { "" } else { "." });
    Some(format_smolstr!("{prefix}{uid}{dot}{namespace}")).filter(|name| name.len() <= MAX_NAME_LENGTH)
}

/// The uid and namespace of the owner that an object is the record of.
pub(crate) fn owner_in(resource: &Resource, namespace: &str, name: &str) -> Option<(Uid, Name)> {
    owner_with(PREFIX, resource, namespace, name)
}

pub(super) fn owner_with(prefix: &str, resource: &Resource, namespace: &str, name: &str) -> Option<(Uid, Name)> {
    let rest =
        name.strip_prefix(prefix).filter(|_| namespace == NAMESPACE && resource.is("coordination.k8s.io", "leases"))?;
    let (uid, namespace) = rest.split_once('.').unwrap_or((rest, ""));
    let Some(digits) = uid.strip_prefix('x') else { return Some((uid.into(), namespace.into())) };
    let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
    let bytes: Vec<u8> = digits.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
    Some((std::str::from_utf8(&bytes).ok()?.into(), namespace.into()))
}

/// The name of the record to store for an owner while `stored` others exist, or why there can be none.
pub(super) fn name_to_store(kinds: &Kinds, owner: &Object, stored: usize) -> Result<Name, String> {
    resource(kinds).ok_or("Leases are not served")?;
    let name = name(&owner.uid, &owner.namespace).ok_or("its uid is too long")?;
    if stored < MAX_RECORDS { Ok(name) } else { Err(format!("{NAMESPACE} holds {MAX_RECORDS} such records already")) }
}

/// Whether a record may be stored as a mere precaution.
pub(super) fn has_room_to_spare(stored: usize) -> bool {
    stored < MAX_RECORDS / 2
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Backoff,
    AwaitingBarrier(BarrierId),
    /// Only an API that seems to have gone keeps it.
    KeptAsPrecaution,
    Obsolete,
}

struct Record {
    owner: Uid,
    namespace: Name,
    state: State,
    attempts: u32,
    /// Its entry in the timers.
    timer_at: Option<Time>,
}

/// The records in the index.
#[derive(Default)]
pub(super) struct OrphanRecords {
    table: BTreeMap<ObjectKey, Record>,
    timers: Timers<ObjectKey>,
}

impl OrphanRecords {
    pub(super) fn count(&self) -> usize {
        self.table.len()
    }

    pub(super) fn track(&mut self, cx: &Context, delta: &Delta) {
        let Some(object) = &delta.new else {
            if let Some(mut record) = self.table.remove(&delta.key) {
                self.timers.move_to(&mut record.timer_at, None, &delta.key);
            }
            return;
        };
        let resource = cx.kinds.resource(delta.key.kind).filter(|_| delta.old.is_none());
        if let Some((owner, namespace)) = resource.and_then(|each| owner_in(each, &object.namespace, &object.name)) {
            let record = Record { owner, namespace, state: State::Backoff, attempts: 0, timer_at: None };
            let record = self.table.entry(delta.key.clone()).or_insert(record);
            self.timers.move_to(&mut record.timer_at, Some(cx.now + RETRY.first), &delta.key);
        }
    }

    pub(super) fn is_obsolete(&self, cx: &Context, key: &ObjectKey) -> bool {
        self.table.get(key).is_some_and(|record| record.state == State::Obsolete && !record.is_needed(cx))
    }

    pub(super) fn removal(&self) -> Verdict {
        Verdict::Write(Edit::Delete(Propagation::Background), Reason::RecordSpent)
    }

    /// Takes a barrier's result, and gives the record that awaited it.
    pub(super) fn handle_barrier_result(&mut self, cx: &mut Context, result: &BarrierResult) -> Option<ObjectKey> {
        let (key, record) =
            self.table.iter_mut().find(|(_, record)| record.state == State::AwaitingBarrier(result.barrier_id))?;
        let is_unused =
            result.found.is_empty() && !result.gaps.iter().any(ReadGap::holds_owners) && !record.is_needed(cx);
        let kept_until = cx.index.get(key).map(|each| Time::from_seconds(each.written_at.into()) + PRECAUTION_TTL);
        record.state = match kept_until.filter(|until| !result.gaps.is_empty() && cx.now < *until) {
            _ if !is_unused => State::Backoff,
            None => State::Obsolete,
            until => {
                self.timers.move_to(&mut record.timer_at, until, key);
                State::KeptAsPrecaution
            }
        };
        Some(key.clone())
    }

    /// A kind or an API may have become readable.
    pub(super) fn retry_now(&mut self, cx: &Context) {
        for (key, record) in self.table.iter_mut().filter(|(_, record)| record.state == State::Backoff) {
            let soon = record.timer_at.map(|at| at.min(cx.now + RETRY.first));
            self.timers.move_to(&mut record.timer_at, soon, key);
            record.attempts = 0;
        }
    }

    /// A restore may have brought back what a barrier found gone.
    pub(super) fn invalidate(&mut self, cx: &Context) {
        for (key, record) in self.table.iter_mut().filter(|(_, record)| record.state == State::Obsolete) {
            record.state = State::Backoff;
            self.timers.move_to(&mut record.timer_at, Some(cx.now), key);
        }
    }

    /// The served kinds have changed.
    pub(super) fn reopen(&mut self, cx: &Context) {
        self.table.values_mut().for_each(|record| record.state = State::Backoff);
        self.retry_now(cx);
    }

    pub(super) fn handle_time(&mut self, cx: &mut Context) {
        while let Some(key) = self.timers.pop_due(cx.now) {
            let Some(record) = self.table.get_mut(&key) else { continue };
            let is_awaiting_barrier = matches!(record.state, State::AwaitingBarrier(_));
            if !is_awaiting_barrier && !record.is_needed(cx) {
                let (about, scope) =
                    (ObjectKey { uid: record.owner.clone(), kind: key.kind }, BarrierScope::Dependents(OnGap::Stop));
                record.state =
                    State::AwaitingBarrier(cx.barrier.submit(cx.now, scope, about, record.namespace.clone()));
            }
            // At multiples of the delay and without jitter, so that many records share their barriers.
            let delay = RETRY.first.saturating_mul(1 << record.attempts.min(16)).min(RETRY.longest);
            (record.timer_at, record.attempts) =
                (None, record.attempts.saturating_add(u32::from(!is_awaiting_barrier)));
            self.timers.move_to(&mut record.timer_at, Some(cx.now.next_multiple_of(delay)), &key);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    pub(super) fn entries(&self) -> usize {
        self.table.len() + self.timers.len()
    }
}

impl Record {
    /// An owner that still exists could get new dependents, and be orphaning again.
    fn is_needed(&self, cx: &Context) -> bool {
        cx.index.has_dependents(&self.owner) || cx.index.has_uid(&self.owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_version_1_say_whose_record_they_are() {
        let leases = Resource { group: "coordination.k8s.io".into(), plural: "leases".into(), ..Resource::default() };
        let table = [
            (
                "f47ac10b-58cc-4372-a567-0e02b2c3d479",
                "shop",
                "sexton-orphaned.v1.f47ac10b-58cc-4372-a567-0e02b2c3d479.shop",
            ),
            ("17", "", "sexton-orphaned.v1.17"),
            ("A.é", "shop", "sexton-orphaned.v1.x412ec3a9.shop"),
            ("x1", "", "sexton-orphaned.v1.x7831"),
        ];
        for (uid, namespace, expected) in table {
            assert_eq!(name(&uid.into(), namespace).as_deref(), Some(expected));
            assert_eq!(owner_in(&leases, NAMESPACE, expected), Some((uid.into(), namespace.into())));
            assert_eq!(owner_in(&leases, "default", expected), None);
        }
        assert_eq!(name(&"?".repeat(200).as_str().into(), ""), None);
        assert_eq!(owner_in(&leases, NAMESPACE, "sexton-orphaned.v2.17"), None);
    }
}
