//! The HTTPS server of an admission webhook.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::connection::pem;
use crate::sync::lock;
use crate::tasks::Tasks;

/// A review holds one object, which the API server takes in requests of at most 3 MiB.
const MAX_REVIEW_BYTES: usize = 8 << 20;

/// An API server opens a connection for each request that it has in flight.
const MAX_CONNECTIONS: usize = 900;

/// For a handshake, and for a body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Longer than an API server keeps an idle connection, so that it never sends on one that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// The wait after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A certificate and its key. Their files are read for each handshake, so a new pair is used at once.
#[derive(Debug)]
pub struct ServingCertificate {
    paths: [PathBuf; 2],
    /// What the files held when they were last read, and the last pair that was usable.
    current: Mutex<(Option<[u8; 32]>, Arc<CertifiedKey>)>,
}

impl ServingCertificate {
    /// The error names the file and its fault.
    pub fn load(certificate: PathBuf, key: PathBuf) -> Result<Self, String> {
        let paths = [certificate, key];
        let pair = parse(&paths, &read(&paths)?)?;
        Ok(Self { paths, current: Mutex::new((None, pair)) })
    }
}

fn read(paths: &[PathBuf; 2]) -> Result<[Vec<u8>; 2], String> {
    let [certificate, key] = paths
        .each_ref()
        .map(|path| std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display())));
    Ok([certificate?, key?].map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned().into_bytes()))
}

fn parse(
    [certificate_path, key_path]: &[PathBuf; 2],
    [certificate, key]: &[Vec<u8>; 2],
) -> Result<Arc<CertifiedKey>, String> {
    let (certificate_path, key_path) = (certificate_path.display(), key_path.display());
    let chain = Some(pem::certificates(certificate)).filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| format!("{certificate_path} holds no PEM certificate"))?;
    let key = pem::key(key).ok_or_else(|| format!("{key_path} holds no PEM private key"))?;
    let pair = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider());
    pair.map(Arc::new).map_err(|error| format!("{key_path} is no usable key for {certificate_path}: {error}"))
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let files = read(&self.paths);
        let digest = Some(
            <sha2::Sha256 as sha2::Digest>::digest(files.as_ref().map(|both| both.concat()).unwrap_or_default()).into(),
        );
        let (last_digest, pair) = &mut *lock(&self.current);
        if std::mem::replace(last_digest, digest) != digest {
            // The two files are not always replaced at once.
            match files.and_then(|files| parse(&self.paths, &files)) {
                Ok(new) => *pair = new,
                Err(error) => tracing::warn!(%error, "keeping the earlier certificate"),
            }
        }
        Some(pair.clone())
    }
}

/// A bound address for `POST /validate`.
pub struct WebhookServer {
    listener: TcpListener,
    address: SocketAddr,
    tls: TlsAcceptor,
}

impl WebhookServer {
    /// Starts to listen.
    pub async fn bind(address: SocketAddr, certificate: ServingCertificate) -> io::Result<Self> {
        let versions = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let config =
            versions.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(Arc::new(certificate));
        let listener = TcpListener::bind(address).await?;
        Ok(Self { address: listener.local_addr()?, listener, tls: Arc::new(config).into() })
    }

    /// The bound address, with the port that was chosen if port 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `tasks` stops. `review` gives the JSON of the answer, or says how the request is malformed.
    pub fn serve<F, R>(self, tasks: &Tasks, review: F)
    where
        F: Fn(Bytes) -> R + Send + Sync + 'static,
        R: Future<Output = Result<String, String>> + Send,
    {
        let (spawner, review, permits) = (tasks.spawner(), Arc::new(review), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        tasks.spawn("webhook server", async move {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let Ok((stream, _)) = self.listener.accept().await else {
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                };
                _ = stream.set_nodelay(true);
                let (handshake, review) = (self.tls.accept(stream), review.clone());
                spawner.spawn("webhook connection", async move {
                    if let Ok(Ok(stream)) = tokio::time::timeout(READ_TIMEOUT, handshake).await {
                        let service = hyper::service::service_fn(|request| respond(request, &*review));
                        let mut server = hyper::server::conn::http1::Builder::new();
                        _ = server
                            .timer(TokioTimer::new())
                            .header_read_timeout(IDLE_TIMEOUT)
                            .serve_connection(TokioIo::new(stream), service)
                            .await;
                    }
                    drop(permit);
                });
            }
        });
    }
}

async fn respond<R>(request: Request<Incoming>, review: &impl Fn(Bytes) -> R) -> Result<Response<String>, Infallible>
where
    R: Future<Output = Result<String, String>>,
{
    let answer = async { review(read_review(request).await?).await.map_err(|fault| (StatusCode::BAD_REQUEST, fault)) };
    let (status, content_type, text) = match answer.await {
        Ok(json) => (StatusCode::OK, "application/json", json),
        Err((status, fault)) => (status, "text/plain; charset=utf-8", fault + "\n"),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    Ok(response)
}

async fn read_review(request: Request<Incoming>) -> Result<Bytes, (StatusCode, String)> {
    let too_large =
        || (StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have at most {} MiB", MAX_REVIEW_BYTES >> 20));
    match (request.method(), request.uri().path()) {
        (&Method::POST, "/validate") => {}
        (_, "/validate") => return Err((StatusCode::METHOD_NOT_ALLOWED, "use POST".into())),
        _ => return Err((StatusCode::NOT_FOUND, "not found: try /validate".into())),
    }
    let (mut body, deadline) = (request.into_body(), tokio::time::Instant::now() + READ_TIMEOUT);
    let outcome = match body.size_hint().lower() > MAX_REVIEW_BYTES as u64 {
        true => Err(too_large()),
        false => match tokio::time::timeout_at(deadline, Limited::new(&mut body, MAX_REVIEW_BYTES).collect()).await {
            Ok(Ok(whole)) => Ok(whole.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            _ => return Err((StatusCode::BAD_REQUEST, "the body did not arrive".into())),
        },
    };
    // A client that is still sending would see a reset, and not the error.
    _ = tokio::time::timeout_at(deadline, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    outcome
}
