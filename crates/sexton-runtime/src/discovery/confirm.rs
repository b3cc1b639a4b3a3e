//! Checking discovery against the objects that define kinds.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::watch::list_all;
use crate::{Call, Client, Collection, RequestError, Served};

fn crds() -> Collection {
    Collection::new("apiextensions.k8s.io", "v1", "customresourcedefinitions")
}

fn api_services() -> Collection {
    Collection::new("apiregistration.k8s.io", "v1", "apiservices")
}

/// The names of all CRDs, and of all APIServices.
pub(super) async fn declared(client: &Client) -> Result<(Vec<String>, Vec<String>), RequestError> {
    futures::future::try_join(names(client, crds()), names(client, api_services())).await
}

async fn names(client: &Client, collection: Collection) -> Result<Vec<String>, RequestError> {
    #[derive(Deserialize)]
    struct Named {
        metadata: Metadata,
    }

    #[derive(Deserialize)]
    struct Metadata {
        name: String,
    }

    let mut names = Vec::new();
    list_all(
        client,
        &collection,
        true,
        |json| serde_json::from_str(json),
        |named: Named| names.push(named.metadata.name),
    )
    .await?;
    Ok(names)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    spec: Spec,
    status: DefinitionStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    versions: Vec<Version>,
    service: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Version {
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
}

/// Only a definition that discovery lacks is read in full, since a CRD can be a megabyte of schema.
pub(super) async fn compare(
    client: &Client,
    (crd_names, service_names): (Vec<String>, Vec<String>),
    served: &mut Served,
) -> Result<(), RequestError> {
    let listed: BTreeSet<String> = served.resources().map(|resource| resource.collection.to_string()).collect();
    for name in crd_names.into_iter().filter(|name| !listed.contains(name)) {
        match read(client, crds(), &name).await?.filter(Definition::may_hold_objects) {
            Some(crd) if crd.spec.versions.iter().any(|version| version.served) => served.undiscovered.push(name),
            Some(_) => served.unserved.push(name),
            None => {}
        }
    }
    for name in service_names {
        let listed = served.parts.iter().any(|part| part.api_services.contains(&name));
        if !listed && read(client, api_services(), &name).await?.is_some_and(|each| each.spec.service.is_some()) {
            served.undiscovered.push(name);
        }
    }
    Ok(())
}

async fn read(client: &Client, collection: Collection, name: &str) -> Result<Option<Definition>, RequestError> {
    match client.get_json(Call::new("GET", collection.path("", name))).await {
        Err(error) if error.proves_absent(name) => Ok(None),
        outcome => outcome.map(Some),
    }
}
