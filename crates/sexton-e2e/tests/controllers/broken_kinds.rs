//! A kind that cannot be read holds up no other, and causes no deletion.

use std::time::Duration;

use serde_json::json;
use sexton_e2e::{AuditedCluster, Kind, Scene, closed_port, wait_for};
use tokio::net::TcpSocket;

enum Fault {
    UnavailableApi,
    /// The socket is bound and does not listen, so the port refuses connections and nobody else can take it.
    DeadWebhook(TcpSocket),
    Forbidden,
}

impl Fault {
    async fn inject(&self, cluster: &AuditedCluster, scene: &mut Scene, kind: &Kind) {
        let api = &cluster.api;
        match self {
            Self::UnavailableApi => api.make_unavailable(kind).await,
            Self::DeadWebhook(socket) => {
                let url = format!("https://{}/", socket.local_addr().unwrap());
                let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": url}});
                let conversion = json!({"strategy": "Webhook", "webhook": webhook});
                api.patch(&kind.crd_path(), json!({"spec": {"conversion": conversion}})).await;
                api.wait_for_status(&kind.path(&scene.namespace, "owner"), 500).await;
            }
            Self::Forbidden => cluster.forbid(kind).await,
        }
        scene.unreadable = Some(kind.clone());
    }

    async fn heal(&self, cluster: &AuditedCluster, scene: &mut Scene, kind: &Kind) {
        let api = &cluster.api;
        match self {
            Self::UnavailableApi => api.make_available(kind).await,
            Self::DeadWebhook(_) => {
                let conversion = json!({"strategy": "None", "webhook": null});
                api.patch(&kind.crd_path(), json!({"spec": {"conversion": conversion}})).await;
            }
            Self::Forbidden => cluster.allow_all().await,
        }
        api.wait_for_status(&kind.path(&scene.namespace, "owner"), 200).await;
        scene.unreadable = None;
    }
}

/// One cluster serves all phases, since starting it is most of the cost.
async fn check_isolation(fault: Fault) {
    let (cluster, vault) = (AuditedCluster::start().await, Kind::named("Vault"));
    let api = &cluster.api;
    api.define(&vault).await;
    api.patch(&vault.crd_path(), json!({"spec": {"versions": Kind::versions(&["v1"])}})).await;
    // What has an owner of the broken kind, what is one of its objects, and what has nothing to do with it.
    let (kept, hidden) = ("kept -> Vault:owner", "Vault:owner");
    let graph = format!("{hidden}; {kept}; a; b -> a; Vault:c -> a; f; g -> f!; o; p -> o; Vault:q -> o");
    let mut scene = Scene::without_collector(api, &graph).await;

    println!("broken at start-up");
    fault.inject(&cluster, &mut scene, &vault).await;
    let controllers = cluster.run(|_| {}).await;
    scene.step("delete a; foreground f", &format!("{kept}; o; p -> o")).await;
    scene.act("orphan o").await;
    let message = scene.warning("o", "OrphanWaiting").await;
    assert!(message.contains(&vault.group), "{message}");
    scene.expect(&format!("{kept}; o+deleting; p")).await;
    fault.heal(&cluster, &mut scene, &vault).await;
    scene.expect(&format!("{hidden}; {kept}; p; Vault:q")).await;

    println!("broken later");
    scene.act("delete p; delete Vault:q; create h; create i -> h; create w; create Vault:x -> w").await;
    fault.inject(&cluster, &mut scene, &vault).await;
    scene.step("delete h", &format!("{kept}; w")).await;
    controllers.stop().await.unwrap();

    println!("broken for longer than the orphan wait, and across a restart");
    let controllers = cluster.run(|options| options.settings.orphan_wait = Duration::from_millis(500)).await;
    scene.step("orphan w", kept).await;
    controllers.stop().await.unwrap();
    assert_eq!(api.orphan_records().await, 1);
    let controllers = cluster.run(|_| {}).await;
    fault.heal(&cluster, &mut scene, &vault).await;
    scene.expect(&format!("{hidden}; {kept}; Vault:x")).await;
    scene.step("delete Vault:owner", "Vault:x").await;
    wait_for(0, async || api.orphan_records().await).await;
    controllers.stop().await.unwrap();
}

#[tokio::test]
async fn an_unavailable_api() {
    check_isolation(Fault::UnavailableApi).await;
}

#[tokio::test]
async fn a_dead_conversion_webhook() {
    let (_, socket) = closed_port();
    check_isolation(Fault::DeadWebhook(socket)).await;
}

#[tokio::test]
async fn a_forbidden_kind() {
    check_isolation(Fault::Forbidden).await;
}
