//! What the tests of all controllers share.

mod api;
mod clusters;
mod kinds;
pub(crate) mod namespaces;
pub(crate) mod notation;
pub(crate) mod quotas;
mod scene;
mod upstream;
mod webhook;

use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{Instant, sleep};

pub(crate) use self::api::Api;
pub(crate) use self::clusters::{OwnCluster, shared};
pub(crate) use self::kinds::Kind;
pub(crate) use self::scene::Scene;
pub(crate) use self::webhook::Webhook;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` succeeds. Its error says what it saw instead, and the last one is shown on giving up.
pub(crate) async fn wait_until<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T, String>) -> T {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(5));
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(seen) => assert!(Instant::now() < deadline, "gave up waiting for: {what}\nlast seen: {seen}"),
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

/// Polls until `probe` gives `expected`.
pub(crate) async fn wait_for<T: PartialEq + Debug>(expected: T, mut probe: impl AsyncFnMut() -> T) {
    wait_until(&format!("{expected:?}"), async || {
        let seen = probe().await;
        (seen == expected).then_some(()).ok_or_else(|| format!("{seen:?}"))
    })
    .await;
}

/// Makes a test on the shared cluster of each row: `name: "graph before", "actions" => "graph after", ...;`
macro_rules! cases {
    ($($name:ident: $before:literal $(, $actions:literal => $after:literal)+;)+) => {$(
        #[tokio::test]
        async fn $name() {
            let mut scene = $crate::support::Scene::new(&$crate::support::shared().await, $before).await;
            $(scene.step($actions, $after).await;)+
        }
    )+};
}
pub(crate) use cases;
