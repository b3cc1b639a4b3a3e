//! Reading a cluster into a [`Graph`], and keeping count of what could not be read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use serde_json::Value;
use sexton_controllers::{catalog, failure};
use sexton_core::explain::{Graph, Item, Owner};
use sexton_core::{Failure, Name, Object, Reply, Request, Resource, Shape, wire};
use sexton_runtime::{Call, Client, Connection, Discovery, Served, Tasks};

use super::progress::Progress;
use super::report::Unreadable;

const CONCURRENT_READS: usize = 16;
const PAGE_SIZE: usize = 500;

/// A kind that nobody has read for a while answers 429 until its cache is ready.
const ATTEMPTS: usize = 4;

/// Sends reads. It has no way to write but [`dry_run`](Self::dry_run).
#[derive(Clone)]
pub(super) struct Api {
    pub(super) client: Client,
    timeout: Duration,
}

impl Api {
    async fn send(&self, call: Call) -> Result<Vec<u8>, Failure> {
        let late = || Failure::refused(504, format!("no reply within {:?}", self.timeout));
        let mut attempts = 1..ATTEMPTS;
        loop {
            let outcome =
                tokio::time::timeout(self.timeout, self.client.send(call.clone())).await.map_err(|_| late())?;
            match outcome.map_err(|error| failure(&error)) {
                Err(busy) if busy.status == Some(429) && attempts.next().is_some() => {
                    tokio::time::sleep(busy.retry_after.unwrap_or(Duration::from_secs(1)).min(self.timeout)).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn read(&self, request: &Request) -> Reply {
        let Some(http) = wire::encode_request(request).filter(|_| !request.is_write()) else { return Reply::Done };
        self.send(Call::new("GET", http.path).accept(http.accept))
            .await
            .map_or_else(Reply::Failed, |body| wire::decode_reply(request, &body))
    }

    pub(super) async fn get(&self, resource: &Arc<Resource>, namespace: &str, name: &str) -> Reply {
        self.read(&Request::Get { resource: resource.clone(), namespace: namespace.into(), name: name.into() }).await
    }

    pub(super) async fn list(
        &self,
        resource: &Arc<Resource>,
        namespace: &str,
        shape: Shape,
    ) -> Result<Vec<Arc<Object>>, Failure> {
        let (mut all, mut limit, mut resume) = (Vec::new(), PAGE_SIZE, None);
        loop {
            match self
                .read(&Request::List {
                    resource: resource.clone(),
                    namespace: namespace.into(),
                    shape,
                    limit,
                    resume: resume.clone(),
                })
                .await
            {
                Reply::Page { objects, resume: None, .. } => return Ok([all, objects].concat()),
                Reply::Page { objects, resume: next, .. } if next != resume => {
                    all.extend(objects);
                    resume = next;
                }
                Reply::Failed(failure) if failure.status == Some(413) && limit > 1 => limit = limit.div_ceil(8),
                Reply::Failed(failure) => return Err(failure),
                _ => return Err(Failure::refused(502, "the list repeats a page")),
            }
        }
    }

    /// Any JSON at a path, which must be escaped already.
    pub(super) async fn json(&self, path: String) -> Result<Value, Failure> {
        serde_json::from_slice(&self.send(Call::new("GET", path)).await?)
            .map_err(|_| Failure::refused(502, "the reply is not JSON"))
    }

    /// Takes a write through admission without storing it. Only for kinds that kube-apiserver serves itself: an
    /// aggregated API might ignore `dryRun`.
    pub(super) async fn dry_run(&self, item: &Item, patch: Option<Value>) -> Result<(), Failure> {
        // A DELETE that had a body would take its options from there, and ignore the query.
        let path =
            format!("{}?dryRun=All", wire::object_path(&item.resource, &item.object.namespace, &item.object.name));
        let call = match patch {
            Some(patch) => Call::new("PATCH", path).body("application/merge-patch+json", patch.to_string()),
            None => Call::new("DELETE", path),
        };
        self.send(call).await.map(drop)
    }
}

pub(super) struct Reader {
    pub(super) api: Api,
    pub(super) served: Served,
    pub(super) graph: Graph,
    /// Each kind and namespace that was listed, with the failure if it failed. An empty namespace stands for all.
    lists: BTreeMap<(String, Name), Option<Failure>>,
    unreadable: BTreeMap<String, String>,
}

impl Reader {
    pub(super) async fn connect(connection: Connection, tasks: &Tasks, timeout: Duration) -> Result<Self> {
        let api = Api {
            client: Client::new(connection, tasks).await?,
            timeout: if timeout.is_zero() { Duration::MAX } else { timeout },
        };
        let served = tokio::time::timeout(api.timeout, Discovery::new(api.client.clone()).read()).await;
        let served = served.ok().context("the API server does not answer")?.context("cannot read discovery")?;
        Ok(Self {
            api,
            graph: Graph::new(catalog(&served)),
            served,
            lists: BTreeMap::new(),
            unreadable: BTreeMap::new(),
        })
    }

    pub(super) fn could_not_read(&mut self, what: impl ToString, failure: &Failure) {
        self.unreadable.entry(what.to_string()).or_insert_with(|| failure.to_string());
    }

    pub(super) fn unreadable(&self) -> Vec<Unreadable> {
        self.unreadable.iter().map(|(what, reason)| Unreadable { what: what.clone(), reason: reason.clone() }).collect()
    }

    /// Lists every kind in a namespace or, if that is empty, in the whole cluster. Returns the kinds that failed.
    pub(super) async fn load_all(&mut self, namespace: &str) -> Vec<(Arc<Resource>, Failure)> {
        for api in self.served.stale() {
            self.unreadable.insert(api.to_owned(), "the API is unavailable".into());
        }
        let mut kinds = self.graph.deletable_kinds();
        kinds.retain(|resource| namespace.is_empty() || resource.namespaced);
        self.load(kinds, namespace).await
    }

    /// Lists these kinds, unless they have been. Returns those that failed, now or then.
    pub(super) async fn load(&mut self, kinds: Vec<Arc<Resource>>, namespace: &str) -> Vec<(Arc<Resource>, Failure)> {
        let key = |resource: &Resource, namespace: &str| (resource.to_string(), Name::from(namespace));
        let is_new = |each: &&Arc<Resource>| {
            !self.lists.contains_key(&key(each, namespace)) && self.lists.get(&key(each, "")) != Some(&None)
        };
        let (api, new) = (&self.api.clone(), kinds.iter().filter(is_new).cloned().collect());
        let list = async |resource| (api.list(&resource, namespace, Shape::Metadata).await, resource);
        in_parallel(new, "kinds", list, |(outcome, resource)| {
            let failure = outcome
                .map(|objects| objects.into_iter().for_each(|object| self.graph.insert(&resource, object)))
                .err();
            failure.iter().for_each(|failure| self.could_not_read(&resource, failure));
            self.lists.insert(key(&resource, namespace), failure);
        })
        .await;
        kinds
            .into_iter()
            .filter_map(|resource| Some((resource.clone(), self.lists.get(&key(&resource, namespace))?.clone()?)))
            .collect()
    }

    /// Looks up each owner of these objects that the graph lacks: lists that were read at different times prove no absence.
    pub(super) async fn resolve_owners(&mut self, dependents: impl IntoIterator<Item = Arc<Object>>) {
        let (mut asked, mut lookups) = (BTreeSet::new(), Vec::new());
        for dependent in dependents {
            for reference in &dependent.owners {
                if let Owner::Unknown(resource, namespace) = self.graph.owner(&dependent, reference)
                    && asked.insert((
                        resource.to_string(),
                        namespace.clone(),
                        reference.name.clone(),
                        reference.uid.clone(),
                    ))
                {
                    lookups.push((resource, namespace, reference.clone()));
                }
            }
        }
        let api = &self.api.clone();
        let get = async |(resource, namespace, reference): (_, Name, sexton_core::OwnerRef)| {
            (api.get(&resource, &namespace, &reference.name).await, resource, namespace, reference)
        };
        in_parallel(lookups, "owners", get, |(reply, resource, namespace, reference)| {
            if let Err(failure) = self.graph.record_lookup(&resource, &namespace, &reference, reply) {
                self.could_not_read(&resource, &failure);
            }
        })
        .await;
    }

    /// A whole object. `Ok(None)` says that it is proved absent.
    pub(super) async fn whole(
        &mut self,
        (group, plural): (&str, &str),
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, Failure> {
        let resource = self
            .graph
            .resource(group, plural)
            .ok_or_else(|| Failure::refused(404, format!("{plural} are not served")))?;
        match self.api.json(wire::object_path(&resource, namespace, name)).await {
            Err(failure) if failure.proves_absent(&resource, name) => Ok(None),
            outcome => outcome.map(Some).inspect_err(|failure| self.could_not_read(&resource, failure)),
        }
    }

    /// Null if it has gone or cannot be read.
    pub(super) async fn whole_item(&mut self, Item { resource, object, .. }: &Item) -> Value {
        self.whole((&resource.group, &resource.plural), &object.namespace, &object.name)
            .await
            .ok()
            .flatten()
            .unwrap_or_default()
    }
}

async fn in_parallel<I, O>(inputs: Vec<I>, what: &str, read: impl AsyncFn(I) -> O, mut take: impl FnMut(O)) {
    let (total, mut done, mut progress) = (inputs.len(), 0, Progress::new());
    let mut reads = stream::iter(inputs).map(|input| read(input)).buffer_unordered(CONCURRENT_READS);
    while done < total {
        if let Ok(Some(output)) = tokio::time::timeout(Progress::TICK, reads.next()).await {
            take(output);
            done += 1;
        }
        progress.show(done, total, what);
    }
}
