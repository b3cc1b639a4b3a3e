//! Users and leaf clusters, as further contexts of the main cluster's kubeconfig.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sexton_testenv::Fleet;

use super::options::Options;

/// The names that the main cluster's kubeconfig has already.
const TAKEN: [&str; 2] = ["sexton", "admin"];

/// Shows a mistake before any cluster has been started for nothing.
pub(super) fn check_names(options: &Options) -> Result<()> {
    let users = options.users.iter().map(|user| ("--user", name_and_groups(user).0));
    let mut taken = BTreeSet::from(TAKEN);
    for (flag, name) in users.chain(options.leaves.iter().map(|leaf| ("--leaf", leaf.as_str()))) {
        ensure!(!name.is_empty(), "{flag}: the name is empty");
        ensure!(taken.insert(name), "{flag}: the name {name:?} is taken");
    }
    Ok(())
}

fn name_and_groups(user: &str) -> (&str, &str) {
    user.split_once('=').unwrap_or((user, ""))
}

pub(super) async fn add(fleet: &Fleet, options: &Options) -> Result<()> {
    let main = &fleet[0];
    let mut kubeconfig = read(main.kubeconfig())?;
    for user in &options.users {
        let (name, groups) = name_and_groups(user);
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
        other[section][0]["name"] = name.into();
        entries.push(other[section][0].take());
    }
    Ok(())
}
