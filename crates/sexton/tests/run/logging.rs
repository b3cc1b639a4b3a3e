//! What the log says about deletions, and `--dry-run`.

mod announcing;

use serde_json::{Value, json};
use sexton_e2e::{Canary, Home, PooledCluster};

use crate::SEXTON;

/// Leaves garbage whose name would drive a terminal, and gives its uid. RBAC allows such names.
async fn oddly_named_garbage(cluster: &PooledCluster, prefix: &str) -> String {
    let owner =
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": "gone", "uid": "1"});
    let role = json!({"metadata": {"name": format!("{prefix}\u{1b}[2J\nforged"), "ownerReferences": [owner]}});
    let role = cluster.api.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", role).await;
    role["metadata"]["uid"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_deletion_is_one_line_of_text() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut sexton = home.run(&cluster.admin_config(), &[]).watching().await;
    let uid = oddly_named_garbage(&cluster, "text").await;
    let line = sexton.logged(&uid).await;
    sexton.stop().await;
    for part in ["deleted: ", "owner=ClusterRole/gone(1)", "clusterroles", r"text\u{1b}[2J\nforged"] {
        assert!(line.contains(part), "expected {part}");
    }
    assert_eq!(sexton.lines_with("forged"), [line]);
    assert!(!sexton.log().contains('\u{1b}'));
}

#[tokio::test]
async fn a_deletion_is_one_line_of_json() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut sexton = home.run(&cluster.admin_config(), &["--logging-format=json"]).watching().await;
    let uid = oddly_named_garbage(&cluster, "json").await;
    sexton.logged(&uid).await;
    sexton.stop().await;
    let lines: Vec<Value> = sexton.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [line] = lines.iter().filter(|line| line["uid"] == uid).collect::<Vec<_>>()[..] else { panic!("not one line") };
    let message = line["message"].as_str().unwrap();
    assert!(message.starts_with("deleted: ") && message.contains("owner"));
    assert!(line["kind"].as_str().unwrap().contains("clusterroles"));
    assert_eq!(line["object"], r"json\u{1b}[2J\nforged");
}

#[tokio::test]
async fn a_dry_run_logs_and_writes_nothing() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut sexton = home.run(&cluster.admin_config(), &["--dry-run"]).watching().await;
    let canary = Canary::create(&cluster).await;
    assert!(sexton.logged(&canary.name()).await.contains("would delete: "));
    sexton.stop().await;
    assert_eq!(sexton.lines_with(&canary.name()).len(), 1);
    assert_eq!(canary.current().await.as_ref(), Some(&canary.object));

    let _sexton = home.run(&cluster.admin_config(), &["--dry-run", "--dry-run=false"]);
    canary.collected().await;
}
