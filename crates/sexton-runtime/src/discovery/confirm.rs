//! Checking discovery against the CRDs and APIServices that exist.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use sexton_core::internal::escape;

use super::served::Served;
use crate::client::Client;
use crate::client::call::Call;
use crate::client::error::RequestError;
use crate::collection::Collection;
use crate::lease::{self, Lease};

/// A table has only the names. The metadata of a CRD can be hundreds of kilobytes.
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";

/// kube-apiserver's label on the APIServices that it makes: `onstart` for a built-in API, and `true` for a CRD's.
const AUTOMANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";

/// Each API server renews its identity Lease every 10 s.
const SERVER_LEASE_TIMEOUT: Duration = Duration::from_secs(60);

fn crds() -> Collection {
    Collection::new("apiextensions.k8s.io", "v1", "customresourcedefinitions")
}

fn api_services() -> Collection {
    Collection::new("apiregistration.k8s.io", "v1", "apiservices")
}

/// The names of all CRDs, and of all APIServices.
pub(super) struct DefinitionNames {
    crds: Vec<String>,
    api_services: Vec<String>,
}

impl DefinitionNames {
    pub(super) async fn list(client: &Client) -> Result<Self, RequestError> {
        let (crds, api_services) =
            futures::future::try_join(names(client, crds()), names(client, api_services())).await?;
        Ok(Self { crds, api_services })
    }
}

async fn names(client: &Client, collection: Collection) -> Result<Vec<String>, RequestError> {
    #[derive(Deserialize)]
    struct Table {
        /// May be null, but must be there: any other JSON must not pass for an empty table.
        #[serde(deserialize_with = "Option::deserialize")]
        rows: Option<Vec<Row>>,
    }

    #[derive(Deserialize)]
    struct Row {
        cells: Vec<serde_json::Value>,
    }

    let call = Call::new("GET", collection.query(format_args!("includeObject=None"))).accept(TABLE);
    let Table { rows } = client.send_for_json(call).await?;
    let names = rows.into_iter().flatten().map(|row| Some(row.cells.first()?.as_str()?.to_owned()));
    names.collect::<Option<_>>().ok_or_else(|| RequestError::Malformed("a row of the table has no name".into()))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    metadata: Metadata,
    spec: Spec,
    status: DefinitionStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    group: String,
    versions: Vec<Version>,
    service: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DefinitionStatus {
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl Definition {
    /// The server takes objects as soon as a CRD's names are accepted, a moment before it is established.
    fn may_hold_objects(&self) -> bool {
        let mut conditions = self.status.conditions.iter().flatten();
        conditions.any(|each| each.status == "True" && matches!(each.r#type.as_str(), "Established" | "NamesAccepted"))
    }

    fn is_built_in(&self) -> bool {
        self.metadata.labels.get(AUTOMANAGED).is_some_and(|value| value == "onstart")
    }
}

/// Only a definition that discovery lacks is read in full, since a CRD can be a megabyte of schema.
pub(super) async fn compare(client: &Client, names: DefinitionNames, served: &mut Served) -> Result<(), RequestError> {
    let listed: BTreeSet<String> = served.resources().map(|resource| resource.collection.to_string()).collect();
    for name in names.crds.into_iter().filter(|name| !listed.contains(name)) {
        match read(client, crds(), &name).await?.filter(Definition::may_hold_objects) {
            Some(crd) if !crd.spec.versions.iter().any(|version| version.served) => served.unserved.push(name),
            Some(crd) if !is_hidden(client, &crd, served).await? => served.undiscovered.push(name),
            _ => {}
        }
    }
    for name in names.api_services {
        if !served.lists_api(&name) {
            match read(client, api_services(), &name).await? {
                Some(api) if api.spec.service.is_some() => served.undiscovered.push(name),
                Some(api) if api.is_built_in() => served.served_elsewhere.push(name),
                _ => {}
            }
        }
    }
    if !served.served_elsewhere.is_empty() {
        served.has_peers = running_servers(client).await != Ok(1);
    }
    Ok(())
}

/// Whether a built-in or aggregated API takes the requests for each of a CRD's versions. Discovery then never lists
/// it, and no client can reach its objects.
async fn is_hidden(client: &Client, crd: &Definition, served: &Served) -> Result<bool, RequestError> {
    for version in crd.spec.versions.iter().filter(|version| version.served) {
        let name = format!("{}.{}", version.name, crd.spec.group);
        let hides = |api: Definition| api.is_built_in() || api.spec.service.is_some();
        if !served.lists_api(&name) || !read(client, api_services(), &name).await?.is_some_and(hides) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Counts API servers by their identity Leases, which servers on one host share. The newest renewal is taken
/// as the server's current time.
async fn running_servers(client: &Client) -> Result<usize, RequestError> {
    let leases = lease::collection("kube-system");
    let path = leases.with_labels("apiserver.kubernetes.io/identity=kube-apiserver").query(format_args!("limit=500"));
    let leases: Vec<Lease> = items(client, path).await?;
    let renewed_at = |lease: &Lease| lease.spec.renew_time.as_ref()?.parse::<jiff::Timestamp>().ok();
    let times: Vec<_> = leases.iter().filter_map(renewed_at).collect();
    let newest = times.iter().max().copied().unwrap_or_default();
    Ok(times.iter().filter(|time| newest.duration_since(**time).unsigned_abs() < SERVER_LEASE_TIMEOUT).count())
}

/// Reads one definition through a list, which needs no more rights than a watch does.
async fn read(client: &Client, collection: Collection, name: &str) -> Result<Option<Definition>, RequestError> {
    let path = collection.query(format_args!("fieldSelector=metadata.name%3D{}", escape(name)));
    Ok(items(client, path).await?.pop())
}

async fn items<T: DeserializeOwned + Send>(client: &Client, path: String) -> Result<Vec<T>, RequestError> {
    Ok(client.page(Call::new("GET", path), |json| serde_json::from_str(json)).await?.0)
}
