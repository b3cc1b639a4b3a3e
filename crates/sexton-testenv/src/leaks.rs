//! What a test has left behind.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use serde_json::Value;
use sexton_runtime::{ApiResource, Client, Connection, Discovery, Tasks, list_pages, printable};

use crate::json::{is_deleting, items, name, namespace, text, uid};
use crate::{Error, Result, node};

/// Not shorter, because each poll lists every kind.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Objects that have not changed for this long are not on their way out.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// The same while some are being deleted, since a finalizer can take its time without a sign.
const QUIET_TIME_OF_DELETIONS: Duration = Duration::from_secs(3);
/// Half of the time that envtest gives a server to stop.
pub(crate) const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

const EVENTS: [&str; 2] = ["events", "events.events.k8s.io"];
/// A suite installs these once, and has no reason to remove them.
const SET_UP: [&str; 3] = [
    "customresourcedefinitions.apiextensions.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
];
/// The field managers of what kube-apiserver creates for itself.
const SERVER_MANAGERS: [&str; 2] = ["kube-apiserver", "api-priority-and-fairness-config-producer-v1"];

/// An object that a namespace or a cluster still holds.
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
    /// Empty for a cluster-scoped object.
    pub namespace: String,
}

impl Leftover {
    /// As it is displayed, after its namespace.
    #[doc(hidden)]
    pub fn with_namespace(&self) -> String {
        if self.namespace.is_empty() { self.to_string() } else { format!("{}: {self}", printable(&self.namespace)) }
    }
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

pub(crate) async fn of_namespace(connection: Connection, namespace: &str) -> Result<Vec<Leftover>> {
    let tasks = Tasks::new();
    let client = Client::new(connection, &tasks).await.map_err(Error::credentials)?;
    let objects = list(&client, namespace).await.map_err(Error::request(format!("list the content of {namespace}")))?;
    let mut leftovers: Vec<Leftover> = objects.iter().map(leftover).collect();
    leftovers.sort();
    Ok(leftovers)
}

/// See [`Cluster::leftovers`](crate::Cluster::leftovers).
pub(crate) async fn of_cluster(connection: Connection) -> Result<Vec<Leftover>> {
    let tasks = Tasks::new();
    let client = Client::new(connection, &tasks).await.map_err(Error::credentials)?;
    let (started, mut changed, mut last) = (Instant::now(), Instant::now(), Vec::new());
    loop {
        let left = match list(&client, "").await {
            Ok(objects) => leaked(objects),
            // A suite may remove its CRDs just before it stops.
            Err(_) if changed.elapsed() < QUIET_TIME_OF_DELETIONS => {
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            }
            Err(reason) => return Err(Error::Request { action: "list the cluster's objects".into(), reason }),
        };
        if left != last {
            changed = Instant::now();
        }
        let quiet_time = if left.iter().any(|each| each.deleting) { QUIET_TIME_OF_DELETIONS } else { QUIET_TIME };
        if left.is_empty() || changed.elapsed() > quiet_time || started.elapsed() > SETTLE_TIMEOUT {
            return Ok(left);
        }
        last = left;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// An object's metadata, with its kind as `plural.group`.
type Listed = (String, Value);

/// All but Events and what every namespace is given. An empty `namespace` stands for the whole cluster.
async fn list(client: &Client, namespace: &str) -> Result<Vec<Listed>, String> {
    let served = Discovery::new(client.clone()).read().await.map_err(|error| error.to_string())?;
    if let Some(api) = served.stale().next() {
        return Err(format!("/apis/{api} is unavailable"));
    }
    let is_stored = |kind: &&ApiResource| {
        let can = |verb: &str| kind.verbs.iter().any(|each| each == verb);
        let is_event = EVENTS.contains(&kind.collection.to_string().as_str());
        (kind.namespaced || namespace.is_empty()) && can("list") && can("delete") && !is_event
    };
    let collections: Vec<_> = served.resources().filter(is_stored).map(|kind| kind.collection.clone()).collect();
    let lists = collections.into_iter().map(|collection| async move {
        let (resource, mut found) = (collection.to_string(), Vec::new());
        let get_page = |call| client.page(call, |json| serde_json::from_str::<Value>(json));
        let collection = collection.in_namespace(namespace);
        let listed = list_pages(&collection, true, get_page, |object| {
            if !matches!(
                (&*resource, name(&object)),
                ("serviceaccounts", "default") | ("configmaps", "kube-root-ca.crt")
            ) {
                found.push((resource.clone(), object));
            }
        });
        listed.await.map(|_| found).map_err(|error| format!("{resource}: {error}"))
    });
    Ok(futures::future::try_join_all(lists).await?.concat())
}

fn leaked(mut objects: Vec<Listed>) -> Vec<Leftover> {
    objects.retain(|(resource, object)| {
        let mut writers = items(&object["metadata"]["managedFields"]).filter(|entry| entry["subresource"].is_null());
        let is_servers_own = writers.any(|entry| SERVER_MANAGERS.contains(&text(&entry["manager"])));
        !is_servers_own
            && !SET_UP.contains(&resource.as_str())
            && (resource.as_str(), name(object)) != ("nodes", node::NAME)
    });
    let present: BTreeSet<&str> = objects.iter().map(|(_, object)| uid(object)).collect();
    let is_owned = |(_, object): &&Listed| {
        items(&object["metadata"]["ownerReferences"]).any(|owner| present.contains(text(&owner["uid"])))
    };
    let mut left: Vec<Leftover> = objects.iter().filter(|each| !is_owned(each)).map(leftover).collect();
    if left.is_empty() {
        // They own each other, if there are any.
        left.extend(objects.iter().map(leftover));
    }
    left.sort_by(|a, b| (&a.namespace, a).cmp(&(&b.namespace, b)));
    left
}

fn leftover((resource, object): &Listed) -> Leftover {
    Leftover {
        resource: resource.clone(),
        name: name(object).into(),
        finalizers: items(&object["metadata"]["finalizers"]).map(|finalizer| text(finalizer).into()).collect(),
        deleting: is_deleting(object),
        namespace: namespace(object).into(),
    }
}
