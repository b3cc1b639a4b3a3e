//! What comes and goes. No name is used twice, so whatever is kept by name piles up.

use serde_json::{Value, json};

use crate::support::{Process, Shared, wait_until};

/// Each round's kind is in a group of its own under this one.
pub(crate) const GROUP: &str = "soak.example.com";

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const STANDING_QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
const DEPENDENTS: usize = 4;

fn built_in_limits() -> Value {
    json!({"pods": "100", "requests.cpu": "100", "configmaps": "100"})
}

/// A quota that stays keeps pods read in full, so that the set of watches is the same at every rest.
pub(crate) async fn prepare(shared: &Shared) {
    shared.post(STANDING_QUOTAS, json!({"metadata": {"name": "stays"}, "spec": {"hard": built_in_limits()}})).await;
}

/// Waits until the process has all that it will have at rest.
pub(crate) async fn until_prepared(shared: &Shared, sexton: &mut Process) {
    until_used(shared, &format!("{STANDING_QUOTAS}/stays"), "requests.cpu", "0").await;
    shared.cascade().await;
    sexton.until_metric(r#"sexton_kinds{state="listing"}"#, |count| count == 0.0).await;
}

async fn until_used(shared: &Shared, quota: &str, name: &str, amount: &str) {
    let counted = async || shared.get(quota).await.unwrap()["status"]["used"][name] == amount;
    wait_until(&format!("{quota} uses {amount} of {name}"), counted).await;
}

async fn until_gone(shared: &Shared, path: &str) {
    wait_until(&format!("{path} is gone"), async || shared.get(path).await.is_none()).await;
}

fn owned_by(owner: &Value, name: &str) -> Value {
    json!({"name": name, "ownerReferences": [{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "blockOwnerDeletion": true,
    }]})
}

/// Makes a kind, a namespace, a quota and owners with dependents, and deletes them all.
pub(crate) async fn round(shared: &Shared, number: usize) {
    let (group, kind, plural) = (format!("g{number}.{GROUP}"), format!("Thing{number}"), format!("thing{number}s"));
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let crd = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    shared.post(CRDS, crd).await;
    let name = format!("round-{number}");
    shared.post("/api/v1/namespaces", json!({"metadata": {"name": name}})).await;
    let (namespace, things) =
        (format!("/api/v1/namespaces/{name}"), format!("/apis/{group}/v1/namespaces/{name}/{plural}"));
    wait_until("the kind is served", async || shared.get(&things).await.is_some()).await;

    let (quota, count) = (format!("{namespace}/resourcequotas/{name}"), format!("count/{plural}.{group}"));
    let mut hard = built_in_limits();
    hard[&count] = "100".into();
    let body = json!({"metadata": {"name": name}, "spec": {"hard": hard}});
    shared.post(&format!("{namespace}/resourcequotas"), body).await;
    until_used(shared, &quota, &count, "0").await;
    until_used(shared, &quota, "pods", "0").await;

    let thing = |metadata: Value| json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata});
    let containers = json!([{"name": "main", "image": "none", "resources": {"requests": {"cpu": "1"}}}]);
    for policy in ["Background", "Foreground", "Orphan"] {
        let name = format!("{}-{number}", policy.to_lowercase());
        let owner = shared.post(&things, thing(json!({"name": name}))).await;
        shared.post(&things, thing(owned_by(&owner, &format!("{name}-child")))).await;
        let pod = json!({"metadata": owned_by(&owner, &name), "spec": {"containers": containers}});
        shared.post(&format!("{namespace}/pods"), pod).await;
        for index in 0..DEPENDENTS {
            let metadata = owned_by(&owner, &format!("{name}-{index}"));
            shared.post(&format!("{namespace}/configmaps"), json!({"metadata": metadata})).await;
        }
        shared.delete(&format!("{things}/{name}?propagationPolicy={policy}")).await;
        until_gone(shared, &format!("{things}/{name}")).await;
    }
    // Only the orphans are left.
    until_used(shared, &quota, "pods", "1").await;
    until_used(shared, &quota, "configmaps", &DEPENDENTS.to_string()).await;

    // The kind goes with its objects in one round, and after them in the next.
    let mut paths = [namespace, format!("{CRDS}/{plural}.{group}")];
    paths.rotate_left(number % 2);
    for path in paths {
        shared.delete(&path).await;
        until_gone(shared, &path).await;
    }
}
