//! `why` and `tree` beside `kubectl get` over every kind, and the memory of `scan`.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sexton_testenv::Cluster;
use tokio::process::Command;

use crate::api::Api;
use crate::population::{APP_SIZE, Population};
use crate::specimens::Specimen;
use crate::{process, report};

const CUSTOM_KINDS: usize = 100;
const OBJECTS: usize = 5_000;
const SCANNED_OBJECTS: usize = 50_000;

/// The peak only rises, so the last sample misses at most this much of the end.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(2);

fn command(program: &Path, cluster: &Cluster, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).env("KUBECONFIG", cluster.kubeconfig()).env("KUBECACHEDIR", cluster.folder().join("cache"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

async fn timed(mut command: Command, expected: &str) -> Result<(Duration, String)> {
    let began = Instant::now();
    let output = command.output().await?;
    let (time, text) = (began.elapsed(), String::from_utf8_lossy(&output.stdout).into_owned());
    ensure!(
        text.contains(expected),
        "{command:?} did not name {expected}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok((time, text))
}

pub(super) async fn answers(rounds: u32, sexton: &Path) -> Result<()> {
    let cluster = Cluster::builder().without_controllers().start().await?;
    let api = Api::new(&cluster).await?;
    let population = Population::make(&api, OBJECTS).await?;
    api.define(&(2..CUSTOM_KINDS).map(|number| format!("Extra{number}")).collect::<Vec<_>>()).await?;
    let app = &population.apps[0];
    api.create(Specimen::new("Secret", app.namespace(), "culprit").owned_by(&[app]).held()).await?;
    api.delete(app, "Foreground").await?;

    let kinds = command(cluster.kubectl(), &cluster, &["api-resources", "--verbs=list", "-o", "name"]);
    let kinds = timed(kinds, "secrets").await?.1.split_whitespace().collect::<Vec<_>>().join(",");
    let target = format!("app/{}", app.name());
    let runs = [
        ("`kubectl get -A -o json` over every kind", cluster.kubectl(), vec!["get", &kinds, "-A", "-o", "json"]),
        ("`kubectl get` over every kind, one namespace", cluster.kubectl(), vec!["get", &kinds, "-n", app.namespace()]),
        ("`sexton why`", sexton, vec!["why", &target, "-n", app.namespace()]),
        ("`sexton tree`", sexton, vec!["tree", &target, "-n", app.namespace()]),
    ];
    let mut times = runs.each_ref().map(|_| Vec::new());
    // The first round fills kubectl's cache of discovery, and is not counted.
    for round in 0..=rounds {
        for ((_, program, arguments), times) in runs.iter().zip(&mut times) {
            let (time, _) = timed(command(program, &cluster, arguments), "culprit").await?;
            times.extend((round > 0).then_some(time));
        }
    }
    runs.iter().zip(&times).for_each(|((measure, ..), times)| report::times(measure, times));
    for (name, ours) in [("why", &times[2]), ("tree", &times[3])] {
        report::ratios(&format!("`{name}`, times as fast as kubectl on the cluster"), &times[0], ours);
        report::ratios(&format!("`{name}`, times as fast as kubectl on the namespace"), &times[1], ours);
    }
    Ok(cluster.stop().await?)
}

pub(super) async fn scan(rounds: u32, sexton: &Path) -> Result<()> {
    let cluster = Cluster::builder().without_controllers().start().await?;
    let api = Api::new(&cluster).await?;
    let population = Population::make(&api, SCANNED_OBJECTS).await?;
    let last = population.apps.last().context("there are no apps")?;
    api.delete(last, "Background").await?;

    let (mut times, mut peaks) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let (began, child) = (Instant::now(), command(sexton, &cluster, &["scan"]).spawn()?);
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
        times.push(began.elapsed());
        peaks.push(peak);
    }
    let size = population.apps.len() * APP_SIZE;
    report::times(&format!("`sexton scan` of {size} objects"), &times);
    report::figures("Its peak memory", peaks, " MiB");
    Ok(cluster.stop().await?)
}
