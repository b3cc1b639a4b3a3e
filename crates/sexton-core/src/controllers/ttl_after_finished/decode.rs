//! Reading when a Job expires.

use serde::Deserialize;

use crate::model::{Detail, Name, Object, ObjectMeta, Time, Timestamp};

/// A Job, for [`Shape::Expiry`](crate::Shape::Expiry).
#[derive(Deserialize)]
pub(super) struct Job {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: JobSpec,
    #[serde(default)]
    status: JobStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JobSpec {
    ttl_seconds_after_finished: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobStatus {
    conditions: Vec<JobCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JobCondition {
    r#type: Name,
    status: Name,
    last_transition_time: Option<Timestamp>,
}

impl From<Job> for Object {
    fn from(Job { metadata, spec, status }: Job) -> Self {
        let is_end = |each: &JobCondition| matches!(&*each.r#type, "Complete" | "Failed") && each.status == "True";
        let end = status.conditions.into_iter().find(is_end);
        // An end that has no readable time never expires.
        let finished_at = end.and_then(|end| end.last_transition_time).map(Timestamp::seconds).filter(|at| *at > 0);
        let ttl = spec.ttl_seconds_after_finished.filter(|ttl| *ttl >= 0);
        let expiry = finished_at.zip(ttl).map(|(at, ttl)| Time::from_seconds(i64::from(at) + i64::from(ttl)));
        metadata.with(Some(Detail::Expiry(expiry)))
    }
}
