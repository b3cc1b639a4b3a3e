//! Sending one request over a pool, and turning an error status into an error.

use std::sync::Arc;

use http::header::RETRY_AFTER;

use super::call::Call;
use super::error::{AttemptError, RequestError, Status};
use super::pool::{Pool, SendError};
use super::response::Response;
use super::stats::RequestStats;
use super::transport::Transport;

/// How often a request is sent again that the server never took. kube-apiserver turns away 2% of them at most.
const MAX_RESENDS: u32 = 5;

/// Sends `call`, and records it in `stats`. A watch is timed up to its headers, and any other request to its end.
pub(super) async fn exchange(
    pool: &Pool,
    transport: &Arc<Transport>,
    stats: &RequestStats,
    call: Call,
) -> Result<Response, AttemptError> {
    let (counter, timer) = (stats.counter(call.verb()), stats.timer(call.verb()));
    // Boxed, so that a watch does not keep this state for all its life.
    let outcome = Box::pin(async { check_status(send(pool, transport, &call).await?).await }).await;
    counter.finish(outcome.as_ref().map_or_else(|failure| failure.error.code(), |ok| Some(ok.head.status.as_u16())));
    let mut response = outcome?;
    response.timer = (!call.is_watch).then_some(timer);
    Ok(response)
}

async fn send(pool: &Pool, transport: &Arc<Transport>, call: &Call) -> Result<Response, AttemptError> {
    let mut resends = 0..MAX_RESENDS;
    loop {
        let request = transport.authorize(call.to_http()?).await?;
        let connection = pool.acquire(transport).await?;
        call.check_still_allowed()?;
        let SendError { cause, never_taken } = match connection.send(request).await {
            Ok(response) => return Ok(Response::new(response, connection)),
            Err(error) => error,
        };
        let error = RequestError::of_transport(&cause);
        if never_taken || matches!(error, RequestError::Unreachable(_)) {
            pool.discard(&connection);
        }
        if !never_taken || resends.next().is_none() {
            return Err(AttemptError::caused_by(&cause, error));
        }
    }
}

async fn check_status(response: Response) -> Result<Response, AttemptError> {
    let status = response.head.status;
    if status.is_success() || status == http::StatusCode::NOT_MODIFIED {
        return Ok(response);
    }
    let retry_after = response.head.headers.get(RETRY_AFTER).cloned();
    let body = response.bytes().await.unwrap_or_default();
    Err(Status::parse(Some(status.as_u16()), retry_after.as_ref(), &body).into())
}
