//! The controllers of `run`.

mod args;
mod claims;
mod error;
mod nodes;
mod process;
mod queue;
mod services;
mod status;
mod sweeper;
mod volumes;
mod watch;

use std::time::Duration;

use futures::future::OptionFuture;

pub(crate) use self::args::Args;
use self::error::ReconcileError;
use self::nodes::NodeCache;
pub(crate) use self::process::run;
pub use self::status::Status;
pub use self::watch::{Record, Watches};
use crate::cloud::Provisioner;
use crate::cluster::{Cluster, EventType, Object};
use crate::decide::OwnerIdentity;

/// The controllers that run while this process leads.
pub struct Controllers<'a, C: Provisioner> {
    pub cloud: &'a C,
    pub cluster: &'a Cluster,
    pub status: &'a Status,
    /// `None` if the Service controller is off.
    pub planner: Option<&'a C::Planner>,
    pub volumes: bool,
    pub sweeps: bool,
    /// The time between sweeps, and between resyncs of an unchanged Service.
    pub period: Duration,
}

impl<C: Provisioner> Controllers<'_, C> {
    /// They stop when the future is dropped, and keep nothing between two runs.
    pub async fn run(&self, watches: &impl Watches) {
        let Self { cloud, cluster, status, planner, volumes, sweeps, period } = *self;
        let context = &ControllerContext { cloud, cluster, status, period, nodes: NodeCache::new() };
        let services = OptionFuture::from(planner.map(|planner| services::run(context, planner, watches)));
        let claims = OptionFuture::from(volumes.then(|| claims::run(context, watches)));
        let sweeper = OptionFuture::from(sweeps.then(|| sweeper::run(context)));
        let nodes = OptionFuture::from((planner.is_some() || volumes).then(|| context.nodes.watch(watches)));
        _ = Box::pin(futures::future::join4(services, claims, sweeper, nodes)).await;
    }
}

/// What the controllers share.
struct ControllerContext<'a, C> {
    cloud: &'a C,
    cluster: &'a Cluster,
    status: &'a Status,
    period: Duration,
    nodes: NodeCache,
}

impl<C> ControllerContext<'_, C> {
    fn owner(&self, uid: &str, namespace: &str, name: &str) -> OwnerIdentity {
        let cluster_uid = self.cluster.uid.clone();
        OwnerIdentity { cluster_uid, uid: uid.into(), namespace: namespace.into(), name: name.into() }
    }

    /// Records an Event for a failed reconcile. A conflict gets none: it only means that the object has changed.
    async fn record_error<K: Object>(&self, object: &K, reason: &str, error: &ReconcileError) {
        if error.is_in_use() {
            self.cluster.record_event(object, EventType::Normal, "Waiting", &error.to_string()).await;
        } else if !error.is_conflict() {
            self.cluster.record_event(object, EventType::Warning, reason, &error.to_string()).await;
        }
    }
}
