//! 1,000 owners of one object.

use serde_json::{Value, json};
use sexton_e2e::{Kind, owner_reference, wait_for};

use crate::{exclusive_namespace, for_all};

const OWNERS: usize = 1_000;

#[tokio::test]
async fn an_object_stays_until_the_last_of_a_thousand_owners_goes() {
    let (api, namespace, _guard) = exclusive_namespace().await;
    let maps = Kind::named("ConfigMap").collection(&namespace);
    let create = async |owner: usize| api.create(&maps, json!({"metadata": {"name": owner.to_string()}})).await;
    let references: Vec<Value> = for_all(0..OWNERS, create).await.iter().map(owner_reference).collect();
    api.create(&maps, json!({"metadata": {"name": "shared", "ownerReferences": references}})).await;
    let shared = format!("{maps}/shared");
    let owners_left = async || api.get(&shared).await.unwrap()["metadata"]["ownerReferences"].as_array().unwrap().len();

    let policies = ["Background", "Foreground", "Orphan"];
    let delete = async |owner: usize| api.delete_with(&format!("{maps}/{owner}"), policies[owner % 3]).await;
    for owner in (OWNERS - 6..OWNERS).rev() {
        delete(owner).await;
        wait_for(owner, owners_left).await;
    }
    for_all(1..OWNERS - 6, delete).await;
    wait_for(1, owners_left).await;
    wait_for(2, async || api.list(&maps).await.len()).await;
    delete(0).await;
    wait_for(0, async || api.list(&maps).await.len()).await;
}
