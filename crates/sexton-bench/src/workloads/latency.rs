//! How soon a subject reacts: to a new kind, to a pod's deletion, and to its leader's exit.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::json;

use crate::api::{Propagation, wait_until};
use crate::comparison::Sample;
use crate::objects::{Object, merge_patch};
use crate::population::Population;
use crate::trial::{Trial, milliseconds};

/// kube-controller-manager reads discovery this often, so the samples are spread over it.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(30);

/// Slower than any rate limit.
const DELETION_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn new_kind(trial: &Trial<'_>) -> Result<Vec<Sample>> {
    let (api, _process) = (&trial.api, trial.start().await?);
    let sample = async |kind: String| {
        let started = Instant::now();
        api.install_crds(std::slice::from_ref(&kind)).await?;
        let object = |name: &str| Object::new(&kind, "default", name);
        let (owner, other) = (api.create(object("owner")).await?, api.create(object("bystander")).await?);
        let created = api
            .create_all([object("dependent").owned_by(&[&owner]), object("bystanders-own").owned_by(&[&other])])
            .await?;
        let mut watch = api.watch(&kind, "default").await?;
        api.delete(&owner, Propagation::Background).await?;
        api.delete_all(trial.is_bare().then_some(&created[0])).await?;
        watch.wait_for_deletions("dependent", 1).await?;
        let time = milliseconds(started);
        ensure!(api.list(&kind, "default").await?.len() == 2, "a bystander is gone");
        Ok(Sample::headline("A new kind, ms", time))
    };
    let (mut pending, mut samples) = (FuturesUnordered::new(), Vec::new());
    for round in 0..trial.settings.rounds {
        pending.push(sample(format!("Novel{round}")));
        let drained = async {
            while let Some(sample) = pending.next().await {
                samples.push(sample);
            }
        };
        _ = tokio::time::timeout(DISCOVERY_PERIOD / trial.settings.rounds, drained).await;
    }
    samples.extend(pending.collect::<Vec<_>>().await);
    samples.into_iter().collect()
}

pub(super) async fn quota(trial: &Trial<'_>) -> Result<Vec<Sample>> {
    let (api, namespace) = (&trial.api, trial.namespace("metered").await?);
    let count = 500 + 2 * trial.settings.rounds as usize;
    let pods = api
        .create_all(
            (0..count).map(|number| Object::new("Pod", namespace.name(), &format!("pod-{number}")).with_payload()),
        )
        .await?;
    let (quota, _process) = (api.create(Object::quota(namespace.name())).await?, trial.start().await?);
    let mut watch = api.watch_full("ResourceQuota", namespace.name()).await?;
    let mut charged = async |count: usize| {
        let count = count.to_string();
        let used = json!({"status": {"used": {"pods": count}}});
        api.send_all(trial.is_bare().then(|| merge_patch(format!("{}/status", quota.path()), &used))).await?;
        watch.wait_for(|quota| quota.data["status"]["used"]["pods"] == count).await
    };
    charged(count).await?;
    let mut samples = Vec::new();
    for left in (500..count).rev() {
        tokio::time::sleep(DELETION_INTERVAL).await;
        let started = Instant::now();
        api.delete(&pods[left], Propagation::Background).await?;
        charged(left).await?;
        samples.push(Sample::headline("Quota after a deletion, ms", milliseconds(started)));
    }
    Ok(samples)
}

pub(super) async fn takeover(trial: &Trial<'_>) -> Result<Vec<Sample>> {
    let (api, population) = (&trial.api, Population::create(&trial.api, 1_000).await?);
    let leader = std::cell::RefCell::new(trial.launch(&["--leader-elect=true"])?);
    trial.small_cascade().await?;
    let samples = trial.rounds(async || {
        let (standby, [owner, dependent]) = (trial.launch(&["--leader-elect=true"])?, trial.create_pair().await?);
        standby.wait_until_idle().await?;
        let (mut watch, old) = (api.watch("ConfigMap", "default").await?, leader.replace(standby));
        let started = Instant::now();
        old.terminate()?;
        wait_until("the leader has ended", async || Ok(old.memory("VmRSS").is_err())).await?;
        api.delete(&owner, Propagation::Background).await?;
        watch.wait_for_deletions(dependent.name(), 1).await?;
        Ok(vec![Sample::headline("Takeover after SIGTERM, ms", milliseconds(started))])
    });
    let samples = samples.await?;
    population.check_by_removing_one(api).await?;
    Ok(samples)
}
