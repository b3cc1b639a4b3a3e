//! The guard's reviews without a server or a cluster, for the fuzzer.

use std::sync::Arc;

use sexton_core::Shape;

use super::Options;
use super::follower::SharedView;
use super::judge::Judge;
use crate::Explainer;
use crate::kinds::PVS;
use crate::report::KindNames;

/// Judges reviews against fixed objects. It is no public API.
pub struct OfflineGuard(SharedView);

impl OfflineGuard {
    /// Takes the explainer's objects as the whole cluster.
    pub async fn new(Explainer { source, .. }: &Explainer) -> Self {
        let view = SharedView::new();
        view.lock().graph.set_catalog(source.catalog().clone());
        view.lock().names = Arc::new(KindNames::new(source.catalog()));
        for kind in source.served_kinds().iter().filter(|kind| kind.is_collectable()) {
            let shape = if PVS.is(&kind.resource) { Shape::Volume } else { Shape::Metadata };
            let list = source.list(&kind.resource, "", shape).await;
            list.objects.into_iter().for_each(|object| view.lock().graph.insert(&kind.resource, object));
        }
        view.lock().is_ready = true;
        Self(view)
    }

    /// Answers as to a user who may list nothing. It remembers no earlier review, and ignores the options' addresses
    /// and files.
    pub async fn review(&self, options: Options, body: &[u8]) -> Result<String, String> {
        Judge::new(None, self.0.clone(), options).review(body).await
    }
}
