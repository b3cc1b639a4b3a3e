//! A subject's resource usage: memory, start-up time, and CPU for irrelevant updates.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use crate::api::Propagation;
use crate::comparison::Sample;
use crate::objects::merge_patch;
use crate::population::Population;
use crate::process::Process;
use crate::trial::{Trial, milliseconds};

const UPDATES: usize = 2_000;

/// Launches the subject, and returns the milliseconds until it has collected existing garbage.
async fn timed_start(trial: &Trial<'_>) -> Result<(Process, f64)> {
    let [owner, dependent] = trial.create_pair().await?;
    trial.api.delete(&owner, Propagation::Background).await?;
    let mut watch = trial.api.watch("ConfigMap", "default").await?;
    let (started, process) = (Instant::now(), trial.launch(&[])?);
    watch.wait_for_deletions(dependent.name(), 1).await?;
    Ok((process, milliseconds(started)))
}

pub(super) async fn memory(trial: &Trial<'_>, size: usize) -> Result<Vec<Sample>> {
    let (process, _) = timed_start(trial).await?;
    process.wait_until_idle().await?;
    let empty = process.memory("VmRSS")?;
    drop(process);
    let population = Population::create(&trial.api, size).await?;
    population.add_quotas(&trial.api).await?;
    let mut samples = trial
        .rounds(async || {
            let server_before = trial.api.server_cpu().await?;
            let (process, time) = timed_start(trial).await?;
            process.wait_until_idle().await?;
            let server_cpu = trial.api.server_cpu().await? - server_before;
            population.check_by_removing_one(&trial.api).await?;
            process.wait_until_idle().await?;
            let (resident, each) = (process.memory("VmRSS")?, 1.0 / size as f64);
            Ok(vec![
                Sample::headline(format!("Memory with {size} objects, MiB"), resident),
                Sample::new(format!("Peak memory with {size}, MiB"), process.memory("VmHWM")?),
                Sample::new(format!("Memory for each of {size}, KiB"), (resident - empty) * 1024.0 * each),
                Sample::new(format!("First collection with {size}, ms"), time),
                Sample::new(format!("CPU to start, for each of {size}, µs"), process.cpu()? * 1000.0 * each),
                Sample::new(
                    format!("API server's CPU for that start, for each of {size}, µs"),
                    server_cpu * 1e6 * each,
                ),
            ])
        })
        .await?;
    samples.push(Sample::new(format!("Memory before the {size}, MiB"), empty));
    Ok(samples)
}

pub(super) async fn churn(trial: &Trial<'_>) -> Result<Vec<Sample>> {
    let (api, population) = (&trial.api, Population::create(&trial.api, 500).await?);
    population.add_quotas(api).await?;
    let process = trial.launch(&[])?;
    trial.small_cascade().await?;
    let samples = trial.rounds(async || {
        let round = trial.unique_name("round");
        // A stride that shares no factor with the population's size mixes the kinds evenly.
        let updates = population.all.iter().cycle().step_by(77).take(UPDATES).enumerate().map(|(serial, object)| {
            match object.kind() {
                "Pod" => merge_patch(
                    format!("{}/status", object.path()),
                    &json!({"status": {"message": format!("{round} {serial}")}}),
                ),
                _ => merge_patch(
                    object.path(),
                    &json!({"metadata": {"annotations": {"beat": format!("{round} {serial}")}}}),
                ),
            }
        });
        process.wait_until_idle().await?;
        let (before, server_before) = (process.cpu()?, api.server_cpu().await?);
        api.send_all(updates).await?;
        api.requests_when_idle().await?;
        let (cpu, server_cpu) = (process.cpu()? - before, (api.server_cpu().await? - server_before) * 1000.0);
        let thousands = UPDATES as f64 / 1000.0;
        Ok(vec![
            Sample::headline("CPU for 1000 irrelevant updates, ms", cpu / thousands),
            Sample::new("API server's CPU for those updates and their events, ms", server_cpu / thousands),
        ])
    });
    let samples = samples.await?;
    population.check_by_removing_one(api).await?;
    Ok(samples)
}
