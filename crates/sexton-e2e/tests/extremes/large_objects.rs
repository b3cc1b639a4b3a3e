//! Objects of 1.5 MB, which is about the most that etcd stores.

use serde_json::{Value, json};
use sexton_e2e::{Api, Kind, owner_reference, wait_for};

use crate::exclusive_namespace;

const BULK: usize = 1_500_000;

/// Together they pass the client's limit of 32 MiB for a reply.
const COUNT: usize = 24;

async fn count(api: &Api, collection: &str) -> usize {
    let page = api.get(&format!("{collection}?limit=1")).await.unwrap();
    let rest = page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0);
    page["items"].as_array().unwrap().len() + usize::try_from(rest).unwrap()
}

#[tokio::test]
async fn large_pods_are_counted_and_collected() {
    let (api, namespace, _guard) = exclusive_namespace().await;
    let owner = api.add(&namespace, "ConfigMap", "owner", json!({})).await;
    let (pods, owners) =
        (Kind::named("Pod").collection(&namespace), [owner_reference(&api.get(&owner).await.unwrap())]);
    let container =
        json!({"name": "a", "image": "none", "args": ["x".repeat(BULK)], "resources": {"requests": {"cpu": "1"}}});
    let pod =
        json!({"metadata": {"generateName": "large-", "ownerReferences": owners}, "spec": {"containers": [container]}});
    for _ in 0..COUNT {
        api.create(&pods, pod.clone()).await;
    }

    let quota = api.add(&namespace, "ResourceQuota", "quota", json!({"spec": {"hard": {"requests.cpu": "100"}}})).await;
    let used = async || api.get(&quota).await.unwrap()["status"]["used"]["requests.cpu"].take();
    wait_for(json!(COUNT.to_string()), used).await;
    api.delete_with(&owner, "Background").await;
    wait_for(json!("0"), used).await;
    assert_eq!(count(&api, &pods).await, 0);
}

/// Annotations are limited to 256 KiB, but the names in references are not. These name a kind that is not served, so
/// nothing is concluded from them.
fn bulky_references() -> Vec<Value> {
    let name = "x".repeat(BULK / 10);
    (0..10)
        .map(|uid| json!({"apiVersion": "none.test/v1", "kind": "None", "name": name, "uid": uid.to_string()}))
        .collect()
}

#[tokio::test]
async fn objects_with_large_metadata_are_orphaned_and_go_with_their_namespace() {
    let (api, namespace, _guard) = exclusive_namespace().await;
    let owner = api.add(&namespace, "ConfigMap", "owner", json!({})).await;
    let (maps, mut owners) = (Kind::named("ConfigMap").collection(&namespace), bulky_references());
    for number in 0..COUNT {
        if number == COUNT - 1 {
            owners.push(owner_reference(&api.get(&owner).await.unwrap()));
        }
        api.create(&maps, json!({"metadata": {"name": number.to_string(), "ownerReferences": owners}})).await;
    }

    // The barrier must read them all before the owner may go.
    api.delete_with(&owner, "Orphan").await;
    api.wait_for_deletion(&owner).await;
    let orphan = api.get(&format!("{maps}/{}", COUNT - 1)).await.unwrap();
    assert!(orphan["metadata"]["ownerReferences"] == json!(bulky_references()));
    assert_eq!(count(&api, &maps).await, COUNT);

    let path = Kind::named("Namespace").path("", &namespace);
    api.delete_with(&path, "Background").await;
    api.wait_for_deletion(&path).await;
    assert_eq!(count(&api, &maps).await, 0);
}
