//! When a dump was taken. Ages count from then.

use std::fmt;
use std::time::Duration;

use sexton_core::Time;

use super::contents::{Contents, group_kind};

/// A timestamp this long after the oldest deletion shows that the dump's timestamps did not end with that deletion.
const LATER_ACTIVITY: Duration = Duration::from_secs(60);

/// The moment from which a dump's ages count. It displays as that moment, and how it is known.
#[derive(Clone, Copy, Debug)]
pub struct DumpTime {
    pub(super) at: Time,
    basis: &'static str,
}

impl DumpTime {
    /// A file's own time changes when it is copied, so it counts only if the objects say too little.
    pub(super) fn of(contents: &Contents) -> Self {
        let records = || contents.kinds.values().flat_map(|kind| kind.records.values());
        let newest = records().map(|record| record.last_activity).max().unwrap_or_default();
        let oldest_deletion = records().filter_map(|record| record.object.deleted_at).min();
        let has_leases = contents
            .kinds
            .get(&group_kind("coordination.k8s.io/v1", "Lease"))
            .is_some_and(|kind| !kind.records.is_empty());
        let is_telling = has_leases || oldest_deletion.is_none_or(|at| newest.since(at) >= LATER_ACTIVITY);
        let stated = contents.manifest.as_ref().map(|manifest| manifest.time()).or(contents.stated_time);
        match (stated, contents.modified) {
            (Some(at), _) => Self { at, basis: "when the dump says that it was taken" },
            (None, Some(at)) if !is_telling && at > newest => Self { at, basis: "when the dump's file was written" },
            (None, _) => Self { at: newest, basis: "the newest time in the dump" },
        }
    }
}

impl fmt::Display for DumpTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = i64::try_from(self.at.since(Time::default()).as_secs()).unwrap_or(i64::MAX);
        write!(f, "{}, {}", jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX), self.basis)
    }
}
