//! The Kubernetes layer: live reads, and writes with UID and resourceVersion preconditions.

mod api_server;
mod events;
mod owners;

use std::rc::Rc;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sexton_runtime::{Collection, RequestError};

pub use self::api_server::ApiServer;
pub(crate) use self::events::EventType;
use crate::decide::Profile;

/// A built-in kind.
pub trait Object: k8s_openapi::Metadata<Ty = ObjectMeta> + DeserializeOwned + Send + Sync + 'static {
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

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A request to the API server that failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {reason}")]
pub struct Error {
    action: String,
    reason: RequestError,
}

impl Error {
    fn during(action: String) -> impl FnOnce(RequestError) -> Self {
        |reason| Self { action, reason }
    }

    /// Whether the object has changed since it was read, or exists already.
    pub fn is_conflict(&self) -> bool {
        self.reason.code() == Some(409)
    }
}

pub struct Cluster {
    api: Rc<dyn ApiServer>,
    profile: Profile,
    /// The UID of the `kube-system` namespace, which identifies the cluster.
    pub uid: String,
    created: Option<Timestamp>,
}

/// serde's own error would quote the reply.
fn decode<K: Object>(json: Value) -> Result<K, RequestError> {
    serde_json::from_value(json).map_err(|_| RequestError::Malformed(format!("the reply is no {}", K::KIND)))
}

impl Cluster {
    pub async fn identify(api: Rc<dyn ApiServer>, profile: Profile) -> anyhow::Result<Self> {
        let unknown = Self { api, profile, uid: String::new(), created: None };
        let system = unknown.get::<Namespace>("", "kube-system").await?.unwrap_or_default().metadata;
        let uid = system.uid.context("the cluster has no namespace kube-system")?;
        Ok(Self { uid, created: system.creation_timestamp.map(|time| time.0), ..unknown })
    }

    async fn request<K: Object>(
        &self,
        method: &'static str,
        path: String,
        body: Option<Value>,
    ) -> Result<K, RequestError> {
        decode(self.api.request(method, path, body).await?)
    }

    /// Returns `None` only for a 404 that names the object.
    pub(crate) async fn get<K: Object>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        match self.request("GET", K::collection().path(namespace, name), None).await {
            Err(error) if error.proves_absent_from(&K::collection(), name) => Ok(None),
            outcome => outcome.map(Some).map_err(Error::during(format!("read a {}", K::KIND))),
        }
    }

    pub async fn list<K: Object>(&self, mut each: impl FnMut(&K) + Send) -> Result<()> {
        let mut decoded = Ok(());
        let mut on_item = |json| match decode(json) {
            Ok(object) => each(&object),
            Err(error) => decoded = Err(error),
        };
        let listed = self.api.list_all(K::collection(), &mut on_item).await;
        listed.and(decoded).map_err(Error::during(format!("list {}", K::URL_PATH_SEGMENT)))
    }

    /// Lists a custom kind, unless the cluster does not serve it. Discovery is asked first, because a list of a missing
    /// kind is refused with 403 to anyone who has no rule for it.
    async fn list_if_served(&self, collection: Collection, mut each: impl FnMut(Value) + Send) -> Result<()> {
        let failed = Error::during(format!("list {collection}"));
        let path = format!("/apis/{}/{}", collection.group, collection.version);
        let served = match self.api.request("GET", path, None).await {
            Ok(served) => served,
            Err(error) if error.code() == Some(404) => return Ok(()),
            Err(error) => return Err(failed(error)),
        };
        if !served["resources"].as_array().into_iter().flatten().any(|kind| kind["name"] == *collection.plural) {
            return Ok(());
        }
        self.api.list_all(collection, &mut each).await.map_err(failed)
    }

    pub(crate) async fn create<K: Object>(&self, namespace: &str, object: Value) -> Result<K> {
        let created = self.request("POST", K::collection().path(namespace, ""), Some(object)).await;
        created.map_err(Error::during(format!("create a {}", K::KIND)))
    }

    pub(crate) async fn delete<K: Object>(&self, object: &K) -> Result<()> {
        let options = json!({"preconditions": object.preconditions()});
        let outcome = self.api.request("DELETE", object.path(), Some(options)).await;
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
        let patched = self.request("PATCH", object.path(), Some(json!({"metadata": metadata}))).await;
        patched.map_err(Error::during(format!("change the {field} of the {}", K::KIND)))
    }

    pub(crate) async fn set_status<K: Object>(&self, object: &K, status: Value) -> Result<K> {
        let patch = json!({"metadata": object.preconditions(), "status": status});
        let patched = self.request("PATCH", format!("{}/status", object.path()), Some(patch)).await;
        patched.map_err(Error::during(format!("change the status of the {}", K::KIND)))
    }
}
