//! Clusters without controllers, and garbage in them.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use serde_json::{from_value, json};
use sexton_e2e::Canary;
use sexton_testenv::{Cluster, Fleet};

pub(crate) async fn start<const COUNT: usize>() -> Fleet {
    Fleet::start(vec![Cluster::builder().without_controllers(); COUNT]).await.unwrap()
}

pub(crate) async fn cascade(cluster: &Cluster) {
    Canary::create(cluster).await.collected().await;
}

/// Makes the ConfigMap `owner`, and `count` others that it owns.
pub(crate) async fn owner_with_dependents(cluster: &Cluster, count: usize) -> Api<ConfigMap> {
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
