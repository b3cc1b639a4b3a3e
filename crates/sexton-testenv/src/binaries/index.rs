//! Reads a release index in envtest's format.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::PROGRAMS;
use super::download::{Checksum, Package};
use super::options::is_web_address;
use super::transfer;
use super::version::{Version, VersionSelector, go_platform};
use crate::Result;

pub(super) const ENVTEST: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";
/// envtest's own grows by 2 kB a release.
const MAX_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
struct Index {
    /// By version, then by the archive's name.
    releases: BTreeMap<String, BTreeMap<String, Archive>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Archive {
    hash: String,
    self_link: String,
}

/// The newest release that matches the selector and has an archive for this platform.
pub(super) async fn look_up(url: &str, selector: VersionSelector) -> Result<(Version, Vec<Package>)> {
    let content = transfer::read(url.to_owned(), MAX_BYTES).await?;
    choose(&content, selector, &go_platform()).map_err(|reason| transfer::download_error(url, reason))
}

fn choose(content: &[u8], selector: VersionSelector, platform: &str) -> Result<(Version, Vec<Package>), String> {
    let index: Index = serde_saphyr::from_slice(content).map_err(|error| {
        // The further lines are an excerpt.
        format!("it is not a release index: {}", error.to_string().lines().next().unwrap_or_default())
    })?;
    let releases = index.releases.into_iter().filter_map(|(version, mut archives)| {
        let version = Version::parse(&version).filter(|version| selector.matches(*version))?;
        Some((version, archives.remove_entry(&format!("envtest-v{version}-{platform}.tar.gz"))?))
    });
    let Some((version, (file_name, Archive { hash, self_link }))) = releases.max_by_key(|(version, _)| *version) else {
        return Err(format!("the index has no Kubernetes {selector} for {platform}"));
    };
    if hash.len() != 128 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(format!("the hash of {file_name} is not a SHA-512 digest in hexadecimal"));
    }
    if !is_web_address(&self_link) {
        return Err(format!("the selfLink of {file_name} is not an http:// or https:// URL"));
    }
    let checksum = Checksum::Sha512(hash.to_ascii_lowercase());
    Ok((version, vec![Package { url: self_link, file_name, bytes: None, checksum, programs: &PROGRAMS }]))
}

#[cfg(test)]
mod tests;
