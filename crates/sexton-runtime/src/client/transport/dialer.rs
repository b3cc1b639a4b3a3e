//! Opening a stream to the server: TCP, then a proxy if there is one, then TLS.

use std::time::Duration;

use base64::Engine;
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use super::tls;
use crate::client::batching::BatchedStream;
use crate::connection::error::ConnectError;
use crate::connection::url;

/// Finds a dead peer under HTTP/1.1, which has no pings.
const TCP_KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(crate) trait Stream: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin {}

impl<T: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin> Stream for T {}

pub(super) type Dialer = BoxCloneSyncService<Uri, Box<dyn Stream>, BoxError>;

pub(super) fn build(config: &kube::Config) -> Result<Dialer, ConnectError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEP_ALIVE));
    tcp.set_keepalive_interval(Some(TCP_KEEP_ALIVE / 3));
    let tcp = tcp.map_response(|stream: TokioIo<TcpStream>| TokioIo::new(BatchedStream::new(stream.into_inner())));
    let Some(proxy) = config.proxy_url.clone() else { return with_tls(config, tcp) };

    let login = url::user_info(&proxy);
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
