//! What the log says of each request.

use sexton_core::{Edit, Failure, Object, Reason, Reply, Request, Resource};
use sexton_runtime::printable;

/// An object can have any number of owners, and a line has no room for all.
const MAX_LOGGED_OWNERS: usize = 5;

pub(crate) fn outcome(request: &Request, reply: &Reply, dry_run: bool) {
    let failure = if let Reply::Failed(failure) = reply { Some(failure) } else { None };
    match (request, failure) {
        (Request::Write { resource, object, edit, reason }, _) => {
            write(resource, object, edit, *reason, failure, dry_run)
        }
        // A conflict means that the same Event exists.
        (Request::Warn(warning), _) if failure.is_none_or(|failure| failure.status != Some(409)) => {
            let (kind, object) = (printable(&warning.resource.to_string()), printable(&warning.object.path()));
            tracing::warn!(%kind, %object, reason = warning.reason, "{}", printable(&warning.message));
        }
        (Request::Discover { .. }, Some(error)) => tracing::warn!(%error, "cannot read discovery"),
        (
            Request::Get { resource, .. }
            | Request::List { resource, .. }
            | Request::ListOne { resource, .. }
            | Request::Create { resource, .. },
            Some(error),
        ) => tracing::debug!(kind = %printable(&resource.to_string()), %error, "a request failed"),
        _ => {}
    }
}

fn write(resource: &Resource, object: &Object, edit: &Edit, reason: Reason, failure: Option<&Failure>, dry_run: bool) {
    let (kind, uid) = (printable(&resource.to_string()), printable(&object.uid.to_string()));
    let owner =
        matches!(reason, Reason::OwnersGone | Reason::OwnerDeleting).then(|| tracing::field::display(owners(object)));
    let (object, (done, to_do)) = (printable(&object.path()), verbs(edit));
    match failure {
        None if dry_run => tracing::info!(%kind, %object, %uid, owner, "would {to_do}: {reason}"),
        Some(error) if dry_run => {
            tracing::warn!(%kind, %object, %uid, owner, %error, "would {to_do}, but admission would refuse: {reason}")
        }
        None if matches!(edit, Edit::Delete(_) | Edit::DeleteNow | Edit::Finalize(_))
            || reason == Reason::OrphanWaitOver =>
        {
            tracing::info!(%kind, %object, %uid, owner, "{done}: {reason}")
        }
        None => tracing::debug!(%kind, %object, %uid, "{done}: {reason}"),
        // The object changed or went, which the engine deals with as a matter of course.
        Some(error) if matches!(error.status, Some(404 | 409)) && !error.is_from_admission() => {
            tracing::debug!(%kind, %object, %error, "did not {to_do}")
        }
        Some(error) => tracing::warn!(%kind, %object, %error, "cannot {to_do}"),
    }
}

/// The collector deletes an object only when each of its owners has gone or is going, so all are the cause.
pub(crate) fn owners(object: &Object) -> String {
    let named = object
        .owners
        .iter()
        .take(MAX_LOGGED_OWNERS)
        .map(|owner| format!("{}/{}({})", owner.kind, owner.name, owner.uid));
    let more =
        object.owners.len().checked_sub(MAX_LOGGED_OWNERS).filter(|more| *more > 0).map(|more| format!("+{more}"));
    printable(&named.chain(more).collect::<Vec<_>>().join(","))
}

fn verbs(edit: &Edit) -> (&'static str, &'static str) {
    match edit {
        Edit::Delete(_) | Edit::DeleteNow => ("deleted", "delete"),
        Edit::Owners(_) => ("changed owner references", "change owner references"),
        Edit::Finalizers(_) => ("changed finalizers", "change finalizers"),
        Edit::Finalize(_) => ("finalized", "finalize"),
        _ => ("updated the status", "update the status"),
    }
}
