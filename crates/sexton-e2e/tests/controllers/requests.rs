//! What the collector sends, by the API server's audit log.

use sexton_e2e::{AuditedCluster, Scene, wait_until};

/// The verb and object name of each request that is neither a list, a watch nor discovery.
fn object_requests(cluster: &AuditedCluster) -> Vec<String> {
    let requests = cluster.requests();
    let on_objects = requests.iter().filter(|request| !request["objectRef"].is_null());
    on_objects
        .map(|request| (request["verb"].as_str().unwrap(), request["objectRef"]["name"].as_str().unwrap_or_default()))
        .filter(|(verb, _)| !matches!(*verb, "list" | "watch"))
        .map(|(verb, name)| format!("{verb} {name}"))
        .collect()
}

#[tokio::test]
async fn a_background_cascade_takes_one_request_per_dependent() {
    let cluster = AuditedCluster::start().await;
    let names: Vec<String> = (10..60).map(|number| format!("dependent-{number}")).collect();
    let dependents: String = names.iter().map(|name| format!("Secret:{name} -> a; ")).collect();
    let mut scene = Scene::without_collector(&cluster.api, &format!("a; {dependents}")).await;
    let controllers = cluster.run(|_| {}).await;
    scene.step("delete a", "").await;

    let mut sent = object_requests(&cluster);
    // The owner of a canary has a made-up uid and is proved absent by a GET, so its record is looked up too.
    sent.retain(|request| !request.contains("canary") && !request.contains("sexton-orphaned.v1.00000000-0000-"));
    sent.sort();
    assert_eq!(sent, names.iter().map(|name| format!("delete {name}")).collect::<Vec<_>>());
    controllers.stop().await.unwrap();
}

#[tokio::test]
async fn a_dry_run_writes_nothing() {
    let cluster = AuditedCluster::start().await;
    // Calls for each sort of write: a deletion, a change of references, of finalizers, and an Event.
    let graph = "a -> gone; b; c -> b lost; f; o; p -> o; ClusterRole:r -> b";
    let mut scene = Scene::without_collector(&cluster.api, graph).await;
    scene.act("foreground f; orphan o").await;

    let controllers = cluster.run(|options| options.dry_run = true).await;
    // No canary can die here, but the look-up of its owner shows that the collector has got that far.
    for round in 0..3 {
        let _canary = Scene::without_collector(&cluster.api, &format!("canary -> missing-{round}")).await;
        let look_ups = ["get gone".to_owned(), "get lost".to_owned(), format!("get missing-{round}")];
        wait_until("the owners to be looked up", async || {
            let sent = object_requests(&cluster);
            look_ups.iter().all(|each| sent.contains(each)).then_some(()).ok_or_else(|| format!("{sent:?}"))
        })
        .await;
    }
    controllers.stop().await.unwrap();
    let mut writes = cluster.requests();
    writes.retain(|request| !["get", "list", "watch"].contains(&request["verb"].as_str().unwrap()));
    assert!(!writes.is_empty(), "admission was not asked");
    assert!(writes.iter().all(|write| write["requestURI"].as_str().unwrap().ends_with("?dryRun=All")), "{writes:?}");
    scene.assert_is("a -> gone; b; c -> b lost; f+deleting; o+deleting; p -> o; ClusterRole:r -> b").await;

    // There was work to do.
    let controllers = cluster.run(|_| {}).await;
    scene.expect("b; c -> b; p; ClusterRole:r -> b").await;
    controllers.stop().await.unwrap();
}
