//! Deleting leaks in the order of their dependencies. No failure stops an unrelated deletion.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use sexton_runtime::Backoff;
use tokio::time::Instant;

use crate::aws::{self, Cause, Cloud, Ties};
use crate::cluster::Cluster;
use crate::decide::owner::Standing;
use crate::decide::resource::{Kind, Resource};
use crate::decide::verdict::{Finding, Verdict};

const IN_USE_RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));

pub(crate) struct Removal<'a> {
    pub(crate) cloud: &'a Cloud,
    /// Where each owner is read once more, unless the cluster is gone.
    pub(crate) cluster: Option<&'a Cluster>,
    pub(crate) volumes: bool,
    /// How long "in use" is waited out.
    pub(crate) patience: Duration,
}

/// How one attempt ended.
enum End {
    Settled(Verdict, String),
    Busy(String),
}

impl From<aws::Error> for End {
    fn from(error: aws::Error) -> Self {
        match error.cause {
            Cause::InUse => Self::Busy(error.to_string()),
            Cause::Protected => Self::Settled(Verdict::Held, error.to_string()),
            _ => Self::Settled(Verdict::Failed, error.to_string()),
        }
    }
}

impl Removal<'_> {
    /// Changes each finding to say what became of it. They must be in the order of deletion.
    pub(crate) async fn apply(&self, findings: &mut [Finding]) {
        for finding in findings.iter_mut().filter(|finding| finding.is_undated) {
            let Resource { kind, id, .. } = &finding.resource;
            (finding.verdict, finding.reason) = match self.cloud.mark_first_seen(*kind, id, Timestamp::now()).await {
                Ok(()) => (Verdict::Held, "its owner is gone, and its age counts from now".into()),
                Err(error) => (Verdict::Failed, error.to_string()),
            };
        }
        let (began, mut backoff) = (Instant::now(), IN_USE_RETRY);
        loop {
            let busy = self.round(findings).await;
            if busy.is_empty() {
                return;
            }
            let left = self.patience.saturating_sub(began.elapsed());
            if left.is_zero() {
                for (place, why) in busy {
                    (findings[place].verdict, findings[place].reason) = (Verdict::Failed, why);
                }
                return;
            }
            tracing::info!(count = busy.len(), "waiting for resources that are in use");
            tokio::time::sleep(backoff.delay().min(left)).await;
        }
    }

    fn is_doomed(&self, finding: &Finding) -> bool {
        finding.verdict == Verdict::Leaked && (self.volumes || finding.resource.kind != Kind::Volume)
    }

    /// Tries each leak once, and gives those that are to be tried again, with the reason.
    async fn round(&self, findings: &mut [Finding]) -> Vec<(usize, String)> {
        let is_group = |finding: &&Finding| self.is_doomed(finding) && finding.resource.kind == Kind::SecurityGroup;
        let groups: Vec<String> = findings.iter().filter(is_group).map(|finding| finding.resource.id.clone()).collect();
        let (mut busy, mut balancers, mut ties, none) = (Vec::new(), BTreeMap::new(), None, Ok(Ties::default()));
        for (place, finding) in findings.iter_mut().enumerate() {
            if self.is_doomed(finding) {
                // Read once for all groups, after the balancers have gone.
                let ties = match (finding.resource.kind, &mut ties) {
                    (Kind::SecurityGroup, Some(read)) => &*read,
                    (Kind::SecurityGroup, unread) => &*unread.insert(self.cloud.ties(&groups).await),
                    _ => &none,
                };
                let blocker = finding.users.iter().find(|user| balancers.get(*user) != Some(&Verdict::Deleted));
                let end = match (blocker, ties) {
                    (Some(user), _) if balancers.get(user) == Some(&Verdict::Leaked) => {
                        End::Busy(format!("the load balancer {user} uses it"))
                    }
                    (Some(user), _) => {
                        End::Settled(Verdict::Held, format!("the load balancer {user} uses it, and stays"))
                    }
                    (None, Err(error)) => error.clone().into(),
                    (None, Ok(ties)) => self.attempt(finding, ties).await,
                };
                match end {
                    End::Settled(verdict, reason) => (finding.verdict, finding.reason) = (verdict, reason),
                    End::Busy(why) => busy.push((place, why)),
                }
            }
            if finding.resource.kind.is_balancer() {
                balancers.insert(finding.resource.id.clone(), finding.verdict);
            }
        }
        busy
    }

    async fn attempt(&self, Finding { resource, reason, .. }: &Finding, ties: &Ties) -> End {
        if let Some((cluster, owner)) = self.cluster.zip(resource.owner.as_ref()) {
            match cluster.census_of(owner).await.map(|census| census.standing(owner, &resource.id)) {
                Ok(Some(Standing::Present(reason))) => return End::Settled(Verdict::Live, reason),
                Ok(_) => {}
                Err(error) => return End::Settled(Verdict::Failed, format!("{error:#}")),
            }
        }
        let deleted = self.cloud.delete(resource.kind, &resource.id, ties).await;
        deleted.map_or_else(End::from, |()| End::Settled(Verdict::Deleted, reason.clone()))
    }
}
