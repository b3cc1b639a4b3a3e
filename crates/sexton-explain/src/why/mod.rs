//! The report of [`Explainer::why`](crate::Explainer::why): what blocks a deletion, or what keeps an object alive.

mod admission;
mod apis;
mod cause;
mod containers;
mod finalizers;
mod json;
mod owners;
mod pods;
mod search;
mod volumes;

use serde::Serialize;

pub(crate) use self::apis::broken_apis;
pub use self::cause::{Cause, CauseKind, Fix};
use self::search::Search;
use crate::kubectl::Kubectl;
use crate::reader::Reader;
use crate::{Error, ObjectRef, Target, Unreadable};

/// The way from the target to each root cause.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The object that was asked about.
    pub target: ObjectRef,
    /// Whether it has a deletionTimestamp.
    pub deleting: bool,
    /// A tree in depth-first order, with the target at its root. It is flat because a chain of owners can be deeper
    /// than the call stack of a program that reads it.
    pub causes: Vec<Cause>,
    /// What could not be read, and may hide further causes.
    pub unreadable: Vec<Unreadable>,
}

pub(crate) async fn run(mut reader: Reader<'_>, kubectl: &Kubectl, target: &Target) -> Result<Report, Error> {
    let item = target.find(&mut reader).await?;
    let (target, deleting) = (ObjectRef::of(&item), item.object.deleted_at.is_some());
    let mut search = Search { reader, kubectl };
    let causes = search.causes(item).await;
    Ok(Report { target, deleting, causes, unreadable: search.reader.unreadable() })
}
