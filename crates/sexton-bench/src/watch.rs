//! Waits for changes on a watch, so that timings include no polling delay.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use kube::{Resource, ResourceExt};
use sexton_runtime::{Cache, Change, Changes, SyncState};

use crate::api::WAIT_TIMEOUT;

pub(crate) struct Watch<K> {
    changes: Changes<K>,
    /// The objects that existed when the watch was opened.
    initial: Vec<Arc<K>>,
}

impl<K: Resource> Watch<K> {
    /// Returns once the watch is synced, so that it sees every later change. The watch of a new kind can fail at first.
    pub(crate) async fn open(cache: Cache<K>) -> Result<Self> {
        cache.listed().await;
        crate::api::wait_until("a watch is open", async || Ok(cache.state() == SyncState::Synced)).await?;
        let mut watch = Self { changes: cache.changes(), initial: Vec::new() };
        // Read the list now. Otherwise a change before the first wait would be merged into it.
        if let Change::Listed(all) = watch.next().await? {
            watch.initial = all;
        }
        Ok(watch)
    }

    async fn next(&mut self) -> Result<Change<K>> {
        match tokio::time::timeout(WAIT_TIMEOUT, self.changes.next())
            .await
            .ok()
            .flatten()
            .context("nothing more happens")?
        {
            Change::Failed(error) => bail!("the benchmark's own watch failed: {error}"),
            change => Ok(change),
        }
    }

    /// Waits for `count` more deletions of objects whose names start with `prefix`.
    pub(crate) async fn wait_for_deletions(&mut self, prefix: &str, mut count: usize) -> Result<()> {
        while count > 0 {
            if let Change::Deleted(object) = self.next().await? {
                ensure!(!object.name_any().starts_with("bystander"), "a bystander was deleted");
                count -= usize::from(object.name_any().starts_with(prefix));
            }
        }
        Ok(())
    }

    pub(crate) async fn wait_for(&mut self, condition: impl Fn(&K) -> bool) -> Result<()> {
        let mut is_met = std::mem::take(&mut self.initial).iter().any(|each| condition(each));
        while !is_met {
            is_met = matches!(self.next().await?, Change::Applied(one) if condition(&one));
        }
        Ok(())
    }
}
