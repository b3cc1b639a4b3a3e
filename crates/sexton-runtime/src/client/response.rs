//! A response that is being read.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::error::RequestError;
use super::pool::PooledConnection;
use super::stats::RequestTimer;

/// The most that one response or watch event may hold. etcd stores objects of up to 1.5 MiB.
pub(crate) const MAX_RESPONSE_BYTES: usize = 32 << 20;

/// A response whose body is still to be read.
pub(crate) struct Response {
    pub(crate) head: http::response::Parts,
    body: Incoming,
    _connection: Arc<PooledConnection>,
    /// Stops when the response is dropped.
    pub(super) timer: Option<RequestTimer>,
}

impl Response {
    pub(super) fn new(response: http::Response<Incoming>, connection: Arc<PooledConnection>) -> Self {
        let (head, body) = response.into_parts();
        Self { head, body, _connection: connection, timer: None }
    }

    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, RequestError> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(data) = frame.map_err(|error| RequestError::of_transport(&error))?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    pub(crate) async fn bytes(mut self) -> Result<Vec<u8>, RequestError> {
        let mut all = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if all.len() + chunk.len() > MAX_RESPONSE_BYTES {
                return Err(RequestError::TooLarge(MAX_RESPONSE_BYTES));
            }
            all.extend_from_slice(&chunk);
        }
        Ok(all)
    }
}
