//! Many clusters in one process: what each costs, how soon it is looked after, and what it leaves behind.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sexton_runtime::{Call, Client, Tasks};
use sexton_testenv::{Cluster, Fleet};

use crate::api::{Api, until};
use crate::population::Population;
use crate::process::Running;
use crate::trial::Subject;
use crate::{Setup, report};

const COUNT: usize = 10;
const TURNOVER: usize = 200;
/// The objects of the cluster that is listed while a neighbour is timed.
const HUGE: usize = 20_000;

struct Host {
    process: Running,
    folder: tempfile::TempDir,
    status: Client,
    _connections: Tasks,
}

impl Host {
    async fn start(setup: &Setup, any: &Cluster) -> Result<Self> {
        let address: SocketAddr = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let (folder, connections) = (tempfile::tempdir()?, Tasks::new());
        let flags = [format!("--clusters-from-dir={}", folder.path().display()), format!("--http-address={address}")];
        let process = Subject::Sexton.launch(&setup.sexton, any, &flags.each_ref().map(String::as_str))?;
        let status = Client::new(kube::Config::new(format!("http://{address}").parse()?).into(), &connections).await?;
        Ok(Self { process, folder, status, _connections: connections })
    }

    fn file(&self, number: usize) -> PathBuf {
        self.folder.path().join(number.to_string())
    }

    /// Gives the time until the cluster's garbage is collected.
    async fn add(&self, number: usize, cluster: &Cluster, api: &Api) -> Result<Duration> {
        let [owner, dependent] = api.pair("waiting").await?;
        api.delete(&owner, "Background").await?;
        let (mut watch, began) = (api.watch("ConfigMap", "default").await?, Instant::now());
        std::os::unix::fs::symlink(cluster.kubeconfig(), self.file(number))?;
        watch.deleted(dependent.name(), 1).await?;
        Ok(began.elapsed())
    }

    async fn metrics(&self) -> Result<String> {
        Ok(String::from_utf8(self.status.send(Call::new("GET", "/metrics")).await?)?)
    }

    async fn remove(&self, number: usize) -> Result<()> {
        std::fs::remove_file(self.file(number))?;
        let series = format!("cluster=\"{number}\"");
        until("the cluster is let go", async || Ok(self.metrics().await.is_ok_and(|text| !text.contains(&series))))
            .await
    }

    /// Memory, tasks and descriptors.
    async fn holdings(&self) -> Result<[f64; 3]> {
        self.process.settle().await?;
        let descriptors = self.process.descriptors()?.len() as f64;
        let tasks = self.metrics().await?.lines().find_map(|line| line.strip_prefix("sexton_tasks ")?.parse().ok());
        Ok([self.process.memory("VmRSS")?, tasks.context("there is no sexton_tasks")?, descriptors])
    }
}

pub(super) async fn run(setup: &Setup) -> Result<()> {
    let fleet = Fleet::start(vec![Cluster::builder().without_controllers(); COUNT]).await?;
    let apis = futures::future::try_join_all(fleet.iter().map(Api::new)).await?;
    let host = Host::start(setup, &fleet[0]).await?;
    let (mut times, mut sizes, mut sockets) = (Vec::new(), Vec::new(), Vec::new());
    for (number, (cluster, api)) in fleet.iter().zip(&apis).enumerate() {
        times.push(host.add(number, cluster, api).await?);
        host.process.settle().await?;
        sizes.push(host.process.memory("VmRSS")?);
        sockets.push(host.process.sockets()? as f64);
    }
    let steps = |totals: &[f64]| totals.windows(2).map(|pair| pair[1] - pair[0]).collect();
    report::times("A new cluster, until it is collected", &times);
    report::figures("Memory for each further idle cluster", steps(&sizes), " MiB");
    report::figures("Connections for each", steps(&sockets), "");
    report::figures(&format!("Memory with {COUNT} clusters"), vec![sizes[COUNT - 1]], " MiB");

    let (last, mut holdings) = (COUNT - 1, Vec::new());
    for round in 1..=TURNOVER {
        host.remove(last).await?;
        host.add(last, &fleet[last], &apis[last]).await?;
        if round % (TURNOVER / 4) == 0 || round == 1 {
            holdings.push(host.holdings().await?);
        }
    }
    for (place, (name, unit)) in [("Memory", " MiB"), ("Tasks", ""), ("Descriptors", "")].into_iter().enumerate() {
        let measure = format!("{name}, over {TURNOVER} rounds of removing and adding a cluster");
        report::figures(&measure, holdings.iter().map(|each| each[place]).collect(), unit);
    }

    host.remove(last).await?;
    beside_a_huge_neighbour(&host, &fleet, &apis).await?;
    drop(host);
    let mut total = 0.0;
    // One at a time, which does not change what each holds. The huge cluster is stood in for by the first.
    for number in (0..last).chain([0]) {
        let ([owner, dependent], manager) =
            (apis[number].pair("managed").await?, Subject::Kcm.launch(&setup.sexton, &fleet[number], &[])?);
        let mut watch = apis[number].watch("ConfigMap", "default").await?;
        apis[number].delete(&owner, "Background").await?;
        watch.deleted(dependent.name(), 1).await?;
        manager.settle().await?;
        total += manager.memory("VmRSS")?;
    }
    report::figures(&format!("Memory of {COUNT} kube-controller-managers"), vec![total], " MiB");
    Ok(fleet.stop().await?)
}

async fn beside_a_huge_neighbour(host: &Host, fleet: &Fleet, apis: &[Api]) -> Result<()> {
    let (last, neighbour) = (COUNT - 1, &apis[0]);
    Population::make(&apis[last], HUGE).await?;
    let (mut times, mut watch) = (Vec::new(), neighbour.watch("ConfigMap", "default").await?);
    std::os::unix::fs::symlink(fleet[last].kubeconfig(), host.file(last))?;
    while !host.metrics().await?.contains(&format!("sexton_cluster_ready{{cluster=\"{last}\"}} 1")) {
        let [owner, dependent] = neighbour.pair("timed").await?;
        let began = Instant::now();
        neighbour.delete(&owner, "Background").await?;
        watch.deleted(dependent.name(), 1).await?;
        times.push(began.elapsed());
    }
    report::times(&format!("A cascade while a cluster of {HUGE} objects is taken on"), &times);
    Ok(())
}
