//! The engine without a server, on more objects than a server on one machine can hold.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use sexton_core::internal::{Encoded, Packer, Record, read_object};
use sexton_core::{Catalog, Edit, Engine, KindId, Reply, Request, Resource, Settings, Shape, Time, WatchCommand};
use sexton_runtime::RequestError;

use crate::population::{APP_SIZE, APPS_PER_NAMESPACE, PODS_PER_APP};
use crate::{process, report};

const SIZES: [usize; 2] = [100_000, 1_000_000];

/// etcd stores no object with many more than the second.
const OWNER_COUNTS: [usize; 2] = [1_000, 10_000];

/// Those of the other workloads' apps: a kind, how many an app has, and their owner's kind.
const KINDS: [(&str, usize, Option<&str>); 7] = [
    ("App", 1, None),
    ("Deployment", 1, Some("App")),
    ("ReplicaSet", 1, Some("Deployment")),
    ("Pod", PODS_PER_APP, Some("ReplicaSet")),
    ("Secret", 3, Some("App")),
    ("ConfigMap", 3, Some("App")),
    ("Part", 3, Some("App")),
];

/// One app in this many is deleted.
const DELETED_SHARE: usize = 10;

/// A process cannot give all its memory back, so each round has its own.
pub(super) fn run(rounds: u32) -> Result<()> {
    let round = |size: usize| -> Result<[f64; 4]> {
        let output = Command::new(std::env::current_exe()?).arg(format!("--core-round={size}")).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    for size in SIZES {
        let samples = (0..rounds).map(|_| round(size)).collect::<Result<Vec<_>>>()?;
        let column = |column: usize| samples.iter().map(|sample| sample[column]).collect();
        report::values(&format!("Peak memory with {size} objects"), column(0), " MiB");
        report::values("For each object", column(1), " bytes");
        report::values("To take in each object", column(2), " µs");
        report::values("To collect each object of a tenth of the apps", column(3), " µs");
    }
    for count in OWNER_COUNTS {
        let samples = (0..rounds).map(|_| time_owners(count)).collect::<Result<_>>()?;
        report::values(&format!("For each of {count} owners of one object"), samples, " µs");
    }
    Ok(())
}

/// The owners are listed. Then half of them are deleted, and the others go missing and have to be looked up.
fn time_owners(count: usize) -> Result<f64> {
    let mut cluster = Cluster::new();
    cluster.list(0)?;
    let owners = (0..count).map(|app| cluster.record(KINDS[0], app, 0)).collect::<Result<Vec<_>>>()?;
    let reference =
        |owner: &Arc<Record>| json!({"apiVersion": "v1", "kind": "App", "name": owner.name(), "uid": owner.uid()});
    let references = Vec::from_iter(owners.iter().map(reference));
    let metadata =
        json!({"namespace": owners[0].namespace(), "name": "shared", "uid": "s", "ownerReferences": references});
    let shared = read_object(Shape::Metadata, Encoded::Json(&json!({"metadata": metadata}).to_string()))?;
    let in_its_namespace = |owner: &Arc<Record>| {
        let mut owner = owner.unpack();
        Arc::make_mut(&mut owner).namespace = shared.namespace.clone();
        owner
    };
    let owners = Vec::from_iter(owners.iter().map(in_its_namespace));

    let (started, apps) = (Instant::now(), cluster.kinds["App"]);
    cluster.engine.handle_listed(NOW, cluster.kinds["ConfigMap"], vec![Arc::new(shared)]);
    cluster.engine.handle_listed(NOW, apps, owners.clone());
    ensure!(cluster.serve()? == 0, "an object with an owner was collected");
    owners[..count / 2].iter().for_each(|owner| cluster.engine.handle_deleted(NOW, apps, owner));
    cluster.engine.handle_listed(NOW, apps, Vec::new());
    ensure!(cluster.serve()? == 1, "the object was not collected");
    Ok(started.elapsed().as_secs_f64() * 1e6 / count as f64)
}

pub(crate) fn print_one_round(size: usize) -> Result<()> {
    let (apps, empty) = (size / APP_SIZE, process::memory(std::process::id(), "VmRSS")?);
    let mut cluster = Cluster::new();
    let started = Instant::now();
    cluster.list(apps)?;
    let (listed_in, started) = (started.elapsed() - cluster.time_to_decode, Instant::now());
    for app in (0..apps).step_by(DELETED_SHARE) {
        cluster.engine.handle_deleted(NOW, cluster.kinds["App"], &cluster.record(KINDS[0], app, 0)?.unpack());
    }
    let (collected, collected_in) = (cluster.serve()?, started.elapsed());
    ensure!(collected == apps.div_ceil(DELETED_SHARE) * (APP_SIZE - 1), "{collected} objects were collected");
    let peak = process::memory(std::process::id(), "VmHWM")?;
    let bytes_each = (peak - empty) * f64::from(1 << 20) / size as f64;
    let times = [listed_in.as_secs_f64() / size as f64, collected_in.as_secs_f64() / collected as f64];
    println!("{}", json!([peak, bytes_each, times[0] * 1e6, times[1] * 1e6]));
    Ok(())
}

/// The clock stands still, so nothing is retried.
const NOW: Time = Time::from_epoch(Duration::from_secs(1 << 30));

struct Cluster {
    engine: Engine,
    packer: Packer,
    kinds: BTreeMap<String, KindId>,
    time_to_decode: Duration,
}

impl Cluster {
    fn new() -> Self {
        let mut engine = Engine::new(Settings::default(), 1);
        engine.set_leading(NOW, true);
        Self { engine, packer: Packer::default(), kinds: BTreeMap::new(), time_to_decode: Default::default() }
    }

    fn list(&mut self, apps: usize) -> Result<()> {
        self.serve()?;
        let local =
            read_object(Shape::ApiService, Encoded::Json(r#"{"metadata":{"name":"v1.","uid":"a"},"spec":{}}"#))?;
        self.engine.handle_listed(NOW, self.kinds["APIService"], vec![Arc::new(local)]);
        for kind @ (name, count, _) in KINDS {
            let started = Instant::now();
            let records = (0..apps * count).map(|each| self.record(kind, each / count, each % count));
            let records = records.collect::<Result<_>>()?;
            self.time_to_decode += started.elapsed();
            self.engine.handle_listed_records(NOW, self.kinds[name], records);
        }
        ensure!(self.serve()? == 0, "an object with an owner was collected");
        Ok(())
    }

    /// A pod has its usage, as it does under a quota.
    fn record(&self, (kind, _, owner): (&str, usize, Option<&str>), app: usize, number: usize) -> Result<Arc<Record>> {
        let identity = |kind: &str, number: usize| {
            let name = format!("app{app:05}-{number}");
            let random = |half| BuildHasherDefault::<DefaultHasher>::new().hash_one((kind, &name, half));
            let hex = format!("{:016x}{:016x}", random(0), random(1));
            let uid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
            json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": uid})
        };
        let mut metadata = identity(kind, number);
        metadata["namespace"] = format!("team-{}", app / APPS_PER_NAMESPACE).into();
        metadata["resourceVersion"] = "1".into();
        metadata["ownerReferences"] = owner.map(|owner| identity(owner, 0)).into_iter().collect();
        let containers = json!([{"resources": {"requests": {"cpu": "250m", "memory": "64Mi"}}}]);
        let object = json!({"metadata": metadata, "spec": {"containers": containers}}).to_string();
        let shape = if kind == "Pod" { Shape::Pod } else { Shape::Metadata };
        Ok(Arc::new(self.packer.pack(read_object(shape, Encoded::Json(&object))?)))
    }

    /// Answers the engine until it asks no more, and returns how many objects it has deleted.
    fn serve(&mut self) -> Result<usize> {
        let mut deleted = 0;
        while let Some((id, request)) = self.engine.poll_request(NOW) {
            match request {
                Request::Discover { .. } => self.engine.handle_reply(NOW, id, Reply::Catalog(catalog())),
                Request::Write { resource, object, edit: Edit::Delete(_), .. } => {
                    let kind = *self.kinds.get(&*resource.kind).context("its kind is not watched")?;
                    self.engine.handle_reply(NOW, id, Reply::Done);
                    self.engine.handle_deleted(NOW, kind, &object);
                    deleted += 1;
                }
                Request::Get { resource, name, .. } => {
                    let absent = RequestError::absent(&resource.plural, &name).to_failure();
                    self.engine.handle_reply(NOW, id, Reply::Failed(absent));
                }
                other => bail!("the engine has asked for more than it needs: {other:?}"),
            }
        }
        while let Some(WatchCommand::Start(kind, resource, _)) = self.engine.poll_watch() {
            self.kinds.insert(resource.kind.to_string(), kind);
        }
        Ok(deleted)
    }
}

fn catalog() -> Catalog {
    let mut catalog = Catalog::default();
    for (group, kind) in
        KINDS.map(|(kind, ..)| ("", kind)).into_iter().chain([("apiregistration.k8s.io", "APIService")])
    {
        let mut resource = Resource::default();
        (resource.group, resource.version, resource.kind) = (group.into(), "v1".into(), kind.into());
        (resource.plural, resource.namespaced) = (format!("{}s", kind.to_lowercase()).into(), group.is_empty());
        resource.verbs = ["get", "list", "watch", "delete"].into_iter().collect();
        catalog.resources.push(resource);
    }
    catalog
}
