//! A cluster's worth of objects, in apps of twenty.

use std::cell::Cell;
use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::api::{Api, until};
use crate::specimens::Specimen;

pub(crate) const APP_SIZE: usize = 20;
const PODS_PER_APP: usize = 8;
const APPS_PER_NAMESPACE: usize = 25;

/// Each app owns a Deployment, whose ReplicaSet owns eight pods, and three each of Secrets, ConfigMaps and Parts.
pub(crate) struct Population {
    pub(crate) apps: Vec<Specimen>,
    pub(crate) all: Vec<Specimen>,
    removed: Cell<usize>,
}

impl Population {
    pub(crate) async fn make(api: &Api, size: usize) -> Result<Self> {
        let count = (size / APP_SIZE).max(2);
        let team = |app: usize| format!("team-{}", app / APPS_PER_NAMESPACE);
        let teams = (0..count).step_by(APPS_PER_NAMESPACE).map(|app| Specimen::new("Namespace", "", &team(app)));
        api.create_all(teams).await?;
        api.define(&["App".into(), "Part".into()]).await?;
        let apps = (0..count).map(|app| Specimen::new("App", &team(app), &format!("app{app:05}")).filled());
        let apps = api.create_all(apps).await?;
        let below = async |owners: &[Specimen], kind: &str, each: usize| {
            let child = |(owner, number): (&Specimen, usize)| {
                Specimen::new(kind, owner.namespace(), &format!("{}-{number}", owner.name()))
                    .filled()
                    .owned_by(&[owner])
            };
            api.create_all(owners.iter().flat_map(|owner| (0..each).map(move |number| (owner, number))).map(child))
                .await
        };
        let deployments = below(&apps, "Deployment", 1).await?;
        let replica_sets = below(&deployments, "ReplicaSet", 1).await?;
        let mut all =
            [below(&replica_sets, "Pod", PODS_PER_APP).await?, replica_sets, deployments, apps.clone()].concat();
        for kind in ["Secret", "ConfigMap", "Part"] {
            all.extend(below(&apps, kind, 3).await?);
        }
        Ok(Self { apps, all, removed: Cell::new(0) })
    }

    /// With a quota in each namespace, a subject must know every pod's requests.
    pub(crate) async fn add_quotas(&self, api: &Api) -> Result<()> {
        api.create_all(BTreeSet::from_iter(self.apps.iter().map(Specimen::namespace)).into_iter().map(Specimen::quota))
            .await
            .map(drop)
    }

    /// Shows that a subject knows the population: one more app goes, its quota follows, and the rest stays.
    pub(crate) async fn check_by_removing_one(&self, api: &Api) -> Result<()> {
        self.removed.update(|removed| removed + 1);
        let apps_left = self.apps.len().saturating_sub(self.removed.get());
        let (app, kinds) = (&self.apps[apps_left], BTreeSet::from_iter(self.all.iter().map(Specimen::kind)));
        let count = async |namespace: &str, prefix: &str| {
            let lists = futures::future::try_join_all(kinds.iter().map(|kind| api.list(kind, namespace))).await?;
            anyhow::Ok(lists.iter().flatten().filter(|each| each.name().starts_with(prefix)).count())
        };
        api.delete(app, "Background").await?;
        until("the app is collected", async || Ok(count(app.namespace(), app.name()).await? == 0)).await?;
        let pods = (apps_left % APPS_PER_NAMESPACE * PODS_PER_APP).to_string();
        for quota in api.list("ResourceQuota", app.namespace()).await? {
            let path = Specimen::quota(quota.namespace()).path();
            until("the quota has followed", async || Ok(api.get(&path).await?["status"]["used"]["pods"] == pods))
                .await?;
        }
        ensure!(count("", "app").await? == apps_left * APP_SIZE, "the wrong objects are left");
        Ok(())
    }
}
