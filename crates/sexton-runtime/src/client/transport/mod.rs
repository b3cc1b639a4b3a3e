//! What one load of a [`Connection`](crate::Connection) gives: a way to dial the server and to authorize requests.

mod auth_error;
mod certificate;
pub(super) mod dialer;
mod exec_plugin;
pub(super) mod fingerprint;
mod tls;
mod token_file;
mod verifier;

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderValue, Request, Response, Uri};
use jiff::Timestamp;
use kube::client::ConfigExt;
use kube::config::AuthInfo;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use self::auth_error::redact;
use self::dialer::{Dialer, Stream};
use self::fingerprint::Fingerprint;
use self::token_file::TokenFile;
use super::call::Body;
use super::error::{AttemptError, RequestError};
use crate::connection::error::ConnectError;

/// kube panics if the server and a request's path together are too long for a URL.
const MAX_SERVER_URL_BYTES: usize = 2048;

pub(super) struct Transport {
    server: Uri,
    pub(super) namespace: String,
    /// Of the configuration that it was made from.
    pub(super) fingerprint: Fingerprint,
    dialer: Dialer,
    token_file: Option<TokenFile>,
    renewal: Option<Renewal>,
    /// kube's own layers for the base path, credentials and impersonation, around a service that returns the request.
    auth_layers: BoxCloneSyncService<Request<Body>, Response<Request<Body>>, BoxError>,
}

/// When the exec plugin must run again, and the configuration that names it.
struct Renewal {
    at: Timestamp,
    config: kube::Config,
}

impl Transport {
    pub(super) async fn new(mut config: kube::Config) -> Result<Arc<Self>, ConnectError> {
        let (original, fingerprint) = (config.clone(), Fingerprint::of(&config));
        let (mut config, token_file) =
            blocking(move || take_token_file(&mut config.auth_info).map(|file| (config, file))).await?;
        let renewal = exec_plugin::resolve(&mut config.auth_info).await?.map(|at| Renewal { at, config: original });
        // An auth provider's command blocks.
        let built = blocking(move || Self::build(config, token_file)).await?;
        Ok(Arc::new(Self { renewal, fingerprint, ..built }))
    }

    /// The configuration to build a new transport from, once its credentials are about to expire.
    pub(super) fn due_for_renewal(&self) -> Option<&kube::Config> {
        self.renewal.as_ref().filter(|renewal| renewal.at <= Timestamp::now()).map(|renewal| &renewal.config)
    }

    fn build(config: kube::Config, token_file: Option<TokenFile>) -> Result<Self, ConnectError> {
        // Fails only if the program has chosen a provider already, which is as good.
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let server = config.cluster_url.clone();
        if !matches!(server.scheme_str(), Some("http" | "https")) || server.host().is_none_or(str::is_empty) {
            return Err(ConnectError::new("the cluster's server must be an http:// or https:// URL"));
        }
        if server.to_string().len() > MAX_SERVER_URL_BYTES {
            return Err(ConnectError::new("the cluster's server is too long a URL"));
        }
        check_token(&config.auth_info)?;
        let auth = config.auth_layer().map_err(|error| redact(&error))?;
        let auth_layers = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(auth)
            .layer(config.extra_headers_layer().map_err(|error| redact(&error))?)
            .service_fn(|request| std::future::ready(Ok::<_, BoxError>(Response::new(request))));
        let (dialer, auth_layers) = (dialer::build(&config)?, BoxCloneSyncService::new(auth_layers));
        Ok(Self {
            server,
            namespace: config.default_namespace,
            dialer,
            token_file,
            renewal: None,
            fingerprint: Fingerprint::default(),
            auth_layers,
        })
    }

    pub(super) async fn dial(&self) -> Result<Box<dyn Stream>, AttemptError> {
        self.dialer.clone().oneshot(self.server.clone()).await.map_err(|error| {
            let address =
                format!("{}:{}", self.server.host().unwrap_or_default(), self.server.port_u16().unwrap_or(443));
            let message = format!("cannot connect to {address}: {}", RequestError::unreachable(&*error));
            AttemptError::caused_by(&*error, RequestError::Unreachable(message))
        })
    }

    pub(super) async fn authorize(&self, mut request: Request<Body>) -> Result<Request<Body>, RequestError> {
        if let Some(file) = &self.token_file {
            request.headers_mut().insert(http::header::AUTHORIZATION, file.header(Instant::now()));
        }
        let authorized = self.auth_layers.clone().oneshot(request).await;
        authorized.map(Response::into_body).map_err(|error| RequestError::Unreachable(redact(&*error).to_string()))
    }
}

async fn blocking<T: Send + 'static>(
    read: impl FnOnce() -> Result<T, ConnectError> + Send + 'static,
) -> Result<T, ConnectError> {
    let outcome = tokio::task::spawn_blocking(read).await;
    outcome.map_err(|error| ConnectError::new(format!("reading credentials failed: {error}")))?
}

/// As in kubectl, a token file that can be read comes before the token and the exec plugin.
fn take_token_file(user: &mut AuthInfo) -> Result<Option<TokenFile>, ConnectError> {
    match user.token_file.take().map(|path| TokenFile::open(path.into())) {
        Some(Ok(file)) => {
            (user.token, user.exec) = (None, None);
            Ok(Some(file))
        }
        Some(Err(cause)) if user.token.is_none() => Err(ConnectError::new(cause)),
        _ => Ok(None),
    }
}

/// kube panics on a token that cannot be a header. Only serialising shows the secret.
fn check_token(user: &AuthInfo) -> Result<(), ConnectError> {
    let fields = serde_json::to_value(user).unwrap_or_default();
    match fields["token"].as_str().map(HeaderValue::from_str) {
        Some(Err(_)) => Err(ConnectError::new("the kubeconfig's token holds a line break or control character")),
        _ => Ok(()),
    }
}
