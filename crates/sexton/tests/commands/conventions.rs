//! What the four commands share: kubectl's spellings, partial answers, and text that stays text.

use std::process::Stdio;

use serde_json::json;
use sexton_e2e::{HOLD, wait_until};

use crate::SEXTON;
use crate::fixture::{Fixture, rows};

#[tokio::test]
async fn a_type_is_spelt_as_for_kubectl_and_a_typo_gets_a_suggestion() {
    let fixture = Fixture::new("spelling").await;
    fixture.owned("Role", "only-here", &[]).await;
    for target in ["role/only-here", "Roles only-here", "role.rbac.authorization.k8s.io/only-here", "role/only-here -A"]
    {
        assert_eq!(fixture.text(&format!("tree {target}")), "Role spelling/only-here\n");
    }
    let table = [
        ("confgmap/x", "did you mean configmap?"),
        ("cm/x", "configmaps \"x\" not found in the namespace spelling"),
        ("cm", "TYPE/NAME"),
    ];
    for (target, expected_error) in table {
        let output = fixture.sexton(&format!("why {target}"));
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains(expected_error), "{output:?}");
    }
}

#[tokio::test]
async fn what_may_not_be_read_is_named_and_never_taken_for_gone_or_clean() {
    let fixture = Fixture::new("partial").await;
    let secret = fixture.owned("Secret", "owner", &[]).await;
    fixture.owned("ConfigMap", "child", &[&secret]).await;
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}]);
    fixture.add("Role", "reader", json!({"rules": rules})).await;
    let binding = json!({"roleRef": {"kind": "Role", "name": "reader"}, "subjects": [{"kind": "User", "name": "ann"}]});
    fixture.add("RoleBinding", "reader", binding).await;
    wait_until("the role is in force", async || fixture.sexton("why cm/child --as=ann").status.success()).await;

    for command in ["why cm/child", "plan cm/child", "tree cm/child", "scan"] {
        let report = fixture.json(&format!("{command} --as=ann"));
        assert!(rows(&report["unreadable"], &["/what"]).contains(&"secrets".into()), "{command}");
    }
    assert_eq!(rows(&fixture.json("tree cm/child --owners --as=ann")["nodes"], &["/state"]), ["live", "unknown"]);
    assert_eq!(fixture.sexton("scan --as=ann").status.code(), Some(2));
}

#[tokio::test]
async fn a_hostile_name_stays_text_in_every_format_and_in_a_pasted_command() {
    let (fixture, name) = (Fixture::new("hostile").await, "x\u{1b}[2J\u{9b}\"'$(touch${IFS}trap);`id`<b>");
    let top = fixture.owned("ConfigMap", "top", &[]).await;
    fixture.add("Role", name, json!({"metadata": {"ownerReferences": [top], "finalizers": [HOLD]}})).await;
    fixture.delete("ConfigMap", "top", "Foreground").await;
    assert!(fixture.send_to_collection("DELETE", "Role").await.is_success());
    for command in ["why cm/top", "plan cm/top", "tree cm/top", "scan --older-than=0s"] {
        let drawings = if command.starts_with("tree") { &["dot", "mermaid"][..] } else { &[] };
        for format in ["text", "json", "yaml"].iter().chain(drawings) {
            let text = fixture.text(&format!("{command} -o {format}"));
            assert!(text.contains("2J") && !text.contains(|each: char| each.is_control() && each != '\n'), "{text:?}");
        }
    }
    let report = fixture.json("why cm/top");
    assert_eq!(report["causes"][3]["object"]["name"], name);
    fixture.paste(&report["causes"][3]["fixes"][1]["command"]);
    assert_eq!(fixture.text("tree cm/top").lines().count(), 1);
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let fixture = Fixture::new("pipe").await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = fixture.command(SEXTON);
    let output = command.args(["tree", "ns/pipe"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("error"), "{output:?}");
}

#[tokio::test]
async fn colour_needs_a_terminal_and_kubectl_finds_the_plugin() {
    let (fixture, folder) = (Fixture::new("plugin").await, tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(SEXTON, folder.path().join("kubectl-sexton")).unwrap();
    let line = format!("PATH={}:$PATH kubectl sexton why ns/plugin", folder.path().display());
    for (no_colour, coloured) in [("", true), ("1", false)] {
        let mut script = fixture.command("script");
        let output = script
            .args(["-qec", &line, "/dev/null"])
            .envs([("NO_COLOR", no_colour), ("TERM", "xterm")])
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("is not being deleted") && text.contains("\u{1b}[1m") == coloured, "{text:?}");
    }
}

/// The workspace has several binaries, and the README's `cargo run` names none.
#[test]
fn cargo_run_chooses_sexton() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).output().unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let defaults = sexton_e2e::items(&metadata["packages"]).filter_map(|package| package["default_run"].as_str());
    assert_eq!(defaults.collect::<Vec<_>>(), ["sexton"]);
}
