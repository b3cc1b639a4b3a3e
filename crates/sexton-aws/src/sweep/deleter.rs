//! Deletes leaked resources in dependency order. A failure does not stop unrelated deletions.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use sexton_runtime::Backoff;
use tokio::time::Instant;

use crate::aws::{self, Cloud, ErrorKind, SecurityGroupDependencies};
use crate::cluster::Cluster;
use crate::decide::owner::OwnerState;
use crate::decide::resource::{Kind, Resource};
use crate::decide::verdict::{Finding, Verdict};

const IN_USE_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));

pub(crate) struct Deleter<'a> {
    pub(crate) cloud: &'a Cloud,
    /// Each owner is read from here again just before the deletion. `None` in a teardown.
    pub(crate) cluster: Option<&'a Cluster>,
    pub(crate) delete_volumes: bool,
    /// How long to retry a resource that is in use.
    pub(crate) retry_for: Duration,
}

/// How one attempt ended.
enum Outcome {
    Finished(Verdict, String),
    InUse(String),
}

/// A leak to try again.
struct Retry {
    /// Its position among the findings.
    index: usize,
    reason: String,
}

impl From<aws::Error> for Outcome {
    fn from(error: aws::Error) -> Self {
        match error.kind {
            ErrorKind::InUse => Self::InUse(error.to_string()),
            ErrorKind::DeletionProtected => Self::Finished(Verdict::Held, error.to_string()),
            _ => Self::Finished(Verdict::Failed, error.to_string()),
        }
    }
}

impl Deleter<'_> {
    /// Deletes the leaks and updates their findings, which must be in the order of deletion.
    pub(crate) async fn apply(&self, findings: &mut [Finding]) {
        for finding in findings.iter_mut().filter(|finding| finding.needs_first_seen) {
            let Resource { kind, id, .. } = &finding.resource;
            (finding.verdict, finding.reason) = match self.cloud.mark_first_seen(*kind, id, Timestamp::now()).await {
                Ok(()) => (Verdict::Held, "its owner is gone, and its age counts from now".into()),
                Err(error) => (Verdict::Failed, error.to_string()),
            };
        }
        let (started, mut backoff) = (Instant::now(), IN_USE_BACKOFF);
        loop {
            let retries = self.delete_once(findings).await;
            if retries.is_empty() {
                return;
            }
            let left = self.retry_for.saturating_sub(started.elapsed());
            if left.is_zero() {
                for Retry { index, reason } in retries {
                    (findings[index].verdict, findings[index].reason) = (Verdict::Failed, reason);
                }
                return;
            }
            tracing::info!(count = retries.len(), "waiting for resources that are in use");
            tokio::time::sleep(backoff.delay().min(left)).await;
        }
    }

    fn should_delete(&self, finding: &Finding) -> bool {
        finding.verdict == Verdict::Leaked && (self.delete_volumes || finding.resource.kind != Kind::Volume)
    }

    /// Tries to delete each leak once, and returns those that are still in use.
    async fn delete_once(&self, findings: &mut [Finding]) -> Vec<Retry> {
        let is_group = |finding: &&Finding| self.should_delete(finding) && finding.resource.kind == Kind::SecurityGroup;
        let groups: Vec<String> = findings.iter().filter(is_group).map(|finding| finding.resource.id.clone()).collect();
        let (mut retries, mut load_balancers, mut dependencies, none) =
            (Vec::new(), BTreeMap::new(), None, Ok(SecurityGroupDependencies::default()));
        for (index, finding) in findings.iter_mut().enumerate() {
            if self.should_delete(finding) {
                // Read once for all security groups, after the load balancers have been deleted.
                let dependencies = match (finding.resource.kind, &mut dependencies) {
                    (Kind::SecurityGroup, Some(read)) => &*read,
                    (Kind::SecurityGroup, unread) => &*unread.insert(self.cloud.dependencies(&groups).await),
                    _ => &none,
                };
                let blocker = finding.users.iter().find(|user| load_balancers.get(*user) != Some(&Verdict::Deleted));
                let outcome = match (blocker, dependencies) {
                    (Some(user), _) if load_balancers.get(user) == Some(&Verdict::Leaked) => {
                        Outcome::InUse(format!("the load balancer {user} uses it"))
                    }
                    (Some(user), _) => {
                        Outcome::Finished(Verdict::Held, format!("the load balancer {user} uses it, and stays"))
                    }
                    (None, Err(error)) => error.clone().into(),
                    (None, Ok(dependencies)) => self.delete_unless_live(finding, dependencies).await,
                };
                match outcome {
                    Outcome::Finished(verdict, reason) => (finding.verdict, finding.reason) = (verdict, reason),
                    Outcome::InUse(reason) => retries.push(Retry { index, reason }),
                }
            }
            if finding.resource.kind.is_load_balancer() {
                load_balancers.insert(finding.resource.id.clone(), finding.verdict);
            }
        }
        retries
    }

    async fn delete_unless_live(
        &self,
        Finding { resource, reason, .. }: &Finding,
        dependencies: &SecurityGroupDependencies,
    ) -> Outcome {
        if let Some((cluster, owner)) = self.cluster.zip(resource.owner.as_ref()) {
            match cluster.read_owner(owner).await.map(|owners| owners.owner_state(owner, &resource.id)) {
                Ok(Some(OwnerState::Present(reason))) => return Outcome::Finished(Verdict::Live, reason),
                Ok(_) => {}
                Err(error) => return Outcome::Finished(Verdict::Failed, error.to_string()),
            }
        }
        let deleted = self.cloud.delete(resource.kind, &resource.id, dependencies).await;
        deleted.map_or_else(Outcome::from, |()| Outcome::Finished(Verdict::Deleted, reason.clone()))
    }
}
