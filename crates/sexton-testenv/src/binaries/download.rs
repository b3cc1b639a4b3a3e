//! Filling the cache from conda-forge.

use std::env::consts;
use std::fs::{self, File, TryLockError};
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use ureq::tls::{RootCerts, TlsConfig};

use super::unpack::unpack;
use super::{Bundle, HELM_VERSION, KUBERNETES_VERSION};
use crate::error::{printable_path, with_causes};
use crate::{Error, Result};

/// A connection that is silent for this long is dead. A slow one may take as long as it needs.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Rides out a cut connection, without keeping someone who is offline waiting.
const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// The lock is polled, so that a wait for it can be given up.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);

struct Package<'a> {
    file_name: &'a str,
    bytes: u64,
    sha256: &'a str,
    programs: &'a [&'a str],
}

const KUBERNETES_LINUX_64: [Package<'static>; 3] = [
    Package {
        file_name: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        bytes: 23_939_076,
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        file_name: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        bytes: 62_080_794,
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-controller-manager"],
    },
    Package {
        file_name: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        bytes: 26_335_888,
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
];

const HELM_LINUX_64: [Package<'static>; 1] = [Package {
    file_name: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    bytes: 14_583_884,
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    programs: &["helm"],
}];

/// Fills the cache entry `entry`. If cancelled, the work ends at its next step.
pub(super) async fn download(bundle: Bundle, entry: PathBuf) -> Result<()> {
    if (consts::OS, consts::ARCH) != ("linux", "x86_64") {
        let reason = format!("there is no download for {} on {}", consts::OS, consts::ARCH);
        return Err(Error::Binaries { reason });
    }
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::from("/")));
    let base_url = channel.platform_url(Subdir::Linux64).to_string();
    let (title, packages): (_, &[Package]) = match bundle {
        Bundle::Kubernetes => (format!("Kubernetes {KUBERNETES_VERSION} and etcd"), &KUBERNETES_LINUX_64),
        Bundle::Helm => (format!("Helm {HELM_VERSION}"), &HELM_LINUX_64),
    };

    // Not a blocking task: a runtime that shuts down waits for those, so a stalled read would hold up Ctrl-C.
    let (finished, outcome) = oneshot::channel();
    let worker = thread::Builder::new().name("sexton-download".to_owned()).spawn(move || {
        let is_cancelled = || finished.is_closed();
        let download =
            Download { title: &title, base_url: &base_url, packages, agent: agent(), is_cancelled: &is_cancelled };
        let outcome = download.fill(&entry);
        let _ = finished.send(outcome);
    });
    let worker = worker.map_err(Error::io("start a thread for", "the download"))?;
    let outcome = outcome.await;
    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    outcome.expect("a worker that did not panic has sent its outcome")
}

fn agent() -> ureq::Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let config = ureq::Agent::config_builder().tls_config(tls.build());
    config.timeout_connect(Some(STALL_TIMEOUT)).timeout_per_read(Some(STALL_TIMEOUT)).build().new_agent()
}

struct Download<'a> {
    title: &'a str,
    base_url: &'a str,
    packages: &'a [Package<'a>],
    agent: ureq::Agent,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl Download<'_> {
    fn fill(&self, entry: &Path) -> Result<()> {
        let cache = entry.parent().expect("an entry is in the cache");
        fs::create_dir_all(cache).map_err(Error::io("create", cache))?;
        let lock_path = entry.with_added_extension("lock");
        let _lock = self.lock(&lock_path).map_err(Error::io("lock", &lock_path))?;
        if self.packages.iter().flat_map(|package| package.programs).all(|program| entry.join(program).is_file()) {
            return Ok(());
        }

        let progress = self.show_progress(entry);
        let fetched = self.packages.iter().map(|package| self.fetch_with_retries(package, cache, &progress));
        let files = fetched.collect::<Result<Vec<_>>>()?;
        progress.set_message("Unpacking");
        let staging = entry.with_added_extension("partial");
        let installed = self.install(files, &staging, entry);
        let _ = fs::remove_dir_all(&staging);
        installed
    }

    /// The lock ends with its holder, however that ends.
    fn lock(&self, path: &Path) -> io::Result<File> {
        let file = File::options().append(true).create(true).open(path)?;
        let mut notice = Some(format!("Waiting for another download of {}", self.title));
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => self.check_wanted()?,
                Err(TryLockError::Error(error)) => return Err(error),
            }
            if let Some(notice) = notice.take() {
                eprintln!("{notice}");
            }
            thread::sleep(LOCK_POLL_INTERVAL);
        }
    }

    fn show_progress(&self, entry: &Path) -> ProgressBar {
        let bytes: u64 = self.packages.iter().map(|package| package.bytes).sum();
        let (megabytes, place) = (bytes / 1_000_000, printable_path(entry));
        eprintln!("Downloading {} ({megabytes} MB, once) into {place}", self.title);
        if !io::stderr().is_terminal() {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{msg:11} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {eta}");
        let bar = ProgressBar::new(bytes).with_style(style.expect("the template is valid"));
        bar.with_message("Downloading").with_finish(ProgressFinish::AndClear)
    }

    fn fetch_with_retries(&self, package: &Package, cache: &Path, progress: &ProgressBar) -> Result<File> {
        let start = progress.position();
        let mut attempt = 1;
        loop {
            match self.fetch(package, cache, progress) {
                Ok(file) => return Ok(file),
                Err(error) if attempt == ATTEMPTS || (self.is_cancelled)() => return Err(self.blame(package, &error)),
                Err(_) => thread::sleep(RETRY_DELAY * attempt),
            }
            progress.set_position(start);
            attempt += 1;
        }
    }

    /// Returns the verified package in a file without a name, which no interruption can leave behind.
    fn fetch(&self, package: &Package, cache: &Path, progress: &ProgressBar) -> io::Result<File> {
        let mut file = tempfile::tempfile_in(cache)?;
        let reply = self.agent.get(self.url(package)).call().map_err(ureq::Error::into_io)?;
        // One byte more than is due spoils the digest, and an endless reply cannot fill the disk.
        let mut body = reply.into_body().into_reader().take(package.bytes + 1);
        let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 * 1024]);
        while let length @ 1.. = body.read(&mut buffer)? {
            self.check_wanted()?;
            hasher.update(&buffer[..length]);
            file.write_all(&buffer[..length])?;
            progress.inc(length as u64);
        }
        let digest = hex(&hasher.finalize());
        if digest != package.sha256 {
            return Err(io::Error::other(format!("its SHA-256 is {digest}, and should be {}", package.sha256)));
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
                self.check_wanted().and_then(|()| unpack(package.file_name, file, package.programs, staging));
            unpacked.map_err(|error| self.blame(package, &error))?;
        }
        fs::rename(staging, entry).map_err(Error::io("create", entry))
    }

    fn check_wanted(&self) -> io::Result<()> {
        if (self.is_cancelled)() { Err(io::Error::other("cancelled")) } else { Ok(()) }
    }

    fn url(&self, package: &Package) -> String {
        format!("{}/{}", self.base_url.trim_end_matches('/'), package.file_name)
    }

    fn blame(&self, package: &Package, error: &io::Error) -> Error {
        Error::Download { url: self.url(package), reason: with_causes(error) }
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests;
