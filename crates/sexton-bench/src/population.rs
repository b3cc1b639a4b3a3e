//! Fills a cluster with realistic objects, in apps of twenty.

use std::cell::Cell;
use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::api::{Api, Propagation, wait_until};
use crate::objects::{Object, merge_patch};

pub(crate) const APP_SIZE: usize = 20;
pub(crate) const PODS_PER_APP: usize = 8;
pub(crate) const APPS_PER_NAMESPACE: usize = 25;

/// Each app owns a Deployment, whose ReplicaSet owns eight pods, and three each of Secrets, ConfigMaps and Parts.
pub(crate) struct Population {
    pub(crate) apps: Vec<Object>,
    pub(crate) all: Vec<Object>,
    removed: Cell<usize>,
}

impl Population {
    pub(crate) async fn create(api: &Api, size: usize) -> Result<Self> {
        let count = (size / APP_SIZE).max(2);
        let team = |app: usize| format!("team-{}", app / APPS_PER_NAMESPACE);
        let teams = (0..count).step_by(APPS_PER_NAMESPACE).map(|app| Object::new("Namespace", "", &team(app)));
        api.create_all(teams).await?;
        api.install_crds(&["App".into(), "Part".into()]).await?;
        let apps = (0..count).map(|app| Object::new("App", &team(app), &format!("app{app:05}")).with_payload());
        let apps = api.create_all(apps).await?;
        let create_dependents = async |owners: &[Object], kind: &str, each: usize| {
            let child = |(owner, number): (&Object, usize)| {
                Object::new(kind, owner.namespace(), &format!("{}-{number}", owner.name()))
                    .with_payload()
                    .owned_by(&[owner])
            };
            api.create_all(owners.iter().flat_map(|owner| (0..each).map(move |number| (owner, number))).map(child))
                .await
        };
        let deployments = create_dependents(&apps, "Deployment", 1).await?;
        let replica_sets = create_dependents(&deployments, "ReplicaSet", 1).await?;
        let mut all =
            [create_dependents(&replica_sets, "Pod", PODS_PER_APP).await?, replica_sets, deployments, apps.clone()]
                .concat();
        for kind in ["Secret", "ConfigMap", "Part"] {
            all.extend(create_dependents(&apps, kind, 3).await?);
        }
        Ok(Self { apps, all, removed: Cell::new(0) })
    }

    /// With a quota in each namespace, a subject must know every pod's requests.
    pub(crate) async fn add_quotas(&self, api: &Api) -> Result<()> {
        api.create_all(BTreeSet::from_iter(self.apps.iter().map(Object::namespace)).into_iter().map(Object::quota))
            .await
            .map(drop)
    }

    /// Gives a finalizer to this many apps, spread over the namespaces, and deletes them.
    pub(crate) async fn make_stuck(&self, api: &Api, count: usize) -> Result<()> {
        let apps = || self.apps.iter().step_by(self.apps.len() / count).take(count);
        let hold = json!({"metadata": {"finalizers": ["example.com/backup"]}});
        api.send_all(apps().map(|app| merge_patch(app.path(), &hold))).await?;
        api.delete_all(apps()).await
    }

    /// Checks that a subject has synced: deletes one more app, and expects its dependents and its quota usage to go, and
    /// everything else to stay.
    pub(crate) async fn check_by_removing_one(&self, api: &Api) -> Result<()> {
        self.removed.update(|removed| removed + 1);
        let apps_left = self.apps.len().saturating_sub(self.removed.get());
        let (app, kinds) = (&self.apps[apps_left], BTreeSet::from_iter(self.all.iter().map(Object::kind)));
        let count = async |namespace: &str, prefix: &str| {
            let lists = futures::future::try_join_all(kinds.iter().map(|kind| api.list(kind, namespace))).await?;
            anyhow::Ok(lists.iter().flatten().filter(|each| each.name().starts_with(prefix)).count())
        };
        api.delete(app, Propagation::Background).await?;
        wait_until("the app is collected", async || Ok(count(app.namespace(), app.name()).await? == 0)).await?;
        let pods = (apps_left % APPS_PER_NAMESPACE * PODS_PER_APP).to_string();
        for quota in api.list("ResourceQuota", app.namespace()).await? {
            let path = Object::quota(quota.namespace()).path();
            wait_until("the quota has followed", async || Ok(api.get(&path).await?["status"]["used"]["pods"] == pods))
                .await?;
        }
        ensure!(count("", "app").await? == apps_left * APP_SIZE, "the wrong objects are left");
        Ok(())
    }
}
