//! With many clusters, the chart's pods get only the Secrets and the Leases of the cluster that they run in.

use serde_json::json;
use sexton_e2e::items;
use sexton_e2e::{Canary, bare_cluster, kubeconfig_of, wait_until};

use crate::accounts::{COLLECTOR, manager_kubeconfig};
use crate::fixture::{Fixture, NAMESPACE};
use crate::release::Release;

#[tokio::test]
async fn replicas_take_their_clusters_from_secrets() {
    let (fixture, leaf) = tokio::join!(Fixture::start(), bare_cluster());
    let values = json!({"clusters": {"secretSelector": "leaf", "secretNamespace": "default"}});
    let release = Release::install(&fixture, values).await;
    assert_eq!(release.names("ClusterRole"), [""; 0]);
    let mut replicas = release.start(&fixture).await;
    let secret = json!({"metadata": {"name": "a", "labels": {"leaf": ""}}, "stringData": {"kubeconfig": kubeconfig_of(&leaf).to_string()}});
    fixture.api.create("/api/v1/namespaces/default/secrets", secret).await;
    Canary::create(&leaf).await.collected().await;

    replicas.extend(release.start(&fixture).await);
    replicas[0].process.stop().await;
    Canary::create(&leaf).await.collected().await;
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
    wait_until("the first replica's Lease is removed", async || {
        items(&fixture.api.get_or_null(&leases).await["items"]).count() == 2
    })
    .await;
    replicas[1].assert_never_refused().await;
    assert!(!fixture.allows("sexton", "list secrets").await && !fixture.allows("sexton", "delete pods").await);
}

#[tokio::test]
async fn a_secret_of_kubeconfigs_is_mounted_as_the_folder() {
    let release = Release::install(&Fixture::start().await, json!({"clusters": {"folderSecret": "leaves"}})).await;
    let pod = &release.object("Deployment", "sexton")["spec"]["template"]["spec"];
    let flag =
        format!("--clusters-from-dir={}", pod["containers"][0]["volumeMounts"][0]["mountPath"].as_str().unwrap());
    assert!(items(&pod["containers"][0]["args"]).any(|arg| *arg == *flag));
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], "leaves");
}

#[tokio::test]
async fn the_usual_accounts_are_those_of_each_cluster() {
    let (fixture, first, second) = tokio::join!(Fixture::start(), Fixture::start(), Fixture::start());
    let clusters = json!({"secretSelector": "leaf", "secretNamespace": "default"});
    let release = Release::install(&fixture, json!({"clusters": clusters, "useServiceAccountCredentials": true})).await;
    assert_eq!(release.names("Role"), ["sexton-secrets", "sexton"]);
    let _replicas = release.start(&fixture).await;
    for (name, leaf) in [("first", &first), ("second", &second)] {
        let data = json!({"kubeconfig": manager_kubeconfig(leaf).await.to_string()});
        let secret = json!({"metadata": {"name": name, "labels": {"leaf": ""}}, "stringData": data});
        fixture.api.create("/api/v1/namespaces/default/secrets", secret).await;
        Canary::create(&leaf.cluster).await.collected().await;
    }
    assert!(fixture.api.get_or_null(COLLECTOR).await.is_null());
}
