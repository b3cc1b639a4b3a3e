//! Deletes a finished Job when its `ttlSecondsAfterFinished` has passed.

mod decode;

use super::brake;
use crate::engine::{
    Action, Context, ControllerDescriptor, Flag, FlagField, KcmAccount, KcmReads, PolicyRule, Rbac, ReconcileLoop,
    Reconciler, WaitType,
};
use crate::model::{Detail, Edit, GroupResource, Object, PODS, Propagation, Reason, Resource, Shape, decode};
use crate::store::ObjectKey;

const NAME: &str = "ttl-after-finished-controller";
const JOBS: GroupResource = GroupResource { group: "batch", plural: "jobs" };

pub(super) const DESCRIPTOR: ControllerDescriptor = ControllerDescriptor {
    name: NAME,
    aliases: &["ttl-after-finished"],
    switch: |settings| &mut settings.expire_jobs,
    test_clusters_only: false,
    flags: &[Flag {
        name: "concurrent-ttl-after-finished-syncs",
        help: "The most deletions of expired Jobs that are in flight",
        field: FlagField::Count(|settings| &mut settings.concurrent_ttl_after_finished_syncs),
    }],
    rbac: Rbac {
        reads: &[PolicyRule::watch("batch", "jobs"), PolicyRule::watch("", "pods")],
        writes: &[PolicyRule::new("batch", "jobs", &["delete"])],
        ..Rbac::NONE
    },
    kcm_account: Some(KcmAccount {
        name: "ttl-after-finished-controller",
        reads: KcmReads::Only(&[]),
        may_patch: false,
    }),
    decoders: &[(Shape::Expiry, decode::<decode::Job>)],
    watches: || Box::new(shape_for),
    new: |settings| {
        ReconcileLoop::boxed(TtlAfterFinished { concurrency: settings.concurrent_ttl_after_finished_syncs })
    },
};

/// Pods are watched because one that is protected keeps its Job.
fn shape_for(kind: &Resource) -> Option<Shape> {
    if JOBS.matches(kind) { Some(Shape::Expiry) } else { PODS.matches(kind).then_some(Shape::Metadata) }
}

struct TtlAfterFinished {
    concurrency: usize,
}

impl Reconciler for TtlAfterFinished {
    const KIND: GroupResource = JOBS;
    const WAIT: Option<WaitType> = Some(WaitType::new(NAME, brake::DELETION_PROTECTED));

    /// The delete carries the resourceVersion, so a TTL that was extended a moment ago wins.
    fn reconcile(&self, cx: &Context, job: &Object) -> Action {
        let expiry = job.details().find_map(|detail| if let Detail::Expiry(at) = detail { *at } else { None });
        let Some(expiry) = expiry.filter(|_| !job.is_deleting()) else { return Action::None };
        if expiry > cx.wall_clock {
            return Action::RequeueAfter(expiry.since(cx.wall_clock));
        }
        if brake::is_unsynced(cx, PODS) {
            return Action::RequeueAfter(brake::SYNC_POLL_INTERVAL);
        }
        match protection(cx, job) {
            Some(why) => Action::Hold(format!("kept although its ttlSecondsAfterFinished has passed, because {why}")),
            None => Action::Write(Edit::Delete(Propagation::Foreground), Reason::Expired),
        }
    }

    fn concurrency(&self) -> usize {
        self.concurrency
    }
}

fn protection(cx: &Context, job: &Object) -> Option<String> {
    let of_dependent = |key: &ObjectKey| {
        let dependent = cx.index.get(key).filter(|each| !each.is_deleting() && each.namespace == job.namespace)?;
        let why = brake::protection(cx, key.kind, &dependent)?;
        Some(format!("{} {} would go with it, and {why}", cx.kinds.resource(key.kind)?, dependent.name))
    };
    brake::label(job).or_else(|| cx.index.dependents(&job.uid).find_map(of_dependent))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::engine::SharedState;
    use crate::model::{Encoded, Settings, Time};

    #[test]
    fn a_job_expires_by_the_wall_clock_once_it_has_ended() {
        let delete = || Action::Write(Edit::Delete(Propagation::Foreground), Reason::Expired);
        let after = |seconds| Action::RequeueAfter(Duration::from_secs(seconds));
        let at_100 = "1970-01-01T00:01:40Z";
        let table = [
            (Some(60), "Complete", "True", at_100, 160, delete()),
            (Some(0), "Failed", "True", at_100, 100, delete()),
            (Some(60), "Complete", "True", at_100, 159, after(1)),
            (Some(0), "Complete", "True", at_100, 10, after(90)),
            (None, "Complete", "True", at_100, 999, Action::None),
            (Some(-1), "Complete", "True", at_100, 999, Action::None),
            (Some(0), "Complete", "False", at_100, 999, Action::None),
            (Some(0), "SuccessCriteriaMet", "True", at_100, 999, Action::None),
            (Some(0), "Complete", "True", "some day", 999, Action::None),
        ];
        let (mut shared, now) = (SharedState::new(&Settings::default(), 0), Time::from_seconds(5000));
        for (ttl, kind, status, at, wall_clock, expected) in table {
            let status = json!({ "conditions": [{ "type": kind, "status": status, "lastTransitionTime": at }] });
            let json =
                json!({ "metadata": { "name": "a" }, "spec": { "ttlSecondsAfterFinished": ttl }, "status": status });
            let job = decode::<decode::Job>(Encoded::Json(&json.to_string())).unwrap();
            shared.wall_clock = (now, Time::from_seconds(wall_clock));
            assert_eq!(TtlAfterFinished { concurrency: 1 }.reconcile(&shared.at(now), &job), expected, "{json}");
        }
    }
}
