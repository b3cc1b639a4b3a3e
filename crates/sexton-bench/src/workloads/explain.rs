//! `why` and `tree` beside `kubectl get` over every kind, and the memory of `scan`.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sexton_testenv::Cluster;
use tokio::process::Command;

use crate::api::{Api, Propagation};
use crate::objects::Object;
use crate::population::{APP_SIZE, Population};
use crate::{process, report};

const CUSTOM_KINDS: usize = 100;
const OBJECTS: usize = 5_000;
const SCANNED_OBJECTS: usize = 50_000;

/// The peak only rises, so the last sample misses at most this much of the end.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(2);

/// A command to time.
struct Run<'a> {
    measure: &'a str,
    program: &'a Path,
    arguments: Vec<&'a str>,
}

fn command(program: &Path, cluster: &Cluster, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).env("KUBECONFIG", cluster.kubeconfig()).env("KUBECACHEDIR", cluster.folder().join("cache"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

async fn timed(mut command: Command, expected: &str) -> Result<(Duration, String)> {
    let started = Instant::now();
    let output = command.output().await?;
    let (time, text) = (started.elapsed(), String::from_utf8_lossy(&output.stdout).into_owned());
    ensure!(
        text.contains(expected),
        "{command:?} did not name {expected}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok((time, text))
}

pub(super) async fn why_and_tree(rounds: u32, sexton: &Path) -> Result<()> {
    let cluster = Cluster::builder().without_controllers().start().await?;
    let api = Api::new(&cluster).await?;
    let population = Population::create(&api, OBJECTS).await?;
    api.install_crds(&(2..CUSTOM_KINDS).map(|number| format!("Extra{number}")).collect::<Vec<_>>()).await?;
    let app = &population.apps[0];
    api.create(Object::new("Secret", app.namespace(), "culprit").owned_by(&[app]).with_finalizer()).await?;
    api.delete(app, Propagation::Foreground).await?;

    let kinds = command(cluster.kubectl(), &cluster, &["api-resources", "--verbs=list", "-o", "name"]);
    let kinds = timed(kinds, "secrets").await?.1.split_whitespace().collect::<Vec<_>>().join(",");
    let target = format!("app/{}", app.name());
    let namespace = app.namespace();
    let kubectl = |measure, arguments| Run { measure, program: cluster.kubectl(), arguments };
    let runs = [
        kubectl("`kubectl get -A -o json` over every kind", vec!["get", &kinds, "-A", "-o", "json"]),
        kubectl("`kubectl get` over every kind, one namespace", vec!["get", &kinds, "-n", namespace]),
        Run { measure: "`sexton why`", program: sexton, arguments: vec!["why", &target, "-n", namespace] },
        Run { measure: "`sexton tree`", program: sexton, arguments: vec!["tree", &target, "-n", namespace] },
    ];
    let mut times = runs.each_ref().map(|_| Vec::new());
    // The first round fills kubectl's cache of discovery, and is not counted.
    for round in 0..=rounds {
        for (Run { program, arguments, .. }, times) in runs.iter().zip(&mut times) {
            let (time, _) = timed(command(program, &cluster, arguments), "culprit").await?;
            times.extend((round > 0).then_some(time));
        }
    }
    runs.iter().zip(&times).for_each(|(run, times)| report::times(run.measure, times));
    for (name, ours) in [("why", &times[2]), ("tree", &times[3])] {
        report::ratios(&format!("`{name}`, times as fast as kubectl on the cluster"), &times[0], ours);
        report::ratios(&format!("`{name}`, times as fast as kubectl on the namespace"), &times[1], ours);
    }
    Ok(cluster.stop().await?)
}

pub(super) async fn scan(rounds: u32, sexton: &Path) -> Result<()> {
    let cluster = Cluster::builder().without_controllers().start().await?;
    let api = Api::new(&cluster).await?;
    let population = Population::create(&api, SCANNED_OBJECTS).await?;
    let last = population.apps.last().context("there are no apps")?;
    api.delete(last, Propagation::Background).await?;

    let (mut times, mut peaks) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let (started, child) = (Instant::now(), command(sexton, &cluster, &["scan"]).spawn()?);
        let (pid, mut peak) = (child.id().context("scan did not start")?, 0.0);
        let mut ended = std::pin::pin!(child.wait_with_output());
        let output = loop {
            peak = process::memory(pid, "VmHWM").unwrap_or(peak);
            if let Ok(output) = tokio::time::timeout(SAMPLE_INTERVAL, &mut ended).await {
                break output?;
            }
        };
        let found = output.status.code() == Some(1) && String::from_utf8_lossy(&output.stdout).contains(last.name());
        ensure!(found, "scan missed the dangling references: {}", String::from_utf8_lossy(&output.stderr));
        times.push(started.elapsed());
        peaks.push(peak);
    }
    let size = population.apps.len() * APP_SIZE;
    report::times(&format!("`sexton scan` of {size} objects"), &times);
    report::values("Its peak memory", peaks, " MiB");
    Ok(cluster.stop().await?)
}
