//! Logs in, and sends single requests.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue, IF_MATCH};
use reqwest::{Certificate, Identity, Method, RequestBuilder, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sexton_cloud::cloud::{Calls, Error, ErrorKind, Repeat, Result};
use tokio::sync::Mutex;

use super::catalog::{self, Service};
use super::{Config, error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Neutron answers a write only when it is done, and a long list takes tens of seconds on a busy cloud.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);

/// Neutron may put a whole list on one page.
const MAX_REPLY_BYTES: usize = 256 << 20;

pub(crate) struct Request<'a> {
    /// Its name in messages and metrics.
    action: &'static str,
    method: Method,
    service: Service,
    path: Vec<&'a str>,
    pub(super) query: Vec<(&'a str, &'a str)>,
    body: Option<Value>,
    revision: Option<u64>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(action: &'static str, method: Method, service: Service, path: &[&'a str]) -> Self {
        Self { action, method, service, path: path.into(), query: Vec::new(), body: None, revision: None }
    }

    pub(crate) fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    pub(crate) fn query(mut self, name: &'a str, value: &'a str) -> Self {
        self.query.push((name, value));
        self
    }

    /// Neutron refuses the write if the resource has changed since this revision.
    pub(crate) fn at_revision(self, revision: Option<u64>) -> Self {
        Self { revision, ..self }
    }
}

pub(crate) struct Login {
    token: HeaderValue,
    pub(crate) project: String,
    endpoints: BTreeMap<Service, Url>,
}

pub(crate) struct Session {
    http: reqwest::Client,
    config: Config,
    tokens: Url,
    /// From `--project`.
    pub(crate) stated_project: Option<String>,
    login: Mutex<Option<Rc<Login>>>,
    pub(crate) calls: Calls,
}

fn http_client(config: &Config) -> anyhow::Result<reqwest::Client> {
    let read = |key: &str| {
        let path = config.require(key)?;
        std::fs::read(path).with_context(|| format!("cannot read the {key} {path}"))
    };
    // A redirect would carry the token to another host, and the client's own retries would repeat a create.
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never());
    let mut builder = builder.user_agent(concat!("sexton/", env!("CARGO_PKG_VERSION")));
    builder = builder.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT);
    if config.flag("verify")? == Some(false) || config.flag("insecure")? == Some(true) {
        builder = builder.tls_danger_accept_invalid_certs(true);
    } else if config.get("cacert").is_some() {
        let certificates = Certificate::from_pem_bundle(&read("cacert")?).ok().filter(|all| !all.is_empty());
        builder = builder.tls_certs_only(certificates.context("the cacert has no certificate in PEM")?);
    }
    if config.get("cert").is_some() {
        let key = if config.get("key").is_some() { read("key")? } else { Vec::new() };
        let identity = Identity::from_pem(&[read("cert")?, key].join(&b'\n'));
        builder = builder.identity(identity.context("cannot use the client's cert and key")?);
    }
    builder.build().context("cannot set up TLS")
}

impl Session {
    /// Sends nothing: the first request logs in.
    pub(crate) fn new(config: Config, stated_project: Option<String>) -> anyhow::Result<Self> {
        let tokens = catalog::versioned(config.require("auth_url")?, "v3", &[]);
        let mut tokens = tokens.map_err(|why| anyhow!("cannot use the auth_url: {why}"))?;
        tokens.set_path(&format!("{}/auth/tokens", tokens.path()));
        config.login()?;
        Ok(Self {
            http: http_client(&config)?,
            config,
            tokens,
            stated_project,
            login: Mutex::default(),
            calls: Calls::default(),
        })
    }

    async fn exchange(action: &str, request: RequestBuilder) -> Result<(HeaderMap, Value)> {
        let unanswered = |cause| error::unanswered(action, cause);
        let (mut reply, mut body) =
            (request.header(ACCEPT, "application/json").send().await.map_err(unanswered)?, Vec::new());
        while let Some(chunk) = reply.chunk().await.map_err(unanswered)? {
            body.extend(chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(Error::new(
                    ErrorKind::Refused,
                    format!("{action}: the reply is above {} MiB", MAX_REPLY_BYTES >> 20),
                ));
            }
        }
        match reply.status() {
            status if !status.is_success() => Err(error::from_reply(action, status.as_u16(), &body)),
            _ if body.is_empty() => Ok((reply.headers().clone(), Value::Null)),
            _ => Ok((
                reply.headers().clone(),
                serde_json::from_slice(&body).map_err(|_| error::malformed(action, "no JSON"))?,
            )),
        }
    }

    /// `project` is the one that the token must be for.
    async fn log_in(&self, project: Option<&str>) -> Result<Login> {
        #[derive(Deserialize)]
        struct Token {
            project: Project,
            catalog: Vec<catalog::Entry>,
        }
        #[derive(Deserialize)]
        struct Project {
            id: String,
        }

        let (action, refused) = ("Login", |why: String| Error::new(ErrorKind::Refused, why));
        let body = self.config.login().map_err(|error| refused(error.to_string()))?;
        let send = || Self::exchange(action, self.http.post(self.tokens.clone()).json(&body));
        let (headers, reply) = self.calls.send(action, Repeat::Safe, send).await.map_err(|error| match error.kind {
            ErrorKind::Unanswered | ErrorKind::Throttled => error,
            // No caller may take this for the answer to its own request, least of all a 404.
            _ => refused(format!("cannot log in to Keystone: {error}")),
        })?;
        let Token { project: Project { id }, catalog } = decode(action, reply, "token")?;
        if let Some(expected) = project.filter(|expected| *expected != id) {
            return Err(refused(format!("the credentials are for the project {id}, and not for {expected}")));
        }
        let mut token = headers.get("X-Subject-Token").cloned().ok_or_else(|| error::malformed(action, "no token"))?;
        token.set_sensitive(true);
        let mut endpoints = BTreeMap::new();
        for service in [Service::Neutron, Service::Octavia, Service::Cinder] {
            endpoints.extend(service.locate(&catalog, &self.config).map_err(refused)?.map(|url| (service, url)));
        }
        Ok(Login { token, project: id, endpoints })
    }

    /// Logs in if that has not happened, or if the current login is `expired`. The project never changes: another
    /// project's resources would all look gone.
    async fn login_after(&self, expired: Option<&Rc<Login>>) -> Result<Rc<Login>> {
        let mut current = self.login.lock().await;
        if let Some(login) = current.as_ref().filter(|login| !expired.is_some_and(|expired| Rc::ptr_eq(login, expired)))
        {
            return Ok(login.clone());
        }
        let project = current.as_ref().map(|login| &login.project).or(self.stated_project.as_ref());
        let login = Rc::new(self.log_in(project.map(String::as_str)).await?);
        Ok(current.insert(login).clone())
    }

    pub(crate) async fn login(&self) -> Result<Rc<Login>> {
        self.login_after(None).await
    }

    pub(crate) async fn has(&self, service: Service) -> Result<bool> {
        Ok(self.login().await?.endpoints.contains_key(&service))
    }

    async fn send_as(&self, login: &Login, request: &Request<'_>) -> Result<Value> {
        let Request { action, method, service, path, query, body, revision } = request;
        let missing = || Error::new(ErrorKind::Refused, format!("the catalog has no {service:?} in this region"));
        let mut url = login.endpoints.get(service).cloned().ok_or_else(missing)?;
        if path.iter().any(|segment| matches!(*segment, "" | "." | "..")) {
            return Err(Error::new(ErrorKind::Refused, format!("{action}: {path:?} names no resource")));
        } else if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(path);
        }
        let build = || {
            let builder =
                self.http.request(method.clone(), url.clone()).query(query).header("X-Auth-Token", &login.token);
            let builder = revision
                .iter()
                .fold(builder, |builder, number| builder.header(IF_MATCH, format!("revision_number={number}")));
            body.iter().fold(builder, RequestBuilder::json)
        };
        // Nothing is unique here, so the same create twice makes two resources.
        let repeat = if action.starts_with("Create") { Repeat::Unsafe } else { Repeat::Safe };
        Ok(self.calls.send(action, repeat, || Self::exchange(action, build())).await?.1)
    }

    /// Logs in once more if the token has expired.
    pub(crate) async fn send(&self, request: &Request<'_>) -> Result<Value> {
        let login = self.login().await?;
        match self.send_as(&login, request).await {
            Err(error) if error.code == "401" => self.send_as(&*self.login_after(Some(&login)).await?, request).await,
            outcome => outcome,
        }
    }

    /// The part of the reply that is under `key`.
    pub(crate) async fn read<T: DeserializeOwned>(&self, request: &Request<'_>, key: &str) -> Result<T> {
        decode(request.action, self.send(request).await?, key)
    }
}

pub(super) fn decode<T: DeserializeOwned>(action: &str, mut reply: Value, key: &str) -> Result<T> {
    let part =
        reply.get_mut(key).map(Value::take).ok_or_else(|| error::malformed(action, format!("it has no {key}")))?;
    serde_json::from_value(part).map_err(|cause| error::malformed(action, cause))
}
