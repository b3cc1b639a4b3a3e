//! Blocking HTTP downloads, with retries and cancellation.

use std::io::{self, Read};
use std::net::IpAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use sexton_runtime::internal::with_causes;
use sexton_runtime::printable;
use tokio::sync::oneshot;
use ureq::tls::{RootCerts, TlsConfig};

use crate::{Error, Result};

/// A connection that is silent for this long is dead. A slow one may take as long as it needs.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Enough to survive a dropped connection, without keeping someone who is offline waiting.
const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// Downloads a small document into memory.
pub(super) async fn read(url: String, max_bytes: u64) -> Result<Vec<u8>> {
    on_a_thread(move |is_cancelled| {
        let attempt = || {
            let mut content = Vec::new();
            get(&url)?.take(max_bytes + 1).read_to_end(&mut content)?;
            if content.len() as u64 > max_bytes {
                return Err(io::Error::other(format!("it has more than {max_bytes} bytes")));
            }
            Ok(content)
        };
        with_retries(is_cancelled, attempt).map_err(|error| io_error(&url, &error))
    })
    .await
}

/// Runs `work` on a new thread, and passes it a check for cancellation. `spawn_blocking` is avoided because a runtime
/// waits for such tasks when it shuts down, so a stalled read would delay Ctrl-C.
pub(super) async fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce(&dyn Fn() -> bool) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (finished, outcome) = oneshot::channel();
    let worker = thread::Builder::new().name("sexton-download".to_owned()).spawn(move || {
        let outcome = work(&|| finished.is_closed());
        let _ = finished.send(outcome);
    });
    let worker = worker.map_err(Error::io("start a thread for", "the download"))?;
    let outcome = outcome.await;
    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    outcome.expect("a worker that did not panic has sent its outcome")
}

pub(super) fn get(url: &str) -> io::Result<impl Read + use<>> {
    let uri: http::Uri = url.parse().map_err(io::Error::other)?;
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let mut config = ureq::Agent::config_builder().tls_config(tls.build());
    // A proxy would connect to its own loopback, not this machine's.
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        config = config.proxy(None);
    }
    let agent = config.timeout_connect(Some(STALL_TIMEOUT)).timeout_per_read(Some(STALL_TIMEOUT)).build().new_agent();
    Ok(agent.get(uri).call().map_err(ureq::Error::into_io)?.into_body().into_reader())
}

pub(super) fn with_retries<T>(is_cancelled: &dyn Fn() -> bool, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for failures in 1..ATTEMPTS {
        match attempt() {
            Err(_) if !is_cancelled() => thread::sleep(RETRY_DELAY * failures),
            outcome => return outcome,
        }
    }
    attempt()
}

/// The error leaves out the URL's credentials and query, which may be secret.
pub(super) fn download_error(url: &str, reason: String) -> Error {
    let url = url.split('?').next().unwrap_or_default();
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |end| end + 3));
    let authority = rest.split('/').next().unwrap_or_default();
    let host_and_path = &rest[authority.rfind('@').map_or(0, |end| end + 1)..];
    Error::Download { url: printable(&format!("{scheme}{host_and_path}")), reason }
}

pub(super) fn io_error(url: &str, error: &io::Error) -> Error {
    download_error(url, with_causes(error))
}
