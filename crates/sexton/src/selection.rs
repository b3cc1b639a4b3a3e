//! `--controllers`, with kube-controller-manager's names and rules.

use anyhow::{bail, ensure};
use sexton_controllers::Settings;
use sexton_core::internal::{CONTROLLERS, ControllerDescriptor};
use sexton_flags::Selection;

/// kube-controller-manager's other controllers, from 1.31 to 1.34, without their `-controller`; then their aliases.
const KCM_CONTROLLERS: &str = "bootstrap-signer certificatesigningrequest-approving certificatesigningrequest-cleaner \
    certificatesigningrequest-signing cloud-node-lifecycle clusterrole-aggregation cronjob daemonset deployment \
    device-taint-eviction disruption endpoints endpointslice endpointslice-mirroring ephemeral-volume \
    horizontal-pod-autoscaler job kube-apiserver-serving-clustertrustbundle-publisher \
    legacy-serviceaccount-token-cleaner node-ipam node-lifecycle node-route persistentvolume-attach-detach \
    persistentvolume-binder persistentvolume-expander \
    podcertificaterequest-cleaner replicaset replicationcontroller resourceclaim \
    root-ca-certificate-publisher selinux-warning service-cidr service-lb serviceaccount serviceaccount-token \
    statefulset storage-version-migrator storageversion-garbage-collector taint-eviction token-cleaner ttl \
    validatingadmissionpolicy-status volumeattributesclass-protection \
    attachdetach bootstrapsigner csrapproving csrcleaner csrsigning endpoint endpointslicemirroring \
    horizontalpodautoscaling legacy-service-account-token-cleaner nodeipam nodelifecycle \
    resource-claim root-ca-cert-publisher route service storage-version-gc tokencleaner";

/// The controllers that `sexton run` offers.
fn available() -> impl Iterator<Item = &'static ControllerDescriptor> {
    CONTROLLERS.iter().filter(|controller| !controller.test_clusters_only)
}

pub(crate) fn apply(list: &[String], settings: &mut Settings) -> anyhow::Result<()> {
    let entries = Selection::new(list);
    let choices = available().map(|controller| controller.name).collect::<Vec<_>>().join(", ");
    for (name, wanted) in entries.named() {
        let is_kcms = KCM_CONTROLLERS.split(' ').any(|each| each == name.strip_suffix("-controller").unwrap_or(name));
        match available().any(|controller| controller.names().contains(&name)) {
            true => {}
            false if is_kcms && !wanted => {}
            false if is_kcms => {
                bail!("--controllers: {name} stays with kube-controller-manager; Sexton runs {choices}")
            }
            false => bail!("--controllers: unknown controller {name:?}; choose from {choices}"),
        }
    }
    for controller in available() {
        let by_default = controller.is_enabled(&Settings::default());
        *(controller.switch)(settings) = entries.includes(&controller.names(), by_default);
    }
    ensure!(
        available().any(|controller| controller.is_enabled(settings)),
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
            ("serviceaccount", Err("stays with kube-controller-manager")),
            ("pod-finisher", Err("unknown controller")),
            ("podgc,ttl-after-finished", Ok([false; 5])),
            ("nodeipam", Err("stays with kube-controller-manager")),
            ("*,-namspace", Err("unknown controller \"namspace\"")),
        ];
        for (list, expected) in table {
            let mut settings = Settings::default();
            let outcome = apply(&list.split(',').map(String::from).collect::<Vec<_>>(), &mut settings);
            match expected {
                Ok(expected) => {
                    let Settings { collect_garbage, delete_namespaces, count_quotas, .. } = settings;
                    let on = [
                        collect_garbage,
                        delete_namespaces,
                        count_quotas,
                        settings.protect_claims,
                        settings.protect_volumes,
                    ];
                    assert_eq!(outcome.ok().map(|()| on), Some(expected), "{list}");
                }
                Err(words) => assert!(outcome.is_err_and(|error| error.to_string().contains(words)), "{list}"),
            }
        }
    }
}
