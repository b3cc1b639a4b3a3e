//! Outcomes, seen the moment that the server announces them.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use kube::{Resource, ResourceExt};
use sexton_runtime::{Cache, Change, Changes, SyncState};

use crate::api::PATIENCE;

/// The changes, and what was there at first.
pub(crate) struct Watch<K>(Changes<K>, Vec<Arc<K>>);

impl<K: Resource> Watch<K> {
    /// Every later change is seen. A kind that is new can fail at first.
    pub(crate) async fn open(cache: Cache<K>) -> Result<Self> {
        cache.listed().await;
        crate::api::until("a watch is open", async || Ok(cache.state() == SyncState::Synced)).await?;
        let mut watch = Self(cache.changes(), Vec::new());
        // Taken now, or a change before the first wait would be folded into this list.
        if let Change::Listed(all) = watch.next().await? {
            watch.1 = all;
        }
        Ok(watch)
    }

    async fn next(&mut self) -> Result<Change<K>> {
        match tokio::time::timeout(PATIENCE, self.0.next()).await.ok().flatten().context("nothing more happens")? {
            Change::Failed(error) => bail!("the benchmark's own watch failed: {error}"),
            change => Ok(change),
        }
    }

    /// Waits for `count` more deletions of objects whose names start with `prefix`.
    pub(crate) async fn deleted(&mut self, prefix: &str, mut count: usize) -> Result<()> {
        while count > 0 {
            if let Change::Deleted(object) = self.next().await? {
                ensure!(!object.name_any().starts_with("bystander"), "a bystander was deleted");
                count -= usize::from(object.name_any().starts_with(prefix));
            }
        }
        Ok(())
    }

    pub(crate) async fn shows(&mut self, holds: impl Fn(&K) -> bool) -> Result<()> {
        let mut is_shown = std::mem::take(&mut self.1).iter().any(|each| holds(each));
        while !is_shown {
            is_shown = matches!(self.next().await?, Change::Applied(one) if holds(&one));
        }
        Ok(())
    }
}
