//! Clusters come, change and go in a folder, and none is affected by another.

use serde_json::{Value, json};
use sexton_e2e::{Canary, Home, TcpProxy, closed_port, exec_user, kubeconfig_of, wait_until, with_user};

use super::leaves::{self, cascade, dependents, owner_with_dependents};
use crate::SEXTON;

#[tokio::test]
async fn a_cluster_that_is_removed_leaves_no_task_socket_or_series() {
    let (clusters, home) = (leaves::start::<2>().await, Home::new(SEXTON));
    home.add_cluster("steady", &clusters[0]);
    let mut sexton = home.run_on_folder(&["--logging-format=text"]);
    cascade(&clusters[0]).await;
    assert!(sexton.logged("deleted").await.contains("cluster=steady"));
    wait_until("it is at rest", async || sexton.ready_clusters().await.len() == 1).await;
    let (tasks, descriptors) = (sexton.metric("sexton_tasks").await, sexton.descriptors().len());

    for _ in 0..10 {
        home.add_cluster("guest", &clusters[1]);
        cascade(&clusters[1]).await;
        assert!((1..=3).contains(&sexton.connections_to(&clusters[1])));
        assert!(sexton.metric("sexton_deletions_total{cluster=\"guest\"").await <= 1.0, "it starts afresh");
        home.remove_cluster("guest");
        wait_until("nothing is left of it", async || {
            !sexton.page("/metrics").await.1.contains("guest")
                && sexton.metric("sexton_tasks").await <= tasks
                && sexton.descriptors().len() <= descriptors
        })
        .await;
        assert_eq!(sexton.connections_to(&clusters[1]), 0);
    }
    let unattended = Canary::create(&clusters[1]).await;
    cascade(&clusters[0]).await;
    assert!(unattended.current().await.is_some());
    sexton.stop().await;
}

#[tokio::test]
async fn new_credentials_keep_the_state_and_a_new_server_does_not() {
    let (clusters, home) = (leaves::start::<2>().await, Home::new(SEXTON));
    let user = async |name, groups| std::fs::read(clusters[0].user(name, groups).await.unwrap().kubeconfig()).unwrap();
    home.write("clusters/leaf.yaml", user("nobody", &[]).await);
    let mut sexton = home.run_on_folder(&["--logging-format=json"]);
    let warning: Value = serde_json::from_str(&sexton.logged("cannot watch").await).unwrap();
    assert_eq!(warning["span"]["cluster"], "leaf");
    home.add_cluster("leaf", &clusters[0]);
    cascade(&clusters[0]).await;

    home.write("clusters/leaf.yaml", "half a fi");
    sexton.until_metric("sexton_cluster_misconfigured{cluster=\"leaf\"", |value| value == 1.0).await;
    cascade(&clusters[0]).await;
    home.write("clusters/leaf.yaml", user("successor", &["system:masters"]).await);
    sexton.until_metric("sexton_cluster_misconfigured", |value| value == 0.0).await;
    cascade(&clusters[0]).await;
    sexton.until_metric("sexton_deletions_total", |count| count == 3.0).await;

    home.add_cluster("leaf", &clusters[1]);
    cascade(&clusters[1]).await;
    sexton.until_metric("sexton_deletions_total", |count| count == 1.0).await;
    assert_eq!(sexton.connections_to(&clusters[0]), 0);
}

#[tokio::test]
async fn dead_slow_and_misconfigured_clusters_hold_up_no_other() {
    let (clusters, home, (closed, _held)) = (leaves::start::<1>().await, Home::new(SEXTON), closed_port());
    let (healthy, silent) = (kubeconfig_of(&clusters[0]), TcpProxy::to(&clusters[0].config().cluster_url).await);
    silent.admit_only(0);
    let mut dead = healthy.clone();
    dead["clusters"][0]["cluster"]["server"] = format!("https://{closed}").into();
    let broken = [
        ("dead", dead, "discovery has not been read"),
        ("slow", silent.in_front_of(healthy.clone()), "discovery has not been read"),
        ("hanging", with_user(healthy.clone(), exec_user("exec sleep 600")), "its controllers are not running"),
        ("odd\u{1b}[2J", json!({"clusters": "secret"}), "its kubeconfig is unusable"),
    ];
    broken.iter().for_each(|(name, kubeconfig, _)| home.write(&format!("clusters/{name}"), kubeconfig.to_string()));
    let mut sexton = home.run_on_folder(&[]);
    sexton.until_readyz_is(200).await;
    home.add_cluster("well", &clusters[0]);
    cascade(&clusters[0]).await;

    wait_until("only the healthy one is ready", async || sexton.ready_clusters().await == ["well".into()].into()).await;
    let (status, text) = sexton.page("/readyz?verbose").await;
    assert!(status == 200 && text.contains("holding 5 of 5 clusters") && text.contains("kinds synced"), "{text}");
    for (name, _, why) in broken {
        assert!(text.contains(&format!("{}: {why}", name.escape_default())), "{text}");
    }
    sexton.stop().await;
    assert!(!sexton.log().contains(['\u{1b}']) && !sexton.log().contains("secret"));
}

#[tokio::test]
async fn a_clone_with_the_same_uids_is_another_cluster() {
    let (clusters, home) = (leaves::start::<2>().await, Home::new(SEXTON));
    let original = owner_with_dependents(&clusters[0], 5).await;
    clusters[1].restore(&clusters[0].snapshot().await.unwrap()).await.unwrap();
    let clone = kube::Api::default_namespaced(clusters[1].client());
    let uid = async |maps: &kube::Api<_>| kube::ResourceExt::uid(&maps.get("owner").await.unwrap());
    assert_eq!(uid(&original).await, uid(&clone).await);
    home.add_cluster("original", &clusters[0]);
    home.add_cluster("clone", &clusters[1]);
    let mut sexton = home.run_on_folder(&[]);
    wait_until("both are watched", async || sexton.ready_clusters().await.len() == 2).await;

    original.delete("owner", &Default::default()).await.unwrap();
    wait_until("the original's dependents go", async || dependents(&original).await == 0).await;
    cascade(&clusters[1]).await;
    assert_eq!(dependents(&clone).await, 5);
}

#[tokio::test]
async fn a_missing_folder_or_home_cluster_is_named() {
    let home = Home::new(SEXTON);
    home.write("clusters/.keep", "");
    let table = [
        (&["--clusters-from-dir=absent"][..], "cannot read the folder absent"),
        (&["--clusters-from-dir=clusters", "--leader-elect"], "--leader-elect=false"),
        (&["--clusters-from-secrets=a"], "no cluster to connect to"),
    ];
    for (flags, words) in table {
        let output = home.sexton(flags).output().unwrap();
        assert!(
            output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(words),
            "{output:?}"
        );
    }
}
