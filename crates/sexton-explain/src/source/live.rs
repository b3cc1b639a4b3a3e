//! The source that asks an API server. Its only writes are dry runs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use serde_json::Value;
use sexton_controllers::catalog;
use sexton_core::explain::Item;
use sexton_core::internal::FailureCause;
use sexton_core::{Catalog, Failure, Object, Reply, Request, Resource, Shape, Time, wire};
use sexton_runtime::{ApiResource, Call, Client, Collection, Discovery, RequestError, list_pages};

use super::{DryRun, Get, List, ServedKind, Source, Write};
use crate::Error;

/// A kind that nobody has read for a while answers 429 until its watch cache is ready.
const MAX_ATTEMPTS: usize = 4;

/// The pause after a 429 that names none.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Live {
    client: Client,
    timeout: Duration,
    catalog: Catalog,
    served_kinds: Vec<ServedKind>,
}

impl Live {
    pub(crate) async fn discover(client: Client, timeout: Duration) -> Result<Self, Error> {
        let timeout = if timeout.is_zero() { Duration::MAX } else { timeout };
        let served = tokio::time::timeout(timeout, Discovery::new(client.clone()).read()).await;
        let served = served.map_err(|_| Error::DiscoveryTimedOut)?.map_err(Error::Discovery)?;
        let catalog = catalog(&served);
        let served_kind = |(resource, discovered): (&Resource, &ApiResource)| ServedKind {
            resource: Arc::new(resource.clone()),
            aliases: discovered.aliases.clone(),
            versions: discovered.other_versions.iter().chain([&discovered.collection.version]).cloned().collect(),
        };
        let served_kinds = catalog.resources.iter().zip(served.resources()).map(served_kind).collect();
        Ok(Self { client, timeout, catalog, served_kinds })
    }

    /// Gives each attempt at one request the timeout, and tries again after a 429.
    async fn retrying<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, RequestError>
    where
        F: Future<Output = Result<T, RequestError>>,
    {
        let mut retries = 1..MAX_ATTEMPTS;
        loop {
            match tokio::time::timeout(self.timeout, attempt())
                .await
                .map_err(|_| RequestError::TimedOut(self.timeout))?
            {
                Err(RequestError::Refused(busy)) if busy.code == 429 && retries.next().is_some() => {
                    tokio::time::sleep(busy.retry_after.unwrap_or(DEFAULT_RETRY_AFTER).min(self.timeout)).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn send(&self, call: Call) -> Result<Vec<u8>, Failure> {
        self.retrying(|| self.client.send(call.clone())).await.map_err(|error| error.to_failure())
    }

    async fn list_with<T: Send>(
        &self,
        collection: Collection,
        metadata_only: bool,
        decode: impl Fn(&str) -> serde_json::Result<T> + Sync,
    ) -> List<T> {
        let (mut objects, decode) = (Vec::new(), &decode);
        let get_page = |call: Call| self.retrying(move || self.client.page(call.clone(), decode));
        let outcome = list_pages(&collection, metadata_only, get_page, |object| objects.push(object)).await;
        outcome.map(|_| objects).map_err(|error| error.to_failure()).into()
    }

    async fn json(&self, path: String) -> Result<Value, Failure> {
        let body = self.send(Call::new("GET", path)).await?;
        serde_json::from_slice(&body).map_err(|_| Failure::refused(502, "the reply is not JSON"))
    }

    async fn read(&self, request: Request) -> Result<Reply, Failure> {
        let http = wire::encode_request(&request).expect("only discovery has no single HTTP request");
        match wire::decode_reply(&request, &self.send(Call::new("GET", http.path).accept(http.accept)).await?) {
            Reply::Failed(failure) => Err(failure),
            reply => Ok(reply),
        }
    }

    /// Whether kube-apiserver is known to serve the kind itself.
    async fn is_local(&self, resource: &Resource) -> bool {
        let path = format!("/apis/apiregistration.k8s.io/v1/apiservices/{}.{}", resource.version, resource.group);
        let has_no_service = |api: Value| api["spec"].is_object() && api["spec"]["service"].is_null();
        resource.group.is_empty() || self.json(path).await.is_ok_and(has_no_service)
    }
}

impl Source for Live {
    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn served_kinds(&self) -> &[ServedKind] {
        &self.served_kinds
    }

    fn now(&self) -> Time {
        Time::from_epoch(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    fn default_namespace(&self) -> String {
        self.client.default_namespace()
    }

    fn list<'a>(
        &'a self,
        resource: &'a Resource,
        namespace: &'a str,
        shape: Shape,
    ) -> BoxFuture<'a, List<Arc<Object>>> {
        let collection = collection(resource).in_namespace(if resource.namespaced { namespace } else { "" });
        Box::pin(self.list_with(collection, shape == Shape::Metadata, move |json| wire::decode_object(shape, json)))
    }

    fn list_json<'a>(&'a self, resource: &'a Resource) -> BoxFuture<'a, List<Value>> {
        Box::pin(self.list_with(collection(resource), false, |json| serde_json::from_str(json)))
    }

    fn get<'a>(&'a self, resource: &'a Resource, namespace: &'a str, name: &'a str) -> Get<'a, Arc<Object>> {
        Box::pin(async move {
            let resource = Arc::new(resource.clone());
            match self.read(Request::Get { resource, namespace: namespace.into(), name: name.into() }).await? {
                Reply::Object(object) => Ok(object),
                _ => Err(Failure::refused(502, "the reply is not an object")),
            }
        })
    }

    fn get_json<'a>(&'a self, resource: &'a Resource, namespace: &'a str, name: &'a str) -> Get<'a, Value> {
        Box::pin(self.json(wire::object_path(resource, namespace, name)))
    }

    fn dry_run<'a>(&'a self, Item { resource, object, .. }: &'a Item, write: &'a Write) -> BoxFuture<'a, DryRun> {
        Box::pin(async move {
            // An aggregated API might ignore `dryRun` and carry out the write.
            if !self.is_local(resource).await {
                return DryRun::Unavailable;
            }
            let path = format!("{}?dryRun=All", wire::object_path(resource, &object.namespace, &object.name));
            let call = match write {
                // A DELETE must have no body: the server would take its options from there, and ignore the query.
                Write::Delete => Call::new("DELETE", path),
                Write::MergePatch(patch) => {
                    Call::new("PATCH", path).body("application/merge-patch+json", patch.to_string())
                }
            };
            match self.send(call).await {
                Err(failure) if is_unauthorized(&failure) => DryRun::Unavailable,
                Err(failure) if !failure.proves_absent(resource, &object.name) => DryRun::Refused(failure),
                _ => DryRun::Accepted,
            }
        })
    }
}

fn collection(resource: &Resource) -> Collection {
    Collection::new(&*resource.group, &*resource.version, &*resource.plural)
}

/// Whether the write failed before admission, because our own user may not send it. That says nothing about a
/// controller's write.
fn is_unauthorized(failure: &Failure) -> bool {
    matches!(failure.status, None | Some(401)) || FailureCause::Authorization.explains(failure)
}
