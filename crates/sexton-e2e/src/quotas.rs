//! Writing and reading amounts as `name=value name=value`.

use serde_json::{Value, json};

use crate::{Api, wait_for};

pub fn amounts(text: &str) -> Value {
    text.split_whitespace().map(|entry| entry.split_once('=').unwrap()).collect()
}

/// Creates a quota and returns its path.
pub async fn limit(api: &Api, namespace: &str, name: &str, hard: &str) -> String {
    api.add(namespace, "ResourceQuota", name, json!({"spec": {"hard": amounts(hard)}})).await
}

pub async fn status(api: &Api, quota: &str) -> Value {
    api.get(quota).await.unwrap()["status"].take()
}

/// Waits for exactly these entries.
pub async fn wait_for_used(api: &Api, quota: &str, used: &str) {
    wait_for(amounts(used), async || status(api, quota).await["used"].take()).await;
}
