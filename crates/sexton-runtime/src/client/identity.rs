//! One reading of a [`Connection`](crate::Connection), ready to dial with and to sign requests.

mod certificate;
mod tls;
mod verifier;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use http::{HeaderValue, Request, Response, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use jiff::Timestamp;
use kube::client::{AuthError, ConfigExt};
use kube::config::AuthInfo;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use super::plugin;
use super::pool::Body;
use super::token_file::TokenFile;
use crate::connection::url;
use crate::text::with_causes;
use crate::{ConnectError, RequestError};

/// Finds a dead peer under HTTP/1.1, which has no pings.
const TCP_KEEP_ALIVE: Duration = Duration::from_secs(15);

/// kube panics if the server and a request's path together are too long for a URL.
const LONGEST_SERVER: usize = 2048;

pub(super) trait Stream: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin {}

impl<T: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin> Stream for T {}

type Dialer = BoxCloneSyncService<Uri, Box<dyn Stream>, BoxError>;

pub(super) struct Identity {
    server: Uri,
    pub(super) namespace: String,
    /// Of the configuration that it was made from.
    pub(super) fingerprint: Fingerprint,
    dialer: Dialer,
    token_file: Option<TokenFile>,
    /// When the exec plugin must run again, and the configuration that names it.
    renewal: Option<(Timestamp, kube::Config)>,
    /// kube's own layers for the base path, credentials and impersonation, around a service that returns the request.
    signer: BoxCloneSyncService<Request<Body>, Response<Request<Body>>, BoxError>,
}

impl Identity {
    pub(super) async fn new(mut config: kube::Config) -> Result<Arc<Self>, ConnectError> {
        let (original, fingerprint) = (config.clone(), Fingerprint::of(&config));
        let (mut config, token_file) =
            blocking(move || take_token_file(&mut config.auth_info).map(|file| (config, file))).await?;
        let renewal = plugin::resolve(&mut config.auth_info).await?.map(|time| (time, original));
        // An auth provider's command blocks.
        let built = blocking(move || Self::build(config, token_file)).await?;
        Ok(Arc::new(Self { renewal, fingerprint, ..built }))
    }

    /// What to make its successor from, once its credentials are about to expire.
    pub(super) fn due_for_renewal(&self) -> Option<&kube::Config> {
        self.renewal.as_ref().filter(|(time, _)| *time <= Timestamp::now()).map(|(_, config)| config)
    }

    fn build(config: kube::Config, token_file: Option<TokenFile>) -> Result<Self, ConnectError> {
        // Fails only if the program has chosen a provider already, which is as good.
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let server = config.cluster_url.clone();
        if !matches!(server.scheme_str(), Some("http" | "https")) || server.host().is_none_or(str::is_empty) {
            return Err(ConnectError::new("the cluster's server must be an http:// or https:// URL"));
        }
        if server.to_string().len() > LONGEST_SERVER {
            return Err(ConnectError::new("the cluster's server is too long a URL"));
        }
        check_token(&config.auth_info)?;
        let auth = config.auth_layer().map_err(|error| unusable(&error))?;
        let signer = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(auth)
            .layer(config.extra_headers_layer().map_err(|error| unusable(&error))?)
            .service_fn(|request| std::future::ready(Ok::<_, BoxError>(Response::new(request))));
        let (dialer, signer) = (dialer(&config)?, BoxCloneSyncService::new(signer));
        Ok(Self {
            server,
            namespace: config.default_namespace,
            dialer,
            token_file,
            renewal: None,
            fingerprint: Fingerprint::default(),
            signer,
        })
    }

    pub(super) async fn dial(&self) -> Result<Box<dyn Stream>, RequestError> {
        self.dialer.clone().oneshot(self.server.clone()).await.map_err(|error| {
            let address =
                format!("{}:{}", self.server.host().unwrap_or_default(), self.server.port_u16().unwrap_or(443));
            RequestError::Unreachable(format!("cannot connect to {address}: {}", RequestError::unreachable(&*error)))
        })
    }

    pub(super) async fn sign(&self, mut request: Request<Body>) -> Result<Request<Body>, RequestError> {
        if let Some(file) = &self.token_file {
            request.headers_mut().insert(http::header::AUTHORIZATION, file.header(Instant::now()));
        }
        let signed = self.signer.clone().oneshot(request).await;
        signed.map(Response::into_body).map_err(|error| RequestError::Unreachable(unusable(&*error).to_string()))
    }
}

/// Digests of all that an identity is made from.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Fingerprint {
    /// One URL can lead to many clusters, through proxies or by the name in the handshake.
    pub(super) route: u64,
    pub(super) authority: u64,
    user: u64,
}

impl Fingerprint {
    pub(super) fn of(config: &kube::Config) -> Self {
        // Only serialising shows the secrets.
        let mut user = serde_json::to_value(&config.auth_info).unwrap_or_default();
        user.sort_all_objects();
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        Self {
            route: hasher.hash_one((&config.cluster_url, &config.proxy_url, &config.tls_server_name)),
            authority: hasher.hash_one((&config.root_cert, &config.root_cert_file, config.accept_invalid_certs)),
            user: hasher.hash_one((user.to_string(), &config.default_namespace, &config.headers)),
        }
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

/// kube's errors quote an auth provider's output, which holds credentials.
fn unusable(error: &(dyn std::error::Error + 'static)) -> ConnectError {
    let auth = match error.downcast_ref() {
        Some(kube::Error::Auth(auth)) => Some(auth),
        _ => error.downcast_ref(),
    };
    let cause = match auth {
        Some(AuthError::AuthExecRun { .. } | AuthError::AuthExecParse(_) | AuthError::AuthExec(_)) => {
            "the auth provider's command failed".into()
        }
        _ => with_causes(error),
    };
    ConnectError::new(format!("cannot use the cluster's credentials: {cause}"))
}

fn dialer(config: &kube::Config) -> Result<Dialer, ConnectError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEP_ALIVE));
    tcp.set_keepalive_interval(Some(TCP_KEEP_ALIVE / 3));
    let Some(proxy) = config.proxy_url.clone() else { return with_tls(config, tcp) };

    let login = url::login(&proxy);
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy, tcp);
            with_tls(config, login.into_iter().fold(socks, |socks, (user, password)| socks.with_auth(user, password)))
        }
        Some("http") => with_tls(config, tunnel(proxy, tcp, login)),
        Some("https") => {
            // The proxy has its own name, but kubectl trusts the same authorities for it.
            let tls =
                HttpsConnectorBuilder::new().with_tls_config(tls::client_config(config)?).https_only().enable_http1();
            with_tls(config, tunnel(proxy, tls.wrap_connector(tcp), login))
        }
        _ => Err(ConnectError::new("the proxy must be an http://, https:// or socks5:// URL")),
    }
}

fn tunnel<C>(proxy: Uri, connector: C, login: Option<(String, String)>) -> Tunnel<C> {
    let encode = |(user, password)| base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
    let header = login.and_then(|login| HeaderValue::from_str(&format!("Basic {}", encode(login))).ok());
    header.into_iter().fold(Tunnel::new(proxy, connector), Tunnel::with_auth)
}

fn with_tls<C>(config: &kube::Config, connector: C) -> Result<Dialer, ConnectError>
where
    C: Service<Uri, Response: Stream + 'static, Future: Send + 'static, Error: Into<BoxError>>
        + Clone
        + Send
        + Sync
        + 'static,
{
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls::client_config(config)?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let invalid = |_| ConnectError::new(format!("tls-server-name \"{name}\" is not a host name"));
        builder =
            builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into().map_err(invalid)?));
    }
    let connector = builder.enable_all_versions().wrap_connector(connector);
    Ok(BoxCloneSyncService::new(connector.map_response(|stream| Box::new(stream) as Box<dyn Stream>)))
}
