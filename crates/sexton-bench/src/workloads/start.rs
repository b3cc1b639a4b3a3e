//! Time until a test cluster is ready, beside a plain start of the same binaries.

use std::time::{Duration, Instant};

use anyhow::Result;
use sexton_testenv::Cluster;

use crate::baseline::{Baseline, Programs};
use crate::report;

pub(super) async fn run(rounds: u32) -> Result<()> {
    // This start is not timed: it may download the binaries, and it brings them into the page cache.
    let first = Cluster::start().await?;
    let programs = Programs::of(&first)?;
    first.stop().await?;

    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        // They take turns at going first.
        if round % 2 == 0 {
            ours.push(time_ours().await?);
        }
        plain.push(time_plain(&programs).await?);
        if round % 2 == 1 {
            ours.push(time_ours().await?);
        }
    }
    report::times("Ready, with the controllers", &ours);
    report::times("Ready, plain etcd and kube-apiserver", &plain);
    report::ratios("Ready, as a share of plain", &ours, &plain);
    Ok(())
}

async fn time_ours() -> Result<Duration> {
    let started = Instant::now();
    let cluster = Cluster::start().await?;
    let time = started.elapsed();
    cluster.stop().await?;
    Ok(time)
}

async fn time_plain(programs: &Programs) -> Result<Duration> {
    let started = Instant::now();
    let _servers = Baseline::start(programs).await?;
    Ok(started.elapsed())
}
