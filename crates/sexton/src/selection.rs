//! `--controllers`, with kube-controller-manager's names and rules.

use anyhow::{bail, ensure};
use sexton_controllers::Settings;

use sexton_flags::Selection;

struct Choice {
    /// Its name, and its older alias.
    names: [&'static str; 2],
    /// Whether `*` includes it.
    by_default: bool,
    switch: fn(&mut Settings) -> &mut bool,
}

const OURS: [Choice; 5] = [
    Choice {
        names: ["garbage-collector-controller", "garbagecollector"],
        by_default: true,
        switch: |settings| &mut settings.collect_garbage,
    },
    Choice {
        names: ["namespace-controller", "namespace"],
        by_default: true,
        switch: |settings| &mut settings.delete_namespaces,
    },
    Choice {
        names: ["resourcequota-controller", "resourcequota"],
        by_default: true,
        switch: |settings| &mut settings.count_quotas,
    },
    Choice {
        names: ["persistentvolumeclaim-protection-controller", "pvc-protection"],
        by_default: false,
        switch: |settings| &mut settings.protect_claims,
    },
    Choice {
        names: ["persistentvolume-protection-controller", "pv-protection"],
        by_default: false,
        switch: |settings| &mut settings.protect_volumes,
    },
];

/// kube-controller-manager's other controllers, from 1.31 to 1.34, without their `-controller`; then their aliases.
const THEIRS: &str = "bootstrap-signer certificatesigningrequest-approving certificatesigningrequest-cleaner \
    certificatesigningrequest-signing cloud-node-lifecycle clusterrole-aggregation cronjob daemonset deployment \
    device-taint-eviction disruption endpoints endpointslice endpointslice-mirroring ephemeral-volume \
    horizontal-pod-autoscaler job kube-apiserver-serving-clustertrustbundle-publisher \
    legacy-serviceaccount-token-cleaner node-ipam node-lifecycle node-route persistentvolume-attach-detach \
    persistentvolume-binder persistentvolume-expander \
    pod-garbage-collector podcertificaterequest-cleaner replicaset replicationcontroller resourceclaim \
    root-ca-certificate-publisher selinux-warning service-cidr service-lb serviceaccount serviceaccount-token \
    statefulset storage-version-migrator storageversion-garbage-collector taint-eviction token-cleaner ttl \
    ttl-after-finished validatingadmissionpolicy-status volumeattributesclass-protection \
    attachdetach bootstrapsigner csrapproving csrcleaner csrsigning endpoint endpointslicemirroring \
    horizontalpodautoscaling legacy-service-account-token-cleaner nodeipam nodelifecycle podgc \
    resource-claim root-ca-cert-publisher route service storage-version-gc tokencleaner";

pub(crate) fn apply(list: &[String], settings: &mut Settings) -> anyhow::Result<()> {
    let entries = Selection::new(list);
    let choices = OURS.map(|choice| choice.names[0]).join(", ");
    for (name, wanted) in entries.named() {
        let theirs = THEIRS.split(' ').any(|each| each == name.strip_suffix("-controller").unwrap_or(name));
        match OURS.iter().any(|choice| choice.names.contains(&name)) {
            true => {}
            false if theirs && !wanted => {}
            false if theirs => bail!("--controllers: {name} stays with kube-controller-manager; Sexton runs {choices}"),
            false => bail!("--controllers: unknown controller {name:?}; choose from {choices}"),
        }
    }
    for choice in &OURS {
        *(choice.switch)(settings) = entries.includes(&choice.names, choice.by_default);
    }
    ensure!(
        OURS.iter().any(|choice| *(choice.switch)(settings)),
        "--controllers leaves nothing to run; choose from {choices}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_choose_as_in_kube_controller_manager() {
        let table = [
            ("*", Ok([true, true, true, false, false])),
            ("*,-namespace", Ok([true, false, true, false, false])),
            ("-garbage-collector-controller,*,-deployment", Ok([false, true, true, false, false])),
            ("resourcequota,-resourcequota-controller", Ok([false, false, true, false, false])),
            ("*,pvc-protection", Ok([true, true, true, true, false])),
            ("-namespace", Err("nothing to run")),
            ("*,deployment-controller", Err("stays with kube-controller-manager")),
            ("podgc", Err("stays with kube-controller-manager")),
            ("*,-namspace", Err("unknown controller \"namspace\"")),
        ];
        for (list, expected) in table {
            let mut settings = Settings::default();
            let outcome = apply(&list.split(',').map(String::from).collect::<Vec<_>>(), &mut settings);
            match expected {
                Ok(on) => assert_eq!(
                    outcome.ok().map(|()| OURS.map(|choice| *(choice.switch)(&mut settings))),
                    Some(on),
                    "{list}"
                ),
                Err(words) => assert!(outcome.is_err_and(|error| error.to_string().contains(words)), "{list}"),
            }
        }
    }
}
