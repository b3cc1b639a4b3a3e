//! The garbage collector's tables, which are in `sexton-sim`, and the cases that check an Event too.

use sexton_e2e::{Scene, shared};

/// Makes a test on the shared cluster of each row of a table.
macro_rules! cases {
    ($($name:ident: $before:literal $(, $actions:literal => $after:literal)+;)+) => {$(
        #[tokio::test]
        async fn $name() {
            let mut scene = sexton_e2e::Scene::new(&sexton_e2e::shared().await, $before).await;
            $(scene.step($actions, $after).await;)+
        }
    )+};
}

sexton_sim::collector_tables!(cases);

#[tokio::test]
async fn an_owner_in_another_namespace_is_absent_and_reported() {
    let mut scene = Scene::new(&shared().await, "a; b -> a").await;
    scene.step("create c@away -> a", "a; b -> a").await;
    let message = scene.warning("c@away", "OwnerRefInvalidNamespace").await;
    assert!(message.contains("does not exist in namespace"), "{message}");
}

#[tokio::test]
async fn a_cluster_scoped_dependent_of_a_namespaced_kind_is_kept_and_reported() {
    let mut scene = Scene::new(&shared().await, "a; ClusterRole:b -> a!").await;
    let message = scene.warning("ClusterRole:b", "OwnerRefInvalidNamespace").await;
    assert!(message.contains("v1/ConfigMap"), "{message}");
    scene.step("foreground a", "ClusterRole:b -> a!").await;
}
