//! What can be measured. Each workload checks its outcome, and fails if that is wrong.

mod busy;
mod cascade;
mod clusters;
mod core_alone;
mod envtest;
mod explain;
mod footprint;
mod guard;
mod latency;
mod monitor;
mod namespaces;
mod reaping;
mod start;
mod stop;
mod test_set_up;

use anyhow::{Context, Result};

pub(crate) use self::core_alone::print_one_round as print_core_round;
use crate::Settings;
use crate::api::Propagation;
use crate::comparison::Comparison;
use crate::trial::{Subject, Trial};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, clap::ValueEnum)]
pub(crate) enum Workload {
    /// One owner of 480 ConfigMaps, deleted in the background
    Cascade,
    /// The same with 4,800
    CascadeLarge,
    /// One owner of 600, deleted in the foreground
    Foreground,
    /// One owner of 600, deleted leaving orphans
    Orphan,
    /// A cascade of one, a tenth of the way into one of 600
    Fairness,
    /// From a new CRD to its first collection
    NewKind,
    /// Deleting 100 namespaces of 10 objects
    Namespaces,
    /// The same with 100 CRDs installed
    NamespacesCrds,
    /// From a pod's deletion to its quota's status
    Quota,
    /// From a start until 5,000 expired Jobs have gone
    Jobs,
    /// The same for 5,000 finished pods over the threshold
    Pods,
    /// Memory and start-up time on 5,000 objects, and on none
    Memory,
    /// The same on 50,000, or on --large-objects
    MemoryLarge,
    /// CPU for updates that change no ownership or usage
    Churn,
    /// The API server's CPU and replies under 25 s of pods, deletions and namespaces
    Busy,
    /// `orphan` under that load
    OrphanBusy,
    /// `quota` under that load
    QuotaBusy,
    /// From the leader's SIGTERM to the standby's first collection
    Takeover,
    /// Ten clusters in one process, beside ten kube-controller-managers
    Clusters,
    /// Memory and time of the engine without a server, at a million objects and at 10,000 owners of one
    Core,
    /// Time until a test cluster is ready, beside a plain start of the same binaries
    Start,
    /// Time to stop a test cluster with watches open
    Stop,
    /// Set-up of a test on the shared cluster
    TestSetUp,
    /// Start, CPU and stop under `sexton envtest`, beside plain envtest
    Envtest,
    /// `why` and `tree` beside kubectl, with 100 CRDs and 5,000 objects
    Explain,
    /// `scan` and `why` for a whole cluster, with 1,000 of 50,000 objects stuck
    Scan,
    /// `why` on dumps of 5,000 and 50,000 objects
    Dump,
    /// Memory of `monitor` beside `run` at 50,000 objects, and its lists at rest
    Monitor,
    /// The guard's answers and memory at 50,000 objects, and what it costs a cascade of kube-controller-manager
    Guard,
}

impl Workload {
    /// Whether it runs once for each subject.
    pub(crate) fn is_compared(self) -> bool {
        self < Self::Clusters
    }

    pub(crate) async fn compare(self, settings: &Settings, comparison: &mut Comparison) -> Result<()> {
        // A bare client has no process to measure.
        let subjects = settings.subjects.iter().filter(|subject| **subject != Subject::Bare || self < Self::Memory);
        // The other workloads know their size, and run once.
        let sizes = if self == Self::Busy { &settings.busy_objects[..] } else { &[0] };
        for (&size, &subject) in sizes.iter().flat_map(|size| subjects.clone().map(move |subject| (size, subject))) {
            let trial = &Trial::new(settings, subject).await?;
            let samples = match self {
                Self::Cascade => cascade::run(trial, Propagation::Background, 480).await,
                Self::CascadeLarge => cascade::run(trial, Propagation::Background, 4_800).await,
                Self::Foreground => cascade::run(trial, Propagation::Foreground, 600).await,
                Self::Orphan => cascade::run(trial, Propagation::Orphan, 600).await,
                Self::Fairness => cascade::fairness(trial, 600).await,
                Self::NewKind => latency::new_kind(trial).await,
                Self::Namespaces => namespaces::run(trial, 0).await,
                Self::NamespacesCrds => namespaces::run(trial, 100).await,
                Self::Quota => latency::quota(trial).await,
                Self::Jobs => reaping::jobs(trial).await,
                Self::Pods => reaping::pods(trial).await,
                Self::Memory => footprint::memory(trial, 5_000).await,
                Self::MemoryLarge => footprint::memory(trial, settings.large_objects).await,
                Self::Churn => footprint::churn(trial).await,
                Self::Busy => busy::run(trial, size).await,
                Self::OrphanBusy => busy::beside(trial, cascade::run(trial, Propagation::Orphan, 600)).await,
                Self::QuotaBusy => busy::beside(trial, latency::quota(trial)).await,
                Self::Takeover => latency::takeover(trial).await,
                _ => unreachable!("{self:?} is not compared"),
            };
            samples
                .with_context(|| format!("{self:?}, {subject:?}"))?
                .into_iter()
                .for_each(|each| comparison.add(subject, each));
        }
        Ok(())
    }

    pub(crate) async fn run(self, settings @ Settings { rounds, sexton, .. }: &Settings) -> Result<()> {
        match self {
            Self::Start => start::run(*rounds).await,
            Self::Stop => stop::run(*rounds).await,
            Self::TestSetUp => test_set_up::run(*rounds).await,
            Self::Envtest => envtest::run(*rounds, sexton).await,
            Self::Explain => explain::why_and_tree(*rounds, sexton).await,
            Self::Scan => explain::scan(*rounds, sexton).await,
            Self::Dump => explain::dump(*rounds, sexton).await,
            Self::Monitor => monitor::run(*rounds, sexton).await,
            Self::Guard => guard::run(*rounds, sexton).await,
            Self::Core => core_alone::run(*rounds),
            Self::Clusters => clusters::run(settings).await,
            _ => unreachable!("{self:?} is compared"),
        }
    }
}
