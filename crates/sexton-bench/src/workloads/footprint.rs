//! What a subject's process takes: memory, time to start, and CPU for updates that do not concern it.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use crate::comparison::Sample;
use crate::population::Population;
use crate::process::Running;
use crate::trial::{Trial, milliseconds};

const UPDATES: usize = 2_000;

/// The time until it has collected something that was waiting for it.
async fn timed_start(trial: &Trial<'_>) -> Result<(Running, f64)> {
    let [owner, dependent] = trial.pair().await?;
    trial.api.delete(&owner, "Background").await?;
    let mut watch = trial.api.watch("ConfigMap", "default").await?;
    let (began, running) = (Instant::now(), trial.launch(&[])?);
    watch.deleted(dependent.name(), 1).await?;
    Ok((running, milliseconds(began)))
}

pub(super) async fn memory(trial: &Trial<'_>, size: usize) -> Result<Vec<Sample>> {
    let (running, _) = timed_start(trial).await?;
    running.settle().await?;
    let empty = running.memory("VmRSS")?;
    drop(running);
    let population = Population::make(&trial.api, size).await?;
    population.add_quotas(&trial.api).await?;
    let mut samples = trial
        .rounds(async || {
            let (running, time) = timed_start(trial).await?;
            population.check_by_removing_one(&trial.api).await?;
            running.settle().await?;
            let (resident, each) = (running.memory("VmRSS")?, 1.0 / size as f64);
            Ok(vec![
                Sample::headline(format!("Memory with {size} objects, MiB"), resident),
                Sample::new(format!("Peak memory with {size}, MiB"), running.memory("VmHWM")?),
                Sample::new(format!("Memory for each of {size}, KiB"), (resident - empty) * 1024.0 * each),
                Sample::new(format!("First collection with {size}, ms"), time),
                Sample::new(format!("CPU to start, for each of {size}, µs"), running.cpu()? * 1000.0 * each),
            ])
        })
        .await?;
    samples.push(Sample::new(format!("Memory before the {size}, MiB"), empty));
    Ok(samples)
}

pub(super) async fn churn(trial: &Trial<'_>) -> Result<Vec<Sample>> {
    let (api, population) = (&trial.api, Population::make(&trial.api, 500).await?);
    population.add_quotas(api).await?;
    let running = trial.launch(&[])?;
    trial.small_cascade().await?;
    let samples = trial.rounds(async || {
        let round = trial.fresh("round");
        // A stride that shares no factor with the population's size mixes the kinds evenly.
        let updates = population.all.iter().cycle().step_by(77).take(UPDATES).enumerate().map(|(serial, object)| {
            match object.kind() {
                "Pod" => {
                    (format!("{}/status", object.path()), json!({"status": {"message": format!("{round} {serial}")}}))
                }
                _ => (object.path(), json!({"metadata": {"annotations": {"beat": format!("{round} {serial}")}}})),
            }
        });
        running.settle().await?;
        let before = running.cpu()?;
        api.patch_all(updates).await?;
        api.served_when_quiet().await?;
        Ok(vec![Sample::headline(
            "CPU for 1000 irrelevant updates, ms",
            (running.cpu()? - before) * 1000.0 / UPDATES as f64,
        )])
    });
    let samples = samples.await?;
    population.check_by_removing_one(api).await?;
    Ok(samples)
}
