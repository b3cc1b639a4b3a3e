//! Clusters that serve many tests, since starting one is most of the cost of a test.

use std::ops::Deref;
use std::sync::Mutex;

use serde_json::{Value, json};
use sexton_testenv::{Cluster, Controller};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{Api, Canary, Kind, kubeconfig_of, wait_until, with_user};

/// The most clusters that one process keeps in its pool, however many threads run tests.
const POOL_SIZE: usize = 4;

static IDLE: Mutex<Vec<Cluster>> = Mutex::new(Vec::new());
static PERMITS: Semaphore = Semaphore::const_new(POOL_SIZE);

/// A cluster with running controllers, for tests that break nothing and keep to their own namespaces and kinds.
pub async fn shared() -> Api {
    // Those of `sexton run`: the others would finish the pods and claims that these tests hold.
    let controllers = [Controller::GarbageCollector, Controller::Namespace, Controller::ResourceQuota];
    Api::without_retries(Cluster::builder().controllers(controllers).shared().await.unwrap())
}

/// A new cluster without controllers.
pub async fn bare_cluster() -> Cluster {
    Cluster::builder().without_controllers().start().await.unwrap()
}

/// A cluster without controllers that serves one test at a time, because a collector takes every test's garbage.
/// A drop returns it to the pool, with whatever the test has left in it.
pub struct PooledCluster {
    pub api: Api,
    cluster: Option<Cluster>,
    /// `None` if it does not belong to the pool.
    permit: Option<SemaphorePermit<'static>>,
}

impl PooledCluster {
    pub async fn acquire() -> Self {
        let permit = PERMITS.acquire().await.unwrap();
        let idle = IDLE.lock().unwrap().pop();
        let mut pooled = Self::dedicated(match idle {
            Some(cluster) => cluster,
            None => bare_cluster().await,
        });
        pooled.permit = Some(permit);
        pooled
    }

    /// For a test that needs other flags, or leaves something that would disturb others. A drop stops the cluster.
    pub fn dedicated(cluster: Cluster) -> Self {
        Self { api: Api::new(&cluster), cluster: Some(cluster), permit: None }
    }

    /// The administrator's kubeconfig.
    pub fn admin_config(&self) -> Value {
        kubeconfig_of(self)
    }

    /// A kubeconfig for a new user, who may do anything to `resources` and nothing else.
    pub async fn restricted_config(&self, name: &str, resources: &[&str]) -> Value {
        self.api.grant(name, name, json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}])).await;
        let mut user = self.admin_config()["users"][0]["user"].take();
        user["as"] = name.into();
        with_user(self.admin_config(), user)
    }

    /// Deletes an owner, and waits for its dependent to go.
    pub async fn cascade(&self) {
        Canary::create(self).await.collected().await;
    }

    /// A token that may do everything. Its ServiceAccount is made anew, which revokes that account's earlier tokens.
    pub async fn token(&self, account: &str) -> String {
        let path = Kind::named("ServiceAccount").path("default", account);
        if !self.api.send("DELETE", &path, &Value::Null).await.is_success() {
            let binding = json!({
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
            });
            self.api.add("", "ClusterRoleBinding", account, binding).await;
        }
        self.api.add("default", "ServiceAccount", account, json!({})).await;
        let token = self.api.service_account_token("default", account).await;
        wait_until("the token works", async || self.accepts(&token).await).await;
        token
    }

    pub async fn accepts(&self, token: &str) -> bool {
        let mut config = self.config();
        config.auth_info = serde_json::from_value(json!({"token": token})).unwrap();
        let api = Api::from(kube::Client::try_from(config).unwrap());
        api.send("GET", &Kind::named("ConfigMap").path("default", "any"), &Value::Null).await.status == 404
    }
}

impl Deref for PooledCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster.as_ref().unwrap()
    }
}

impl Drop for PooledCluster {
    fn drop(&mut self) {
        // A test that failed may have left work undone.
        if self.permit.is_some() && !std::thread::panicking() {
            IDLE.lock().unwrap().extend(self.cluster.take());
        }
    }
}
