//! Filling an entry of the cache with verified packages.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256, Sha512};
use tokio::sync::oneshot;
use ureq::tls::{RootCerts, TlsConfig};

use super::store::{self, hex};
use super::unpack::unpack;
use crate::error::{printable, printable_path, with_causes};
use crate::{Error, Result};

/// A connection that is silent for this long is dead. A slow one may take as long as it needs.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Rides out a cut connection, without keeping someone who is offline waiting.
const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// The lock is polled, so that a wait for it can be given up.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The limit for a package of unknown size. envtest's have about 50 MB.
const MAX_PACKAGE_BYTES: u64 = 1 << 30;

pub(super) struct Package {
    pub(super) url: String,
    /// Its ending tells the format.
    pub(super) file_name: String,
    pub(super) bytes: Option<u64>,
    pub(super) checksum: Checksum,
    pub(super) programs: &'static [&'static str],
}

/// A digest in lower-case hexadecimal.
pub(super) enum Checksum {
    Sha256(String),
    Sha512(String),
}

/// Fills the cache entry `entry`. If cancelled, the work ends at its next step.
pub(super) async fn download(title: String, packages: Vec<Package>, entry: PathBuf) -> Result<()> {
    on_a_thread(move |is_cancelled| Download { title: &title, packages: &packages, is_cancelled }.fill(&entry)).await
}

/// Reads a small document whole.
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
        with_retries(is_cancelled, attempt).map_err(|error| blame(&url, &error))
    })
    .await
}

/// Not a blocking task: a runtime that shuts down waits for those, so a stalled read would hold up Ctrl-C.
async fn on_a_thread<T: Send + 'static>(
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

fn get(url: &str) -> io::Result<impl Read + use<>> {
    let uri: http::Uri = url.parse().map_err(io::Error::other)?;
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let mut config = ureq::Agent::config_builder().tls_config(tls.build());
    // A proxy's loopback is not ours.
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        config = config.proxy(None);
    }
    let agent = config.timeout_connect(Some(STALL_TIMEOUT)).timeout_per_read(Some(STALL_TIMEOUT)).build().new_agent();
    Ok(agent.get(uri).call().map_err(ureq::Error::into_io)?.into_body().into_reader())
}

fn with_retries<T>(is_cancelled: &dyn Fn() -> bool, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for failures in 1..ATTEMPTS {
        match attempt() {
            Err(_) if !is_cancelled() => thread::sleep(RETRY_DELAY * failures),
            outcome => return outcome,
        }
    }
    attempt()
}

/// The address may come from an index, and may hold a password or a signed query.
pub(super) fn refuse(url: &str, reason: String) -> Error {
    let url = url.split('?').next().unwrap_or_default();
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |end| end + 3));
    let authority = rest.split('/').next().unwrap_or_default();
    let host_and_path = &rest[authority.rfind('@').map_or(0, |end| end + 1)..];
    Error::Download { url: printable(&format!("{scheme}{host_and_path}")), reason }
}

fn blame(url: &str, error: &io::Error) -> Error {
    refuse(url, with_causes(error))
}

struct Download<'a> {
    title: &'a str,
    packages: &'a [Package],
    is_cancelled: &'a dyn Fn() -> bool,
}

impl Download<'_> {
    fn fill(&self, entry: &Path) -> Result<()> {
        let cache = entry.parent().expect("an entry is in the cache");
        fs::create_dir_all(cache).map_err(Error::io("create", cache))?;
        let _lock = self.lock(entry).map_err(Error::io("lock", entry))?;
        if self.packages.iter().flat_map(|package| package.programs).all(|program| entry.join(program).is_file()) {
            return Ok(());
        }

        let progress = self.show_progress(entry);
        let fetched = self.packages.iter().map(|package| self.fetch_with_retries(package, cache, &progress));
        let files = fetched.collect::<Result<Vec<_>>>()?;
        progress.set_message("Unpacking");
        let staging = store::staging(entry);
        let installed = self.install(files, &staging, entry);
        let _ = fs::remove_dir_all(&staging);
        installed
    }

    fn lock(&self, entry: &Path) -> io::Result<File> {
        let mut notice = Some(format!("Waiting for another download of {}", self.title));
        loop {
            if let Some(lock) = store::try_lock(entry)? {
                return Ok(lock);
            }
            self.check_wanted()?;
            if let Some(notice) = notice.take() {
                eprintln!("{notice}");
            }
            thread::sleep(LOCK_POLL_INTERVAL);
        }
    }

    fn show_progress(&self, entry: &Path) -> ProgressBar {
        let bytes: Option<u64> = self.packages.iter().map(|package| package.bytes).sum();
        let size = bytes.map(|bytes| format!("{} MB, ", bytes / 1_000_000)).unwrap_or_default();
        eprintln!("Downloading {} ({size}once) into {}", self.title, printable_path(entry));
        if !io::stderr().is_terminal() {
            return ProgressBar::hidden();
        }
        let (bar, template) = match bytes {
            Some(bytes) => (ProgressBar::new(bytes), "{msg:11} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {eta}"),
            None => (ProgressBar::no_length(), "{msg:11} {decimal_bytes}"),
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        bar.with_style(style).with_message("Downloading").with_finish(ProgressFinish::AndClear)
    }

    fn fetch_with_retries(&self, package: &Package, cache: &Path, progress: &ProgressBar) -> Result<File> {
        let start = progress.position();
        let attempt = || {
            progress.set_position(start);
            match &package.checksum {
                Checksum::Sha256(due) => self.fetch::<Sha256>(package, ("SHA-256", due), cache, progress),
                Checksum::Sha512(due) => self.fetch::<Sha512>(package, ("SHA-512", due), cache, progress),
            }
        };
        with_retries(self.is_cancelled, attempt).map_err(|error| blame(&package.url, &error))
    }

    /// Returns the verified package in a file without a name, which no interruption can leave behind.
    fn fetch<Hasher: Digest>(
        &self,
        package: &Package,
        (algorithm, due): (&str, &str),
        cache: &Path,
        progress: &ProgressBar,
    ) -> io::Result<File> {
        let mut file = tempfile::tempfile_in(cache)?;
        // One byte more than is due spoils the digest, and an endless reply cannot fill the disk.
        let mut body = get(&package.url)?.take(package.bytes.unwrap_or(MAX_PACKAGE_BYTES) + 1);
        let (mut hasher, mut buffer) = (Hasher::new(), vec![0; 64 * 1024]);
        while let length @ 1.. = body.read(&mut buffer)? {
            self.check_wanted()?;
            hasher.update(&buffer[..length]);
            file.write_all(&buffer[..length])?;
            progress.inc(length as u64);
        }
        let digest = hex(&hasher.finalize());
        if digest != due {
            return Err(io::Error::other(format!("its {algorithm} is {digest}, and should be {due}")));
        }
        file.rewind()?;
        Ok(file)
    }

    fn install(&self, files: Vec<File>, staging: &Path, entry: &Path) -> Result<()> {
        // We hold the lock, so these are what a killed run left and an entry that has lost a program.
        for leftover in [staging, entry].into_iter().filter(|path| path.exists()) {
            fs::remove_dir_all(leftover).map_err(Error::io("remove", leftover))?;
        }
        fs::create_dir(staging).map_err(Error::io("create", staging))?;
        for (package, file) in self.packages.iter().zip(files) {
            let unpacked =
                self.check_wanted().and_then(|()| unpack(&package.file_name, file, package.programs, staging));
            unpacked.map_err(|error| blame(&package.url, &error))?;
        }
        fs::rename(staging, entry).map_err(Error::io("create", entry))
    }

    fn check_wanted(&self) -> io::Result<()> {
        if (self.is_cancelled)() { Err(io::Error::other("cancelled")) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests;
