//! What the tests share.

mod api;
#[allow(dead_code, reason = "shared with the tests of `sexton run`")]
#[path = "../../run/support/home.rs"]
mod home;
#[allow(dead_code, reason = "shared with the tests of `sexton run`")]
#[path = "../../run/support/pages.rs"]
mod pages;
#[allow(dead_code, reason = "shared with the tests of `sexton run`")]
#[path = "../../run/support/process.rs"]
mod process;
mod proxy;
mod relay;
mod rig;
mod scene;

use std::time::{Duration, Instant};

pub(crate) use self::api::{Api, reference};
use self::process::Process;
pub(crate) use self::relay::{Damage, Fault, Seen};
pub(crate) use self::rig::{ROUND, Rig, START};
pub(crate) use self::scene::Scene;

/// Only ends a test that would hang.
const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for `condition`, and fails the test if it never holds.
pub(crate) async fn wait_until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}
