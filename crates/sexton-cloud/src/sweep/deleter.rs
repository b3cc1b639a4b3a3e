//! Deletes leaked resources in their cloud's order. A failure does not stop unrelated deletions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sexton_runtime::Backoff;
use tokio::time::Instant;

use super::Survey;
use crate::cloud::{self, Cloud, Deletion, ErrorKind};
use crate::cluster::Cluster;
use crate::decide::live_owners::OwnerState;
use crate::decide::resource::{Resource, Role};
use crate::decide::verdict::{Finding, FirstSeen, Verdict};

const IN_USE_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));

pub struct Deleter<'a, C> {
    pub cloud: &'a C,
    /// Each owner is read from here again just before the deletion. `None` in a teardown.
    pub cluster: Option<&'a Cluster>,
    pub delete_volumes: bool,
    /// How long to wait for resources that are in use, while nothing else goes.
    pub retry_for: Duration,
}

/// How one attempt ended.
enum Outcome {
    Finished(Verdict, String),
    InUse(String),
    Begun,
}

impl From<cloud::Error> for Outcome {
    fn from(error: cloud::Error) -> Self {
        match error.kind {
            ErrorKind::InUse => Self::InUse(error.to_string()),
            ErrorKind::Protected => Self::Finished(Verdict::Held, error.to_string()),
            _ => Self::Finished(Verdict::Failed, error.to_string()),
        }
    }
}

/// The state of one run. Findings are known by their position.
struct Progress<'a> {
    survey: &'a mut Survey,
    positions: BTreeMap<String, usize>,
    /// The leaks that remain, each with why it has not gone yet.
    waiting: BTreeMap<usize, String>,
    begun: BTreeSet<usize>,
}

impl Progress<'_> {
    fn find(&self, id: &str) -> Option<(usize, &Finding)> {
        self.positions.get(id).map(|position| (*position, &self.survey.findings[*position]))
    }

    /// A resource waits for its users of earlier kinds. A part of an earlier kind is waited for too: it would outlive its
    /// user, and then nothing would tie it to the cluster.
    fn blocker(&self, Finding { resource, users, .. }: &Finding) -> Option<Outcome> {
        let is_earlier = |other: &Finding| other.resource.kind < resource.kind;
        for (position, user) in users.iter().filter_map(|id| self.find(id)) {
            match user.verdict {
                Verdict::Deleted => {}
                _ if !self.waiting.contains_key(&position) => {
                    return Some(Outcome::Finished(Verdict::Held, format!("{} uses it, and stays", user.resource)));
                }
                _ if is_earlier(user) => return Some(Outcome::InUse(format!("{} uses it", user.resource))),
                _ => {}
            }
        }
        let mut parts = resource.uses.iter().filter_map(|id| self.find(id)).filter(|(_, part)| is_earlier(part));
        parts.find_map(|(position, part)| {
            let reason = format!("{} must go first", part.resource);
            match part.verdict {
                Verdict::Failed => Some(Outcome::Finished(Verdict::Held, reason)),
                _ => self.waiting.contains_key(&position).then_some(Outcome::InUse(reason)),
            }
        })
    }

    fn record(&mut self, position: usize, outcome: Outcome) {
        match outcome {
            Outcome::Finished(verdict, reason) => {
                let finding = &mut self.survey.findings[position];
                (finding.verdict, finding.reason) = (verdict, reason);
                self.waiting.remove(&position);
            }
            Outcome::InUse(reason) => {
                self.begun.remove(&position);
                self.waiting.insert(position, reason);
            }
            Outcome::Begun => {
                self.begun.insert(position);
                self.waiting.insert(position, "its deletion has begun, and not ended".into());
            }
        }
    }
}

impl<C: Cloud> Deleter<'_, C> {
    /// Deletes the leaks and updates their findings.
    pub async fn apply(&self, survey: &mut Survey) {
        self.update_first_seen(&mut survey.findings).await;
        let numbered = || survey.findings.iter().enumerate();
        let doomed = numbered().filter(|(_, finding)| self.should_delete(finding));
        let mut progress = Progress {
            positions: numbered().map(|(position, finding)| (finding.resource.id.clone(), position)).collect(),
            waiting: doomed.map(|(position, _)| (position, String::new())).collect(),
            begun: BTreeSet::new(),
            survey,
        };
        let (mut last_progress, mut backoff) = (Instant::now(), IN_USE_BACKOFF);
        loop {
            let count = progress.waiting.len();
            self.try_each_once(&mut progress).await;
            if progress.waiting.len() < count {
                (last_progress, backoff) = (Instant::now(), IN_USE_BACKOFF);
            }
            let left = self.retry_for.saturating_sub(last_progress.elapsed());
            if progress.waiting.is_empty() || left.is_zero() {
                break;
            }
            tracing::info!(count = progress.waiting.len(), "waiting for resources that are in use or being deleted");
            tokio::time::sleep(backoff.delay().min(left)).await;
        }
        for (position, reason) in progress.waiting.clone() {
            progress.record(position, Outcome::Finished(Verdict::Failed, reason));
        }
    }

    async fn update_first_seen(&self, findings: &mut [Finding]) {
        for finding in findings.iter_mut().filter(|finding| finding.first_seen != FirstSeen::Keep) {
            let time = (finding.first_seen == FirstSeen::Set).then(|| self.cloud.now());
            (finding.verdict, finding.reason) = match self.cloud.set_first_seen(&finding.resource, time).await {
                Ok(()) if time.is_none() => continue,
                Ok(()) => (Verdict::Held, "its owner is gone, and its age counts from now".into()),
                Err(error) => (Verdict::Failed, error.to_string()),
            };
        }
    }

    fn should_delete(&self, Finding { verdict, resource, .. }: &Finding) -> bool {
        *verdict == Verdict::Leaked
            && resource.needs_flag.is_none()
            && (self.delete_volumes || resource.kind.role != Role::Volume)
    }

    async fn try_each_once(&self, progress: &mut Progress<'_>) {
        let waiting: Vec<_> =
            progress.waiting.keys().map(|at| (*at, progress.survey.findings[*at].resource.kind)).collect();
        for of_one_kind in waiting.chunk_by(|(_, one), (_, other)| one == other) {
            // Read after the earlier kinds have had their turn, and only if it is needed.
            let mut dependencies = None;
            for (position, _) in of_one_kind {
                let finding = &progress.survey.findings[*position];
                let outcome = if progress.begun.contains(position) {
                    match self.cloud.is_gone(&finding.resource).await {
                        Ok(true) => Outcome::Finished(Verdict::Deleted, finding.reason.clone()),
                        Ok(false) => Outcome::Begun,
                        Err(error) => error.into(),
                    }
                } else if let Some(outcome) = progress.blocker(finding) {
                    outcome
                } else {
                    let read = match &mut dependencies {
                        Some(read) => read,
                        unread => {
                            let doomed = of_one_kind.iter().map(|(at, _)| &progress.survey.findings[*at].resource);
                            unread.insert(self.cloud.dependencies(&Vec::from_iter(doomed)).await)
                        }
                    };
                    match read {
                        Ok(read) => self.delete_unless_live(finding, read, progress).await,
                        Err(error) => error.clone().into(),
                    }
                };
                progress.record(*position, outcome);
            }
        }
    }

    async fn delete_unless_live(
        &self,
        finding: &Finding,
        dependencies: &C::Dependencies,
        progress: &Progress<'_>,
    ) -> Outcome {
        if let Some(cluster) = self.cluster {
            // The users that go later have not had their own check yet.
            let users = finding.users.iter().filter_map(|id| progress.find(id));
            let users = users.filter(|(_, user)| user.verdict == Verdict::Leaked).map(|(_, user)| &user.resource);
            let concerned: Vec<&Resource> = std::iter::once(&finding.resource).chain(users).collect();
            let owners = match cluster.read_owners(concerned.iter().flat_map(|each| &each.owners).collect()).await {
                Ok(owners) => owners,
                Err(error) => return Outcome::Finished(Verdict::Failed, error.to_string()),
            };
            for resource in concerned {
                if let OwnerState::Present(reason) = owners.state_of(resource, &progress.survey.load_balancers) {
                    return Outcome::Finished(Verdict::Live, reason);
                }
            }
        }
        match self.cloud.delete(&finding.resource, dependencies).await {
            Ok(Deletion::Done) => Outcome::Finished(Verdict::Deleted, finding.reason.clone()),
            Ok(Deletion::Begun) => Outcome::Begun,
            Err(error) => error.into(),
        }
    }
}
