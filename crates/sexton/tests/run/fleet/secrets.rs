//! Clusters from Secrets, whose authors are not trusted.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use sexton_e2e::{Home, credential, exec_user, kubeconfig_of, wait_until, with_user};

use super::leaves::{self, cascade};
use crate::SEXTON;

const SELECTOR: &str = "--clusters-from-secrets=cluster.x-k8s.io/cluster-name";

async fn put(secrets: &Api<Secret>, name: &str, key: &str, kubeconfig: &Value) {
    let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": "any"}});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {key: kubeconfig.to_string()}});
    secrets.patch(name, &PatchParams::apply("test"), &Patch::Apply(secret)).await.unwrap();
}

#[tokio::test]
async fn secrets_bring_clusters_and_take_them_away() {
    let (clusters, home) = (leaves::start::<3>().await, Home::new(SEXTON));
    let secrets = Api::default_namespaced(clusters[0].client());
    put(&secrets, "one-kubeconfig", "value", &with_user(kubeconfig_of(&clusters[1]), json!({"token": "expired"})))
        .await;
    put(&secrets, "bootstrap-data", "value", &json!("#cloud-config")).await;
    let mut sexton = home.run(&kubeconfig_of(&clusters[0]), &[SELECTOR]);
    sexton.logged("cannot read discovery").await;
    put(&secrets, "one-kubeconfig", "value", &kubeconfig_of(&clusters[1])).await;
    put(&secrets, "two", "kubeconfig", &kubeconfig_of(&clusters[2])).await;
    cascade(&clusters[1]).await;
    cascade(&clusters[2]).await;
    wait_until("both are ready", async || {
        sexton.ready_clusters().await == ["default/one".into(), "default/two".into()].into()
    })
    .await;
    assert_eq!(sexton.metric("sexton_clusters").await, 2.0);

    clusters[0].api_server().stop();
    sexton.logged("cannot read the Secrets").await;
    cascade(&clusters[2]).await;
    clusters[0].api_server().restart().await.unwrap();
    let secrets = Api::<Secret>::default_namespaced(clusters[0].client());
    secrets.delete("two", &Default::default()).await.unwrap();
    wait_until("the second is let go", async || sexton.connections_to(&clusters[2]) == 0).await;
    cascade(&clusters[1]).await;
}

#[tokio::test]
async fn a_secret_reaches_this_machine_only_if_a_flag_allows_it() {
    let (clusters, home) = (leaves::start::<1>().await, Home::new(SEXTON));
    let (secrets, plain) = (Api::default_namespaced(clusters[0].client()), kubeconfig_of(&clusters[0]));
    home.write("token", "local");
    let plugin = exec_user(&format!("touch ran; echo '{}'", credential(json!({"token": "any"}))));
    let table = [
        ("plugin", with_user(plain.clone(), plugin), "an exec plugin"),
        ("path", with_user(plain.clone(), json!({"tokenFile": home.path("token")})), "tokenFile"),
        ("large", with_user(plain.clone(), json!({"token": "x".repeat(300_000)})), "larger than 256 KiB"),
    ];
    for (name, kubeconfig, _) in &table {
        put(&secrets, name, "kubeconfig", kubeconfig).await;
    }
    let mut sexton = home.run(&plain, &[SELECTOR, "--secrets-namespace=default"]);
    for (name, _, why) in table {
        assert!(sexton.logged(why).await.contains(&format!("cluster=default/{name}")));
    }
    assert_eq!((sexton.page("/readyz").await.0, sexton.metric("sexton_cluster_misconfigured").await), (200, 3.0));
    assert!(!home.path("ran").exists());

    let _trusting = home.run(&plain, &[SELECTOR, "--trust-secrets"]);
    wait_until("the plugin runs", async || home.path("ran").exists()).await;
}
