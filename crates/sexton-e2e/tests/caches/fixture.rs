//! A namespace to watch, through a proxy that counts connections.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use sexton_e2e::{Api, TcpProxy};
use sexton_runtime::{Clusters, Collection};
use sexton_testenv::Cluster;

pub(crate) fn watches(clusters: &Clusters) -> usize {
    clusters.tasks().running().iter().filter(|name| name.starts_with("watch")).count()
}

pub(crate) struct Fixture {
    pub(crate) cluster: &'static Cluster,
    pub(crate) namespace: String,
    pub(crate) api: Api,
    proxy: TcpProxy,
}

impl Fixture {
    pub(crate) async fn new() -> Self {
        let cluster = Cluster::builder().without_controllers().shared().await.unwrap();
        let (api, proxy) = (Api::new(cluster), TcpProxy::forwarding_to(&cluster.config().cluster_url).await);
        Self { cluster, namespace: api.new_namespace().await, api, proxy }
    }

    /// The same credentials, through the proxy.
    pub(crate) fn proxied(&self, mut config: kube::Config) -> kube::Config {
        config.cluster_url = format!("https://{}", self.proxy.address).parse().unwrap();
        config
    }

    pub(crate) fn config(&self) -> kube::Config {
        self.proxied(self.cluster.config())
    }

    pub(crate) fn connections(&self) -> usize {
        self.proxy.open_connections()
    }

    pub(crate) fn collection(&self) -> Collection {
        Collection::of::<ConfigMap>(&()).in_namespace(&self.namespace)
    }

    /// Creates a ConfigMap, and returns its path.
    pub(crate) async fn create(&self, name: &str) -> String {
        let fields = json!({"metadata": {"labels": {"name": name}}, "data": {"key": "value"}});
        self.api.add(&self.namespace, "ConfigMap", name, fields).await
    }
}
