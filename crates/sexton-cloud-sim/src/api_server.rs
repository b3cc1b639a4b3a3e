//! An API server with objects, preconditions, finalizers and watches, and nothing else.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use serde_json::{Value, json};
use sexton_cloud::cluster::{ApiServer, Object};
use sexton_cloud::run::{Record, Watches};
use sexton_runtime::{Change, Collection, RequestError};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::faults::Faults;

pub(crate) const SERVICES: &str = "services";
pub(crate) const CLAIMS: &str = "persistentvolumeclaims";
pub(crate) const VOLUMES: &str = "persistentvolumes";
pub(crate) const NODES: &str = "nodes";

/// An object, and whether it still exists.
type Event = (Value, bool);

pub(crate) struct SimulatedApiServer {
    faults: Rc<Faults>,
    /// By resource name and name. There is one namespace.
    objects: RefCell<BTreeMap<(String, String), Value>>,
    revision: Cell<u64>,
    watchers: RefCell<Vec<(String, UnboundedSender<Event>)>>,
}

fn merge(base: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return *base = patch.clone() };
    if !base.is_object() {
        *base = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => drop(base.as_object_mut().unwrap().remove(name)),
            _ => merge(&mut base[name], value),
        }
    }
}

pub(crate) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub(crate) fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

impl SimulatedApiServer {
    pub(crate) fn new(faults: Rc<Faults>) -> Self {
        Self { faults, objects: RefCell::default(), revision: Cell::new(0), watchers: RefCell::default() }
    }

    pub(crate) fn all(&self, plural: &str) -> Vec<Value> {
        self.objects.borrow().iter().filter(|((kind, _), _)| kind == plural).map(|(_, object)| object.clone()).collect()
    }

    pub(crate) fn get(&self, plural: &str, name: &str) -> Option<Value> {
        self.objects.borrow().get(&(plural.into(), name.into())).cloned()
    }

    /// Creates the object if it does not exist.
    pub(crate) fn patch(&self, plural: &str, name: &str, patch: &Value) -> Value {
        self.revision.update(|revision| revision + 1);
        let (key, revision) = ((plural.to_owned(), name.to_owned()), self.revision.get());
        let namespace = [SERVICES, CLAIMS].contains(&plural).then_some("default");
        let new = || json!({"metadata": {"namespace": namespace, "name": name, "uid": format!("uid-{revision}")}});
        let mut object = self.objects.borrow_mut().remove(&key).unwrap_or_else(new);
        merge(&mut object, patch);
        object["metadata"]["resourceVersion"] = revision.to_string().into();
        let exists = !is_deleted(&object) || !object["metadata"]["finalizers"][0].is_null();
        self.objects.borrow_mut().extend(exists.then(|| (key, object.clone())));
        let notify = |(kind, watcher): &(String, UnboundedSender<Event>)| {
            kind != plural || watcher.send((object.clone(), exists)).is_ok()
        };
        self.watchers.borrow_mut().retain(notify);
        object
    }

    pub(crate) fn delete(&self, plural: &str, name: &str) -> Value {
        self.patch(plural, name, &json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}))
    }

    fn answer(&self, method: &str, path: &str, body: &Value) -> Result<Value, RequestError> {
        let path = path.replace("/namespaces/default", "");
        let mut parts = path.split_once("/v1/").map_or("", |(_, rest)| rest).split('/');
        let (plural, name) = (parts.next().unwrap(), parts.next().or(body["metadata"]["name"].as_str()).unwrap_or(""));
        let expected = if method == "DELETE" { &body["preconditions"] } else { &body["metadata"] };
        let is_current = |object: &Value| object["metadata"]["resourceVersion"] == expected["resourceVersion"];
        match (method, self.get(plural, name)) {
            ("POST", _) if plural == "events" => Ok(body.clone()),
            ("POST", None) => Ok(self.patch(plural, name, body)),
            (_, None) => Err(RequestError::absent(plural, name)),
            ("GET", Some(object)) => Ok(object),
            ("PATCH", Some(object)) if is_current(&object) => Ok(self.patch(plural, name, body)),
            ("DELETE", Some(object)) if is_current(&object) => Ok(self.delete(plural, name)),
            _ => Err(RequestError::refused(409, "conflict")),
        }
    }
}

fn unanswered<T>(_: T) -> RequestError {
    RequestError::Unreachable("no reply".into())
}

impl ApiServer for SimulatedApiServer {
    fn request(
        &self,
        method: &'static str,
        path: String,
        body: Option<Value>,
    ) -> LocalBoxFuture<'_, Result<Value, RequestError>> {
        let call = self.faults.call(move || self.answer(method, &path, &body.unwrap_or_default()));
        call.map(|outcome| outcome.map_err(unanswered)?).boxed_local()
    }

    fn list_all<'a>(
        &'a self,
        collection: Collection,
        each: &'a mut (dyn FnMut(Value) + Send),
    ) -> LocalBoxFuture<'a, Result<(), RequestError>> {
        let call = self.faults.call(move || self.all(&collection.plural));
        call.map(|outcome| outcome.map(|all| all.into_iter().for_each(each)).map_err(unanswered)).boxed_local()
    }
}

impl Watches for SimulatedApiServer {
    fn changes<K: Object, T>(&self) -> impl Stream<Item = Change<Record<T>>> + Unpin
    where
        T: for<'a> From<&'a K> + Send + Sync + 'static,
    {
        let record = |object| Arc::new(Record::of::<K>(&serde_json::from_value(object).unwrap()));
        let (sender, mut receiver) = unbounded_channel();
        self.watchers.borrow_mut().push((K::URL_PATH_SEGMENT.into(), sender));
        let listed = Change::Listed(self.all(K::URL_PATH_SEGMENT).into_iter().map(record).collect());
        let events = futures::stream::poll_fn(move |cx| receiver.poll_recv(cx));
        futures::stream::iter([listed]).chain(events.map(move |(object, exists)| match exists {
            true => Change::Applied(record(object)),
            false => Change::Deleted(record(object)),
        }))
    }
}
