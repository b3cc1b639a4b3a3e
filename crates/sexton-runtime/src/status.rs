//! The HTTP server for `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::tasks::Tasks;

/// Probes and scrapers are few and quick, so these bound what any other client can hold.
const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// The wait after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The page that a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Page {
    /// `/healthz`: whether the process is alive.
    Health,
    /// `/readyz`: whether the process can do its work.
    Readiness {
        /// Whether the query has `verbose`.
        verbose: bool,
    },
    /// `/metrics`, in Prometheus's text format.
    Metrics,
}

/// A bound address for the three pages, which are served over plain HTTP.
pub struct StatusServer {
    listener: TcpListener,
    address: SocketAddr,
}

impl StatusServer {
    /// Starts to listen. Needs a tokio runtime.
    pub fn bind(address: SocketAddr) -> std::io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener: TcpListener::from_std(listener)? })
    }

    /// The bound address, with the port that was chosen if port 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `tasks` stops. `render` gives a page's text: `Ok` is sent with status 200, and `Err` with 503.
    pub fn serve<F, R>(self, tasks: &Tasks, render: F)
    where
        F: Fn(Page) -> R + Send + Sync + 'static,
        R: Future<Output = Result<String, String>> + Send,
    {
        let (listener, spawner) = (self.listener, tasks.spawner());
        let (render, permits) = (Arc::new(render), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        tasks.spawn("status server", async move {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                };
                let render = render.clone();
                spawner.spawn("status request", async move {
                    let service = hyper::service::service_fn(|request| respond(request, &*render));
                    let connection = hyper::server::conn::http1::Builder::new()
                        .keep_alive(false)
                        .serve_connection(TokioIo::new(stream), service);
                    _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
                    drop(permit);
                });
            }
        });
    }
}

async fn respond<B, R>(request: Request<B>, render: &impl Fn(Page) -> R) -> Result<Response<String>, Infallible>
where
    R: Future<Output = Result<String, String>>,
{
    let verbose = request
        .uri()
        .query()
        .is_some_and(|query| query.split('&').any(|pair| pair.split('=').next() == Some("verbose")));
    let page = match request.uri().path() {
        "/healthz" => Some(Page::Health),
        "/readyz" => Some(Page::Readiness { verbose }),
        "/metrics" => Some(Page::Metrics),
        _ => None,
    };
    let (status, text) = match page {
        None => (StatusCode::NOT_FOUND, "not found: try /healthz, /readyz or /metrics\n".into()),
        Some(_) if !matches!(request.method().as_str(), "GET" | "HEAD") => {
            (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
        }
        Some(page) => render(page)
            .await
            .map_or_else(|text| (StatusCode::SERVICE_UNAVAILABLE, text), |text| (StatusCode::OK, text)),
    };
    let content_type =
        if page == Some(Page::Metrics) { prometheus_text::CONTENT_TYPE } else { "text/plain; charset=utf-8" };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response.headers_mut().insert(http::header::X_CONTENT_TYPE_OPTIONS, http::HeaderValue::from_static("nosniff"));
    Ok(response)
}
