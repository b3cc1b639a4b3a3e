//! What the tests share.

mod cluster;
mod home;
mod objects;
mod pages;
mod process;
mod proxy;

use std::time::{Duration, Instant};

pub(crate) use self::cluster::{Canary, Shared, kubeconfig_of, start_cluster};
pub(crate) use self::home::{Home, credential, exec_user, with_user};
pub(crate) use self::process::Process;
pub(crate) use self::proxy::{Proxy, closed_port};

/// Only ends a test that would hang.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for `condition`, and fails the test if it never holds.
pub(crate) async fn wait_until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
