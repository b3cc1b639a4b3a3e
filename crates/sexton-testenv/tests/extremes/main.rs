//! The controllers on real servers, with objects and numbers far larger than usual.

mod kinds;
mod large_objects;
mod owners;
#[allow(dead_code, unused_imports, unused_macros, reason = "the tests of the controllers use the rest")]
#[path = "../controllers/support/mod.rs"]
mod support;

use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::support::{Api, shared};

/// Tests take turns on one cluster, since each is a load that would starve the others.
async fn turn() -> (Api, String, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::const_new(());
    let (turn, api) = (TURN.lock().await, shared().await);
    let namespace = api.new_namespace().await;
    (api, namespace, turn)
}

/// A blocking reference.
fn reference(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "blockOwnerDeletion": true})
}

/// Runs `each` on all `items`, a few at a time, and gives the results in order.
async fn for_all<I, T>(items: impl IntoIterator<Item = I>, each: impl AsyncFn(I) -> T) -> Vec<T> {
    use futures::StreamExt;
    futures::stream::iter(items).map(|item| each(item)).buffered(16).collect().await
}
