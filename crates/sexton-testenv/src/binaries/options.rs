//! The builder's options for binaries.

use std::path::PathBuf;

use super::environment::Environment;
use super::version::VersionSelector;
use crate::{Builder, Error, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct BinaryOptions {
    pub(super) version: Option<String>,
    pub(super) offline: bool,
    pub(super) index: Option<String>,
}

impl BinaryOptions {
    /// Rejects invalid options, even those that this machine would not use.
    pub(super) fn check(&self) -> Result<VersionSelector> {
        if self.index.as_deref().is_some_and(|url| !is_web_address(url)) {
            return Err(Error::Binaries { reason: "the assets index is not an http:// or https:// URL".into() });
        }
        self.version.as_deref().map_or(Ok(VersionSelector::DEFAULT), VersionSelector::parse)
    }
}

pub(super) fn is_web_address(text: &str) -> bool {
    text.parse().is_ok_and(|uri: http::Uri| matches!(uri.scheme_str(), Some("http" | "https")))
}

impl Builder {
    /// Runs this version of Kubernetes, from 1.31 on: a minor such as `1.33`, or a full one such as `1.33.4`.
    ///
    /// If `KUBEBUILDER_ASSETS` or `TEST_ASSET_KUBE_APISERVER` names a server of another version, the start fails.
    pub fn kubernetes_version(mut self, version: impl Into<String>) -> Self {
        self.binaries.version = Some(version.into());
        self
    }

    /// Never downloads: the start fails unless the binaries are on this machine.
    pub fn offline(mut self) -> Self {
        self.binaries.offline = true;
        self
    }

    /// Takes the binaries from the index at this URL, which has the format of envtest's `envtest-releases.yaml`.
    pub fn assets_index(mut self, url: impl Into<String>) -> Self {
        self.binaries.index = Some(url.into());
        self
    }

    /// Puts the chosen binaries into the cache, unless they are there, and returns their folder. Starts nothing.
    ///
    /// envtest's variables and setup-envtest's store are ignored.
    pub async fn fetch_binaries(&self) -> Result<PathBuf> {
        super::fetch(&self.binaries, &Environment::of_process()).await
    }
}
