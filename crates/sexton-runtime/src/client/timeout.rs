//! Time limits on requests.

use std::time::Duration;

use futures::FutureExt;

use super::error::RequestError;

/// A little over the API server's own limit of 60 s, so that its error comes first.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);

/// Fails with [`RequestError::TimedOut`] once `limit` has passed since this call.
pub(crate) fn with_timeout<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, RequestError>>,
) -> impl Future<Output = Result<T, RequestError>> {
    tokio::time::timeout(limit, request).map(move |outcome| outcome.unwrap_or(Err(RequestError::TimedOut(limit))))
}
