//! A bare client: JSON in, JSON out, and as many requests at once as help.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::core::{DynamicObject, PartialObjectMeta};
use serde_json::Value;
use sexton_runtime::{Caches, Call, Client, Tasks};
use sexton_testenv::Cluster;

use crate::specimens::{self, Specimen};
use crate::watch::Watch;

/// More gains nothing on two cores.
const IN_FLIGHT: usize = 16;

pub(crate) const PATIENCE: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const QUIET: Duration = Duration::from_millis(100);

/// The reply that costs the server least.
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub(crate) struct Api {
    caches: Caches,
    sent: Cell<u64>,
    _tasks: Tasks,
}

impl Api {
    pub(crate) async fn new(cluster: &Cluster) -> Result<Self> {
        let tasks = Tasks::new();
        let caches = Caches::new(Client::new(cluster.config().into(), &tasks).await?, &tasks, Duration::ZERO);
        Ok(Self { caches, sent: Cell::new(0), _tasks: tasks })
    }

    async fn send(&self, call: Call) -> Result<Vec<u8>> {
        self.sent.update(|sent| sent + 1);
        Ok(self.caches.client().send(call).await?)
    }

    pub(crate) async fn json(&self, call: Call) -> Result<Value> {
        Ok(serde_json::from_slice(&self.send(call).await?)?)
    }

    pub(crate) async fn flood(&self, calls: impl IntoIterator<Item = Call>) -> Result<()> {
        let replies = stream::iter(calls).map(|call| self.send(call.accept(PROTOBUF))).buffer_unordered(IN_FLIGHT);
        replies.try_for_each(async |_| Ok(())).await
    }

    pub(crate) async fn delete_all(&self, objects: impl IntoIterator<Item = &Specimen>) -> Result<()> {
        self.flood(objects.into_iter().map(|object| Call::new("DELETE", object.path()))).await
    }

    /// Each is a path and a merge patch.
    pub(crate) async fn patch_all(&self, patches: impl IntoIterator<Item = (String, Value)>) -> Result<()> {
        let call = |(path, patch): (String, Value)| {
            Call::new("PATCH", path).body("application/merge-patch+json", patch.to_string())
        };
        self.flood(patches.into_iter().map(call)).await
    }

    /// The objects' metadata, sorted by name.
    pub(crate) async fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Specimen>> {
        let mut all = Vec::new();
        let mut page = String::new();
        loop {
            let path = format!("{}?limit=5000&continue={page}", specimens::collection(kind, namespace));
            let mut list = self.json(Call::new("GET", path).accept(METADATA_LIST)).await?;
            all.extend(list["items"].as_array_mut().into_iter().flat_map(std::mem::take).map(Specimen));
            let Some(next) = list["metadata"]["continue"].as_str() else { return Ok(all) };
            page = next.into();
        }
    }

    pub(crate) async fn watch(&self, kind: &str, namespace: &str) -> Result<Watch<PartialObjectMeta>> {
        Watch::open(self.caches.metadata(specimens::watchable(kind, namespace))).await
    }

    pub(crate) async fn watch_whole(&self, kind: &str, namespace: &str) -> Result<Watch<DynamicObject>> {
        Watch::open(self.caches.dynamic(specimens::watchable(kind, namespace))).await
    }

    /// An owner and its one dependent.
    pub(crate) async fn pair(&self, name: &str) -> Result<[Specimen; 2]> {
        let owner = self.create(Specimen::new("ConfigMap", "default", &format!("{name}-owner"))).await?;
        let dependent = self
            .create(Specimen::new("ConfigMap", "default", &format!("{name}-dependent")).owned_by(&[&owner]))
            .await?;
        Ok([owner, dependent])
    }

    pub(crate) async fn metrics(&self) -> Result<String> {
        Ok(String::from_utf8(self.caches.client().send(Call::new("GET", "/metrics").accept("text/plain")).await?)?)
    }

    /// How many requests of others the server has answered, watches apart, once that has stopped rising. Only a
    /// difference means anything.
    pub(crate) async fn served_when_quiet(&self) -> Result<u64> {
        let mut last = None;
        loop {
            let metrics = self.metrics().await?;
            let counters = metrics
                .lines()
                .filter(|line| line.starts_with("apiserver_request_total{") && !line.contains("\"WATCH\""));
            let all: f64 = counters.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum();
            let served = (all as u64).saturating_sub(self.sent.get());
            if last.replace(served).is_some_and(|last| served <= last + 1) {
                return Ok(served);
            }
            tokio::time::sleep(QUIET).await;
        }
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.json(Call::new("GET", path)).await.with_context(|| format!("cannot read {path}"))
    }

    /// An apply, since the server holds a POST to a new kind for two seconds. Only what names the object is kept.
    pub(crate) async fn create(&self, specimen: Specimen) -> Result<Specimen> {
        let path = specimen.path();
        let call = Call::new("PATCH", format!("{path}?fieldManager=bench"));
        let made = self.json(call.body("application/apply-patch+yaml", specimen.0.to_string())).await;
        Ok(Specimen::reference_to(&made.with_context(|| format!("cannot create {path}"))?))
    }

    pub(crate) async fn create_all(&self, specimens: impl IntoIterator<Item = Specimen>) -> Result<Vec<Specimen>> {
        stream::iter(specimens).map(|each| self.create(each)).buffered(IN_FLIGHT).try_collect().await
    }

    pub(crate) async fn delete(&self, object: &Specimen, policy: &str) -> Result<()> {
        self.send(Call::new("DELETE", format!("{}?propagationPolicy={policy}", object.path()))).await?;
        Ok(())
    }

    /// Installs custom kinds, and returns once each can be listed.
    pub(crate) async fn define(&self, kinds: &[String]) -> Result<()> {
        self.create_all(kinds.iter().map(|kind| specimens::definition(kind))).await?;
        for kind in kinds {
            let path = specimens::collection(kind, "");
            until("a new kind is served", async || Ok(self.get(&path).await.is_ok())).await?;
        }
        Ok(())
    }
}

/// Polls, so it is for set-up and checks and not for what is timed.
pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let wait = async {
        while !holds().await? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, wait).await.with_context(|| format!("gave up waiting until {what}"))?
}
