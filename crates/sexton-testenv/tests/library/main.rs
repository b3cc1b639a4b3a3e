//! What the library offers to the author of an operator, on the real servers.

mod deletions;
mod isolation;
mod options;
mod outer;

use std::time::{Duration, Instant};

use kube::Client;
use serde_json::Value;

/// Generous, since tests share their cores. Passing tests never wait it out.
const PATIENCE: Duration = Duration::from_secs(120);

async fn send(client: &Client, method: &str, path: &str, body: Value) -> kube::Result<Value> {
    let format = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    client
        .request(http::Request::builder().method(method).uri(path).header("content-type", format).body(body).unwrap())
        .await
}

async fn get(client: &Client, path: &str) -> Option<Value> {
    match send(client, "GET", path, Value::Null).await {
        Err(kube::Error::Api(status)) if status.code == 404 => None,
        outcome => Some(outcome.unwrap()),
    }
}

async fn wait_for(client: &Client, path: &str, holds: impl Fn(Option<&Value>) -> bool) {
    let began = Instant::now();
    loop {
        let found = get(client, path).await;
        if holds(found.as_ref()) {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "gave up on {path}, which is {found:?}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn wait_until_gone(client: &Client, path: &str) {
    wait_for(client, path, |found| found.is_none()).await;
}
