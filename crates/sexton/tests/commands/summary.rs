//! `why` without a target.

use serde_json::json;
use sexton_e2e::HOLD;

use crate::fixture::{Fixture, rows};

#[tokio::test]
async fn the_largest_cause_comes_first_and_options_narrow_the_deletions() {
    let fixture = Fixture::new("grouped").await;
    fixture.stuck("ConfigMap", "alone", "a.test/first", json!({"metadata": {"labels": {"team": "a"}}})).await;
    for number in 0..30 {
        fixture.stuck("Secret", &format!("held-{number}"), HOLD, json!({})).await;
    }
    let summary = fixture.json("why --older-than=0s");
    let titles = [HOLD, "a.test/first"].map(|name| format!("the finalizer {name} is not removed"));
    assert_eq!(rows(&summary["findings"], &["/message"]), titles);
    assert_eq!(rows(&fixture.json("why --older-than=0s -l team=a")["findings"], &["/objects/0/name"]), ["alone"]);
    let text = fixture.text("why --older-than=0s");
    assert!(text.starts_with("30 stuck") && text.contains("27 more commands") && text.lines().count() < 30, "{text}");
    for command in ["why", "scan"] {
        assert_eq!(fixture.json(command)["youngerDeletions"], 31);
        assert!(fixture.text(command).contains("Younger deletions left out: 31"));
    }
    assert_eq!(fixture.sexton("why cm/alone -l team=a").status.code(), Some(2));
}

#[tokio::test]
async fn a_script_gives_up_nothing_until_its_last_resorts_are_uncommented() {
    let (fixture, name) = (Fixture::new("scripted").await, "x\nexit 3 #$(exit 4)");
    fixture.stuck("Role", name, HOLD, json!({})).await;
    let script = fixture.text("why --older-than=0s -o script");
    fixture.paste(&json!(script));
    assert!(fixture.exists("Role", name).await);
    fixture.paste(&json!(script.replace("\n# kubectl ", "\nkubectl ")));
    assert!(!fixture.exists("Role", name).await);
}
