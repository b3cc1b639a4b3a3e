//! API discovery: which kinds a server serves.

mod confirm;
pub(crate) mod document;
pub(crate) mod served;

use std::sync::{Arc, Mutex};

use http::HeaderValue;

use self::confirm::DefinitionNames;
use self::document::Groups;
use self::served::Served;
use crate::client::Client;
use crate::client::call::Call;
use crate::client::error::RequestError;
use crate::client::timeout::{REQUEST_TIMEOUT, with_timeout};
use crate::sync::lock;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Reads aggregated discovery, which every Kubernetes from 1.30 serves. A reading that finds no change costs two 304s.
pub struct Discovery {
    client: Client,
    core: Endpoint,
    groups: Endpoint,
}

struct Endpoint {
    path: &'static str,
    /// The last document, and its ETag.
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
        Ok(Served { parts: with_timeout(REQUEST_TIMEOUT, both).await?.into(), ..Served::default() })
    }

    /// Reads discovery and compares it with a live list of CRDs and APIServices. If nothing is stale, undiscovered,
    /// unserved or served elsewhere, then no object that existed before this call and that any client can reach is
    /// of a kind that the result lacks.
    pub async fn confirm(&self) -> Result<Served, RequestError> {
        let (mut served, names) = futures::future::try_join(self.read(), DefinitionNames::list(&self.client)).await?;
        confirm::compare(&self.client, names, &mut served).await?;
        Ok(served)
    }
}
