//! Cascades of ConfigMaps, among bystanders that must not be deleted.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::api::Propagation;
use crate::comparison::Sample;
use crate::objects::{Object, merge_patch};
use crate::trial::{Trial, milliseconds};

/// An owner and its dependents, in a namespace of their own.
struct Tree {
    owner: Object,
    dependents: Vec<Object>,
}

impl Tree {
    async fn create(trial: &Trial<'_>, size: usize) -> Result<Self> {
        let (api, namespace) = (&trial.api, trial.namespace("family").await?);
        let map = |name: &str| Object::new("ConfigMap", namespace.name(), name);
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

pub(super) async fn run(trial: &Trial<'_>, policy: Propagation, size: usize) -> Result<Vec<Sample>> {
    let (api, _process) = (&trial.api, trial.start().await?);
    let name = if policy == Propagation::Orphan {
        format!("Orphaning {size}")
    } else {
        format!("{policy:?} cascade of {size}")
    };
    trial
        .rounds(async || {
            let tree = Tree::create(trial, size).await?;
            let mut watch = api.watch("ConfigMap", tree.owner.namespace()).await?;
            let cost = trial.cost(async {
                match (trial.is_bare(), policy) {
                    (true, Propagation::Orphan) => {
                        let patch = json!({"metadata": {"ownerReferences": null}});
                        api.send_all(tree.dependents.iter().map(|each| merge_patch(each.path(), &patch))).await?
                    }
                    (true, _) => api.delete_all(&tree.dependents).await?,
                    (false, _) => {}
                }
                api.delete(&tree.owner, if trial.is_bare() { Propagation::Background } else { policy }).await?;
                if policy != Propagation::Orphan {
                    watch.wait_for_deletions("dependent", size).await?;
                }
                // If a foreground owner was deleted before its dependents, this wait times out.
                if policy == Propagation::Background { Ok(()) } else { watch.wait_for_deletions("owner", 1).await }
            });
            let cost = cost.await?;
            tree.check(trial, if policy == Propagation::Orphan { size } else { 0 }).await?;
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
    let (api, _process) = (&trial.api, trial.start().await?);
    trial
        .rounds(async || {
            let (tree, [owner, dependent]) = (Tree::create(trial, size).await?, trial.create_pair().await?);
            let mut large = api.watch("ConfigMap", tree.owner.namespace()).await?;
            let mut small = api.watch("ConfigMap", "default").await?;
            api.requests_when_idle().await?;
            api.delete(&tree.owner, Propagation::Background).await?;
            let bare_deletes = api.delete_all(if trial.is_bare() { &tree.dependents[..] } else { &[] });
            let timed = async {
                large.wait_for_deletions("dependent", size / 10).await?;
                let started = Instant::now();
                api.delete(&owner, Propagation::Background).await?;
                api.delete_all(trial.is_bare().then_some(&dependent)).await?;
                small.wait_for_deletions(dependent.name(), 1).await?;
                let time = milliseconds(started);
                large.wait_for_deletions("dependent", size - size / 10).await.map(|()| time)
            };
            let ((), time) = tokio::try_join!(bare_deletes, timed)?;
            tree.check(trial, 0).await?;
            Ok(vec![Sample::headline("A small cascade during a large one, ms", time)])
        })
        .await
}
