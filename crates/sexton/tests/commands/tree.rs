//! `tree`, on shared dependents, cycles and crowds.

use serde_json::json;

use crate::fixture::{Fixture, rows};

#[tokio::test]
async fn a_shared_dependent_and_a_cycle_are_each_shown_once() {
    let fixture = Fixture::new("knot").await;
    let top = fixture.owned("ConfigMap", "top", &[]).await;
    let (left, right) =
        (fixture.owned("Secret", "left", &[&top]).await, fixture.owned("Secret", "right", &[&top]).await);
    let low = fixture.owned("ConfigMap", "low", &[&left, &right]).await;
    fixture.patch("ConfigMap", "top", json!({"metadata": {"ownerReferences": [low]}})).await;
    let expected = [
        "ConfigMap knot/top",
        "├─ Secret knot/left",
        "│  └─ ConfigMap knot/low",
        "│     └─ ConfigMap knot/top  (a cycle)",
        "└─ Secret knot/right",
        "   └─ ConfigMap knot/low  (shared, and shown above)",
    ];
    assert_eq!(fixture.text("tree cm/top").lines().collect::<Vec<_>>(), expected);
    for (format, arrow) in [("dot", " -> "), ("mermaid", "> ")] {
        let drawing = fixture.text(&format!("tree cm/top -o {format}"));
        assert_eq!(drawing.lines().filter(|line| line.contains(arrow)).count(), 5, "{drawing}");
    }
    fixture.delete("Secret", "right", "Background").await;
    let owners = rows(&fixture.json("tree cm/low --owners")["nodes"], &["/name", "/state"]);
    assert_eq!(owners, ["low live", "left live", "right absent", "top live"]);
}

#[tokio::test]
async fn a_long_run_is_folded_in_text_only() {
    let fixture = Fixture::new("crowd").await;
    let top = fixture.owned("ConfigMap", "top", &[]).await;
    for number in 0..12 {
        fixture.owned("Secret", &format!("s{number}"), &[&top]).await;
    }
    assert!(fixture.text("tree cm/top").ends_with("└─ … and 9 more of kind Secret (--all shows them)\n"));
    assert_eq!(fixture.text("tree cm/top --all").lines().count(), 13);
    assert_eq!(rows(&fixture.json("tree cm/top")["nodes"], &["/name"]).len(), 13);
}
