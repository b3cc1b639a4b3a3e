//! Reads whole lists. Each service pages in a way that can mislead:
//!
//! - Octavia's link to the next page drops the filters, so only its marker is used.
//! - If the marker has been deleted, Neutron starts again, and Cinder and Octavia refuse it.
//! - An admin's lists hold every project's resources, so the project is both asked for and checked.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::{Method, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sexton_cloud::cloud::{Error, ErrorKind, Result};

use super::session::decode;
use super::{Request, Service, Session, error};

/// How often a list may start again before it fails.
const MAX_RESTARTS: usize = 5;

/// A kind of resource that can be listed.
pub(crate) trait Collection: DeserializeOwned {
    const SERVICE: Service;
    const ACTION: &'static str;
    /// The name of the list in a reply.
    const KEY: &'static str;
    const PATH: &'static [&'static str];
}

fn next_marker(page: &Value, key: &str) -> Result<Option<String>, &'static str> {
    let mut links = page[format!("{key}_links")].as_array().into_iter().flatten();
    let Some(next) = links.find(|link| link["rel"] == "next") else { return Ok(None) };
    let url = next["href"].as_str().and_then(|href| Url::parse(href).ok()).ok_or("the next page has no URL")?;
    let marker = url.query_pairs().filter(|(name, _)| name == "marker").last().ok_or("the next page has no marker")?;
    Ok(Some(marker.1.into()))
}

impl Session {
    /// A service may ignore a filter, so the caller must check each item for what it asked for.
    pub(crate) async fn list<T: Collection>(&self, filters: &[(&str, &str)]) -> Result<Vec<T>> {
        self.list_at(T::PATH, filters).await
    }

    pub(crate) async fn list_at<T: Collection>(&self, path: &[&str], filters: &[(&str, &str)]) -> Result<Vec<T>> {
        let (login, mut items) = (self.login().await?, BTreeMap::new());
        let (mut marker, mut seen, mut restarts) = (None::<String>, BTreeSet::new(), 0);
        while restarts <= MAX_RESTARTS {
            let mut request = Request::new(T::ACTION, Method::GET, T::SERVICE, path);
            // Cinder lists only the token's project, unless it is asked for more.
            request.query.extend((T::SERVICE != Service::Cinder).then_some(("project_id", &*login.project)));
            request.query.extend(filters.iter().copied().chain(marker.as_deref().map(|marker| ("marker", marker))));
            let page = match self.send(&request).await {
                Err(error) if marker.is_some() && matches!(&*error.code, "400" | "404") => {
                    (marker, seen, restarts) = (None, BTreeSet::new(), restarts + 1);
                    continue;
                }
                page => page?,
            };
            marker = next_marker(&page, T::KEY).map_err(|why| error::malformed(T::ACTION, why))?;
            for item in decode::<Vec<Value>>(T::ACTION, page, T::KEY)? {
                let fields = ["project_id", "tenant_id", "os-vol-tenant-attr:tenant_id"];
                if fields.iter().find_map(|field| item[field].as_str()).is_none_or(|project| project == login.project) {
                    items.insert(item["id"].to_string(), item);
                }
            }
            match &marker {
                Some(marker) if seen.insert(marker.clone()) => {}
                Some(marker) => (seen, restarts) = ([marker.clone()].into(), restarts + 1),
                None => {
                    let decoded = items.into_values().map(serde_json::from_value);
                    return decoded.collect::<Result<_, _>>().map_err(|cause| error::malformed(T::ACTION, cause));
                }
            }
        }
        Err(Error::new(ErrorKind::Refused, format!("{}: the list keeps starting again", T::ACTION)))
    }
}
