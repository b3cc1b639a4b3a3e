//! The controllers on real servers, with objects and numbers far larger than usual.

mod kinds;
mod large_objects;
mod owners;

use sexton_e2e::{Api, shared};
use tokio::sync::{Mutex, MutexGuard};

/// Tests take turns on one cluster, since each is a load that would starve the others.
async fn exclusive_namespace() -> (Api, String, MutexGuard<'static, ()>) {
    static LOCK: Mutex<()> = Mutex::const_new(());
    let (guard, api) = (LOCK.lock().await, shared().await);
    let namespace = api.new_namespace().await;
    (api, namespace, guard)
}

/// Runs `each` on all `items`, a few at a time, and gives the results in order.
async fn for_all<I, T>(items: impl IntoIterator<Item = I>, each: impl AsyncFn(I) -> T) -> Vec<T> {
    use futures::StreamExt;
    futures::stream::iter(items).map(|item| each(item)).buffered(16).collect().await
}
