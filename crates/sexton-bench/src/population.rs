//! A cluster's worth of objects, in apps of twenty.

use anyhow::Result;

use crate::api::Api;
use crate::specimens::Specimen;

pub(crate) const APP_SIZE: usize = 20;
const PODS_PER_APP: usize = 8;
const APPS_PER_NAMESPACE: usize = 25;

/// Each app owns a Deployment, whose ReplicaSet owns eight pods, and three each of Secrets, ConfigMaps and Parts.
pub(crate) struct Population {
    pub(crate) apps: Vec<Specimen>,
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
        let replica_sets = below(&below(&apps, "Deployment", 1).await?, "ReplicaSet", 1).await?;
        below(&replica_sets, "Pod", PODS_PER_APP).await?;
        for kind in ["Secret", "ConfigMap", "Part"] {
            below(&apps, kind, 3).await?;
        }
        Ok(Self { apps })
    }
}
