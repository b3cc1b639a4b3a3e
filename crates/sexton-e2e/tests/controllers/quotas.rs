//! Keeping quotas true while things change. What is counted is tested in `quota_parity`.

use futures::future::join_all;
use serde_json::json;
use sexton_e2e::quotas::{amounts, limit, status, wait_for_used};
use sexton_e2e::{Api, AuditedCluster, Kind, Response, shared, wait_for, wait_until};
use sexton_testenv::Cluster;

#[tokio::test]
async fn the_status_follows_the_spec() {
    let api = shared().await;
    let namespace = api.new_namespace().await;
    api.add(&namespace, "Secret", "a", json!({})).await;
    let quota = limit(&api, &namespace, "q", "configmaps=1 services=1").await;
    wait_for_used(&api, &quota, "configmaps=0 services=0").await;

    api.patch(&quota, json!({"spec": {"hard": {"configmaps": null, "services": "2", "secrets": "3"}}})).await;
    let expected = json!({"hard": amounts("services=2 secrets=3"), "used": amounts("services=0 secrets=1")});
    wait_for(expected, async || status(&api, &quota).await).await;

    api.patch(&quota, json!({"spec": {"hard": null}})).await;
    wait_for(json!({}), async || status(&api, &quota).await).await;
}

#[tokio::test]
async fn a_new_kind_is_counted() {
    let api = shared().await;
    let (namespace, name) = (api.new_namespace().await, "count/tallys.tally.example.test");
    let quota = limit(&api, &namespace, "q", &format!("secrets=1 {name}=1")).await;
    wait_for_used(&api, &quota, "secrets=0").await;

    api.define(&Kind::named("Tally")).await;
    wait_for_used(&api, &quota, &format!("secrets=0 {name}=0")).await;
    let object = api.add(&namespace, "Tally", "a", json!({})).await;
    wait_for_used(&api, &quota, &format!("secrets=0 {name}=1")).await;
    api.delete_with(&object, "Background").await;
    wait_for_used(&api, &quota, &format!("secrets=0 {name}=0")).await;
}

#[tokio::test]
async fn churn_never_gets_past_the_limit() {
    const LIMIT: usize = 3;
    let api = shared().await;
    let namespace = api.new_namespace().await;
    let quota = limit(&api, &namespace, "q", &format!("secrets={LIMIT}")).await;
    wait_for_used(&api, &quota, "secrets=0").await;
    let secrets = Kind::named("Secret");
    let collection = secrets.collection(&namespace);

    // More writers than the limit, so they race for each unit of quota as soon as it is released.
    let writers = (0..8).map(async |writer| {
        for turn in 0..6 {
            let name = format!("s-{writer}-{turn}");
            wait_until("the quota has room", async || {
                let Response { status: code, body: reply } =
                    api.send("POST", &collection, &json!({"metadata": {"name": name}})).await;
                (code == 201).then_some(()).ok_or_else(|| reply.to_string())
            })
            .await;
            let count = api.list(&collection).await.len();
            assert!(count <= LIMIT, "{count} objects");
            api.delete_with(&secrets.path(&namespace, &name), "Background").await;
        }
    });
    join_all(writers).await;

    wait_for_used(&api, &quota, "secrets=0").await;
}

/// One cluster serves both phases, since starting it is most of the cost.
#[tokio::test]
async fn alone_it_outlasts_an_unreadable_kind_and_a_failed_create() {
    let (cluster, vault) = (AuditedCluster::start().await, Kind::named("Vault"));
    let (api, vaults) = (&cluster.api, "count/vaults.vault.example.test");
    api.define(&vault).await;
    let namespace = api.new_namespace().await;
    api.add(&namespace, "Vault", "a", json!({})).await;
    api.add(&namespace, "Secret", "a", json!({})).await;
    let doomed = api.add(&namespace, "Secret", "b", json!({})).await;
    cluster.forbid(&vault).await;
    let controllers = cluster
        .run(|options| (options.settings.collect_garbage, options.settings.delete_namespaces) = (false, false))
        .await;

    println!("an unreadable kind");
    let quota = limit(api, &namespace, "q", &format!("secrets=5 {vaults}=5")).await;
    wait_for_used(api, &quota, "secrets=2").await;
    api.delete_with(&doomed, "Background").await;
    wait_for_used(api, &quota, "secrets=1").await;
    cluster.allow_all().await;
    wait_for_used(api, &quota, &format!("secrets=1 {vaults}=1")).await;

    println!("a failed create");
    let (collection, namesake) = (Kind::named("Secret").collection(&namespace), json!({"metadata": {"name": "a"}}));
    wait_until("a charge for nothing", async || {
        let Response { status: code, body: reply } = api.send("POST", &collection, &namesake).await;
        assert_ne!(code, 201);
        (status(api, &quota).await["used"]["secrets"] != "1").then_some(()).ok_or_else(|| reply.to_string())
    })
    .await;
    wait_for_used(api, &quota, &format!("secrets=1 {vaults}=1")).await;
    controllers.stop().await.unwrap();
}

/// Kubernetes 1.34 stores these fields behind a gate, but charges none of them, so only Sexton writes the usage.
#[tokio::test]
async fn claims_count_under_the_names_that_pods_ask_for_devices_by() {
    let cluster = Cluster::builder().feature_gate("DRAExtendedResource", true).start().await.unwrap();
    let api = Api::without_retries(&cluster);
    let namespace = api.new_namespace().await;
    let class = json!({"metadata": {"name": "gpu"}, "spec": {"extendedResourceName": "example.test/gpu"}});
    api.create("/apis/resource.k8s.io/v1/deviceclasses", class).await;
    let container = json!({"name": "c", "image": "none", "resources": {"limits": {"example.test/gpu": "2"}}});
    let pod = api.add(&namespace, "Pod", "trainer", json!({"spec": {"containers": [container]}})).await;
    let uid = api.get(&pod).await.unwrap()["metadata"]["uid"].clone();
    let claim = |count: u32, metadata| {
        let request = json!({"name": "r", "exactly": {"deviceClassName": "gpu", "count": count}});
        json!({"metadata": metadata, "spec": {"devices": {"requests": [request]}}})
    };
    let of_pod = json!({
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "trainer", "uid": uid, "controller": true}],
    });
    api.add(&namespace, "ResourceClaim", "of-pod", claim(2, of_pod)).await;
    let plain = api.add(&namespace, "ResourceClaim", "plain", claim(3, json!({}))).await;

    let (implicit, explicit) = ("requests.deviceclass.resource.kubernetes.io/gpu", "requests.example.test/gpu");
    let quota = limit(&api, &namespace, "q", &format!("{implicit}=9 {explicit}=9")).await;
    wait_for_used(&api, &quota, &format!("{implicit}=5 {explicit}=5")).await;
    api.delete_with(&plain, "Background").await;
    wait_for_used(&api, &quota, &format!("{implicit}=2 {explicit}=2")).await;
}
