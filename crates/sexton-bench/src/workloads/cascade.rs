//! Cascades of ConfigMaps, among bystanders.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::comparison::Sample;
use crate::specimens::Specimen;
use crate::trial::{Trial, milliseconds};

/// An owner and its dependents, in a namespace of their own.
struct Family {
    owner: Specimen,
    dependents: Vec<Specimen>,
}

impl Family {
    async fn make(trial: &Trial<'_>, size: usize) -> Result<Self> {
        let (api, namespace) = (&trial.api, trial.namespace("family").await?);
        let map = |name: &str| Specimen::new("ConfigMap", namespace.name(), name);
        let (owner, other) = (api.create(map("owner")).await?, api.create(map("bystander")).await?);
        api.create_all([map("bystanders-own").owned_by(&[&other]), map("shared").owned_by(&[&owner, &other])]).await?;
        let dependents =
            api.create_all((0..size).map(|number| map(&format!("dependent-{number}")).owned_by(&[&owner]))).await?;
        trial.small_cascade().await?;
        Ok(Self { owner, dependents })
    }

    async fn check(&self, trial: &Trial<'_>, orphans: usize) -> Result<()> {
        let left = trial.api.list("ConfigMap", self.owner.namespace()).await?;
        let (dependents, others): (Vec<_>, Vec<_>) = left.iter().partition(|each| each.name().starts_with("dependent"));
        let others: Vec<&str> = others.iter().map(|each| each.name()).collect();
        ensure!(
            others == ["bystander", "bystanders-own", "shared"],
            "these are left beside the dependents: {others:?}"
        );
        ensure!(dependents.len() == orphans, "{} dependents are left", dependents.len());
        ensure!(
            dependents.iter().all(|each| each.0["metadata"]["ownerReferences"].is_null()),
            "an orphan has an owner"
        );
        Ok(())
    }
}

pub(super) async fn run(trial: &Trial<'_>, policy: &str, size: usize) -> Result<Vec<Sample>> {
    let (api, _running) = (&trial.api, trial.start().await?);
    let name = if policy == "Orphan" { format!("Orphaning {size}") } else { format!("{policy} cascade of {size}") };
    trial
        .rounds(async || {
            let family = Family::make(trial, size).await?;
            let mut watch = api.watch("ConfigMap", family.owner.namespace()).await?;
            let cost = trial.cost(async {
                match (trial.is_bare(), policy) {
                    (true, "Orphan") => {
                        api.patch_all(
                            family
                                .dependents
                                .iter()
                                .map(|each| (each.path(), json!({"metadata": {"ownerReferences": null}}))),
                        )
                        .await?
                    }
                    (true, _) => api.delete_all(&family.dependents).await?,
                    (false, _) => {}
                }
                api.delete(&family.owner, if trial.is_bare() { "Background" } else { policy }).await?;
                if policy != "Orphan" {
                    watch.deleted("dependent", size).await?;
                }
                // A foreground owner that went too early would never be seen to go here.
                if policy == "Background" { Ok(()) } else { watch.deleted("owner", 1).await }
            });
            let cost = cost.await?;
            family.check(trial, if policy == "Orphan" { size } else { 0 }).await?;
            let mut samples =
                vec![Sample { is_headline: size >= 600, ..Sample::new(format!("{name}, ms"), cost.milliseconds) }];
            samples.extend(
                (!trial.is_bare()).then(|| Sample::new(format!("{name}, requests each"), cost.requests / size as f64)),
            );
            Ok(samples)
        })
        .await
}

pub(super) async fn fairness(trial: &Trial<'_>, size: usize) -> Result<Vec<Sample>> {
    let (api, _running) = (&trial.api, trial.start().await?);
    trial
        .rounds(async || {
            let (family, [owner, dependent]) = (Family::make(trial, size).await?, trial.pair().await?);
            let mut large = api.watch("ConfigMap", family.owner.namespace()).await?;
            let mut small = api.watch("ConfigMap", "default").await?;
            api.served_when_quiet().await?;
            api.delete(&family.owner, "Background").await?;
            let flood = api.delete_all(if trial.is_bare() { &family.dependents[..] } else { &[] });
            let timed = async {
                large.deleted("dependent", size / 10).await?;
                let began = Instant::now();
                api.delete(&owner, "Background").await?;
                api.delete_all(trial.is_bare().then_some(&dependent)).await?;
                small.deleted(dependent.name(), 1).await?;
                let time = milliseconds(began);
                large.deleted("dependent", size - size / 10).await.map(|()| time)
            };
            let ((), time) = tokio::try_join!(flood, timed)?;
            family.check(trial, 0).await?;
            Ok(vec![Sample::headline("A small cascade during a large one, ms", time)])
        })
        .await
}
