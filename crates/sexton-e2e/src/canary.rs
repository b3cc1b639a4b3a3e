//! An object that shows whether a garbage collector is at work.

use serde_json::{Value, json};
use sexton_testenv::Cluster;

use crate::{Api, owner_reference};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// A ConfigMap whose owner has been deleted.
pub struct Canary {
    api: Api,
    /// As it was created.
    pub object: Value,
}

impl Canary {
    pub async fn create(cluster: &Cluster) -> Self {
        let api = Api::new(cluster);
        let owner = api.create(CONFIG_MAPS, json!({"metadata": {"generateName": "owner-"}})).await;
        let metadata = json!({"generateName": "canary-", "ownerReferences": [owner_reference(&owner)]});
        let object = api.create(CONFIG_MAPS, json!({"metadata": metadata})).await;
        api.delete_with(&path_of(&owner), "Background").await;
        Self { api, object }
    }

    pub fn name(&self) -> String {
        self.object["metadata"]["name"].as_str().unwrap().to_owned()
    }

    pub async fn current(&self) -> Option<Value> {
        self.api.get(&path_of(&self.object)).await
    }

    pub async fn collected(&self) {
        self.api.wait_for_deletion(&path_of(&self.object)).await;
    }
}

fn path_of(object: &Value) -> String {
    format!("{CONFIG_MAPS}/{}", object["metadata"]["name"].as_str().unwrap())
}
