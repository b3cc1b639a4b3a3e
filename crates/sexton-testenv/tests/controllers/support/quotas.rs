//! Writing and reading amounts as `name=value name=value`.

use serde_json::{Value, json};

use super::{Api, wait_for};

pub(crate) fn amounts(text: &str) -> Value {
    text.split_whitespace().map(|entry| entry.split_once('=').unwrap()).collect()
}

/// Creates a quota and returns its path.
pub(crate) async fn limit(api: &Api, namespace: &str, name: &str, hard: &str) -> String {
    api.add(namespace, "ResourceQuota", name, json!({"spec": {"hard": amounts(hard)}})).await
}

pub(crate) async fn status(api: &Api, quota: &str) -> Value {
    api.get(quota).await.unwrap()["status"].take()
}

/// Waits for exactly these entries.
pub(crate) async fn wait_for_used(api: &Api, quota: &str, used: &str) {
    wait_for(amounts(used), async || status(api, quota).await["used"].take()).await;
}
