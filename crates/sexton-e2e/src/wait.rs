//! Polling for a condition. A timeout only ends a test that would hang.

use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{Instant, sleep};

pub const TIMEOUT: Duration = Duration::from_secs(60);

/// For a wait that includes the start of a cluster, or many calls to a mock cloud.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(120);

const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(200);

/// What a probe returns: a `bool`, an `Option`, or a `Result` whose error says what it saw instead.
pub trait Observation {
    type Value;

    fn into_result(self) -> Result<Self::Value, String>;
}

impl Observation for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Observation for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T> Observation for Result<T, String> {
    type Value = T;

    fn into_result(self) -> Self {
        self
    }
}

/// Polls until `probe` succeeds, and fails the test after [`TIMEOUT`].
pub async fn wait_until<O: Observation>(what: &str, probe: impl AsyncFnMut() -> O) -> O::Value {
    wait_within(TIMEOUT, what, probe).await
}

/// [`wait_until`] with another timeout.
pub async fn wait_within<O: Observation>(timeout: Duration, what: &str, mut probe: impl AsyncFnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        match probe().await.into_result() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < timeout, "timed out waiting: {what}\n{seen}"),
        }
        // A short wait ends promptly, and a long one puts little load on the server.
        sleep((start.elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}

/// Polls until `probe` gives `expected`.
pub async fn wait_for<T: PartialEq + Debug>(expected: T, mut probe: impl AsyncFnMut() -> T) {
    wait_until(&format!("expected {expected:?}"), async || {
        let seen = probe().await;
        (seen == expected).then_some(()).ok_or_else(|| format!("found {seen:?}"))
    })
    .await;
}

/// [`wait_until`] with [`LONG_TIMEOUT`], for a test that has no runtime.
pub fn wait_blocking<O: Observation>(what: &str, mut probe: impl FnMut() -> O) -> O::Value {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(wait_within(LONG_TIMEOUT, what, async || probe()))
}
