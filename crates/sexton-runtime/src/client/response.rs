//! A response that is being read.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use sexton_core::internal::protobuf;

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

    pub(crate) fn is_protobuf(&self) -> bool {
        let content_type = self.head.headers.get(http::header::CONTENT_TYPE);
        content_type.is_some_and(|value| value.as_bytes().starts_with(protobuf::CONTENT_TYPE.as_bytes()))
    }

    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, RequestError> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(data) = frame.map_err(|error| RequestError::of_transport(&error))?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// Gives the body to `each` as it arrives.
    pub(crate) async fn for_each_chunk(
        mut self,
        mut each: impl FnMut(&[u8]) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        let mut size = 0;
        while let Some(chunk) = self.chunk().await? {
            size += chunk.len();
            if size > MAX_RESPONSE_BYTES {
                return Err(RequestError::TooLarge(MAX_RESPONSE_BYTES));
            }
            each(&chunk)?;
        }
        Ok(())
    }

    pub(crate) async fn bytes(self) -> Result<Vec<u8>, RequestError> {
        let mut all = Vec::new();
        let append = |chunk: &[u8]| {
            all.extend_from_slice(chunk);
            Ok(())
        };
        self.for_each_chunk(append).await?;
        Ok(all)
    }
}
