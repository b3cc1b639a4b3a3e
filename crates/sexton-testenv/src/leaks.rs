//! Assertions that a test has left nothing behind.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use serde_json::Value;
use sexton_runtime::{Tasks, printable};

use crate::api::Api;

/// Not shorter, because each poll of a namespace lists every kind.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// An object that a namespace still holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Leftover {
    /// Its kind, as `plural.group`.
    pub resource: String,
    /// Its name.
    pub name: String,
    /// Its finalizers.
    pub finalizers: Vec<String>,
    /// Whether it is being deleted.
    pub deleting: bool,
}

impl fmt::Display for Leftover {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.deleting { ", being deleted" } else { "" };
        let finalizers = if self.finalizers.is_empty() {
            String::new()
        } else {
            format!(", with the finalizers {}", self.finalizers.join(", "))
        };
        formatter.write_str(&printable(&format!("{}/{}{state}{finalizers}", self.resource, self.name)))
    }
}

/// Waits for up to `timeout` until every task of the group has ended by itself.
///
/// # Panics
///
/// If some still run, naming each.
pub async fn assert_no_tasks(tasks: &Tasks, timeout: Duration) {
    assert_none("tasks are still running", timeout, || std::future::ready(tasks.running())).await;
}

/// Polls `list` until it is empty, and panics with `message` and the items after `timeout`.
pub(crate) async fn assert_none<T: fmt::Display, F: Future<Output = Vec<T>>>(
    message: &str,
    timeout: Duration,
    list: impl Fn() -> F,
) {
    let started = Instant::now();
    loop {
        let left: Vec<String> = list().await.iter().map(ToString::to_string).collect();
        if left.is_empty() {
            return;
        }
        assert!(started.elapsed() < timeout, "{message}:\n  {}", left.join("\n  "));
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub(crate) async fn leftovers(api: &Api, namespace: &str) -> Result<Vec<Leftover>, String> {
    let (core, others) = futures::future::try_join(api.discovery("/api"), api.discovery("/apis"))
        .await
        .map_err(|error| error.to_string())?;
    let (mut seen, mut lists) = (BTreeSet::new(), Vec::new());
    for group in items(&core["items"]).chain(items(&others["items"])) {
        let group_name = text(&group["metadata"]["name"]);
        for version in items(&group["versions"]) {
            let root = if group_name.is_empty() {
                "/api/v1".to_owned()
            } else {
                format!("/apis/{group_name}/{}", text(&version["version"]))
            };
            if version["freshness"] == "Stale" {
                return Err(format!("{root} is unavailable"));
            }
            let can = |resource: &Value, verb: &str| items(&resource["verbs"]).any(|each| each == verb);
            let stored = |resource: &&Value| {
                resource["scope"] == "Namespaced" && can(resource, "list") && can(resource, "delete")
            };
            for plural in items(&version["resources"]).filter(stored).map(|resource| text(&resource["resource"])) {
                let resource = format!("{plural}.{group_name}").trim_end_matches('.').to_owned();
                if !matches!(resource.as_str(), "events" | "events.events.k8s.io") && seen.insert(resource.clone()) {
                    lists.push(list(api, format!("{root}/namespaces/{namespace}/{plural}"), resource));
                }
            }
        }
    }
    let mut all: Vec<Leftover> = futures::future::try_join_all(lists).await?.into_iter().flatten().collect();
    all.retain(|each| {
        !matches!((&*each.resource, &*each.name), ("serviceaccounts", "default") | ("configmaps", "kube-root-ca.crt"))
    });
    all.sort();
    Ok(all)
}

async fn list(api: &Api, path: String, resource: String) -> Result<Vec<Leftover>, String> {
    let leftover = |item: &Value| {
        let metadata = &item["metadata"];
        let (finalizers, deleting) =
            (items(&metadata["finalizers"]).map(text).collect(), metadata["deletionTimestamp"].is_string());
        Leftover { resource: resource.clone(), name: text(&metadata["name"]), finalizers, deleting }
    };
    Ok(items(&api.get(&path).await.map_err(|error| format!("{resource}: {error}"))?["items"]).map(leftover).collect())
}
