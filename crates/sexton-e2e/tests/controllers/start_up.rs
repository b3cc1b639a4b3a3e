//! Work that was left while no collector ran.

use sexton_e2e::{AuditedCluster, Scene};

/// Graph before, actions, graph after.
const CASES: &[(&str, &str, &str)] = &[
    ("a; Secret:b -> a; Role:c -> Secret:b", "", "a; Secret:b -> a; Role:c -> Secret:b"),
    ("a; Secret:b -> a; c -> Secret:b", "delete a", ""),
    ("a; Secret:b -> a!; c+hold -> a!", "foreground a", "a+deleting; c+deleting -> a!"),
    ("a; Secret:b -> a; c -> Secret:b", "orphan a", "Secret:b; c -> Secret:b"),
    ("a; b -> a", "delete a; create a'", "a'"),
    ("a; x; b -> a x!*", "delete a", "x; b -> x!*"),
    // The last choice of policy counts.
    ("a; b -> a!", "foreground a; orphan a", "b"),
    // Neither an absent owner nor one in the foreground condemns an orphan.
    ("a; b -> a gone", "orphan a", "b"),
    ("a; x; b -> a x!", "orphan a; foreground x", "b"),
    // Cycles whose members all wait already.
    ("a -> b!; b -> a!", "foreground a; foreground b", ""),
    ("a -> c!; Secret:b -> a!; c -> Secret:b!", "foreground a; foreground Secret:b; foreground c", ""),
    ("a -> b! c!; b -> a! c!; c -> a! b!", "foreground a; foreground b; foreground c", ""),
    ("a -> b!; b -> a!", "orphan a; orphan b", ""),
    ("a -> b!; b -> a!", "orphan a; foreground b", ""),
    ("a -> a!", "foreground a", ""),
];

#[tokio::test]
async fn is_finished() {
    let cluster = AuditedCluster::start().await;
    let mut scenes = Vec::new();
    for (before, actions, _) in CASES {
        let mut scene = Scene::without_collector(&cluster.api, before).await;
        scene.act(actions).await;
        scenes.push(scene);
    }
    let controllers = cluster.run(|_| {}).await;
    for (scene, case) in scenes.iter().zip(CASES) {
        println!("{case:?}");
        scene.expect(case.2).await;
    }
    controllers.stop().await.unwrap();
}
