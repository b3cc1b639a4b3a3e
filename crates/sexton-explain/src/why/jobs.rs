//! Jobs: when one expires, and the finalizer with which it tracks its pods.

use std::slice;
use std::time::Duration;

use serde_json::Value;
use sexton_core::Time;
use sexton_core::explain::{Item, Owner};
use sexton_core::internal::PROTECT_LABEL;

use super::admission::Actor;
use super::cause_graph::Branch;
use super::search::{Search, Wait};
use super::{Cause, CauseKind};
use crate::json::{condition, time};
use crate::report::age;
use crate::source::Write;

/// What `spec.managedBy` says of a Job that Kubernetes' own controller runs.
const BUILT_IN_MANAGER: &str = "kubernetes.io/job-controller";

impl Search<'_> {
    /// `None` if the Job cannot be read.
    pub(super) async fn time_to_live(&mut self, job: &Item) -> Option<Branch> {
        let json = Some(self.reader.json_of(job).await).filter(|json| !json.is_null())?;
        let ttl = json["spec"]["ttlSecondsAfterFinished"].as_u64().map(Duration::from_secs);
        let since_finish = finished_at(&json).map(|at| self.reader.source.now().since(at));
        let message = match (ttl, since_finish) {
            (None, None) => {
                "it has not finished, and has no ttlSecondsAfterFinished, so no timer will delete it".into()
            }
            (None, Some(since)) => format!(
                "it finished {} ago, and has no ttlSecondsAfterFinished, so no timer will delete it",
                age(since)
            ),
            (Some(ttl), None) => format!(
                "its ttlSecondsAfterFinished of {} has not begun, since it is neither Complete nor Failed",
                age(ttl)
            ),
            (Some(ttl), Some(since)) if since < ttl => {
                format!("its ttlSecondsAfterFinished ends in {}, and it is deleted then", age(ttl - since))
            }
            (Some(ttl), Some(since)) if job.object.marks.is_protected => format!(
                "its ttlSecondsAfterFinished ended {} ago, but Sexton's controllers keep it for its label {PROTECT_LABEL}=true",
                age(since - ttl)
            ),
            (Some(ttl), Some(since)) => format!("its ttlSecondsAfterFinished ended {} ago", age(since - ttl)),
        };
        let mut cause = self.cause_about(job, CauseKind::TimeToLive, message);
        let mut below = Vec::new();
        if let Some(elapsed) = since_finish.zip(ttl).and_then(|(since, ttl)| since.checked_sub(ttl))
            && !job.object.marks.is_protected
        {
            let actor = Actor("TTL-after-finished controller", Wait { elapsed, is_explained: false });
            below.push(self.ask(job, [Write::Delete], Some(actor)));
            let delete = self.kubectl.delete(job, &[]);
            cause = cause.last_resort(
                "this deletes the Job as its timer would, with its pods' logs",
                delete,
                slice::from_ref(job),
            );
        }
        Some(cause.because_of(below))
    }

    /// What is amiss with the Job that a tracked pod belongs to.
    pub(super) async fn tracking_job(&mut self, pod: &Item) -> Option<Cause> {
        let Some(reference) = pod.object.owners.iter().find(|each| each.kind == "Job") else {
            return Some(Cause::new(
                CauseKind::NoOwner,
                "it belongs to no Job any more, so no count depends on the finalizer",
            ));
        };
        self.reader.resolve_owners(slice::from_ref(pod)).await;
        let (job, message) = match self.reader.graph.owner(&pod.object, reference) {
            Owner::Absent(_) => {
                (self.reader.names.owner(reference), "is gone, so no count depends on the finalizer".into())
            }
            Owner::Found(job) => {
                let json = self.reader.json_of(&job).await;
                let message = match json["spec"]["managedBy"].as_str().filter(|name| *name != BUILT_IN_MANAGER) {
                    Some(manager) => format!("is managed by {manager}, which has to remove the finalizer instead"),
                    None => {
                        finished_at(&json).map(|_| "has finished, so no count depends on the finalizer".to_owned())?
                    }
                };
                (self.name(&job), message)
            }
            _ => return None,
        };
        Some(Cause::new(CauseKind::Owner, message).about(job))
    }
}

fn finished_at(job: &Value) -> Option<Time> {
    let ended =
        ["Complete", "Failed"].map(|r#type| condition(job, r#type)).into_iter().find(|each| each["status"] == "True");
    time(&ended?["lastTransitionTime"])
}
