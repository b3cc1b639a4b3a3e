//! What an API server serves.

mod confirm;
mod document;

use std::sync::{Arc, Mutex};

use http::HeaderValue;

use self::document::Groups;
use crate::client::within_timeout;
use crate::{Call, Client, Collection, RequestError, lock};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// One kind, at the most preferred version that is available.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApiResource {
    /// Its group, version and plural.
    pub collection: Collection,
    /// As objects spell it.
    pub kind: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// What can be done with it.
    pub verbs: Vec<String>,
    /// Its singular and its short names, as kubectl takes them.
    pub aliases: Vec<String>,
    /// The available versions at which it is served besides that of `collection`.
    pub other_versions: Vec<String>,
}

/// One reading of discovery.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Served {
    parts: [Arc<Groups>; 2],
    /// After [`Discovery::confirm`]: CRDs and APIServices that are in force, but that discovery does not list yet.
    pub undiscovered: Vec<String>,
    /// After [`Discovery::confirm`]: CRDs that may hold objects but serve no version.
    pub unserved: Vec<String>,
    /// After [`Discovery::confirm`]: built-in APIs that have an APIService, but that this API server does not serve.
    /// Another one does, as during an upgrade, or once did.
    pub served_elsewhere: Vec<String>,
    /// If there are such APIs: whether another API server may be running.
    pub has_peers: bool,
}

impl Served {
    fn lists_api(&self, api_service: &str) -> bool {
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

/// Reads aggregated discovery, which every Kubernetes from 1.30 serves. A reading that finds no change costs two 304s.
pub struct Discovery {
    client: Client,
    core: Endpoint,
    groups: Endpoint,
}

struct Endpoint {
    path: &'static str,
    last: Mutex<Option<(HeaderValue, Arc<Groups>)>>,
}

impl Endpoint {
    async fn read(&self, client: &Client) -> Result<Arc<Groups>, RequestError> {
        let (etag, known) = lock(&self.last).clone().unzip();
        let response = client.request(Call::new("GET", self.path).accept(AGGREGATED).if_none_match(etag)).await?;
        if let Some(known) = known.filter(|_| response.head.status == http::StatusCode::NOT_MODIFIED) {
            return Ok(known);
        }
        let etag = response.head.headers.get(http::header::ETAG).cloned();
        let groups = Arc::new(Groups::parse(&response.bytes().await?)?);
        *lock(&self.last) = etag.map(|etag| (etag, groups.clone()));
        Ok(groups)
    }
}

impl Discovery {
    /// Nothing is read until it is asked for.
    pub fn new(client: Client) -> Self {
        let endpoint = |path| Endpoint { path, last: Mutex::default() };
        Self { client, core: endpoint("/api"), groups: endpoint("/apis") }
    }

    /// Reads discovery, which can trail a new CRD or APIService by a moment.
    pub async fn read(&self) -> Result<Served, RequestError> {
        let both = futures::future::try_join(self.core.read(&self.client), self.groups.read(&self.client));
        Ok(Served { parts: within_timeout(both).await?.into(), ..Served::default() })
    }

    /// Reads discovery and compares it with a live list of CRDs and APIServices. If nothing is stale, undiscovered,
    /// unserved or served elsewhere, then no object that existed before this call and that any client can reach is
    /// of a kind that the result lacks.
    pub async fn confirm(&self) -> Result<Served, RequestError> {
        let (mut served, declared) = futures::future::try_join(self.read(), confirm::declared(&self.client)).await?;
        confirm::compare(&self.client, declared, &mut served).await?;
        Ok(served)
    }
}
