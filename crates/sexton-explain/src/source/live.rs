//! The source that asks an API server. Its only writes are dry runs.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::future::BoxFuture;
use serde_json::{Value, json};
use sexton_controllers::catalog;
use sexton_core::explain::Item;
use sexton_core::internal::{ACCEPT_METADATA, FailureCause};
use sexton_core::{Catalog, Failure, Object, Reply, Request, Resource, Shape, Time, wire};
use sexton_runtime::{ApiResource, Call, Client, Collection, Discovery, RequestError, Served, list_pages};

use super::{AdmissionCounts, DryRun, Get, List, ServedKind, Source, Write};
use crate::json::{items, text};
use crate::kinds::{EVENTS, is_built_in};
use crate::{Error, fields};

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
        Ok(Self::new(client, timeout, &served))
    }

    pub(crate) fn new(client: Client, timeout: Duration, served: &Served) -> Self {
        let catalog = catalog(served);
        let served_kind = |(resource, discovered): (&Resource, &ApiResource)| ServedKind {
            resource: Arc::new(resource.clone()),
            aliases: discovered.aliases.clone(),
            versions: discovered.other_versions.iter().chain([&discovered.collection.version]).cloned().collect(),
            verbs: discovered.verbs.clone(),
            categories: discovered.categories.clone(),
        };
        let served_kinds = catalog.resources.iter().zip(served.resources()).map(served_kind).collect();
        Self { client, timeout, catalog, served_kinds }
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
        self.json_reply(Call::new("GET", path)).await
    }

    async fn json_reply(&self, call: Call) -> Result<Value, Failure> {
        serde_json::from_slice(&self.send(call).await?).map_err(|_| Failure::refused(502, "the reply is not JSON"))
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
        is_built_in(&resource.group) || self.json(path).await.is_ok_and(has_no_service)
    }

    async fn dry_run_call(&self, Item { resource, object, .. }: &Item, write: &Write) -> Result<Call, Failure> {
        let path = wire::object_path(resource, &object.namespace, &object.name);
        let slash = if write.subresource().is_empty() { "" } else { "/" };
        let target = format!("{path}{slash}{}?dryRun=All", write.subresource());
        let patch = |patch: Value| Call::new("PATCH", &target).body("application/merge-patch+json", patch.to_string());
        Ok(match write {
            // A DELETE must have no body: the server would take its options from there, and ignore the query.
            Write::Delete => Call::new("DELETE", &target),
            Write::DeleteNow => Call::new("DELETE", format!("{target}&gracePeriodSeconds=0")),
            Write::UpdateStatus => patch(json!({})),
            Write::RemoveOwners => patch(json!({ "metadata": { "ownerReferences": null } })),
            Write::RemoveFinalizer(finalizer) => {
                let others: Vec<_> = object.finalizers.iter().filter(|each| *each != finalizer).collect();
                patch(json!({ "metadata": { "finalizers": others } }))
            }
            // The subresource takes no patch.
            Write::Finalize(finalizer) => {
                let mut namespace = self.json(path).await?;
                if let Some(Value::Array(finalizers)) = namespace.pointer_mut("/spec/finalizers") {
                    finalizers.retain(|each| each != finalizer.as_str());
                }
                Call::new("PUT", &target).body("application/json", namespace.to_string())
            }
        })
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
        let collection = collection(resource, namespace);
        Box::pin(self.list_with(collection, shape == Shape::Metadata, move |json| wire::decode_object(shape, json)))
    }

    fn list_metadata<'a>(
        &'a self,
        resource: &'a Resource,
        namespace: &'a str,
    ) -> BoxFuture<'a, (List<Arc<Object>>, Vec<Value>)> {
        Box::pin(async move {
            let decode = |json: &str| {
                let object = wire::decode_object(Shape::Metadata, json)?;
                let is_kept = object.deleted_at.is_some() && has_only_metadata(resource);
                Ok((object, if is_kept { Some(Box::new(pruned(resource, serde_json::from_str(json)?))) } else { None }))
            };
            let List { objects, completeness } = self.list_with(collection(resource, namespace), true, decode).await;
            let (objects, json): (_, Vec<Option<Box<Value>>>) = objects.into_iter().unzip();
            (List { objects, completeness }, json.into_iter().flatten().map(|json| *json).collect())
        })
    }

    fn list_json<'a>(&'a self, resource: &'a Resource, namespace: &'a str) -> BoxFuture<'a, List<Value>> {
        let collection =
            collection(resource, namespace).with_fields(if EVENTS.is(resource) { "type=Warning" } else { "" });
        Box::pin(self.list_with(collection, has_only_metadata(resource), |json| {
            serde_json::from_str(json).map(|object| pruned(resource, object))
        }))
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
        Box::pin(async move {
            let call = Call::new("GET", wire::object_path(resource, namespace, name));
            let call = if has_only_metadata(resource) { call.accept(ACCEPT_METADATA) } else { call };
            Ok(pruned(resource, self.json_reply(call).await?))
        })
    }

    fn helm_release<'a>(&'a self, Item { resource, object, .. }: &'a Item) -> Get<'a, String> {
        Box::pin(async move {
            let record = self.json(wire::object_path(resource, &object.namespace, &object.name)).await?;
            Ok(text(&record["data"]["release"]).into())
        })
    }

    fn dry_run<'a>(&'a self, item: &'a Item, write: &'a Write) -> BoxFuture<'a, DryRun> {
        Box::pin(async move {
            // An aggregated API might ignore `dryRun` and carry out the write.
            if !self.is_local(&item.resource).await {
                return DryRun::Unavailable;
            }
            let Ok(call) = self.dry_run_call(item, write).await else { return DryRun::Unavailable };
            let started = Instant::now();
            match self.send(call).await {
                Ok(body) if is_undone(write, &serde_json::from_slice(&body).unwrap_or_default()) => DryRun::Undone,
                Err(failure) if says_nothing_of_admission(&failure) => DryRun::Unavailable,
                Err(failure) if failure.status == Some(504) && !failure.is_from_admission() => {
                    DryRun::TimedOut(started.elapsed())
                }
                Err(failure) if !failure.proves_absent(&item.resource, &item.object.name) => DryRun::Refused(failure),
                _ => DryRun::Accepted,
            }
        })
    }

    fn admission_counts(&self) -> BoxFuture<'_, Option<AdmissionCounts>> {
        Box::pin(async {
            let metrics = self.send(Call::new("GET", "/metrics").accept("text/plain")).await.ok()?;
            Some(AdmissionCounts::parse(&String::from_utf8_lossy(&metrics)))
        })
    }

    fn has_discovery(&self) -> bool {
        true
    }
}

fn is_undone(write: &Write, written: &Value) -> bool {
    let has = |list: &Value, finalizer: &str| items(list).any(|each| each == finalizer);
    match write {
        Write::RemoveFinalizer(finalizer) => has(&written["metadata"]["finalizers"], finalizer),
        Write::Finalize(finalizer) => has(&written["spec"]["finalizers"], finalizer),
        Write::RemoveOwners => items(&written["metadata"]["ownerReferences"]).len() > 0,
        Write::Delete | Write::DeleteNow | Write::UpdateStatus => false,
    }
}

fn pruned(resource: &Resource, mut object: Value) -> Value {
    fields::prune(&resource.group, &resource.kind, &mut object);
    object
}

/// These kinds have no status, and their data is never fetched.
fn has_only_metadata(resource: &Resource) -> bool {
    resource.group.is_empty() && matches!(resource.kind.as_str(), "Secret" | "ConfigMap")
}

fn collection(resource: &Resource, namespace: &str) -> Collection {
    let collection = Collection::new(&*resource.group, &*resource.version, &*resource.plural);
    collection.in_namespace(if resource.namespaced { namespace } else { "" })
}

/// Whether the dry run failed for a reason that a controller's real write would not meet.
fn says_nothing_of_admission(failure: &Failure) -> bool {
    let is_passing = matches!(failure.status, None | Some(401 | 409 | 429)) && !failure.is_from_admission();
    is_passing
        || [FailureCause::Authorization, FailureCause::DryRunUnsupported].iter().any(|each| each.explains(failure))
}
