//! The benchmark's own API client, which sends JSON and limits the requests in flight.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::core::{DynamicObject, PartialObjectMeta};
use serde_json::Value;
use sexton_runtime::{Caches, Call, Client, Tasks};
use sexton_testenv::Cluster;

use crate::objects::{self, Object};
use crate::watch::Watch;

/// More gains nothing on two cores.
const IN_FLIGHT: usize = 16;

pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The server counts as idle if it serves nothing else for this long.
const IDLE_TIME: Duration = Duration::from_millis(100);

/// The encoding that costs the server least.
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// A DELETE's `propagationPolicy`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Propagation {
    Background,
    Foreground,
    Orphan,
}

/// The API server's metrics, in the Prometheus text format.
pub(crate) struct Metrics(String);

impl Metrics {
    /// Adds up the samples whose line starts with `prefix` and passes `filter`.
    pub(crate) fn sum(&self, prefix: &str, filter: impl Fn(&str) -> bool) -> f64 {
        let samples = self.0.lines().filter(|line| line.starts_with(prefix) && filter(line));
        samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }
}

pub(crate) struct Api {
    caches: Caches,
    sent: Cell<u64>,
    _tasks: Tasks,
}

impl Api {
    pub(crate) async fn new(cluster: &Cluster) -> Result<Self> {
        Self::connect(cluster.config()).await
    }

    pub(crate) async fn connect(config: kube::Config) -> Result<Self> {
        let tasks = Tasks::new();
        let caches = Caches::new(Client::new(config.into(), &tasks).await?, &tasks, Duration::ZERO);
        Ok(Self { caches, sent: Cell::new(0), _tasks: tasks })
    }

    async fn send(&self, call: Call) -> Result<Vec<u8>> {
        self.sent.update(|sent| sent + 1);
        Ok(self.caches.client().send(call).await?)
    }

    pub(crate) async fn json(&self, call: Call) -> Result<Value> {
        Ok(serde_json::from_slice(&self.send(call).await?)?)
    }

    pub(crate) async fn send_all(&self, calls: impl IntoIterator<Item = Call>) -> Result<()> {
        let replies = stream::iter(calls).map(|call| self.send(call.accept(PROTOBUF))).buffer_unordered(IN_FLIGHT);
        replies.try_for_each(async |_| Ok(())).await
    }

    pub(crate) async fn delete_all(&self, objects: impl IntoIterator<Item = &Object>) -> Result<()> {
        self.send_all(objects.into_iter().map(|object| Call::new("DELETE", object.path()))).await
    }

    /// The objects' metadata, sorted by name. An empty namespace means all.
    pub(crate) async fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Object>> {
        let mut all = Vec::new();
        let mut page = String::new();
        loop {
            let path = format!("{}?limit=5000&continue={page}", objects::collection(kind).path(namespace, ""));
            let mut list = self.json(Call::new("GET", path).accept(METADATA_LIST)).await?;
            all.extend(list["items"].as_array_mut().into_iter().flat_map(std::mem::take).map(Object));
            let Some(next) = list["metadata"]["continue"].as_str() else { return Ok(all) };
            page = next.into();
        }
    }

    pub(crate) async fn watch(&self, kind: &str, namespace: &str) -> Result<Watch<PartialObjectMeta>> {
        Watch::open(self.caches.metadata(objects::collection(kind).in_namespace(namespace))).await
    }

    pub(crate) async fn watch_full(&self, kind: &str, namespace: &str) -> Result<Watch<DynamicObject>> {
        Watch::open(self.caches.dynamic(objects::collection(kind).in_namespace(namespace))).await
    }

    /// Creates an owner and one dependent, in that order.
    pub(crate) async fn create_pair(&self, name: &str) -> Result<[Object; 2]> {
        let owner = self.create(Object::new("ConfigMap", "default", &format!("{name}-owner"))).await?;
        let dependent =
            self.create(Object::new("ConfigMap", "default", &format!("{name}-dependent")).owned_by(&[&owner])).await?;
        Ok([owner, dependent])
    }

    /// The API server's CPU time since its start, in seconds.
    pub(crate) async fn server_cpu(&self) -> Result<f64> {
        let cpu = self.metrics().await?.sum("process_cpu_seconds_total ", |_| true);
        ensure!(cpu > 0.0, "the API server does not report its CPU time");
        Ok(cpu)
    }

    pub(crate) async fn metrics(&self) -> Result<Metrics> {
        let text = self.caches.client().send(Call::new("GET", "/metrics").accept("text/plain")).await?;
        Ok(Metrics(String::from_utf8(text)?))
    }

    /// Waits until the server is idle, and returns how many requests it has served to other clients, not counting
    /// watches. Only the difference between two results is meaningful.
    pub(crate) async fn requests_when_idle(&self) -> Result<u64> {
        let mut last = None;
        loop {
            let all = self.metrics().await?.sum("apiserver_request_total{", |line| !line.contains("\"WATCH\""));
            let served = (all as u64).saturating_sub(self.sent.get());
            if last.replace(served).is_some_and(|last| served <= last + 1) {
                return Ok(served);
            }
            tokio::time::sleep(IDLE_TIME).await;
        }
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.json(Call::new("GET", path)).await.with_context(|| format!("cannot read {path}"))
    }

    /// Creates by server-side apply, because the server delays a POST to a new kind by two seconds. Returns only a
    /// reference to the object.
    pub(crate) async fn create(&self, object: Object) -> Result<Object> {
        let path = object.path();
        let call = Call::new("PATCH", format!("{path}?fieldManager=bench"));
        let created = self.json(call.body("application/apply-patch+yaml", object.0.to_string())).await;
        Ok(Object::reference_to(&created.with_context(|| format!("cannot create {path}"))?))
    }

    pub(crate) async fn create_all(&self, objects: impl IntoIterator<Item = Object>) -> Result<Vec<Object>> {
        stream::iter(objects).map(|each| self.create(each)).buffered(IN_FLIGHT).try_collect().await
    }

    pub(crate) async fn delete(&self, object: &Object, policy: Propagation) -> Result<()> {
        self.send(Call::new("DELETE", format!("{}?propagationPolicy={policy:?}", object.path()))).await?;
        Ok(())
    }

    /// Installs custom kinds, and returns once each can be listed.
    pub(crate) async fn install_crds(&self, kinds: &[String]) -> Result<()> {
        self.create_all(kinds.iter().map(|kind| objects::crd(kind))).await?;
        for kind in kinds {
            let path = objects::collection(kind).path("", "");
            wait_until("a new kind is served", async || Ok(self.get(&path).await.is_ok())).await?;
        }
        Ok(())
    }
}

/// Polls `condition`. Use it for set-up and checks, and use a watch for anything that is timed.
pub(crate) async fn wait_until(what: &str, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let wait = async {
        while !condition().await? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    tokio::time::timeout(WAIT_TIMEOUT, wait).await.with_context(|| format!("gave up waiting until {what}"))?
}
