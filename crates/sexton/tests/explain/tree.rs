//! `tree`, on shared dependents, cycles and crowds.

use serde_json::json;

use crate::support::{Scene, rows};

#[tokio::test]
async fn a_shared_dependent_and_a_cycle_are_each_shown_once() {
    let scene = Scene::new("knot").await;
    let top = scene.owned("ConfigMap", "top", &[]).await;
    let (left, right) = (scene.owned("Secret", "left", &[&top]).await, scene.owned("Secret", "right", &[&top]).await);
    let low = scene.owned("ConfigMap", "low", &[&left, &right]).await;
    scene.patch("ConfigMap", "top", json!({"metadata": {"ownerReferences": [low]}})).await;
    let expected = [
        "ConfigMap knot/top",
        "├─ Secret knot/left",
        "│  └─ ConfigMap knot/low",
        "│     └─ ConfigMap knot/top  (a cycle)",
        "└─ Secret knot/right",
        "   └─ ConfigMap knot/low  (shared, and shown above)",
    ];
    assert_eq!(scene.text("tree cm/top").lines().collect::<Vec<_>>(), expected);
    for (format, arrow) in [("dot", " -> "), ("mermaid", "> ")] {
        let drawing = scene.text(&format!("tree cm/top -o {format}"));
        assert_eq!(drawing.lines().filter(|line| line.contains(arrow)).count(), 5, "{drawing}");
    }
    scene.delete("Secret", "right", "Background").await;
    let owners = rows(&scene.json("tree cm/low --owners")["nodes"], &["/name", "/state"]);
    assert_eq!(owners, ["low live", "left live", "right absent", "top live"]);
}

#[tokio::test]
async fn a_long_run_is_folded_in_text_only() {
    let scene = Scene::new("crowd").await;
    let top = scene.owned("ConfigMap", "top", &[]).await;
    for number in 0..12 {
        scene.owned("Secret", &format!("s{number}"), &[&top]).await;
    }
    assert!(scene.text("tree cm/top").ends_with("└─ … and 9 more of kind Secret (--all shows them)\n"));
    assert_eq!(scene.text("tree cm/top --all").lines().count(), 13);
    assert_eq!(rows(&scene.json("tree cm/top")["nodes"], &["/name"]).len(), 13);
}
