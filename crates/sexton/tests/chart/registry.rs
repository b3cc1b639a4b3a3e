//! The chart's `loops.yaml` says what the registry of controllers says. It needs no server.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use sexton_controllers::Settings;
use sexton_core::internal::{CONTROLLERS, PolicyRule, Rbac};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Loop {
    controller: String,
    account: String,
    reads: Vec<Rule>,
    gets: Vec<Rule>,
    writes: Vec<Rule>,
    creates: Vec<Rule>,
    creates_in_kube_system: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
    verbs: Vec<String>,
}

fn loops() -> Vec<Loop> {
    let by_key: BTreeMap<String, Loop> =
        serde_saphyr::from_str(include_str!("../../../../deploy/chart/loops.yaml")).unwrap();
    by_key.into_values().collect()
}

/// Each permission as `verb group/resource`.
fn granted(rules: &[Rule]) -> BTreeSet<String> {
    let mut permissions = BTreeSet::new();
    for Rule { api_groups, resources, verbs } in rules {
        for (group, resource) in api_groups.iter().flat_map(|group| resources.iter().map(move |each| (group, each))) {
            permissions.extend(verbs.iter().map(|verb| format!("{verb} {group}/{resource}")));
        }
    }
    permissions
}

/// The same, without those that a rule for every kind makes needless.
fn needed(rules: &[PolicyRule]) -> BTreeSet<String> {
    let is_for_every_kind = |rule: &PolicyRule| (rule.group, rule.resource) == ("*", "*");
    let mut permissions = BTreeSet::new();
    for rule in rules {
        let is_covered = |verb: &str| rules.iter().any(|other| is_for_every_kind(other) && other.verbs.contains(&verb));
        // `*` covers subresources too, but the chart names them, so that a reader sees what is changed.
        let is_kept = |verb: &&&str| is_for_every_kind(rule) || rule.resource.contains('/') || !is_covered(verb);
        permissions
            .extend(rule.verbs.iter().filter(is_kept).map(|verb| format!("{verb} {}/{}", rule.group, rule.resource)));
    }
    permissions
}

#[test]
fn each_controller_that_runs_by_default_has_a_loop() {
    let by_default = CONTROLLERS.iter().filter(|each| each.is_enabled(&Settings::default()));
    let in_chart: BTreeSet<String> = loops().into_iter().map(|each| each.controller).collect();
    assert!(by_default.clone().count() > 0);
    by_default.for_each(|each| assert!(in_chart.contains(each.name), "{}", each.name));
}

#[test]
fn each_loop_gets_exactly_the_rights_that_its_controller_declares() {
    for chart in loops() {
        let name = &chart.controller;
        let controller =
            CONTROLLERS.iter().find(|each| each.name == name).unwrap_or_else(|| panic!("{name} is unknown"));
        let Rbac { reads, gets, writes, creates_in_kube_system } = controller.rbac;
        assert_eq!(Some(&*chart.account), controller.kcm_account.as_ref().map(|account| account.name));
        assert_eq!(granted(&chart.reads), needed(&[reads, Rbac::ENGINE_READS].concat()), "reads of {name}");
        assert_eq!(granted(&chart.gets), needed(gets), "gets of {name}");
        assert_eq!(granted(&chart.writes), needed(writes), "writes of {name}");
        assert_eq!(granted(&chart.creates), needed(Rbac::ENGINE_WRITES), "creates of {name}");
        assert_eq!(granted(&chart.creates_in_kube_system), needed(creates_in_kube_system), "{name} in kube-system");
    }
}
