//! The reads of a restore check, and what their replies mean.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::model::{Name, Object, Reply, Request, Uid, WatchEvent};
use crate::store::{KindId, Kinds, UniqueWrite};

#[derive(Clone, Debug)]
pub(super) enum Read {
    /// The unique write's object as it is now.
    Current(UniqueWrite),
    /// The same object at that write's revision, because it has changed since.
    AtItsRevision(UniqueWrite),
    /// An object that a watch showed as deleted. If it exists, etcd was restored. If it does not, that proves nothing.
    Deleted(KindId, Arc<Object>),
    /// The events that followed a revision.
    Replay { kind: KindId, after: u64, events: Vec<WatchEvent> },
    /// The revisions between a unique write and a later list of its kind, which no watch has shown.
    ///
    /// They are confirmed if etcd holds, at each of them, the deletion of an object that the list lacked. Those objects
    /// existed at the unique write, so they also went in the history that was listed. That history then had no
    /// revision left for any other change.
    BeforeList { kind: KindId, revisions: RangeInclusive<u64>, listed: Arc<BTreeSet<Uid>> },
    /// The CRD of a kind that cannot be read. If that has gone, so have all its objects.
    Definition(KindId, Name),
}

#[derive(Debug, PartialEq)]
pub(super) enum ReadResult {
    Agrees,
    Restored,
    /// The reply neither confirms what the watch had shown nor shows a restore.
    Unconfirmed,
    Unreadable,
}

impl Read {
    pub(super) fn request(&self, kinds: &Kinds) -> Option<Request> {
        let list_one = |kind, object: &Object, at| {
            let (namespace, name) = (object.namespace.clone(), object.name.clone());
            Some(Request::ListOne { resource: kinds.resource(kind)?.clone(), namespace, name, at })
        };
        let replay = |kind, after, count| {
            let kind = kinds.get(kind).filter(|kind| kind.is_served())?;
            Some(Request::Replay { resource: kind.resource.clone(), shape: kind.watch.as_ref()?.shape, after, count })
        };
        match self {
            Self::Current(unique_write) => list_one(unique_write.kind, &unique_write.object, None),
            Self::AtItsRevision(unique_write) => {
                list_one(unique_write.kind, &unique_write.object, Some(unique_write.revision))
            }
            Self::Deleted(kind, object) => list_one(*kind, object, None),
            Self::Replay { kind, after, events } => replay(*kind, *after, events.len()),
            Self::BeforeList { kind, revisions, .. } => replay(*kind, revisions.start() - 1, revisions.clone().count()),
            Self::Definition(_, name) => {
                let (_, definitions) = kinds.served().find(|(_, kind)| kind.resource.is_definition())?;
                let (resource, namespace) = (definitions.resource.clone(), Name::default());
                Some(Request::ListOne { resource, namespace, name: name.clone(), at: None })
            }
        }
    }

    /// `newest` is the highest revision that any watch has shown.
    pub(super) fn examine(&self, reply: &Reply, newest: u64) -> ReadResult {
        let agrees_if = |agrees, otherwise| if agrees { ReadResult::Agrees } else { otherwise };
        match (self, reply) {
            (_, Reply::Failed(_)) => ReadResult::Unreadable,
            (Self::Current(_), _) if reply.revision() < Some(newest) => ReadResult::Restored,
            (Self::Current(unique_write), Reply::Page { objects, .. }) => {
                agrees_if(objects.iter().any(|stored| unique_write.is(stored)), ReadResult::Unconfirmed)
            }
            (Self::AtItsRevision(unique_write), Reply::Page { objects, .. }) => {
                agrees_if(objects.iter().any(|stored| unique_write.is(stored)), ReadResult::Restored)
            }
            (Self::Deleted(_, gone), Reply::Page { objects, .. }) => {
                agrees_if(objects.iter().all(|stored| stored.uid != gone.uid), ReadResult::Restored)
            }
            (Self::Replay { events, .. }, Reply::Events(replayed)) => {
                agrees_if(replayed.starts_with(events), ReadResult::Unconfirmed)
            }
            (Self::BeforeList { revisions, listed, .. }, Reply::Events(replayed)) => {
                let unlisted =
                    |event: &WatchEvent| event.deleted().filter(|gone| !listed.contains(&gone.uid))?.revision();
                let found = replayed.iter().map(unlisted).take(revisions.clone().count());
                agrees_if(found.eq(revisions.clone().map(Some)), ReadResult::Unconfirmed)
            }
            (Self::Definition(..), Reply::Page { objects, .. }) => {
                agrees_if(objects.is_empty(), ReadResult::Unconfirmed)
            }
            _ => ReadResult::Restored,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ReadResult::*;
    use super::*;
    use crate::model::Failure;

    fn object(uid: &str, revision: u64, written_at: u32) -> Arc<Object> {
        let resource_version = revision.to_string().into();
        Arc::new(Object { uid: uid.into(), resource_version, written_at, ..Object::default() })
    }

    fn page(version: u64, stored: Option<Arc<Object>>) -> Reply {
        Reply::Page { objects: stored.into_iter().collect(), resume: None, version: Some(version.to_string().into()) }
    }

    #[test]
    fn only_the_very_changes_that_were_seen_agree() {
        let kind = KindId::FIRST;
        let unique_write = UniqueWrite { kind, revision: 10, object: object("a", 10, 5) };
        let (current, then) = (Read::Current(unique_write.clone()), Read::AtItsRevision(unique_write));
        let (deleted, definition) = (Read::Deleted(kind, object("b", 12, 4)), Read::Definition(kind, "w.test".into()));
        let gone = |uid, revision| WatchEvent::Deleted(object(uid, revision, 4));
        let replay = Read::Replay { kind, after: 10, events: vec![gone("c", 11), gone("b", 12)] };
        let before_list = Read::BeforeList { kind, revisions: 11..=12, listed: Arc::new(["a".into()].into()) };
        // The watches have shown revisions up to 12.
        let table = [
            (&current, page(12, Some(object("a", 10, 5))), Agrees),
            (&current, page(11, Some(object("a", 10, 5))), Restored),
            (&current, page(12, Some(object("a", 10, 7))), Unconfirmed),
            (&current, page(12, Some(object("a", 11, 6))), Unconfirmed),
            (&current, page(12, None), Unconfirmed),
            (&current, Reply::Failed(Failure::refused(500, "")), Unreadable),
            (&then, page(10, Some(object("a", 10, 5))), Agrees),
            (&then, page(10, Some(object("a", 10, 7))), Restored),
            (&then, page(10, Some(object("a", 8, 4))), Restored),
            (&then, page(10, Some(object("z", 10, 5))), Restored),
            (&then, page(10, None), Restored),
            (&deleted, page(12, Some(object("b", 8, 4))), Restored),
            (&deleted, page(13, Some(object("z", 13, 6))), Agrees),
            (&replay, Reply::Events(vec![gone("c", 11), gone("b", 12)]), Agrees),
            (&replay, Reply::Events(vec![gone("c", 11), gone("b", 12), gone("d", 13)]), Agrees),
            (&replay, Reply::Events(vec![gone("b", 12)]), Unconfirmed),
            (&replay, Reply::Events(vec![gone("d", 11), gone("b", 12)]), Unconfirmed),
            (&replay, Reply::Events(vec![WatchEvent::Applied(object("c", 11, 4)), gone("b", 12)]), Unconfirmed),
            (&replay, Reply::Events(Vec::new()), Unconfirmed),
            (&before_list, Reply::Events(vec![gone("c", 11), gone("b", 12)]), Agrees),
            (&before_list, Reply::Events(vec![gone("c", 11), gone("b", 12), gone("a", 13)]), Agrees),
            (&before_list, Reply::Events(vec![gone("a", 11), gone("b", 12)]), Unconfirmed),
            (&before_list, Reply::Events(vec![gone("b", 12), gone("c", 13)]), Unconfirmed),
            (&before_list, Reply::Events(vec![gone("c", 11)]), Unconfirmed),
            (&before_list, Reply::Events(vec![WatchEvent::Applied(object("c", 11, 4)), gone("c", 12)]), Unconfirmed),
            (&definition, page(12, None), Agrees),
            (&definition, page(12, Some(object("d", 3, 1))), Unconfirmed),
        ];
        for (read, reply, expected) in table {
            assert_eq!(read.examine(&reply, 12), expected, "{read:?} {reply:?}");
        }
    }
}
