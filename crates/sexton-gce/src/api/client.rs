//! Sends single requests with the credentials that Google's own tools would find.

use std::time::Duration;

use anyhow::{Context, anyhow};
use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use reqwest::{Method, RequestBuilder, Url};
use serde_json::Value;
use sexton_cloud::cloud::{Calls, Error, ErrorKind, Repeat, Result};
use sexton_runtime::internal::with_causes;

use super::error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A wait for an operation is answered after two minutes at the latest.
const CALL_TIMEOUT: Duration = Duration::from_secs(150);

/// Off GCE and without a key, the library keeps asking for a metadata server.
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(20);

const MAX_REPLY_BYTES: usize = 256 << 20;

pub(crate) struct Request {
    /// Its name in messages and metrics.
    pub(super) action: &'static str,
    method: Method,
    /// Each segment has passed `is_segment`.
    path: String,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
}

impl Request {
    pub(crate) fn new(action: &'static str, method: Method, path: impl ToString) -> Self {
        Self { action, method, path: path.to_string(), query: Vec::new(), body: None }
    }

    pub(crate) fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    pub(super) fn query(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (name, value.to_string())));
        self
    }
}

pub(crate) struct Compute {
    http: reqwest::Client,
    endpoint: Url,
    credentials: Credentials,
    pub(crate) calls: Calls,
}

impl Compute {
    pub(crate) fn new(endpoint: Url) -> anyhow::Result<Self> {
        anyhow::ensure!(
            matches!(endpoint.scheme(), "http" | "https"),
            "--endpoint must begin with https:// or http://"
        );
        // The parser's message could quote a key.
        let credentials = Builder::default().build().map_err(|error| match error.is_loading() {
            true => anyhow!("cannot read Google's credentials: {error}"),
            false => anyhow!("Google's credentials file is not valid, or is of a type that is not supported"),
        })?;
        // A redirect would carry the token to another host.
        let builder =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never());
        let builder = builder.user_agent(concat!("sexton/", env!("CARGO_PKG_VERSION")));
        let http =
            builder.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).build().context("cannot set up TLS")?;
        Ok(Self { http, endpoint, credentials, calls: Calls::default() })
    }

    async fn authorized(&self, request: RequestBuilder) -> Result<RequestBuilder> {
        let headers =
            tokio::time::timeout(CREDENTIALS_TIMEOUT, self.credentials.headers(http::Extensions::new())).await;
        let (kind, cause) = match headers {
            Ok(Ok(CacheableResource::New { data, .. })) => return Ok(request.headers(data)),
            Ok(Err(error)) if error.is_transient() => (ErrorKind::Unanswered, with_causes(&error)),
            Ok(Err(error)) => (ErrorKind::Refused, with_causes(&error)),
            _ => (ErrorKind::Unanswered, "there was no answer".into()),
        };
        let advice = "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`";
        Err(Error::new(kind, format!("cannot get a token from Google ({advice}): {cause}")))
    }

    async fn exchange(action: &str, request: RequestBuilder) -> Result<Value> {
        let unanswered = |cause| error::unanswered(action, cause);
        let (mut reply, mut body) = (request.send().await.map_err(unanswered)?, Vec::new());
        while let Some(chunk) = reply.chunk().await.map_err(unanswered)? {
            body.extend(chunk);
            if body.len() > MAX_REPLY_BYTES {
                let message = format!("{action}: the reply is above {} MiB", MAX_REPLY_BYTES >> 20);
                return Err(Error::new(ErrorKind::Refused, message));
            }
        }
        match serde_json::from_slice::<Value>(&body).unwrap_or_default() {
            body if !reply.status().is_success() => Err(error::from_reply(action, reply.status().as_u16(), &body)),
            body if body["kind"].is_string() => Ok(body),
            _ => Err(error::malformed(action, "it has no kind")),
        }
    }

    /// Any request may be repeated, because each write carries a `requestId`.
    pub(crate) async fn send(&self, Request { action, method, path, query, body }: &Request) -> Result<Value> {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/'));
        }
        let attempt = async || {
            let request = self.http.request(method.clone(), url.clone()).query(query);
            // Google refuses a POST that does not state its length.
            let request = match body {
                Some(body) => request.json(body),
                None if method == Method::POST => request.header(reqwest::header::CONTENT_LENGTH, 0),
                None => request,
            };
            Self::exchange(action, self.authorized(request).await?).await
        };
        self.calls.send(action, Repeat::Safe, attempt).await
    }
}
