//! A minimal API client for the requests that set a cluster up.

use http::header::{ACCEPT, CONTENT_TYPE, WARNING};
use http::{Request, Response, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use serde_json::Value;
use sexton_runtime::internal::with_causes;
use tower::Layer;

use crate::{Error, Result};

const JSON: &str = "application/json";
const AGGREGATED_DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    /// No reply arrived.
    #[error("{0}")]
    Transport(String),
    /// The server replied with an error.
    #[error("{message}")]
    Status {
        code: StatusCode,
        /// The `reason` of the Status, such as `AlreadyExists`. Empty if the reply is not a Status.
        reason: String,
        message: String,
    },
}

impl ApiError {
    fn transport(error: impl std::error::Error + 'static) -> Self {
        Self::Transport(with_causes(&error))
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Status { code: StatusCode::NOT_FOUND, .. })
    }
}

/// A client without kube's default middleware, which would retry and log each failed probe.
pub(crate) struct Api(kube::Client);

impl Api {
    pub(crate) fn new(config: &kube::Config) -> Result<Self> {
        // rustls cannot choose when a program links two providers. This keeps one that the program installed.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let connector = config.rustls_https_connector().map_err(Error::credentials)?;
        let transport = Client::builder(TokioExecutor::new()).build(connector);
        Ok(Self(kube::Client::new(config.base_uri_layer().layer(transport), "default")))
    }

    /// Returns the reply, or null if it is not JSON.
    pub(crate) async fn get(&self, path: &str) -> Result<Value, ApiError> {
        Ok(self.send(Request::get(path), Vec::new()).await?.into_body())
    }

    /// Every group under `/api` or `/apis`, with its versions and resources, as kubectl sees them.
    pub(crate) async fn discovery(&self, root: &str) -> Result<Value, ApiError> {
        Ok(self.send(Request::get(root).header(ACCEPT, AGGREGATED_DISCOVERY), Vec::new()).await?.into_body())
    }

    /// Returns the server's warnings.
    pub(crate) async fn create(&self, path: &str, object: &Value) -> Result<Vec<String>, ApiError> {
        let reply = self.send(Request::post(path).header(CONTENT_TYPE, JSON), object.to_string().into_bytes()).await?;
        let warnings = reply.headers().get_all(WARNING).iter().map(|header| String::from_utf8_lossy(header.as_bytes()));
        Ok(warnings.map(|warning| warning.trim_start_matches("299 - ").replace(['"', '\\'], "")).collect())
    }

    /// Like `create`, but succeeds if the object already exists.
    pub(crate) async fn ensure(&self, path: &str, object: &Value) -> Result<Vec<String>, ApiError> {
        match self.create(path, object).await {
            Err(ApiError::Status { reason, .. }) if reason == "AlreadyExists" => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<(), ApiError> {
        self.send(Request::delete(path), Vec::new()).await.map(drop)
    }

    async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Response<Value>, ApiError> {
        let request = request.body(body.into()).map_err(ApiError::transport)?;
        let (head, body) = self.0.send(request).await.map_err(ApiError::transport)?.into_parts();
        let bytes = body.collect_bytes().await.map_err(ApiError::transport)?;
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if head.status.is_success() {
            return Ok(Response::from_parts(head, reply));
        }
        let message = reply["message"].as_str().map(str::to_owned).unwrap_or_else(|| {
            // A health endpoint also lists the checks that passed.
            let text = String::from_utf8_lossy(&bytes);
            let failed: Vec<_> = text.lines().filter(|line| !line.starts_with("[+]")).collect();
            format!("{}: {}", head.status, failed.join("; "))
        });
        Err(ApiError::Status {
            code: head.status,
            reason: reply["reason"].as_str().unwrap_or_default().into(),
            message,
        })
    }
}
