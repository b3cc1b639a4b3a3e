//! Reads owners from the API server, completely and never from a cache.

use super::{Cluster, Result};
use crate::decide::owner::{LiveOwners, Owner};

impl Cluster {
    /// Only the resources of other controllers can belong to an Ingress, so Ingresses are optional.
    pub(crate) async fn list_owners(&self, with_ingresses: bool) -> Result<LiveOwners> {
        let mut owners = self.list_storage_owners().await?;
        self.list(|service| owners.add_service(service)).await?;
        if with_ingresses {
            self.list(|ingress| owners.add_ingress(ingress)).await?;
        }
        Ok(owners)
    }

    /// Claims are listed first: a claim that is gone by then cannot get a PersistentVolume that the second list misses.
    async fn list_storage_owners(&self) -> Result<LiveOwners> {
        let mut owners = LiveOwners::default();
        self.list(|claim| owners.add_claim(claim)).await?;
        self.list(|volume| owners.add_volume(volume)).await?;
        Ok(owners)
    }

    /// Reads only the objects that decide the state of `owner`.
    pub(crate) async fn read_owner(&self, owner: &Owner) -> Result<LiveOwners> {
        let mut owners = LiveOwners::default();
        match owner {
            Owner::SextonService { path: Some(path), .. }
            | Owner::ProviderService { path, .. }
            | Owner::ControllerService { path } => {
                let (namespace, name) = path.split_once('/').unwrap_or_default();
                self.get(namespace, name).await?.iter().for_each(|service| owners.add_service(service));
            }
            Owner::SextonService { path: None, .. } => self.list(|service| owners.add_service(service)).await?,
            Owner::Ingress { path } => {
                let (namespace, name) = path.split_once('/').unwrap_or_default();
                self.get(namespace, name).await?.iter().for_each(|ingress| owners.add_ingress(ingress));
            }
            Owner::IngressGroup { .. } => self.list(|ingress| owners.add_ingress(ingress)).await?,
            Owner::Claim { .. } => return self.list_storage_owners().await,
            Owner::LoadBalancers | Owner::Untracked { .. } => {}
        }
        Ok(owners)
    }
}
