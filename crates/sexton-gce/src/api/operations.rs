//! Writes. Each is answered with an operation, which goes on even if this process dies.

use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use sexton_cloud::cloud::Result;
use sexton_runtime::Backoff;

use super::{Collection, Compute, Item, Request, error};
use crate::link::Link;

/// A wait may return at once.
const WAIT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));

#[derive(Clone)]
pub(crate) struct Operation {
    /// That of the write.
    action: &'static str,
    item: Item,
}

impl Operation {
    fn new(action: &'static str, reply: Value) -> Result<Self> {
        Ok(Self { action, item: Item::new(reply).ok_or_else(|| error::malformed(action, "it is no operation"))? })
    }

    /// Fails if it has ended with an error.
    fn is_done(&self) -> Result<bool> {
        let fields = &self.item.fields;
        match self.item.text("status") {
            "DONE" if !fields["error"].is_null() => {
                let status = fields["httpErrorStatusCode"].as_u64().and_then(|status| status.try_into().ok());
                Err(error::from_reply(self.action, status.unwrap_or(400), fields))
            }
            status => Ok(status == "DONE"),
        }
    }
}

fn random_uuid() -> String {
    let digits = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-8{}-{}", &digits[..8], &digits[8..12], &digits[13..16], &digits[17..20], &digits[20..])
}

impl Compute {
    pub(crate) async fn begin(&self, write: Request) -> Result<Operation> {
        let write = write.query("requestId", Some(random_uuid()));
        Operation::new(write.action, self.send(&write).await?)
    }

    pub(crate) async fn is_done(&self, operation: &Operation) -> Result<bool> {
        let reply = self.send(&Request::new("operations.get", Method::GET, &operation.item.link)).await?;
        Operation::new(operation.action, reply)?.is_done()
    }

    /// Returns when the write has taken effect.
    pub(crate) async fn write(&self, write: Request) -> Result<()> {
        let (mut operation, mut backoff) = (self.begin(write).await?, WAIT_BACKOFF);
        let wait = Request::new("operations.wait", Method::POST, format!("{}/wait", operation.item.link));
        while !operation.is_done()? {
            tokio::time::sleep(backoff.delay()).await;
            operation = Operation::new(operation.action, self.send(&wait).await?)?;
        }
        Ok(())
    }

    /// The target and the type of each unfinished operation on a resource whose name begins with `prefix`.
    pub(crate) async fn unfinished(&self, project: &str, prefix: &str) -> Result<Vec<(Link, String)>> {
        let operations = self.list(project, Collection::OPERATIONS, Some("status != DONE")).await?;
        let unfinished = operations.iter().filter(|each| each.text("status") != "DONE");
        let targets =
            unfinished.filter_map(|each| Some((each.link_in("targetLink")?, each.text("operationType").into())));
        Ok(targets.filter(|(target, _)| target.name().starts_with(prefix)).collect())
    }
}
