//! What a wrapper reads from the flags that envtest gives its server.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

/// How envtest names the temporary folders that it would remove itself.
const TEMPORARY_PREFIX: &str = "k8s_test_framework_";

pub(super) struct Flags(pub(super) Vec<String>);

impl Flags {
    /// Every value of a flag, written as `--name=value` or as two words.
    pub(super) fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().enumerate().filter_map(move |(index, word)| {
            match word.strip_prefix("--")?.strip_prefix(name)? {
                "" => self.0.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }

    /// The last value counts.
    pub(super) fn path(&self, name: &str) -> Option<PathBuf> {
        std::path::absolute(self.values(name).last()?).ok()
    }

    /// envtest runs each program with `--help` first, to see which flags it has.
    pub(super) fn only_ask(&self) -> bool {
        self.0.iter().any(|word| matches!(word.split('=').next(), Some("--help" | "-h" | "--version")))
    }

    pub(super) fn temporary_folders(&self) -> Vec<PathBuf> {
        let is_temporary =
            |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(TEMPORARY_PREFIX));
        ["data-dir", "cert-dir"].iter().filter_map(|name| self.path(name)).filter(|path| is_temporary(path)).collect()
    }

    /// Where kube-apiserver will listen.
    pub(super) fn address(&self) -> SocketAddr {
        let host = self.values("bind-address").last().and_then(|text| text.parse::<IpAddr>().ok());
        let port = self.values("secure-port").last().and_then(|text| text.parse().ok());
        SocketAddr::new(
            host.filter(|host| !host.is_unspecified()).unwrap_or(Ipv4Addr::LOCALHOST.into()),
            port.unwrap_or(6443),
        )
    }

    /// kube-apiserver's certificate. Its authority exists only in the test's memory.
    pub(super) fn certificate(&self) -> PathBuf {
        let folder = || self.path("cert-dir").unwrap_or_else(|| "/var/run/kubernetes".into());
        self.path("tls-cert-file").unwrap_or_else(|| folder().join("apiserver.crt"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> Flags {
        Flags(line.split(' ').map(String::from).collect())
    }

    #[test]
    fn the_server_is_found_however_its_flags_are_written() {
        let table = [
            ("--secure-port=1 --bind-address=127.0.0.2 --cert-dir=/a", "127.0.0.2:1 /a/apiserver.crt"),
            (
                "--secure-port 1 --secure-port 2 --bind-address 0.0.0.0 --tls-cert-file /b --cert-dir=/a",
                "127.0.0.1:2 /b",
            ),
            ("--secure-port-other=1 --bind-address=::1 --tls-cert-file= --cert-dir=/a", "[::1]:6443 /a/apiserver.crt"),
        ];
        for (line, expected) in table {
            assert_eq!(format!("{} {}", flags(line).address(), flags(line).certificate().display()), expected);
        }
    }

    #[test]
    fn a_folder_that_the_suite_chose_is_not_ours_to_remove() {
        let table = [
            ("/t/k8s_test_framework_1", 1),
            ("/t/data", 0),
            ("/k8s_test_framework_1/data", 0),
            ("/k8s_test_framework_1/..", 0),
        ];
        for (folder, count) in table {
            assert_eq!(flags(&format!("--data-dir={folder}")).temporary_folders().len(), count, "{folder}");
        }
    }
}
