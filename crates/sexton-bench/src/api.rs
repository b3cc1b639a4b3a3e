//! A bare client: JSON in, JSON out, and as many requests at once as help.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use sexton_runtime::{Call, Client, Tasks};
use sexton_testenv::Cluster;

use crate::specimens::{self, Specimen};

/// More gains nothing on two cores.
const IN_FLIGHT: usize = 16;

const PATIENCE: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Api {
    client: Client,
    _connections: Tasks,
}

impl Api {
    pub(crate) async fn new(cluster: &Cluster) -> Result<Self> {
        let connections = Tasks::new();
        Ok(Self { client: Client::new(cluster.config().into(), &connections).await?, _connections: connections })
    }

    pub(crate) async fn json(&self, call: Call) -> Result<Value> {
        Ok(serde_json::from_slice(&self.client.send(call).await?)?)
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.json(Call::new("GET", path)).await.with_context(|| format!("cannot read {path}"))
    }

    /// An apply, since the server holds a POST to a new kind for two seconds. Only what names the object is kept.
    pub(crate) async fn create(&self, specimen: Specimen) -> Result<Specimen> {
        let path = specimen.path();
        let call = Call::new("PATCH", format!("{path}?fieldManager=bench"));
        let made = self.json(call.body("application/apply-patch+yaml", specimen.0.to_string())).await;
        Ok(Specimen::reference_to(&made.with_context(|| format!("cannot create {path}"))?))
    }

    pub(crate) async fn create_all(&self, specimens: impl IntoIterator<Item = Specimen>) -> Result<Vec<Specimen>> {
        stream::iter(specimens).map(|each| self.create(each)).buffered(IN_FLIGHT).try_collect().await
    }

    pub(crate) async fn delete(&self, object: &Specimen, policy: &str) -> Result<()> {
        self.client.send(Call::new("DELETE", format!("{}?propagationPolicy={policy}", object.path()))).await?;
        Ok(())
    }

    /// Installs custom kinds, and returns once each can be listed.
    pub(crate) async fn define(&self, kinds: &[String]) -> Result<()> {
        self.create_all(kinds.iter().map(|kind| specimens::definition(kind))).await?;
        for kind in kinds {
            let path = specimens::collection(kind, "");
            until("a new kind is served", async || Ok(self.get(&path).await.is_ok())).await?;
        }
        Ok(())
    }
}

/// Polls, so it is for set-up and checks and not for what is timed.
pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let wait = async {
        while !holds().await? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, wait).await.with_context(|| format!("gave up waiting until {what}"))?
}
