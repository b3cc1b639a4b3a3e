//! Reads owners from the API server, completely and never from a cache.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ConfigMap;

use super::{Cluster, Result};
use crate::decide::live_owners::LiveOwners;
use crate::decide::node::NodeInfo;
use crate::decide::owner::Owner;
use crate::decide::verdict::ClusterView;

impl Cluster {
    /// `run` may not read Ingresses or bindings, which own only other controllers' resources.
    pub(crate) async fn view(&self, for_all_controllers: bool) -> Result<ClusterView> {
        let mut view = self.nodes().await?;
        self.add_storage(&mut view.owners).await?;
        self.add_services(&mut view.owners).await?;
        if for_all_controllers {
            self.add_ingresses_and_bindings(&mut view.owners).await?;
            if let Some(name) = self.profile.config_map {
                let found = self.get::<ConfigMap>("kube-system", name).await?;
                view.config = found.and_then(|found| found.data).unwrap_or_default();
            }
        }
        Ok(view)
    }

    /// A view that has only the Nodes.
    pub async fn nodes(&self) -> Result<ClusterView> {
        let (mut view, profile) =
            (ClusterView { uid: self.uid.clone(), created: self.created, ..Default::default() }, &self.profile);
        self.list(|node| {
            let node = NodeInfo::from(node);
            let server = node.server(profile).map(String::from);
            view.addresses.extend(server.clone().zip(node.address));
            view.servers.extend(server);
        })
        .await?;
        Ok(view)
    }

    async fn add_ingresses_and_bindings(&self, owners: &mut LiveOwners) -> Result<()> {
        self.list(|ingress| owners.add_ingress(ingress)).await?;
        for collection in (self.profile.bindings)() {
            self.list_if_served(collection, |binding| owners.add_binding(&binding)).await?;
        }
        Ok(())
    }

    async fn add_services(&self, owners: &mut LiveOwners) -> Result<()> {
        let class = self.profile.load_balancer_class;
        self.list(|service| owners.add_service(service, class)).await
    }

    /// Claims are listed first: a claim that is gone by then cannot get a PersistentVolume that the second list misses.
    async fn add_storage(&self, owners: &mut LiveOwners) -> Result<()> {
        self.list(|claim| owners.add_claim(claim)).await?;
        self.list(|volume| owners.add_volume(volume)).await
    }

    /// Reads only the objects that decide the state of these owners.
    pub(crate) async fn read_owners(&self, wanted: BTreeSet<&Owner>) -> Result<LiveOwners> {
        let mut owners = LiveOwners::default();
        if wanted.iter().any(|owner| matches!(owner, Owner::Any(_))) {
            self.add_services(&mut owners).await?;
            self.add_ingresses_and_bindings(&mut owners).await?;
        }
        for owner in wanted {
            match owner {
                Owner::SextonService { path: Some(path), .. } | Owner::Service { path: Some(path), .. } => {
                    let (namespace, name) = path.split_once('/').unwrap_or_default();
                    if let Some(service) = self.get(namespace, name).await? {
                        owners.add_service(&service, self.profile.load_balancer_class);
                    }
                }
                Owner::SextonService { .. } | Owner::Service { .. } => self.add_services(&mut owners).await?,
                Owner::Ingress { path } => {
                    let (namespace, name) = path.split_once('/').unwrap_or_default();
                    self.get(namespace, name).await?.iter().for_each(|ingress| owners.add_ingress(ingress));
                }
                Owner::IngressGroup { .. } => self.list(|ingress| owners.add_ingress(ingress)).await?,
                Owner::Claim { .. } => self.add_storage(&mut owners).await?,
                Owner::Any(_) | Owner::LoadBalancers | Owner::Untracked { .. } | Owner::Server { .. } => {}
            }
        }
        Ok(owners)
    }
}
