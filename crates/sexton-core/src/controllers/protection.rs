//! What the protection of claims and of volumes share: a finalizer that stays for as long as the object is in use.

use crate::engine::{Action, Blocked, Context};
use crate::model::{Edit, Failure, GroupResource, Object, Reason};
use crate::store::{Delta, ObjectKey};

/// The reason of the Event on an object that keeps its finalizer.
pub(super) const STILL_IN_USE: &str = "StillInUse";

/// Adds the finalizer to a live object that lacks it. For a deleted object that has it, `release` decides.
pub(super) fn protect(object: &Object, finalizer: &str, release: impl FnOnce() -> Action) -> Action {
    match (object.is_deleting(), object.has_finalizer(finalizer)) {
        (false, false) => {
            let finalizers = object.finalizers.iter().cloned().chain([finalizer.into()]);
            Action::Write(Edit::Finalizers(finalizers.collect()), Reason::Unprotected)
        }
        (true, true) => release(),
        _ => Action::None,
    }
}

pub(super) fn release(object: &Object, finalizer: &str) -> Action {
    Action::Write(Edit::Finalizers(object.finalizers_without(finalizer)), Reason::Unused)
}

pub(super) fn in_use() -> Blocked {
    Blocked { message: "waiting until nothing uses it".into(), failure: None }
}

pub(super) fn use_unknown(failure: Failure) -> Blocked {
    Blocked { message: format!("waiting to learn whether it is in use: {failure}"), failure: Some(failure) }
}

/// The `unfinished` objects that may be free because `delta` shows that an object of the kind `users` is going.
pub(super) fn freed_by<'a>(
    cx: &Context,
    delta: &Delta,
    users: GroupResource,
    unfinished: impl Iterator<Item = &'a ObjectKey>,
) -> Vec<ObjectKey> {
    let is_going = delta.new.as_ref().is_none_or(|new| new.is_deleting());
    let Some(user) = cx.changed_object(delta, users).filter(|_| is_going) else { return Vec::new() };
    let is_in_reach = |each: &Object| each.namespace.is_empty() || each.namespace == user.namespace;
    unfinished.filter(|key| cx.index.get(key).is_some_and(|each| is_in_reach(&each))).cloned().collect()
}
