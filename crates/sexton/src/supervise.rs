//! Keeps a long-running command going until a signal or a failure, and then stops it.

use std::process::ExitCode;

use sexton_runtime::Signals;

pub(crate) async fn supervise<T, Error: std::error::Error + Send + Sync + 'static>(
    signals: &mut Signals,
    start: impl Future<Output = Result<T, Error>>,
    failure: impl AsyncFn(&T) -> Error,
    stop: impl AsyncFn(T) -> Result<(), Error>,
) -> anyhow::Result<ExitCode> {
    let running = tokio::select! {
        started = start => started?,
        _ = signals.next() => return Ok(ExitCode::SUCCESS),
    };
    // Stopping reports a task's death too.
    tokio::select! {
        _ = failure(&running) => {}
        _ = signals.next() => tracing::info!("stopping"),
    }
    tokio::select! {
        stopped = stop(running) => Ok(stopped.map(|()| ExitCode::SUCCESS)?),
        second = signals.next() => Ok(ExitCode::from(128 + second)),
    }
}
