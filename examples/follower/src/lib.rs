//! A level-triggered controller. Each `Follow` in the management cluster names a ConfigMap in some leaf clusters, and
//! its status shows that ConfigMap's version in each. Any change in a leaf triggers a reconciliation.

mod triggers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::{Api, Client, CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sexton_runtime::{Cache, Clusters, Collection, Connection, SyncState, Trust};

use crate::triggers::Triggers;

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.test", version = "v1", kind = "Follow", namespaced, status = "FollowStatus")]
#[serde(rename_all = "camelCase")]
pub struct FollowSpec {
    /// Each has a Secret `<name>-kubeconfig` in this object's namespace.
    pub clusters: Vec<String>,
    /// In each leaf's default namespace.
    pub config_map: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct FollowStatus {
    /// `cluster: version`, or why that is unknown.
    pub versions: Vec<String>,
}

struct Context {
    home: Client,
    clusters: Arc<Clusters>,
    triggers: Triggers,
}

/// Reconciles until it is dropped. Shut `clusters` down afterwards.
pub async fn run(home: Client, clusters: Arc<Clusters>) {
    let (triggers, triggered) = Triggers::new();
    let context = Arc::new(Context { home: home.clone(), clusters, triggers });
    let controller = Controller::new(Api::<Follow>::all(home.clone()), Default::default());
    let (follows, known) = (controller.store(), controller.store());
    let users = move |secret: Secret| {
        let neighbours = known.state().into_iter().filter(move |follow| follow.namespace() == secret.namespace());
        neighbours.map(|follow| ObjectRef::from_obj(&*follow))
    };
    let reconciling = controller
        .watches(Api::<Secret>::all(home), Default::default(), users)
        .reconcile_on(triggered)
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), context.clone())
        .for_each(async |_| ());
    // kube does not reconcile an object that is gone, and a finalizer would be too much for memory alone.
    let pruning = async {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            context.triggers.retain(|follow| follows.get(follow).is_some());
        }
    };
    tokio::join!(reconciling, pruning);
}

async fn reconcile(follow: Arc<Follow>, context: Arc<Context>) -> Result<Action, kube::Error> {
    let namespace = follow.namespace().unwrap_or_default();
    let (mut caches, mut versions) = (BTreeMap::new(), Vec::new());
    for cluster in &follow.spec.clusters {
        let version = match watch(&context, &namespace, cluster).await {
            Ok(cache) => version(caches.entry(cluster.clone()).or_insert(cache), &follow.spec.config_map),
            Err(error) => format!("unusable: {error}"),
        };
        versions.push(format!("{cluster}: {version}"));
    }
    let is_complete = follow.spec.clusters.iter().all(|cluster| caches.contains_key(cluster));
    // Dropping the handles that it no longer needs is all that it takes to stop their watches.
    context.triggers.set(ObjectRef::from_obj(&*follow), caches);

    let status = Patch::Merge(json!({"status": FollowStatus { versions }}));
    let follows = Api::<Follow>::namespaced(context.home.clone(), &namespace);
    follows.patch_status(&follow.name_any(), &PatchParams::default(), &status).await?;
    Ok(if is_complete { Action::await_change() } else { Action::requeue(Duration::from_secs(5)) })
}

/// Cheap if nothing has changed, and new credentials reach the running watch.
async fn watch(context: &Context, namespace: &str, cluster: &str) -> Result<Cache<ConfigMap>, Error> {
    let secret =
        Api::<Secret>::namespaced(context.home.clone(), namespace).get(&format!("{cluster}-kubeconfig")).await?;
    let kubeconfig = secret.data.and_then(|mut data| data.remove("value")).ok_or("its Secret has no key `value`")?;
    let connection = Connection::from_kubeconfig(&kubeconfig.0, Trust::Untrusted)?;
    let leaf = context.clusters.connect(&format!("{namespace}/{cluster}"), connection).await?;
    Ok(leaf.objects(Collection::of::<ConfigMap>(&()).in_namespace("default")))
}

/// Does not wait for the cache to sync: the end of the list triggers another reconciliation.
fn version(cache: &Cache<ConfigMap>, name: &str) -> String {
    match cache.state() {
        SyncState::Synced => {
            let version = cache.get("default", name).and_then(|map| map.data.as_ref()?.get("version").cloned());
            version.unwrap_or_else(|| "none".into())
        }
        SyncState::Listing => "listing".into(),
        _ => "unreachable".into(),
    }
}
