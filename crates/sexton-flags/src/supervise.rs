//! Keeps a long-running command going until a signal or a failure, and then stops it.

use std::process::ExitCode;

use sexton_runtime::Signals;

/// A second signal ends the wait for `stop`.
pub async fn supervise<T, Error: Into<anyhow::Error>, Failure>(
    signals: &mut Signals,
    start: impl Future<Output = Result<T, Error>>,
    failure: impl AsyncFn(&T) -> Failure,
    stop: impl AsyncFn(T) -> Result<(), Error>,
) -> anyhow::Result<ExitCode> {
    let running = tokio::select! {
        started = start => started.map_err(Into::into)?,
        _ = signals.next() => return Ok(ExitCode::SUCCESS),
    };
    // Stopping reports a task's death too.
    tokio::select! {
        _ = failure(&running) => {}
        _ = signals.next() => tracing::info!("stopping"),
    }
    tokio::select! {
        stopped = stop(running) => stopped.map(|()| ExitCode::SUCCESS).map_err(Into::into),
        second = signals.next() => Ok(ExitCode::from(128 + second)),
    }
}
