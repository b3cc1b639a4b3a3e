//! Many CRDs. `SEXTON_CRDS=500` gives the full size, which keeps the API server busy for minutes.

use serde_json::json;
use sexton_e2e::{Kind, owner_reference, wait_for};

use crate::{exclusive_namespace, for_all};

/// With the built-in kinds, more watches than one connection carries.
const CRDS_IN_CI: usize = 48;

#[tokio::test]
async fn objects_of_many_kinds_are_collected_orphaned_and_go_with_their_namespace() {
    let count = std::env::var("SEXTON_CRDS").map_or(CRDS_IN_CI, |text| text.parse().expect("SEXTON_CRDS is a number"));
    let (api, namespace, _guard) = exclusive_namespace().await;
    let kinds: Vec<Kind> = (0..count).map(|number| Kind::named(&format!("Thing{number}"))).collect();
    for_all(&kinds, async |kind| api.define(kind).await).await;

    for (name, policy) in [("takes", "Foreground"), ("leaves", "Orphan")] {
        let owner = api.add(&namespace, "ConfigMap", name, json!({})).await;
        let object = json!({"metadata": {"ownerReferences": [owner_reference(&api.get(&owner).await.unwrap())]}});
        let paths = for_all(&kinds, async |kind| api.add(&namespace, &kind.name, name, object.clone()).await).await;
        api.delete_with(&owner, policy).await;
        api.wait_for_deletion(&owner).await;
        let expected = (policy == "Orphan").then_some(json!(null));
        for path in &paths {
            let owners = async || Some(api.get(path).await?["metadata"]["ownerReferences"].take());
            wait_for(expected.clone(), owners).await;
        }
    }

    let path = Kind::named("Namespace").path("", &namespace);
    api.delete_with(&path, "Background").await;
    api.wait_for_deletion(&path).await;
    let left = for_all(&kinds, async |kind| api.list(&kind.collection(&namespace)).await.len()).await;
    assert_eq!(left.iter().sum::<usize>(), 0);
}
