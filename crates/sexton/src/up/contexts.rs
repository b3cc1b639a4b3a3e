//! Users and leaf clusters, as further contexts of the main cluster's kubeconfig.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sexton_testenv::Fleet;

use super::options::Options;

pub(super) async fn add(fleet: &Fleet, options: &Options) -> Result<()> {
    let main = &fleet[0];
    let mut kubeconfig = read(main.kubeconfig())?;
    for user in &options.users {
        let (name, groups) = user.split_once('=').unwrap_or((user, ""));
        let groups: Vec<&str> = groups.split(',').filter(|group| !group.is_empty()).collect();
        merge(&mut kubeconfig, name, read(main.user(name, &groups).await?.kubeconfig())?)?;
    }
    for (name, leaf) in options.leaves.iter().zip(&fleet[1..]) {
        merge(&mut kubeconfig, name, read(leaf.kubeconfig())?)?;
    }
    // Writing in place keeps the file's mode.
    std::fs::write(main.kubeconfig(), format!("{kubeconfig:#}\n")).context("cannot write the kubeconfig")
}

fn read(path: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(path).context("cannot read a kubeconfig")?)?)
}

/// Adds the one cluster, user and context of `other`, all under `name`.
fn merge(kubeconfig: &mut Value, name: &str, mut other: Value) -> Result<()> {
    other["contexts"][0]["context"] = json!({ "cluster": name, "user": name });
    for section in ["clusters", "users", "contexts"] {
        let entries = kubeconfig[section].as_array_mut().context("the kubeconfig lacks a section")?;
        ensure!(
            !name.is_empty() && entries.iter().all(|entry| entry["name"] != name),
            "the name {name:?} is empty or taken"
        );
        other[section][0]["name"] = name.into();
        entries.push(other[section][0].take());
    }
    Ok(())
}
