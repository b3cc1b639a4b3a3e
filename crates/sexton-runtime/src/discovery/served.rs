//! The result of discovery.

use std::sync::Arc;

use super::document::{ApiResource, Groups};

/// The kinds that a server serves, and the APIs whose kinds are unknown.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Served {
    /// From `/api` and from `/apis`.
    pub(super) parts: [Arc<Groups>; 2],
    /// After [`confirm`](crate::Discovery::confirm): CRDs and APIServices that are in force, but that
    /// discovery does not list yet.
    pub undiscovered: Vec<String>,
    /// After [`confirm`](crate::Discovery::confirm): CRDs that may hold objects but serve no version.
    pub unserved: Vec<String>,
    /// After [`confirm`](crate::Discovery::confirm): built-in APIs that have an APIService, but that this API
    /// server does not serve. Another one does, as during an upgrade, or once did.
    pub served_elsewhere: Vec<String>,
    /// If there are such APIs: whether another API server may be running.
    pub has_peers: bool,
}

impl Served {
    pub(super) fn lists_api(&self, api_service: &str) -> bool {
        self.parts.iter().any(|part| part.api_services.contains(api_service))
    }

    /// Each kind once.
    pub fn resources(&self) -> impl Iterator<Item = &ApiResource> {
        self.parts.iter().flat_map(|part| &part.resources)
    }

    /// Each `group/version` that is registered but does not answer. Its kinds are unknown, not absent.
    pub fn stale(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().flat_map(|part| &part.stale).map(String::as_str)
    }
}
