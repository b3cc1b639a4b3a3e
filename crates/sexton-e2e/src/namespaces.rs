//! Deleting namespaces, and reading what they say meanwhile.

use serde_json::{Value, json};

use crate::{Api, Kind, items};

/// The conditions of a namespace that nothing holds, as [`conditions`] writes them.
pub const CLEAR: [&str; 5] = [
    "NamespaceDeletionDiscoveryFailure=False ResourcesDiscovered: All resources successfully discovered",
    "NamespaceDeletionGroupVersionParsingFailure=False ParsedGroupVersions: All legacy kube types successfully parsed",
    "NamespaceDeletionContentFailure=False ContentDeleted: All content successfully deleted, may be waiting on finalization",
    "NamespaceContentRemaining=False ContentRemoved: All content successfully removed",
    "NamespaceFinalizersRemaining=False ContentHasNoFinalizers: All content-preserving finalizers finished",
];

pub fn path(namespace: &str) -> String {
    Kind::named("Namespace").path("", namespace)
}

pub async fn delete(api: &Api, namespace: &str) {
    api.delete_with(&path(namespace), "Background").await;
}

pub async fn delete_and_wait(api: &Api, namespace: &str) {
    delete(api, namespace).await;
    api.wait_for_deletion(&path(namespace)).await;
}

/// The fields of an object with these finalizers.
pub fn held_by(finalizers: &[&str]) -> Value {
    json!({"metadata": {"finalizers": finalizers}})
}

pub async fn conditions(api: &Api, namespace: &str) -> Vec<String> {
    let namespace = api.get(&path(namespace)).await.expect("the namespace is gone");
    let describe = |condition: &Value| {
        assert!(condition["lastTransitionTime"].is_string(), "{condition}");
        let [name, status, reason, message] =
            ["type", "status", "reason", "message"].map(|field| condition[field].as_str().unwrap());
        format!("{name}={status} {reason}: {message}")
    };
    items(&namespace["status"]["conditions"]).map(describe).collect()
}

/// [`CLEAR`], with these in the place of those of their types.
pub fn clear_but(changed: &[&str]) -> Vec<String> {
    let choose = |clear: &str| {
        let same_type = changed.iter().find(|each| each.split('=').next() == clear.split('=').next());
        same_type.map_or(clear, |each| each).to_owned()
    };
    CLEAR.map(choose).into()
}

/// The message of the Event that says what a namespace is waiting for.
pub async fn waiting_event(api: &Api, namespace: &str) -> String {
    api.wait_for_event("NamespaceDeletionWaiting", &format!("involvedObject.name={namespace}")).await
}
