//! Many clusters in one process: what each costs, how soon it is served, and what its removal leaks.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sexton_runtime::{Call, Client, Tasks};
use sexton_testenv::{Cluster, Fleet};

use crate::api::{Api, Propagation, wait_until};
use crate::population::Population;
use crate::process::Process;
use crate::trial::Subject;
use crate::{Settings, report};

const COUNT: usize = 10;
const TURNOVER: usize = 200;
/// The objects of the cluster that is listed while a neighbour is timed.
const HUGE: usize = 20_000;

struct Usage {
    memory: f64,
    tasks: f64,
    descriptors: f64,
}

/// One `sexton run` that serves every kubeconfig in a folder.
struct Host {
    process: Process,
    folder: tempfile::TempDir,
    status: Client,
    _connections: Tasks,
}

impl Host {
    async fn start(settings: &Settings, any: &Cluster) -> Result<Self> {
        let address: SocketAddr = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let (folder, connections) = (tempfile::tempdir()?, Tasks::new());
        let flags = [format!("--clusters-from-dir={}", folder.path().display()), format!("--http-address={address}")];
        let process = Subject::Sexton.launch(&settings.sexton, any, &flags.each_ref().map(String::as_str))?;
        let status = Client::new(kube::Config::new(format!("http://{address}").parse()?).into(), &connections).await?;
        Ok(Self { process, folder, status, _connections: connections })
    }

    fn file(&self, number: usize) -> PathBuf {
        self.folder.path().join(number.to_string())
    }

    /// Adds a cluster, and returns the time until the cluster's garbage is collected.
    async fn add(&self, number: usize, cluster: &Cluster, api: &Api) -> Result<Duration> {
        let [owner, dependent] = api.create_pair("waiting").await?;
        api.delete(&owner, Propagation::Background).await?;
        let (mut watch, started) = (api.watch("ConfigMap", "default").await?, Instant::now());
        std::os::unix::fs::symlink(cluster.kubeconfig(), self.file(number))?;
        watch.wait_for_deletions(dependent.name(), 1).await?;
        Ok(started.elapsed())
    }

    async fn metrics(&self) -> Result<String> {
        Ok(String::from_utf8(self.status.send(Call::new("GET", "/metrics")).await?)?)
    }

    async fn remove(&self, number: usize) -> Result<()> {
        std::fs::remove_file(self.file(number))?;
        let series = format!("cluster=\"{number}\"");
        wait_until("the cluster is removed", async || {
            Ok(self.metrics().await.is_ok_and(|text| !text.contains(&series)))
        })
        .await
    }

    async fn usage(&self) -> Result<Usage> {
        self.process.wait_until_idle().await?;
        let descriptors = self.process.descriptors()?.len() as f64;
        let tasks = self.metrics().await?.lines().find_map(|line| line.strip_prefix("sexton_tasks ")?.parse().ok());
        Ok(Usage {
            memory: self.process.memory("VmRSS")?,
            tasks: tasks.context("there is no sexton_tasks")?,
            descriptors,
        })
    }
}

pub(super) async fn run(settings: &Settings) -> Result<()> {
    let fleet = Fleet::start(vec![Cluster::builder().without_controllers(); COUNT]).await?;
    let apis = futures::future::try_join_all(fleet.iter().map(Api::new)).await?;
    let host = Host::start(settings, &fleet[0]).await?;
    let (mut times, mut sizes, mut sockets) = (Vec::new(), Vec::new(), Vec::new());
    for (number, (cluster, api)) in fleet.iter().zip(&apis).enumerate() {
        times.push(host.add(number, cluster, api).await?);
        host.process.wait_until_idle().await?;
        sizes.push(host.process.memory("VmRSS")?);
        sockets.push(host.process.sockets()? as f64);
    }
    let steps = |totals: &[f64]| totals.windows(2).map(|pair| pair[1] - pair[0]).collect();
    report::times("A new cluster, until it is collected", &times);
    report::values("Memory for each further idle cluster", steps(&sizes), " MiB");
    report::values("Connections for each", steps(&sockets), "");
    report::values(&format!("Memory with {COUNT} clusters"), vec![sizes[COUNT - 1]], " MiB");

    let (last, mut usages) = (COUNT - 1, Vec::new());
    for round in 1..=TURNOVER {
        host.remove(last).await?;
        host.add(last, &fleet[last], &apis[last]).await?;
        if round % (TURNOVER / 4) == 0 || round == 1 {
            usages.push(host.usage().await?);
        }
    }
    let measure = |name| format!("{name}, over {TURNOVER} rounds of removing and adding a cluster");
    report::values(&measure("Memory"), usages.iter().map(|usage| usage.memory).collect(), " MiB");
    report::values(&measure("Tasks"), usages.iter().map(|usage| usage.tasks).collect(), "");
    report::values(&measure("Descriptors"), usages.iter().map(|usage| usage.descriptors).collect(), "");

    host.remove(last).await?;
    beside_a_huge_neighbour(&host, &fleet, &apis).await?;
    drop(host);
    let mut total = 0.0;
    // One at a time, which does not change their memory. The first cluster is measured twice, in place of the huge one.
    for number in (0..last).chain([0]) {
        let ([owner, dependent], manager) =
            (apis[number].create_pair("managed").await?, Subject::Kcm.launch(&settings.sexton, &fleet[number], &[])?);
        let mut watch = apis[number].watch("ConfigMap", "default").await?;
        apis[number].delete(&owner, Propagation::Background).await?;
        watch.wait_for_deletions(dependent.name(), 1).await?;
        manager.wait_until_idle().await?;
        total += manager.memory("VmRSS")?;
    }
    report::values(&format!("Memory of {COUNT} kube-controller-managers"), vec![total], " MiB");
    Ok(fleet.stop().await?)
}

async fn beside_a_huge_neighbour(host: &Host, fleet: &Fleet, apis: &[Api]) -> Result<()> {
    let (last, neighbour) = (COUNT - 1, &apis[0]);
    Population::create(&apis[last], HUGE).await?;
    let (mut times, mut watch) = (Vec::new(), neighbour.watch("ConfigMap", "default").await?);
    std::os::unix::fs::symlink(fleet[last].kubeconfig(), host.file(last))?;
    while !host.metrics().await?.contains(&format!("sexton_cluster_ready{{cluster=\"{last}\"}} 1")) {
        let [owner, dependent] = neighbour.create_pair("timed").await?;
        let started = Instant::now();
        neighbour.delete(&owner, Propagation::Background).await?;
        watch.wait_for_deletions(dependent.name(), 1).await?;
        times.push(started.elapsed());
    }
    report::times(&format!("A cascade while a cluster of {HUGE} objects is taken on"), &times);
    Ok(())
}
