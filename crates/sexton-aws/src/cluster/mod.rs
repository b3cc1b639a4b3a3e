//! The Kubernetes layer: live reads, and writes with UID and resourceVersion preconditions.

mod events;
mod nodes;
mod owners;

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sexton_runtime::{Call, Client, Collection, RequestError};

pub(crate) use self::events::EventType;
pub(crate) use self::nodes::NodeInfo;

const MERGE_PATCH: &str = "application/merge-patch+json";

/// A built-in kind.
pub(crate) trait Object:
    k8s_openapi::Metadata<Ty = ObjectMeta> + DeserializeOwned + Send + Sync + 'static
{
    fn collection() -> Collection {
        Collection::new(Self::GROUP, Self::VERSION, Self::URL_PATH_SEGMENT)
    }

    /// Empty for a cluster-scoped object.
    fn namespace(&self) -> &str {
        self.metadata().namespace.as_deref().unwrap_or_default()
    }

    fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self.metadata().uid.as_deref().unwrap_or_default()
    }

    fn path(&self) -> String {
        Self::collection().path(self.namespace(), self.name())
    }

    /// The fields that must be unchanged for a write to succeed.
    fn preconditions(&self) -> Value {
        json!({"uid": self.uid(), "resourceVersion": self.metadata().resource_version})
    }
}

impl<K: k8s_openapi::Metadata<Ty = ObjectMeta> + DeserializeOwned + Send + Sync + 'static> Object for K {}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A request to the API server that failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {reason}")]
pub(crate) struct Error {
    action: String,
    reason: RequestError,
}

impl Error {
    fn during(action: String) -> impl FnOnce(RequestError) -> Self {
        |reason| Self { action, reason }
    }

    /// Whether the object has changed since it was read, or exists already.
    pub(crate) fn is_conflict(&self) -> bool {
        self.reason.code() == Some(409)
    }
}

pub(crate) struct Cluster {
    pub(crate) client: Client,
    /// The UID of the `kube-system` namespace, which identifies the cluster.
    pub(crate) uid: String,
}

impl Cluster {
    pub(crate) async fn identify(client: Client) -> anyhow::Result<Self> {
        let unknown = Self { client, uid: String::new() };
        let system = unknown.get::<Namespace>("", "kube-system").await?;
        let uid = system.and_then(|system| system.metadata.uid).context("the cluster has no namespace kube-system")?;
        Ok(Self { uid, ..unknown })
    }

    async fn request<K: Object>(&self, call: Call) -> Result<K, RequestError> {
        // serde's own error would quote the reply.
        serde_json::from_slice(&self.client.send(call).await?)
            .map_err(|_| RequestError::Malformed(format!("the reply is no {}", K::KIND)))
    }

    /// Returns `None` only for a 404 that names the object.
    pub(crate) async fn get<K: Object>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        match self.request(Call::new("GET", K::collection().path(namespace, name))).await {
            Err(error) if error.proves_absent_from(&K::collection(), name) => Ok(None),
            outcome => outcome.map(Some).map_err(Error::during(format!("read a {}", K::KIND))),
        }
    }

    pub(crate) async fn list<K: Object>(&self, mut each: impl FnMut(&K) + Send) -> Result<()> {
        let listed = self.client.list(&K::collection(), |object: K| each(&object)).await;
        listed.map_err(Error::during(format!("list {}", K::URL_PATH_SEGMENT)))
    }

    pub(crate) async fn create<K: Object>(&self, namespace: &str, object: &Value) -> Result<K> {
        let call = Call::new("POST", K::collection().path(namespace, "")).body("application/json", object.to_string());
        self.request(call).await.map_err(Error::during(format!("create a {}", K::KIND)))
    }

    pub(crate) async fn delete<K: Object>(&self, object: &K) -> Result<()> {
        let options = json!({"preconditions": object.preconditions()}).to_string();
        let outcome = self.client.send(Call::new("DELETE", object.path()).body("application/json", options)).await;
        outcome.map(drop).map_err(Error::during(format!("delete the {}", K::KIND)))
    }

    pub(crate) async fn set_finalizer<K: Object>(&self, object: &K, finalizer: &str, present: bool) -> Result<K> {
        let others =
            object.metadata().finalizers.iter().flatten().map(String::as_str).filter(|each| *each != finalizer);
        self.set_metadata(object, "finalizers", others.chain(present.then_some(finalizer)).collect()).await
    }

    pub(crate) async fn set_metadata<K: Object>(&self, object: &K, field: &str, patch: Value) -> Result<K> {
        let mut metadata = object.preconditions();
        metadata[field] = patch;
        let call = Call::new("PATCH", object.path()).body(MERGE_PATCH, json!({"metadata": metadata}).to_string());
        self.request(call).await.map_err(Error::during(format!("change the {field} of the {}", K::KIND)))
    }

    pub(crate) async fn set_status<K: Object>(&self, object: &K, status: Value) -> Result<K> {
        let patch = json!({"metadata": object.preconditions(), "status": status}).to_string();
        let call = Call::new("PATCH", format!("{}/status", object.path())).body(MERGE_PATCH, patch);
        self.request(call).await.map_err(Error::during(format!("change the status of the {}", K::KIND)))
    }
}
