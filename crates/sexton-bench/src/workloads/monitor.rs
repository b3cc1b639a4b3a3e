//! The memory of `monitor` beside that of `run`, and what it asks of a cluster at rest.

use std::ffi::OsStr;
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use sexton_testenv::Cluster;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::api::{Api, wait_until};
use crate::population::Population;
use crate::process::Process;
use crate::report;
use crate::trial::Subject;

const OBJECTS: usize = 50_000;
const STUCK_OBJECTS: usize = 1_000;

/// With `--older-than=1s`, the monitor makes a pass each second.
const REST: Duration = Duration::from_secs(10);

pub(super) async fn run(rounds: u32, sexton: &Path) -> Result<()> {
    let cluster = Cluster::builder().without_controllers().start().await?;
    let api = Api::new(&cluster).await?;
    let population = Population::create(&api, OBJECTS).await?;
    population.add_quotas(&api).await?;
    population.make_stuck(&api, STUCK_OBJECTS).await?;
    let (mut of_run, mut of_monitor, mut requests_at_rest, mut cpu) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds {
        let run = Subject::Sexton.launch(sexton, &cluster, &[])?;
        population.check_by_removing_one(&api).await?;
        run.wait_until_idle().await?;
        of_run.push(run.memory("VmRSS")?);
        drop(run);

        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let flags = ["monitor", "--older-than=1s", "--http-address", &address, "--kubeconfig"].map(OsStr::new);
        let monitor = Process::start(sexton, flags.into_iter().chain([cluster.kubeconfig().as_os_str()]))?;
        wait_until("the monitor counts what is stuck", async || {
            Ok(sum(&address, "sexton_stuck_objects").await.ok() == Some(STUCK_OBJECTS))
        })
        .await?;
        // The last watch may open just after the first count.
        tokio::time::sleep(REST / 5).await;
        let requests = async || anyhow::Ok(sum(&address, "sexton_requests_total").await? as f64);
        let before = (requests().await?, monitor.cpu()?);
        tokio::time::sleep(REST).await;
        requests_at_rest.push(requests().await? - before.0);
        cpu.push((monitor.cpu()? - before.1) / REST.as_secs_f64());
        of_monitor.push(monitor.memory("VmRSS")?);
    }
    report::values(&format!("Memory of `run` with {OBJECTS} objects"), of_run, " MiB");
    report::values("Memory of `monitor`", of_monitor, " MiB");
    report::values(&format!("Requests other than discovery in {} s at rest", REST.as_secs()), requests_at_rest, "");
    report::values("CPU for each second, at one pass a second", cpu, " ms");
    Ok(cluster.stop().await?)
}

/// Adds up a metric's samples. It leaves out the status 304, which only discovery gets.
async fn sum(address: &str, metric: &str) -> Result<usize> {
    let (mut stream, mut page) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
    stream.read_to_string(&mut page).await?;
    let samples = page.lines().filter(|line| line.starts_with(metric) && !line.contains(r#"code="304""#));
    Ok(samples.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum())
}
