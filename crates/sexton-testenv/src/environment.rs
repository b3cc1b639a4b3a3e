//! envtest's environment variables that control how the servers run.

use std::time::Duration;

use crate::{Error, Result};

/// A start takes about 2 s alone, but dozens may share two cores.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(120);

/// How long each server may take to become ready.
pub(crate) fn start_timeout() -> Result<Duration> {
    const NAME: &str = "KUBEBUILDER_CONTROLPLANE_START_TIMEOUT";
    let Some(value) = std::env::var_os(NAME).filter(|value| !value.is_empty()) else { return Ok(START_TIMEOUT) };
    let duration = value.to_str().and_then(|text| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
    duration.ok_or_else(|| Error::Invalid {
        reason: format!("{NAME} must be a duration such as 90s, not {}", value.display()),
    })
}

/// Whether the servers log to our standard error.
pub(crate) fn attaches_output() -> bool {
    std::env::var_os("KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT").is_some_and(|value| value == "true")
}
