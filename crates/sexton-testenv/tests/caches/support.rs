//! A relay that counts connections, and a namespace to watch through it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Api, ResourceExt};
use serde_json::{from_value, json};
use sexton_runtime::{Clusters, Collection};
use sexton_testenv::Cluster;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OnceCell;

pub(crate) async fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub(crate) fn watches(clusters: &Clusters) -> usize {
    clusters.tasks().running().iter().filter(|name| name.starts_with("watch")).count()
}

pub(crate) struct Site {
    pub(crate) cluster: &'static Cluster,
    pub(crate) namespace: String,
    pub(crate) maps: Api<ConfigMap>,
    relay: http::Uri,
    /// Each open connection holds a clone, and so does the listener.
    open: Arc<()>,
}

impl Site {
    pub(crate) async fn new() -> Self {
        static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
        let cluster =
            CLUSTER.get_or_init(async || Cluster::builder().without_controllers().start().await.unwrap()).await;
        let namespace: Namespace = from_value(json!({"metadata": {"generateName": "caches-"}})).unwrap();
        let namespace = Api::all(cluster.client()).create(&Default::default(), &namespace).await.unwrap().name_any();
        let (listener, open) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(()));
        let (relay, counted) = (format!("https://{}", listener.local_addr().unwrap()).parse().unwrap(), open.clone());
        let server = cluster.config().cluster_url.authority().unwrap().to_string();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (held, mut server) = (counted.clone(), TcpStream::connect(&server).await.unwrap());
                tokio::spawn(async move {
                    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                        (client.split(), server.split());
                    tokio::select! {
                        _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
                        _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
                    }
                    drop(held);
                });
            }
        });
        Self { maps: Api::namespaced(cluster.client(), &namespace), cluster, namespace, relay, open }
    }

    /// The same credentials, through the relay.
    pub(crate) fn relayed(&self, mut config: kube::Config) -> kube::Config {
        config.cluster_url = self.relay.clone();
        config
    }

    pub(crate) fn config(&self) -> kube::Config {
        self.relayed(self.cluster.config())
    }

    pub(crate) fn connections(&self) -> usize {
        Arc::strong_count(&self.open) - 2
    }

    pub(crate) fn collection(&self) -> Collection {
        Collection::of::<ConfigMap>(&()).in_namespace(&self.namespace)
    }

    pub(crate) async fn create(&self, name: &str) {
        let map = json!({"metadata": {"name": name, "labels": {"name": name}}, "data": {"key": "value"}});
        self.maps.create(&Default::default(), &from_value(map).unwrap()).await.unwrap();
    }
}
