//! `why` and `tree` beside `kubectl get` over every kind, and the explainers at scale.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sexton_testenv::Cluster;
use tokio::process::Command;

use crate::api::{Api, Propagation};
use crate::objects::Object;
use crate::population::Population;
use crate::{process, report};

const CUSTOM_KINDS: usize = 100;
const OBJECTS: usize = 5_000;
const SCANNED_OBJECTS: usize = 50_000;
const STUCK_OBJECTS: usize = 1_000;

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

/// Runs a command that must print `expected`, and returns its time and its peak memory in MiB.
async fn measured(mut command: Command, expected: &str) -> Result<(Duration, f64)> {
    let (started, child) = (Instant::now(), command.spawn()?);
    let (pid, mut peak) = (child.id().context("it did not start")?, 0.0);
    let mut ended = std::pin::pin!(child.wait_with_output());
    let output = loop {
        peak = process::memory(pid, "VmHWM").unwrap_or(peak);
        if let Ok(output) = tokio::time::timeout(SAMPLE_INTERVAL, &mut ended).await {
            break output?;
        }
    };
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        String::from_utf8_lossy(&output.stdout).contains(expected),
        "{command:?} did not print {expected}: {complaint}"
    );
    Ok((started.elapsed(), peak))
}

/// Runs two commands in turn, each with its name and what it must print. Reports each, and the second over the first.
async fn compare(rounds: u32, commands: [(&str, &dyn Fn() -> Command, &str); 2]) -> Result<()> {
    let (mut times, mut peaks) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for _ in 0..rounds {
        for (position, (_, command, expected)) in commands.iter().enumerate() {
            let (time, peak) = measured(command(), expected).await?;
            times[position].push(time);
            peaks[position].push(peak);
        }
    }
    for (position, (name, ..)) in commands.iter().enumerate() {
        report::times(name, &times[position]);
        report::values("Its peak memory", peaks[position].clone(), " MiB");
    }
    report::ratios("The second, in times the first's time", &times[1], &times[0]);
    report::values(
        "The second, in times the first's memory",
        peaks[1].iter().zip(&peaks[0]).map(|(second, first)| second / first).collect(),
        "",
    );
    Ok(())
}

pub(super) async fn scan(rounds: u32, sexton: &Path) -> Result<()> {
    let cluster = Cluster::builder().without_controllers().start().await?;
    let api = Api::new(&cluster).await?;
    let population = Population::create(&api, SCANNED_OBJECTS).await?;
    population.make_stuck(&api, STUCK_OBJECTS).await?;
    let scan = || command(sexton, &cluster, &["scan", "--older-than=0s"]);
    let why = || command(sexton, &cluster, &["why", "--older-than=0s"]);
    let name = format!("`sexton scan` of {SCANNED_OBJECTS} objects, of which {STUCK_OBJECTS} are stuck");
    let expected = [format!("StuckDeletion ({STUCK_OBJECTS})"), format!("{STUCK_OBJECTS} stuck")];
    compare(rounds, [(&name, &scan, &expected[0]), ("`sexton why` of them all", &why, &expected[1])]).await?;
    Ok(cluster.stop().await?)
}

pub(super) async fn dump(rounds: u32, sexton: &Path) -> Result<()> {
    const KINDS: &str = "apps,parts,deployments,replicasets,pods,secrets,configmaps";
    let (folder, sizes) = (tempfile::tempdir()?, [OBJECTS, OBJECTS * 10]);
    let path = |size: usize, format: &str| folder.path().join(format!("{size}.{format}"));
    for size in sizes {
        let cluster = Cluster::builder().without_controllers().start().await?;
        let api = Api::new(&cluster).await?;
        Population::create(&api, size).await?.make_stuck(&api, size / 50).await?;
        for format in ["json", "yaml"] {
            let mut kubectl = command(cluster.kubectl(), &cluster, &["get", KINDS, "-A", "-o", format]);
            ensure!(
                kubectl.stdout(std::fs::File::create(path(size, format))?).status().await?.success(),
                "kubectl failed"
            );
        }
        cluster.stop().await?;
    }
    for format in ["json", "yaml"] {
        let why = sizes.map(|size| {
            let path = path(size, format);
            move || {
                let mut command = Command::new(sexton);
                command.args(["why", "--older-than=0s", "--from"]).arg(&path);
                command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
                command
            }
        });
        let megabytes = |size| path(size, format).metadata().map_or(0, |file| file.len() >> 20);
        let names = sizes
            .map(|size| format!("`why --from` {size} objects as {} MiB of {}", megabytes(size), format.to_uppercase()));
        let expected = sizes.map(|size| format!("{} stuck", size / 50));
        compare(rounds, [0, 1].map(|each| (&*names[each], &why[each] as &dyn Fn() -> Command, &*expected[each])))
            .await?;
    }
    Ok(())
}
