//! Fills a cache entry with verified packages.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256, Sha512};

use super::store::{self, hex};
use super::transfer::{get, io_error, on_a_thread, with_retries};
use super::unpack::unpack;
use crate::error::printable_path;
use crate::{Error, Result};

/// The lock is polled, so that the wait can be cancelled.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The limit for a package of unknown size. envtest's have about 50 MB.
const MAX_PACKAGE_BYTES: u64 = 1 << 30;

pub(super) struct Package {
    pub(super) url: String,
    /// Its extension gives the format.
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

impl Checksum {
    fn verify(&self, actual: &str) -> io::Result<()> {
        let (algorithm, expected) = match self {
            Self::Sha256(expected) => ("SHA-256", expected),
            Self::Sha512(expected) => ("SHA-512", expected),
        };
        if actual != expected {
            return Err(io::Error::other(format!("its {algorithm} is {actual}, and should be {expected}")));
        }
        Ok(())
    }
}

/// Fills the cache entry `entry`. If cancelled, the work ends at its next step.
pub(super) async fn download(title: String, packages: Vec<Package>, entry: PathBuf) -> Result<()> {
    on_a_thread(move |is_cancelled| Download { title: &title, packages: &packages, is_cancelled }.fill(&entry)).await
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
            self.check_cancelled()?;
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
                Checksum::Sha256(_) => self.fetch::<Sha256>(package, cache, progress),
                Checksum::Sha512(_) => self.fetch::<Sha512>(package, cache, progress),
            }
        };
        with_retries(self.is_cancelled, attempt).map_err(|error| io_error(&package.url, &error))
    }

    /// Returns the verified package in an unlinked file, so that an interruption leaves nothing behind.
    fn fetch<Hasher: Digest>(&self, package: &Package, cache: &Path, progress: &ProgressBar) -> io::Result<File> {
        let mut file = tempfile::tempfile_in(cache)?;
        // The limit keeps an endless reply from filling the disk. The extra byte makes a long reply fail the checksum.
        let mut body = get(&package.url)?.take(package.bytes.unwrap_or(MAX_PACKAGE_BYTES) + 1);
        let (mut hasher, mut buffer) = (Hasher::new(), vec![0; 64 * 1024]);
        while let length @ 1.. = body.read(&mut buffer)? {
            self.check_cancelled()?;
            hasher.update(&buffer[..length]);
            file.write_all(&buffer[..length])?;
            progress.inc(length as u64);
        }
        package.checksum.verify(&hex(&hasher.finalize()))?;
        file.rewind()?;
        Ok(file)
    }

    fn install(&self, files: Vec<File>, staging: &Path, entry: &Path) -> Result<()> {
        // We hold the lock, so these can only be a killed run's staging folder and an incomplete entry.
        for leftover in [staging, entry].into_iter().filter(|path| path.exists()) {
            fs::remove_dir_all(leftover).map_err(Error::io("remove", leftover))?;
        }
        fs::create_dir(staging).map_err(Error::io("create", staging))?;
        for (package, file) in self.packages.iter().zip(files) {
            let unpacked =
                self.check_cancelled().and_then(|()| unpack(&package.file_name, file, package.programs, staging));
            unpacked.map_err(|error| io_error(&package.url, &error))?;
        }
        fs::rename(staging, entry).map_err(Error::io("create", entry))
    }

    fn check_cancelled(&self) -> io::Result<()> {
        if (self.is_cancelled)() { Err(io::Error::other("cancelled")) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests;
