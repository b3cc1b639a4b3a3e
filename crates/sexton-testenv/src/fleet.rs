//! Several clusters that start and stop together.

use std::ops::Deref;

use crate::{Builder, Cluster, Result};

/// Clusters that belong together, such as a management cluster and its leaves. It is a slice of [`Cluster`]s, in the
/// order of their builders.
///
/// They stop in an order in which nothing loses a server that it still uses: all controllers with their watches, then
/// all API servers, then each etcd.
#[derive(Debug)]
#[must_use = "the clusters stop when the fleet is dropped"]
pub struct Fleet(Vec<Cluster>);

impl Fleet {
    /// Starts all at once. If one fails, the others are stopped.
    pub async fn start(builders: impl IntoIterator<Item = Builder>) -> Result<Self> {
        futures::future::try_join_all(builders.into_iter().map(Builder::start)).await.map(Self)
    }

    /// Stops as a drop does, and reports the first part that had died or could not be removed.
    pub async fn stop(mut self) -> Result<()> {
        crate::cluster::stop_blocking(move || Cluster::stop_all(std::mem::take(&mut self.0))).await
    }
}

impl Deref for Fleet {
    type Target = [Cluster];

    fn deref(&self) -> &[Cluster] {
        &self.0
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        // Each cluster then says what it knows, and must still be up for that.
        if std::thread::panicking() {
            return;
        }
        let _ = Cluster::stop_all(std::mem::take(&mut self.0));
    }
}
