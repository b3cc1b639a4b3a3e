//! What can be measured. Each workload has a module.

mod explain;
mod namespace;
mod start;
mod stop;

use std::path::Path;

use anyhow::Result;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Workload {
    /// Time until a test cluster is ready, beside a plain start of the same binaries
    Start,
    /// Time to stop a test cluster with watches open
    Stop,
    /// Set-up of a test on the shared cluster
    Namespace,
    /// `why` and `tree` beside kubectl, with 100 CRDs and 5,000 objects
    Explain,
    /// Memory of `scan` at 50,000 objects
    Scan,
}

impl Workload {
    pub(crate) async fn run(self, rounds: u32, sexton: &Path) -> Result<()> {
        match self {
            Self::Start => start::run(rounds).await,
            Self::Stop => stop::run(rounds).await,
            Self::Namespace => namespace::run(rounds).await,
            Self::Explain => explain::answers(rounds, sexton).await,
            Self::Scan => explain::scan(rounds, sexton).await,
        }
    }
}
