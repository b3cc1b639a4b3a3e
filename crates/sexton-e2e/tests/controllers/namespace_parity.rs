//! A namespace that cannot go says what kube-controller-manager would say, and goes once it can.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use sexton_e2e::namespaces::{clear_but, conditions, delete, held_by, path, waiting_event};
use sexton_e2e::{Api, AuditedCluster, Kind, Webhook, wait_for};

const UNAVAILABLE: &str = "NamespaceDeletionDiscoveryFailure=True DiscoveryFailed: Discovery failed for some groups, \
    1 failing: unable to retrieve the complete list of server APIs: vault.example.test/v1: stale GroupVersion \
    discovery: vault.example.test/v1";
const DENIED: &str = "NamespaceDeletionContentFailure=True ContentDeletionFailed: Failed to delete all resource \
    types, 1 remaining: admission webhook \"guard.example.test\" denied the request: not today";
const REMAINING: &str = "NamespaceContentRemaining=True SomeResourcesRemain: Some resources are remaining:";
const FINALIZERS: &str = "NamespaceFinalizersRemaining=True SomeFinalizersRemain: Some content in the namespace has \
    finalizers remaining: example.test/hold in 1 resource instances";

/// Three namespaces that are being deleted.
struct Stuck {
    emptied: String,
    held: String,
    denied: String,
    _webhook: Webhook,
}

impl Stuck {
    async fn new(api: &Api, allowed: Arc<AtomicBool>) -> Self {
        let [emptied, held, denied] = [api.new_namespace().await, api.new_namespace().await, api.new_namespace().await];
        api.add(&emptied, "Secret", "a", json!({})).await;
        api.add(&held, "Secret", "a", held_by(&["example.test/hold"])).await;
        api.add(&denied, "Secret", "a", json!({})).await;
        let _webhook = Webhook::on_secrets(api, &denied, "DELETE", move || allowed.load(Ordering::SeqCst)).await;
        for namespace in [&emptied, &held, &denied] {
            delete(api, namespace).await;
        }
        Self { emptied, held, denied, _webhook }
    }

    async fn expect(&self, api: &Api, when_denied: &[&str]) {
        let secrets = format!("{REMAINING} secrets. has 1 resource instances");
        for (namespace, complaints) in [
            (&self.emptied, &[UNAVAILABLE][..]),
            (&self.held, &[UNAVAILABLE, &secrets, FINALIZERS]),
            (&self.denied, when_denied),
        ] {
            wait_for(clear_but(complaints), async || conditions(api, namespace).await).await;
        }
        api.wait_for_deletion(&Kind::named("Secret").path(&self.emptied, "a")).await;
    }
}

#[tokio::test]
async fn an_unavailable_api_a_finalizer_and_a_denied_deletion() {
    let (cluster, vault, allowed) = (AuditedCluster::start().await, Kind::named("Vault"), Arc::<AtomicBool>::default());
    let api = &cluster.api;
    api.define(&vault).await;
    api.patch(&vault.crd_path(), json!({"spec": {"versions": Kind::versions(&["v1"])}})).await;
    api.make_unavailable(&vault).await;

    let upstream = cluster.run_controller_manager("namespace-controller");
    let theirs = Stuck::new(api, allowed.clone()).await;
    theirs.expect(api, &[UNAVAILABLE, DENIED]).await;
    drop(upstream);

    let controllers = cluster.run(|_| {}).await;
    let ours = Stuck::new(api, allowed.clone()).await;
    // Upstream does not count a kind that it failed to delete, and says that all content was removed.
    ours.expect(api, &[UNAVAILABLE, DENIED, &format!("{REMAINING} secrets. has 1 resource instances")]).await;
    let message = waiting_event(api, &ours.emptied).await;
    assert!(message.contains("vault.example.test/v1 is unavailable"), "{message}");

    // What upstream began is finished too.
    api.make_available(&vault).await;
    allowed.store(true, Ordering::SeqCst);
    for stuck in [&ours, &theirs] {
        api.remove_finalizers(&Kind::named("Secret").path(&stuck.held, "a")).await;
        for namespace in [&stuck.emptied, &stuck.held, &stuck.denied] {
            api.wait_for_deletion(&path(namespace)).await;
        }
    }
    controllers.stop().await.unwrap();
}
