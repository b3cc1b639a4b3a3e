//! Clusters without controllers, and objects that show whether one is at work.

use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, from_value, json};
use sexton_testenv::Cluster;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::wait_until;

/// A cluster of the test's own, for one that stops it.
pub(crate) async fn start_cluster() -> Cluster {
    Cluster::builder().without_controllers().start().await.unwrap()
}

/// The administrator's kubeconfig, which has one cluster, one user and one context.
pub(crate) fn kubeconfig_of(cluster: &Cluster) -> Value {
    serde_json::from_slice(&std::fs::read(cluster.kubeconfig()).unwrap()).unwrap()
}

/// A turn on the shared cluster. Tests take turns because a collector would take every test's garbage.
pub(crate) struct Shared {
    pub(crate) cluster: &'static Cluster,
    pub(crate) client: Client,
    _turn: MutexGuard<'static, ()>,
}

impl Shared {
    pub(crate) async fn turn() -> Self {
        static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
        static TURN: Mutex<()> = Mutex::const_new(());
        let _turn = TURN.lock().await;
        let cluster = CLUSTER.get_or_init(start_cluster).await;
        Self { cluster, client: cluster.client(), _turn }
    }

    pub(crate) fn kubeconfig(&self) -> Value {
        kubeconfig_of(self.cluster)
    }

    /// Deletes an owner, and waits for its dependent to go.
    pub(crate) async fn cascade(&self) {
        Canary::release(&self.client).await.collected().await;
    }

    /// A token that may do everything. Its ServiceAccount is made anew, which revokes that account's earlier tokens.
    pub(crate) async fn token(&self, account: &str) -> String {
        let accounts = Api::<ServiceAccount>::default_namespaced(self.client.clone());
        if accounts.delete(account, &DeleteParams::default()).await.is_err() {
            let binding = json!({
                "metadata": {"name": account},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
            });
            self.post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
        }
        let path = "/api/v1/namespaces/default/serviceaccounts";
        self.post(path, json!({"metadata": {"name": account}})).await;
        let reply = self.post(&format!("{path}/{account}/token"), json!({"spec": {}})).await;
        let token = reply["status"]["token"].as_str().unwrap();
        wait_until("the token works", async || self.accepts(token).await).await;
        token.into()
    }

    pub(crate) async fn accepts(&self, token: &str) -> bool {
        let mut config = self.cluster.config();
        config.auth_info = from_value(json!({"token": token})).unwrap();
        Api::<ConfigMap>::default_namespaced(config.try_into().unwrap()).get_opt("any").await.is_ok()
    }
}

/// A ConfigMap whose owner has been deleted.
pub(crate) struct Canary {
    api: Api<ConfigMap>,
    pub(crate) object: ConfigMap,
}

impl Canary {
    pub(crate) async fn release(client: &Client) -> Self {
        let api = Api::<ConfigMap>::default_namespaced(client.clone());
        let create = async |metadata: Value| {
            api.create(&PostParams::default(), &from_value(json!({"metadata": metadata})).unwrap()).await.unwrap()
        };
        let owner = create(json!({"generateName": "owner-"})).await;
        let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": owner.name_any(), "uid": owner.uid()});
        let object = create(json!({"generateName": "canary-", "ownerReferences": [reference]})).await;
        api.delete(&owner.name_any(), &DeleteParams::background()).await.unwrap();
        Self { api, object }
    }

    pub(crate) fn name(&self) -> String {
        self.object.name_any()
    }

    pub(crate) async fn current(&self) -> Option<ConfigMap> {
        self.api.get_opt(&self.name()).await.unwrap()
    }

    pub(crate) async fn collected(&self) {
        wait_until("the canary is collected", async || self.current().await.is_none()).await;
    }
}
