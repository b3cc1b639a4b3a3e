//! `--controllers`, with kube-controller-manager's names and rules.

use sexton_controllers::Settings;

/// Each controller's name, its older alias, and its switch.
const OURS: [(&str, &str, fn(&mut Settings, bool)); 3] = [
    ("garbage-collector-controller", "garbagecollector", |settings, on| settings.collect_garbage = on),
    ("namespace-controller", "namespace", |_, on| not_built("namespace-controller", on)),
    ("resourcequota-controller", "resourcequota", |_, on| not_built("resourcequota-controller", on)),
];

fn not_built(name: &str, wanted: bool) {
    if wanted {
        tracing::warn!("{name} is not there yet, and does not run");
    }
}

/// Applies a list such as `*,-namespace`. The first entry that names a controller decides; else `*` turns it on.
pub(crate) fn apply(list: &[String], settings: &mut Settings) -> anyhow::Result<()> {
    let entries: Vec<(&str, bool)> = list
        .iter()
        .map(|entry| entry.trim())
        .filter(|entry| !entry.is_empty())
        .map(|entry| entry.strip_prefix('-').map_or((entry, true), |name| (name, false)))
        .collect();
    for (name, _) in entries.iter().filter(|entry| **entry != ("*", true)) {
        let known = OURS.iter().any(|(ours, alias, _)| [ours, alias].contains(&name));
        anyhow::ensure!(
            known,
            "--controllers: unknown controller {name:?}; choose from {}",
            OURS.map(|(name, ..)| name).join(", ")
        );
    }
    for (name, alias, switch) in OURS {
        let named = entries.iter().find(|(entry, _)| [name, alias].contains(entry));
        switch(settings, named.map_or(entries.contains(&("*", true)), |(_, on)| *on));
    }
    Ok(())
}
