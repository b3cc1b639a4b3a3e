//! Clusters without controllers, and what a process holds for them.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use serde_json::{from_value, json};
use sexton_testenv::{Cluster, Fleet};

use crate::support::{Canary, Home, Process, kubeconfig_of};

pub(crate) async fn start<const COUNT: usize>() -> Fleet {
    Fleet::start(vec![Cluster::builder().without_controllers(); COUNT]).await.unwrap()
}

pub(crate) async fn cascade(cluster: &Cluster) {
    Canary::release(&cluster.client()).await.collected().await;
}

/// Makes the ConfigMap `owner`, and `count` others that it owns.
pub(crate) async fn family(cluster: &Cluster, count: usize) -> Api<ConfigMap> {
    let maps = Api::<ConfigMap>::default_namespaced(cluster.client());
    let create = async |metadata| {
        maps.create(&Default::default(), &from_value(json!({"metadata": metadata})).unwrap()).await.unwrap()
    };
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": create(json!({"name": "owner"})).await.uid()});
    for number in 0..count {
        create(json!({"name": format!("dependent-{number}"), "ownerReferences": [reference]})).await;
    }
    maps
}

pub(crate) async fn dependents(maps: &Api<ConfigMap>) -> usize {
    let all = maps.list_metadata(&Default::default()).await.unwrap();
    all.iter().filter(|map| map.name_any().starts_with("dependent-")).count()
}

impl Home {
    pub(crate) fn add(&self, name: &str, cluster: &Cluster) {
        self.write(&format!("clusters/{name}.yaml"), kubeconfig_of(cluster).to_string());
    }

    pub(crate) fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(&format!("clusters/{name}.yaml"))).unwrap();
    }

    pub(crate) fn run_on_folder(&self, flags: &[&str]) -> Process {
        std::fs::create_dir_all(self.path("clusters")).unwrap();
        Process::spawn(self.sexton(&["--clusters-from-dir=clusters"]).args(flags))
    }
}

impl Process {
    /// The clusters that it looks after now.
    pub(crate) async fn ready_clusters(&mut self) -> BTreeSet<String> {
        let (_, metrics) = self.page("/metrics").await;
        let names = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("sexton_cluster_ready{cluster=\"")?.strip_suffix("\"} 1"));
        names.map(Into::into).collect()
    }

    pub(crate) fn descriptors(&self) -> Vec<String> {
        let files = std::fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap();
        files.filter_map(|file| Some(std::fs::read_link(file.ok()?.path()).ok()?.display().to_string())).collect()
    }

    pub(crate) fn connections_to(&self, cluster: &Cluster) -> usize {
        let (port, open) = (format!(":{:04X}", cluster.config().cluster_url.port_u16().unwrap()), self.descriptors());
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        // The remote address, and the inode.
        rows.filter(|row| row[2].ends_with(&port) && open.contains(&format!("socket:[{}]", row[9]))).count()
    }
}
