//! One request, before it is sent.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderName, HeaderValue};
use http_body_util::Full;
use sexton_core::internal::{ACCEPT_METADATA_LIST, ACCEPT_PROTOBUF, ACCEPT_PROTOBUF_METADATA_LIST};
use tokio::time::Instant;

use super::activity::ConnectionEpoch;
use super::error::RequestError;

const AGENT: &str = concat!("sexton/", env!("CARGO_PKG_VERSION"));

pub(super) type Body = Full<Bytes>;

/// One request.
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    method: &'static str,
    path: String,
    accept: &'static str,
    header: Option<(HeaderName, HeaderValue)>,
    body: Bytes,
    not_after: Option<Instant>,
    epoch: Option<ConnectionEpoch>,
    pub(super) is_for_lease: bool,
    pub(super) is_watch: bool,
}

impl Call {
    /// A request for JSON. `path` includes the query, and must be escaped already.
    pub fn new(method: &'static str, path: impl Into<String>) -> Self {
        Self {
            method,
            path: path.into(),
            accept: "application/json",
            header: None,
            body: Bytes::new(),
            not_after: None,
            epoch: None,
            is_for_lease: false,
            is_watch: false,
        }
    }

    /// Sets the `Accept` header.
    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// Asks for the same list, in protobuf where that is served.
    pub(super) fn preferring_protobuf(self) -> Self {
        let is_metadata = self.accept == ACCEPT_METADATA_LIST;
        self.accept(if is_metadata { ACCEPT_PROTOBUF_METADATA_LIST } else { ACCEPT_PROTOBUF })
    }

    /// Adds a body.
    pub fn body(self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self {
            header: HeaderValue::from_str(content_type).ok().map(|value| (CONTENT_TYPE, value)),
            body: body.into(),
            ..self
        }
    }

    /// Fails rather than be sent after `deadline`, however long connecting or credentials take.
    pub fn not_after(self, deadline: Instant) -> Self {
        Self { not_after: Some(deadline), ..self }
    }

    /// Fails rather than be sent once `epoch` has ended.
    #[doc(hidden)]
    pub fn within_epoch(self, epoch: ConnectionEpoch) -> Self {
        Self { epoch: Some(epoch), ..self }
    }

    /// Goes on a connection of its own, where no large list or burst of writes is ahead of it.
    pub(crate) fn for_lease(self) -> Self {
        Self { is_for_lease: true, ..self }
    }

    pub(crate) fn json(self, body: &serde_json::Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub(super) fn for_watch(self) -> Self {
        Self { is_watch: true, ..self }
    }

    pub(crate) fn if_none_match(self, etag: Option<HeaderValue>) -> Self {
        Self { header: etag.map(|etag| (http::header::IF_NONE_MATCH, etag)), ..self }
    }

    /// The label of this request in metrics.
    pub(super) fn verb(&self) -> &'static str {
        if self.is_watch { "WATCH" } else { self.method }
    }

    pub(super) fn to_http(&self) -> Result<http::Request<Body>, RequestError> {
        let builder = http::Request::builder().method(self.method).uri(&self.path);
        let builder = builder.header(ACCEPT, self.accept).header(USER_AGENT, AGENT);
        let builder = self.header.iter().fold(builder, |builder, (name, value)| builder.header(name, value));
        let request = builder.body(Full::new(self.body.clone()));
        request.map_err(|error| RequestError::Malformed(format!("the request is not valid: {error}")))
    }

    /// Fails if the deadline has passed or the epoch has ended. Call it right before the request is sent.
    pub(super) fn check_still_allowed(&self) -> Result<(), RequestError> {
        if self.not_after.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(RequestError::Unreachable("its deadline passed before it could be sent".into()));
        }
        if self.epoch.as_ref().is_some_and(|epoch| !epoch.is_current()) {
            return Err(RequestError::Unreachable("a connection was lost before it could be sent".into()));
        }
        Ok(())
    }
}
