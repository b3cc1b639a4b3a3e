//! What comes and goes. No name is used twice, so whatever is kept by name piles up.

use serde_json::{Value, json};
use sexton_e2e::{Kind, PooledCluster, Process, owner_reference, wait_until};

/// Each round's kind is in a group of its own under this one.
pub(crate) const GROUP: &str = "soak.example.com";

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const STANDING_QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
const DEPENDENTS: usize = 4;

fn built_in_limits() -> Value {
    json!({"pods": "100", "requests.cpu": "100", "configmaps": "100"})
}

/// A quota that stays keeps pods read in full, so that the set of watches is the same at every rest.
pub(crate) async fn prepare(cluster: &PooledCluster) {
    cluster
        .api
        .create(STANDING_QUOTAS, json!({"metadata": {"name": "stays"}, "spec": {"hard": built_in_limits()}}))
        .await;
}

/// Waits until the process has all that it will have at rest.
pub(crate) async fn until_prepared(cluster: &PooledCluster, sexton: &mut Process) {
    until_used(cluster, &format!("{STANDING_QUOTAS}/stays"), "requests.cpu", "0").await;
    cluster.cascade().await;
    sexton.until_metric(r#"sexton_kinds{state="listing"}"#, |count| count == 0.0).await;
}

async fn until_used(cluster: &PooledCluster, quota: &str, name: &str, amount: &str) {
    let counted = async || cluster.api.get(quota).await.unwrap()["status"]["used"][name] == amount;
    wait_until(&format!("{quota} uses {amount} of {name}"), counted).await;
}

fn owned_by(owner: &Value, name: &str) -> Value {
    json!({"name": name, "ownerReferences": [owner_reference(owner)]})
}

/// Makes a kind, a namespace, a quota and owners with dependents, and deletes them all.
pub(crate) async fn round(cluster: &PooledCluster, number: usize) {
    let (group, kind, plural) = (format!("g{number}.{GROUP}"), format!("Thing{number}"), format!("thing{number}s"));
    cluster.api.create_crd(&Kind::in_group(&group, &kind)).await;
    let name = format!("round-{number}");
    cluster.api.create("/api/v1/namespaces", json!({"metadata": {"name": name}})).await;
    let (namespace, things) =
        (format!("/api/v1/namespaces/{name}"), format!("/apis/{group}/v1/namespaces/{name}/{plural}"));
    wait_until("the kind is served", async || cluster.api.get(&things).await.is_some()).await;

    let (quota, count) = (format!("{namespace}/resourcequotas/{name}"), format!("count/{plural}.{group}"));
    let mut hard = built_in_limits();
    hard[&count] = "100".into();
    let body = json!({"metadata": {"name": name}, "spec": {"hard": hard}});
    cluster.api.create(&format!("{namespace}/resourcequotas"), body).await;
    until_used(cluster, &quota, &count, "0").await;
    until_used(cluster, &quota, "pods", "0").await;

    let thing = |metadata: Value| json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata});
    let containers = json!([{"name": "main", "image": "none", "resources": {"requests": {"cpu": "1"}}}]);
    for policy in ["Background", "Foreground", "Orphan"] {
        let name = format!("{}-{number}", policy.to_lowercase());
        let owner = cluster.api.create(&things, thing(json!({"name": name}))).await;
        cluster.api.create(&things, thing(owned_by(&owner, &format!("{name}-child")))).await;
        let pod = json!({"metadata": owned_by(&owner, &name), "spec": {"containers": containers}});
        cluster.api.create(&format!("{namespace}/pods"), pod).await;
        for index in 0..DEPENDENTS {
            let metadata = owned_by(&owner, &format!("{name}-{index}"));
            cluster.api.create(&format!("{namespace}/configmaps"), json!({"metadata": metadata})).await;
        }
        cluster.api.delete(&format!("{things}/{name}?propagationPolicy={policy}")).await;
        cluster.api.wait_for_deletion(&format!("{things}/{name}")).await;
    }
    // Only the orphans are left.
    until_used(cluster, &quota, "pods", "1").await;
    until_used(cluster, &quota, "configmaps", &DEPENDENTS.to_string()).await;

    // The kind goes with its objects in one round, and after them in the next.
    let mut paths = [namespace, format!("{CRDS}/{plural}.{group}")];
    paths.rotate_left(number % 2);
    for path in paths {
        cluster.api.delete(&path).await;
        cluster.api.wait_for_deletion(&path).await;
    }
}
