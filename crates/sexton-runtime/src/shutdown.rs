//! The order in which an elected process stops.

use std::time::Duration;

use tokio::time::Instant;

use crate::election::Elector;
use crate::tasks::{TaskError, Tasks};

/// All of shutdown fits in this, which leaves a margin within the 2 s that SIGTERM is promised.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(1500);

/// The end of the shutdown is kept for closing connections, even if the release of the Lease hangs.
pub const DISCONNECT_TIMEOUT: Duration = Duration::from_millis(250);

/// Stops the workers and the status server, then releases the Lease and closes the connections.
pub async fn shut_down<F: Future<Output = Result<(), TaskError>>>(
    stop_workers: impl FnOnce(Instant) -> F,
    server: &Tasks,
    elector: Elector,
    connections: &Tasks,
) -> Result<(), TaskError> {
    let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
    let workers = stop_workers(deadline).await;
    let others = server.stop(deadline).await;
    // While a worker may still write, the Lease is left to expire.
    let lease = match workers {
        Err(TaskError::Overran(_)) => Ok(()),
        _ => elector.resign(deadline - DISCONNECT_TIMEOUT).await,
    };
    workers.and(others).and(lease).and(connections.stop(deadline).await)
}
