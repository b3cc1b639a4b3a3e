//! Reading owners, in full and past any cache.

use anyhow::Result;

use super::Cluster;
use crate::decide::owner::{Census, Owner};

impl Cluster {
    /// Only other makers' resources can belong to an Ingress.
    pub(crate) async fn census(&self, with_ingresses: bool) -> Result<Census> {
        let mut census = self.storage_census().await?;
        self.list(|service| census.add_service(service)).await?;
        if with_ingresses {
            self.list(|ingress| census.add_ingress(ingress)).await?;
        }
        Ok(census)
    }

    /// Claims come first: one that is gone by then has made any PersistentVolume that it will ever make.
    async fn storage_census(&self) -> Result<Census> {
        let mut census = Census::default();
        self.list(|claim| census.add_claim(claim)).await?;
        self.list(|volume| census.add_volume(volume)).await?;
        Ok(census)
    }

    /// Reads no more than it takes to judge `owner`.
    pub(crate) async fn census_of(&self, owner: &Owner) -> Result<Census> {
        let mut census = Census::default();
        match owner {
            Owner::OurService { path: Some(path), .. }
            | Owner::ProviderService { path, .. }
            | Owner::ControllerService { path } => {
                let (namespace, name) = path.split_once('/').unwrap_or_default();
                self.get(namespace, name).await?.iter().for_each(|service| census.add_service(service));
            }
            Owner::OurService { path: None, .. } => self.list(|service| census.add_service(service)).await?,
            Owner::Ingress { path } => {
                let (namespace, name) = path.split_once('/').unwrap_or_default();
                self.get(namespace, name).await?.iter().for_each(|ingress| census.add_ingress(ingress));
            }
            Owner::IngressGroup { .. } => self.list(|ingress| census.add_ingress(ingress)).await?,
            Owner::Claim { .. } => return self.storage_census().await,
            Owner::Balancers | Owner::Untracked { .. } => {}
        }
        Ok(census)
    }
}
