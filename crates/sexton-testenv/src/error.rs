//! The crate's error type.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;
use std::{fmt, io};

use sexton_runtime::printable;

/// The result of starting or stopping a cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a cluster did not start, or did not stay up. Messages escape the control characters of what they quote.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The control plane's binaries are not available.
    #[error("{}", printable(.reason))]
    #[non_exhaustive]
    Binaries {
        /// What is missing.
        reason: String,
    },
    /// A package could not be fetched, verified or unpacked. The cache is unchanged.
    #[error("cannot download {url}: {}", printable(.reason))]
    #[non_exhaustive]
    Download {
        /// The package's address.
        url: String,
        /// What went wrong.
        reason: String,
    },
    /// A CRD could not be read, or the API server rejected it.
    #[error("cannot install CRDs from {}: {}", printable_path(.path), printable(.reason))]
    #[non_exhaustive]
    Crd {
        /// The file or folder at fault.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A webhook configuration could not be read, or the API server rejected it.
    #[error("cannot install webhooks from {}: {}", printable_path(.path), printable(.reason))]
    #[non_exhaustive]
    Webhook {
        /// The file or folder at fault.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// An argument or an environment variable is invalid.
    #[error("{}", printable(.reason))]
    #[non_exhaustive]
    Invalid {
        /// Which, and why.
        reason: String,
    },
    /// A request to the API server failed.
    #[error("cannot {}: {}", printable(.action), printable(.reason))]
    #[non_exhaustive]
    Request {
        /// What was tried.
        action: String,
        /// Why it failed.
        reason: String,
    },
    /// An API server flag is one that the cluster must set itself.
    #[error("the API server flag {flag} cannot be set: the cluster chooses it")]
    #[non_exhaustive]
    ReservedFlag {
        /// The flag's name.
        flag: &'static str,
    },
    /// A server exited unexpectedly.
    #[error("{server} ended ({status}); the end of its log:\n{}", printable_lines(.log))]
    #[non_exhaustive]
    Exited {
        /// The server's name.
        server: String,
        /// How it ended.
        status: ExitStatus,
        /// The last lines that it logged.
        log: String,
    },
    /// A server runs, but did not become ready in time.
    #[error("{server} is not ready after {waited:?} ({}); the end of its log:\n{}", printable(.reason), printable_lines(.log))]
    #[non_exhaustive]
    NotReady {
        /// The server's name.
        server: String,
        /// How long it was given.
        waited: Duration,
        /// What the last probe found.
        reason: String,
        /// The last lines that it logged.
        log: String,
    },
    /// The controllers did not start, died or did not stop.
    #[error("the controllers failed: {}", printable(.reason))]
    #[non_exhaustive]
    Controllers {
        /// What happened to them.
        reason: String,
    },
    /// Keys, certificates or a client that uses them could not be made.
    #[error("cannot make the cluster's credentials")]
    Credentials(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A call to the operating system failed.
    #[error("cannot {action} {}", printable_path(.path))]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: &'static str,
        /// What it was tried on.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }

    pub(crate) fn request<E: fmt::Display>(action: String) -> impl FnOnce(E) -> Self {
        move |error| Self::Request { action, reason: error.to_string() }
    }

    pub(crate) fn credentials(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Credentials(Box::new(source))
    }
}

pub(crate) fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

fn printable_lines(text: &str) -> String {
    text.lines().map(|line| format!("    {}", printable(line))).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_in_quoted_text_are_escaped() {
        let error = Error::Crd { path: "a\x1b[2J.yaml".into(), reason: "größe\r\n\u{9b}\u{202e}".into() };
        assert_eq!(error.to_string(), r"cannot install CRDs from a\u{1b}[2J.yaml: größe\r\n\u{9b}\u{202e}");
    }
}
