//! Kubernetes versions, and the selectors that users choose them with.

use std::env::consts;
use std::fmt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use crate::etcd::without_etcd_variables;
use crate::{Error, Result};

/// `--version` takes a tenth of a second on an idle machine.
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);
const OLDEST_MINOR: u32 = 31;
/// The versions whose conda-forge packages have their digests in the source.
pub(super) const PINNED: [Version; 4] = [Version(1, 31, 4), Version(1, 32, 3), Version(1, 33, 4), Version(1, 34, 3)];
/// conda-forge builds both Kubernetes and etcd for one platform only.
pub(super) const HAS_PINNED_PACKAGES: bool = cfg!(all(target_os = "linux", target_arch = "x86_64"));

/// Numbers only, so that a version from an index is safe in a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) u32, pub(crate) u32, pub(crate) u32);

impl Version {
    /// Returns `None` for a pre-release.
    pub(super) fn parse(text: &str) -> Option<Self> {
        match numbers(text)?[..] {
            [major, minor, patch] => Some(Self(major, minor, patch)),
            _ => None,
        }
    }

    /// Runs a server with `--version`, because its path does not tell the version.
    pub(crate) async fn of(program: &Path) -> Result<Option<Self>> {
        let mut command = tokio::process::Command::new(program);
        without_etcd_variables(command.as_std_mut());
        let output = command.arg("--version").stdin(Stdio::null()).kill_on_drop(true).output();
        let Ok(output) = tokio::time::timeout(VERSION_TIMEOUT, output).await else { return Ok(None) };
        let output = output.map_err(Error::io("run", program))?;
        // Such as `Kubernetes v1.33.4`, to which a vendor may add `+build`.
        Ok(String::from_utf8_lossy(&output.stdout).split([' ', '\n', '-', '+']).find_map(Self::parse))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// A supported minor, or one of its patch releases.
#[derive(Clone, Copy, Debug)]
pub(super) struct VersionSelector {
    minor: u32,
    patch: Option<u32>,
}

impl VersionSelector {
    pub(super) const DEFAULT: Self = Self { minor: 34, patch: None };

    pub(super) fn parse(text: &str) -> Result<Self> {
        // setup-envtest writes a minor as `1.33.x`.
        match (numbers(text).as_deref(), text.strip_suffix(".x").and_then(numbers).as_deref()) {
            (Some(&[1, minor]), _) | (_, Some(&[1, minor])) if minor >= OLDEST_MINOR => Ok(Self { minor, patch: None }),
            (Some(&[1, minor, patch]), _) if minor >= OLDEST_MINOR => Ok(Self { minor, patch: Some(patch) }),
            _ => {
                let advice = format!("choose 1.{OLDEST_MINOR} or later, as a minor (1.33) or in full (1.33.4)");
                Err(Error::Binaries { reason: format!("`{text}` is not a supported Kubernetes version; {advice}") })
            }
        }
    }

    pub(super) fn matches(self, Version(major, minor, patch): Version) -> bool {
        (major, minor) == (1, self.minor) && self.patch.is_none_or(|chosen| chosen == patch)
    }
}

impl fmt::Display for VersionSelector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

/// The version that conda-forge supplies for this selector on this platform.
pub(super) fn pinned(selector: VersionSelector) -> Option<Version> {
    PINNED.into_iter().find(|version| HAS_PINNED_PACKAGES && selector.matches(*version))
}

/// This platform as Go, and so envtest, names it.
pub(super) fn go_platform() -> String {
    let os = if consts::OS == "macos" { "darwin" } else { consts::OS };
    let architecture = match consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    format!("{os}-{architecture}")
}

fn numbers(text: &str) -> Option<Vec<u32>> {
    let number = |part: &str| part.parse().ok().filter(|number: &u32| number.to_string() == part);
    text.strip_prefix('v').unwrap_or(text).split('.').map(number).collect()
}
