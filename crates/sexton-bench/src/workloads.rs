//! What can be measured. Each workload has a module.

mod namespace;
mod start;
mod stop;

use anyhow::Result;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Workload {
    /// Time until a test cluster is ready, beside a plain start of the same binaries
    Start,
    /// Time to stop a test cluster with watches open
    Stop,
    /// Set-up of a test on the shared cluster
    Namespace,
}

impl Workload {
    pub(crate) async fn run(self, rounds: u32) -> Result<()> {
        match self {
            Self::Start => start::run(rounds).await,
            Self::Stop => stop::run(rounds).await,
            Self::Namespace => namespace::run(rounds).await,
        }
    }
}
