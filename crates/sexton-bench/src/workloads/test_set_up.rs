//! Set-up of a test on the shared cluster, which then runs until the benchmark ends.

use std::time::Instant;

use anyhow::Result;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;

use crate::report;

pub(super) async fn run(rounds: u32) -> Result<()> {
    // The first one starts the cluster.
    drop(sexton_testenv::namespace().await?);
    let mut times = Vec::new();
    // No pause: as in a suite, the last test's namespace is being deleted meanwhile.
    for _ in 0..rounds {
        let started = Instant::now();
        let namespace = sexton_testenv::namespace().await?;
        Api::<ServiceAccount>::default_namespaced(namespace.client()).get("default").await?;
        times.push(started.elapsed());
    }
    report::times("A test's namespace, client and first reply", &times);
    Ok(())
}
