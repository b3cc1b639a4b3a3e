//! Reads whole lists. One that leaves out a zone or a region is a failed list.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::Value;
use sexton_cloud::cloud::{Error, ErrorKind, Result};

use super::{Compute, Item, Request, error};

#[derive(Clone, Copy)]
pub(crate) struct Collection {
    name: &'static str,
    action: &'static str,
    /// Whether it is listed across all scopes, or exists only in the global one.
    is_aggregated: bool,
}

macro_rules! collections {
    ($($scope:ident $constant:ident $name:literal)*) => {
        impl Collection {
            $(pub(crate) const $constant: Self = Self {
                name: $name,
                action: concat!($name, ".list"),
                is_aggregated: matches!(stringify!($scope).as_bytes(), b"aggregated"),
            };)*
        }
    };
}

collections! {
    aggregated ADDRESSES "addresses"
    aggregated BACKEND_SERVICES "backendServices"
    aggregated CERTIFICATES "sslCertificates"
    aggregated DISKS "disks"
    aggregated ENDPOINT_GROUPS "networkEndpointGroups"
    aggregated FORWARDING_RULES "forwardingRules"
    aggregated HEALTH_CHECKS "healthChecks"
    aggregated HTTP_PROXIES "targetHttpProxies"
    aggregated HTTPS_PROXIES "targetHttpsProxies"
    aggregated INSTANCES "instances"
    aggregated INSTANCE_GROUPS "instanceGroups"
    aggregated INSTANCE_GROUP_MANAGERS "instanceGroupManagers"
    aggregated OPERATIONS "operations"
    aggregated PACKET_MIRRORINGS "packetMirrorings"
    aggregated SERVICE_ATTACHMENTS "serviceAttachments"
    aggregated TARGET_POOLS "targetPools"
    aggregated TCP_PROXIES "targetTcpProxies"
    aggregated URL_MAPS "urlMaps"
    global FIREWALLS "firewalls"
    global GRPC_PROXIES "targetGrpcProxies"
    global HTTP_HEALTH_CHECKS "httpHealthChecks"
    global ROUTES "routes"
    global SSL_PROXIES "targetSslProxies"
}

/// What a page says that it could not read.
fn gap_in(page: &Value) -> Option<String> {
    let scopes = page["items"].as_object().into_iter().flatten().map(|(scope, part)| (scope.as_str(), part));
    let mut parts = scopes.chain([("a part of the project", page)]);
    let warned =
        parts.find(|(_, part)| matches!(part["warning"]["code"].as_str(), Some("UNREACHABLE" | "PARTIAL_SUCCESS")));
    page["unreachables"][0].as_str().or(warned.map(|(scope, _)| scope)).map(Into::into)
}

impl Compute {
    /// The entries of every page. `key` is that of the list in each scope of an aggregated reply.
    pub(crate) async fn entries(&self, request: impl Fn() -> Request, key: &str) -> Result<Vec<Value>> {
        let (mut entries, mut token, mut seen) = (Vec::new(), None::<String>, BTreeSet::new());
        loop {
            let request = request().query("pageToken", token);
            let (action, mut page) = (request.action, self.send(&request).await?);
            if let Some(gap) = gap_in(&page) {
                return Err(Error::new(ErrorKind::Unanswered, format!("{action}: Google cannot reach {gap}")));
            }
            match page["items"].take() {
                Value::Array(all) => entries.extend(all),
                Value::Object(scopes) => {
                    entries.extend(scopes.values().filter_map(|scope| scope[key].as_array()).flatten().cloned());
                }
                Value::Null => {}
                _ => return Err(error::malformed(action, "its items are no list")),
            }
            token = match page["nextPageToken"].as_str().filter(|next| !next.is_empty()) {
                None => return Ok(entries),
                Some(next) if seen.insert(next.to_owned()) => Some(next.into()),
                Some(_) => return Err(error::malformed(action, "it repeats a page")),
            };
        }
    }

    /// The caller must check each item for what `filter` asks.
    pub(crate) async fn list(&self, project: &str, collection: Collection, filter: Option<&str>) -> Result<Vec<Item>> {
        let Collection { name, action, is_aggregated } = collection;
        let path = format!("projects/{project}/{}/{name}", if is_aggregated { "aggregated" } else { "global" });
        let request = || {
            let request = Request::new(action, Method::GET, &path).query("filter", filter);
            request.query("includeAllScopes", is_aggregated.then_some(true))
        };
        let items = self.entries(request, name).await?.into_iter().map(Item::new);
        items.collect::<Option<_>>().ok_or_else(|| error::malformed(action, "an item has no link"))
    }
}
