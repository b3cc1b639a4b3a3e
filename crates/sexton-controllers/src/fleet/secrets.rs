//! Clusters from Secrets, as Cluster API and others write them.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{FutureExt, StreamExt};
use serde::Deserialize;
use sexton_runtime::{Cache, Caches, Collection, Identity, SyncState, Trust, View};
use tokio::sync::watch;

use super::{KubeconfigSource, Listing, publish};

const SUFFIX: &str = "-kubeconfig";

#[derive(Deserialize)]
pub(super) struct Secret {
    metadata: Metadata,
    data: Option<Data>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
}

#[derive(Deserialize)]
struct Data {
    value: Option<String>,
    kubeconfig: Option<String>,
}

pub(super) struct Record {
    metadata: Metadata,
    kubeconfig: Option<Arc<[u8]>>,
}

impl View for Secret {
    type Wire = Self;
    type Record = Record;

    const METADATA_ONLY: bool = false;

    /// Cluster API puts its cluster's label on keys and bootstrap data too, and the latter also has the key `value`.
    fn reduce(Self { metadata, data }: Self) -> Record {
        let text = data.and_then(|data| data.value.filter(|_| metadata.name.ends_with(SUFFIX)).or(data.kubeconfig));
        Record { metadata, kubeconfig: text.and_then(|text| BASE64_STANDARD.decode(text).ok()).map(Into::into) }
    }

    fn identity(Record { metadata, .. }: &Record) -> Identity<'_> {
        Identity { namespace: &metadata.namespace, name: &metadata.name, resource_version: &metadata.resource_version }
    }
}

pub(super) fn watch(caches: &Caches, selector: &str, namespace: Option<&str>) -> Cache<Record> {
    caches.watch::<Secret>(
        Collection::new("", "v1", "secrets").in_namespace(namespace.unwrap_or("")).with_labels(selector),
    )
}

/// While the Secrets cannot be read, their clusters are kept.
pub(super) async fn run(cache: Cache<Record>, trust: Trust, listing: watch::Sender<Listing>) {
    let (mut changes, mut is_failing) = (cache.changes(), false);
    while changes.next().await.is_some() {
        while changes.next().now_or_never().flatten().is_some() {}
        match cache.state() {
            SyncState::Synced => {
                is_failing = false;
                publish(&listing, clusters(cache.all(), trust));
            }
            SyncState::Failed(error) if !std::mem::replace(&mut is_failing, true) => {
                tracing::warn!(%error, "cannot read the Secrets; keeping their clusters");
            }
            _ => {}
        }
    }
}

fn clusters(mut secrets: Vec<Arc<Record>>, trust: Trust) -> BTreeMap<String, KubeconfigSource> {
    // `a-kubeconfig` comes after `a`, and so takes its place.
    secrets.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    let cluster = |Record { metadata: Metadata { namespace, name, .. }, kubeconfig }: &Record| {
        Some((
            format!("{namespace}/{}", name.strip_suffix(SUFFIX).unwrap_or(name)),
            KubeconfigSource::Secret(kubeconfig.clone()?, trust),
        ))
    };
    secrets.iter().filter_map(|secret| cluster(secret)).collect()
}
