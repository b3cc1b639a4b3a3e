//! Time to stop a test cluster with watches open.

use std::time::Instant;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::WatchParams;
use sexton_testenv::Cluster;

use crate::report;

const WATCHES: usize = 20;

pub(super) async fn run(rounds: u32) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..rounds {
        let cluster = Cluster::start().await?;
        let (maps, everything) = (Api::<ConfigMap>::all(cluster.client()), WatchParams::default());
        let _watches = try_join_all((0..WATCHES).map(|_| maps.watch(&everything, "0"))).await?;
        let started = Instant::now();
        cluster.stop().await?;
        times.push(started.elapsed());
    }
    report::times(&format!("Stopped, with {WATCHES} watches open"), &times);
    Ok(())
}
