//! The few requests that setting a cluster up takes.

use http::header::{ACCEPT, CONTENT_TYPE, WARNING};
use http::{Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use serde_json::Value;
use tower::Layer;

use crate::error::with_causes;
use crate::{Error, Result};

const JSON: &str = "application/json";
const AGGREGATED_DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A client whose errors are the server's own words. kube's usual stack would retry and log each failed probe.
pub(crate) struct Api(kube::Client);

impl Api {
    pub(crate) fn new(config: &kube::Config) -> Result<Self> {
        // rustls cannot choose when a program links two providers. One that the program has chosen stays.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let connector = config.rustls_https_connector().map_err(Error::credentials)?;
        let transport = Client::builder(TokioExecutor::new()).build(connector);
        Ok(Self(kube::Client::new(config.base_uri_layer().layer(transport), "default")))
    }

    /// The reply, or null if it is not JSON.
    pub(crate) async fn get(&self, path: &str) -> Result<Value, String> {
        Ok(self.send(Request::get(path), Vec::new()).await?.into_body())
    }

    /// Every group under `/api` or `/apis`, with its versions and resources, as kubectl sees them.
    pub(crate) async fn discovery(&self, root: &str) -> Result<Value, String> {
        Ok(self.send(Request::get(root).header(ACCEPT, AGGREGATED_DISCOVERY), Vec::new()).await?.into_body())
    }

    /// Returns the server's warnings.
    pub(crate) async fn create(&self, path: &str, object: &Value) -> Result<Vec<String>, String> {
        let reply = self.send(Request::post(path).header(CONTENT_TYPE, JSON), object.to_string().into_bytes()).await?;
        let warnings = reply.headers().get_all(WARNING).iter().map(|header| String::from_utf8_lossy(header.as_bytes()));
        Ok(warnings.map(|warning| warning.trim_start_matches("299 - ").replace(['"', '\\'], "")).collect())
    }

    /// As `create`, but an object of that name may exist already.
    pub(crate) async fn ensure(&self, path: &str, object: &Value) -> Result<Vec<String>, String> {
        self.create(path, object)
            .await
            .or_else(|reason| if reason.ends_with("already exists") { Ok(Vec::new()) } else { Err(reason) })
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<(), String> {
        self.send(Request::delete(path), Vec::new()).await.map(drop)
    }

    async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Response<Value>, String> {
        let request = request.body(body.into()).map_err(|error| with_causes(&error))?;
        let (head, body) = self.0.send(request).await.map_err(|error| with_causes(&error))?.into_parts();
        let bytes = body.collect_bytes().await.map_err(|error| with_causes(&error))?;
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if head.status.is_success() {
            return Ok(Response::from_parts(head, reply));
        }
        Err(reply["message"].as_str().map_or_else(
            || {
                // A health endpoint lists its passed checks too.
                let text = String::from_utf8_lossy(&bytes);
                let findings: Vec<_> = text.lines().filter(|line| !line.starts_with("[+]")).collect();
                format!("{}: {}", head.status, findings.join("; "))
            },
            str::to_owned,
        ))
    }
}
