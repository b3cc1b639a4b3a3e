//! How soon a subject reacts: to a new kind, to a pod's deletion, and to its leader's end.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::json;

use crate::api::until;
use crate::comparison::Sample;
use crate::population::Population;
use crate::specimens::Specimen;
use crate::trial::{Trial, milliseconds};

/// kube-controller-manager reads discovery this often, so the samples are spread over it.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(30);

/// Slower than any rate limit.
const DELETION_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn new_kind(trial: &Trial<'_>) -> Result<Vec<Sample>> {
    let (api, _running) = (&trial.api, trial.start().await?);
    let sample = async |kind: String| {
        let began = Instant::now();
        api.define(std::slice::from_ref(&kind)).await?;
        let object = |name: &str| Specimen::new(&kind, "default", name);
        let (owner, other) = (api.create(object("owner")).await?, api.create(object("bystander")).await?);
        let made = api
            .create_all([object("dependent").owned_by(&[&owner]), object("bystanders-own").owned_by(&[&other])])
            .await?;
        let mut watch = api.watch(&kind, "default").await?;
        api.delete(&owner, "Background").await?;
        api.delete_all(trial.is_bare().then_some(&made[0])).await?;
        watch.deleted("dependent", 1).await?;
        let time = milliseconds(began);
        ensure!(api.list(&kind, "default").await?.len() == 2, "a bystander is gone");
        Ok(Sample::headline("A new kind, ms", time))
    };
    let (mut pending, mut samples) = (FuturesUnordered::new(), Vec::new());
    for round in 0..trial.setup.rounds {
        pending.push(sample(format!("Novel{round}")));
        let drained = async {
            while let Some(sample) = pending.next().await {
                samples.push(sample);
            }
        };
        _ = tokio::time::timeout(DISCOVERY_PERIOD / trial.setup.rounds, drained).await;
    }
    samples.extend(pending.collect::<Vec<_>>().await);
    samples.into_iter().collect()
}

pub(super) async fn quota(trial: &Trial<'_>) -> Result<Vec<Sample>> {
    let (api, space) = (&trial.api, trial.namespace("metered").await?);
    let count = 500 + 2 * trial.setup.rounds as usize;
    let pods = api
        .create_all((0..count).map(|number| Specimen::new("Pod", space.name(), &format!("pod-{number}")).filled()))
        .await?;
    let (quota, _running) = (api.create(Specimen::quota(space.name())).await?, trial.start().await?);
    let mut watch = api.watch_whole("ResourceQuota", space.name()).await?;
    let mut charged = async |count: usize| {
        let count = count.to_string();
        let used = json!({"status": {"used": {"pods": count}}});
        api.patch_all(trial.is_bare().then(|| (format!("{}/status", quota.path()), used))).await?;
        watch.shows(|quota| quota.data["status"]["used"]["pods"] == count).await
    };
    charged(count).await?;
    let mut samples = Vec::new();
    for left in (500..count).rev() {
        tokio::time::sleep(DELETION_INTERVAL).await;
        let began = Instant::now();
        api.delete(&pods[left], "Background").await?;
        charged(left).await?;
        samples.push(Sample::headline("Quota after a deletion, ms", milliseconds(began)));
    }
    Ok(samples)
}

pub(super) async fn takeover(trial: &Trial<'_>) -> Result<Vec<Sample>> {
    let (api, population) = (&trial.api, Population::make(&trial.api, 1_000).await?);
    let leader = std::cell::RefCell::new(trial.launch(&["--leader-elect=true"])?);
    trial.small_cascade().await?;
    let samples = trial.rounds(async || {
        let (standby, [owner, dependent]) = (trial.launch(&["--leader-elect=true"])?, trial.pair().await?);
        standby.settle().await?;
        let (mut watch, old) = (api.watch("ConfigMap", "default").await?, leader.replace(standby));
        let began = Instant::now();
        old.terminate()?;
        until("the leader has ended", async || Ok(old.memory("VmRSS").is_err())).await?;
        api.delete(&owner, "Background").await?;
        watch.deleted(dependent.name(), 1).await?;
        Ok(vec![Sample::headline("Takeover after SIGTERM, ms", milliseconds(began))])
    });
    let samples = samples.await?;
    population.check_by_removing_one(api).await?;
    Ok(samples)
}
