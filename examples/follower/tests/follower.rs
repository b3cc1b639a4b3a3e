//! The controller on a management cluster and two leaves.

use std::sync::Arc;
use std::time::Duration;

use follower::{Follow, FollowSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::{Patch, PatchParams};
use kube::runtime::wait::await_condition;
use serde_json::json;
use sexton_runtime::Clusters;
use sexton_testenv::{Cluster, Fleet, assert_no_tasks};

const PATIENCE: Duration = Duration::from_secs(60);

async fn set_version(leaf: &Cluster, version: &str) {
    let map = Patch::Apply(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": {"version": version}}),
    );
    Api::<ConfigMap>::default_namespaced(leaf.client()).patch("app", &PatchParams::apply("test"), &map).await.unwrap();
}

async fn set_kubeconfig(home: &Cluster, cluster: &str, file: &std::path::Path) {
    let (name, value) = (format!("{cluster}-kubeconfig"), std::fs::read_to_string(file).unwrap());
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"value": value}});
    let secrets = Api::<Secret>::default_namespaced(home.client());
    secrets.patch(&name, &PatchParams::apply("test"), &Patch::Apply(secret)).await.unwrap();
}

async fn until_shown(follows: &Api<Follow>, name: &str, versions: &[&str]) {
    let shows = |follow: Option<&Follow>| {
        follow.and_then(|each| each.status.as_ref()).is_some_and(|status| status.versions == versions)
    };
    let outcome = tokio::time::timeout(PATIENCE, await_condition(follows.clone(), name, shows)).await;
    assert!(matches!(outcome, Ok(Ok(_))), "{name} never showed {versions:?}: {:?}", follows.get(name).await);
}

#[tokio::test]
async fn it_follows_two_leaves_and_lets_go_of_them() {
    let fleet =
        Fleet::start([Cluster::builder().crd_of::<Follow>(), Cluster::builder(), Cluster::builder()]).await.unwrap();
    let [home, dev, prod] = &*fleet else { unreachable!() };
    set_kubeconfig(home, "dev", dev.kubeconfig()).await;
    set_kubeconfig(home, "prod", prod.user("nobody", &[]).await.unwrap().kubeconfig()).await;
    set_version(dev, "1").await;
    let clusters = Arc::new(Clusters::with_linger(Duration::from_millis(100)));
    let controller = tokio::spawn(follower::run(home.client(), clusters.clone()));

    let follows = Api::<Follow>::default_namespaced(home.client());
    for (name, clusters) in [("both", vec!["dev".into(), "prod".into()]), ("one", vec!["dev".into()])] {
        let follow = Follow::new(name, FollowSpec { clusters, config_map: "app".into() });
        follows.create(&Default::default(), &follow).await.unwrap();
    }
    until_shown(&follows, "both", &["dev: 1", "prod: unreachable"]).await;
    set_kubeconfig(home, "prod", prod.kubeconfig()).await;
    until_shown(&follows, "both", &["dev: 1", "prod: none"]).await;
    set_version(dev, "2").await;
    set_version(prod, "1").await;
    until_shown(&follows, "both", &["dev: 2", "prod: 1"]).await;
    until_shown(&follows, "one", &["dev: 2"]).await;
    assert_eq!(clusters.tasks().running().iter().filter(|task| task.starts_with("watch")).count(), 2);

    follows.delete_collection(&Default::default(), &Default::default()).await.unwrap();
    assert_no_tasks(clusters.tasks(), PATIENCE).await;
    controller.abort();
    clusters.shut_down(tokio::time::Instant::now() + PATIENCE).await.unwrap();
    fleet.stop().await.unwrap();
}
