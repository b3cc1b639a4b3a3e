//! What the tests share.

mod account;
mod moto;
#[allow(dead_code, reason = "written for the tests of `sexton run`")]
#[path = "../../../../sexton/tests/run/support/pages.rs"]
mod pages;
#[allow(dead_code, reason = "written for the tests of `sexton run`")]
#[path = "../../../../sexton/tests/run/support/process.rs"]
mod process;
mod proxy;
mod wire;
mod world;

use std::time::{Duration, Instant};

pub(crate) use self::account::{Account, OWNED, provider};
pub(crate) use self::process::Process;
pub(crate) use self::proxy::{Fate, Proxy};
pub(crate) use self::world::{CLAIMS, SERVICES, VOLUMES, World};

/// Only ends a test that would hang.
const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for `condition`, and fails the test if it never holds.
pub(crate) async fn wait_until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
