//! Telling which parts of a configuration have changed.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Digests of all that a transport is made from.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Fingerprint {
    /// One URL can lead to many clusters, through proxies or by the name in the handshake.
    pub(crate) route: u64,
    pub(crate) ca: u64,
    user: u64,
}

impl Fingerprint {
    pub(crate) fn of(config: &kube::Config) -> Self {
        // Only serialising shows the secrets.
        let mut user = serde_json::to_value(&config.auth_info).unwrap_or_default();
        user.sort_all_objects();
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        Self {
            route: hasher.hash_one((&config.cluster_url, &config.proxy_url, &config.tls_server_name)),
            ca: hasher.hash_one((&config.root_cert, &config.root_cert_file, config.accept_invalid_certs)),
            user: hasher.hash_one((user.to_string(), &config.default_namespace, &config.headers)),
        }
    }
}
