//! The kinds and finalizers that the analyses know by name.

use std::fmt;

use sexton_core::Resource;
use sexton_core::explain::Item;

/// A kind at any version, as apimachinery's `GroupResource`.
#[derive(Clone, Copy)]
pub(crate) struct GroupResource {
    pub(crate) group: &'static str,
    pub(crate) plural: &'static str,
}

impl GroupResource {
    const fn new(group: &'static str, plural: &'static str) -> Self {
        Self { group, plural }
    }

    /// From `plural.group`.
    pub(crate) fn parse(name: &'static str) -> Self {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        Self { group, plural }
    }

    pub(crate) fn is(self, resource: &Resource) -> bool {
        resource.group == self.group && resource.plural == self.plural
    }

    pub(crate) fn contains(self, item: &Item) -> bool {
        item.is(self.group, self.plural)
    }
}

/// Prints `plural.group`, as a [`Resource`] does.
impl fmt::Display for GroupResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{}.{}", self.plural, self.group).trim_end_matches('.'))
    }
}

const ADMISSION: &str = "admissionregistration.k8s.io";

pub(crate) const API_SERVICES: GroupResource = GroupResource::new("apiregistration.k8s.io", "apiservices");
pub(crate) const CONFIG_MAPS: GroupResource = GroupResource::new("", "configmaps");
pub(crate) const CRDS: GroupResource = GroupResource::new("apiextensions.k8s.io", "customresourcedefinitions");
pub(crate) const DISRUPTION_BUDGETS: GroupResource = GroupResource::new("policy", "poddisruptionbudgets");
pub(crate) const ENDPOINT_SLICES: GroupResource = GroupResource::new("discovery.k8s.io", "endpointslices");
pub(crate) const EVENTS: GroupResource = GroupResource::new("", "events");
pub(crate) const JOBS: GroupResource = GroupResource::new("batch", "jobs");
pub(crate) const LEASES: GroupResource = GroupResource::new("coordination.k8s.io", "leases");
pub(crate) const MUTATING_BINDINGS: GroupResource = GroupResource::new(ADMISSION, "mutatingadmissionpolicybindings");
pub(crate) const MUTATING_POLICIES: GroupResource = GroupResource::new(ADMISSION, "mutatingadmissionpolicies");
pub(crate) const MUTATING_WEBHOOKS: GroupResource = GroupResource::new(ADMISSION, "mutatingwebhookconfigurations");
pub(crate) const NAMESPACES: GroupResource = GroupResource::new("", "namespaces");
pub(crate) const NODES: GroupResource = GroupResource::new("", "nodes");
pub(crate) const PODS: GroupResource = GroupResource::new("", "pods");
pub(crate) const PVCS: GroupResource = GroupResource::new("", "persistentvolumeclaims");
pub(crate) const PVS: GroupResource = GroupResource::new("", "persistentvolumes");
pub(crate) const QUOTAS: GroupResource = GroupResource::new("", "resourcequotas");
pub(crate) const SECRETS: GroupResource = GroupResource::new("", "secrets");
pub(crate) const SERVICES: GroupResource = GroupResource::new("", "services");
pub(crate) const VALIDATING_BINDINGS: GroupResource =
    GroupResource::new(ADMISSION, "validatingadmissionpolicybindings");
pub(crate) const VALIDATING_POLICIES: GroupResource = GroupResource::new(ADMISSION, "validatingadmissionpolicies");
pub(crate) const VALIDATING_WEBHOOKS: GroupResource = GroupResource::new(ADMISSION, "validatingwebhookconfigurations");
pub(crate) const WORKLOADS: [GroupResource; 3] = [
    GroupResource::new("apps", "deployments"),
    GroupResource::new("apps", "statefulsets"),
    GroupResource::new("apps", "daemonsets"),
];

pub(crate) const FOREGROUND_FINALIZER: &str = "foregroundDeletion";
pub(crate) const ORPHAN_FINALIZER: &str = "orphan";
pub(crate) const CRD_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";
pub(crate) const PVC_FINALIZER: &str = "kubernetes.io/pvc-protection";
pub(crate) const PV_FINALIZER: &str = "kubernetes.io/pv-protection";
/// The namespace controller's entry in `spec.finalizers`.
pub(crate) const NAMESPACE_FINALIZER: &str = "kubernetes";

/// The kinds that kube-apiserver stores, for a dump that has no discovery. Each line has a group and
/// version, a kind, its plural, `n` if it is namespaced or `c` if not, and its short names.
const BUILT_IN: &str = "\
v1 ConfigMap configmaps n cm
v1 Endpoints endpoints n ep
v1 Event events n ev
v1 LimitRange limitranges n limits
v1 Namespace namespaces c ns
v1 Node nodes c no
v1 PersistentVolumeClaim persistentvolumeclaims n pvc
v1 PersistentVolume persistentvolumes c pv
v1 Pod pods n po
v1 PodTemplate podtemplates n
v1 ReplicationController replicationcontrollers n rc
v1 ResourceQuota resourcequotas n quota
v1 Secret secrets n
v1 ServiceAccount serviceaccounts n sa
v1 Service services n svc
admissionregistration.k8s.io/v1 MutatingWebhookConfiguration mutatingwebhookconfigurations c
admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy validatingadmissionpolicies c
admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding validatingadmissionpolicybindings c
admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration validatingwebhookconfigurations c
apiextensions.k8s.io/v1 CustomResourceDefinition customresourcedefinitions c crd crds
apiregistration.k8s.io/v1 APIService apiservices c
apps/v1 ControllerRevision controllerrevisions n
apps/v1 DaemonSet daemonsets n ds
apps/v1 Deployment deployments n deploy
apps/v1 ReplicaSet replicasets n rs
apps/v1 StatefulSet statefulsets n sts
autoscaling/v2 HorizontalPodAutoscaler horizontalpodautoscalers n hpa
batch/v1 CronJob cronjobs n cj
batch/v1 Job jobs n
certificates.k8s.io/v1 CertificateSigningRequest certificatesigningrequests c csr
coordination.k8s.io/v1 Lease leases n
discovery.k8s.io/v1 EndpointSlice endpointslices n
events.k8s.io/v1 Event events n ev
flowcontrol.apiserver.k8s.io/v1 FlowSchema flowschemas c
flowcontrol.apiserver.k8s.io/v1 PriorityLevelConfiguration prioritylevelconfigurations c
networking.k8s.io/v1 IngressClass ingressclasses c
networking.k8s.io/v1 Ingress ingresses n ing
networking.k8s.io/v1 IPAddress ipaddresses c ip
networking.k8s.io/v1 NetworkPolicy networkpolicies n netpol
networking.k8s.io/v1 ServiceCIDR servicecidrs c
node.k8s.io/v1 RuntimeClass runtimeclasses c
policy/v1 PodDisruptionBudget poddisruptionbudgets n pdb
rbac.authorization.k8s.io/v1 ClusterRoleBinding clusterrolebindings c
rbac.authorization.k8s.io/v1 ClusterRole clusterroles c
rbac.authorization.k8s.io/v1 RoleBinding rolebindings n
rbac.authorization.k8s.io/v1 Role roles n
resource.k8s.io/v1 DeviceClass deviceclasses c
resource.k8s.io/v1 ResourceClaim resourceclaims n
resource.k8s.io/v1 ResourceClaimTemplate resourceclaimtemplates n
resource.k8s.io/v1 ResourceSlice resourceslices c
scheduling.k8s.io/v1 PriorityClass priorityclasses c pc
storage.k8s.io/v1 CSIDriver csidrivers c
storage.k8s.io/v1 CSINode csinodes c
storage.k8s.io/v1 CSIStorageCapacity csistoragecapacities n
storage.k8s.io/v1 StorageClass storageclasses c sc
storage.k8s.io/v1 VolumeAttachment volumeattachments c
storage.k8s.io/v1 VolumeAttributesClass volumeattributesclasses c vac";

pub(crate) struct BuiltIn {
    pub(crate) api_version: &'static str,
    pub(crate) kind: &'static str,
    pub(crate) plural: &'static str,
    pub(crate) namespaced: bool,
    pub(crate) short_names: Vec<&'static str>,
}

pub(crate) fn built_in() -> impl Iterator<Item = BuiltIn> {
    BUILT_IN.lines().filter_map(|line| {
        let mut words = line.split(' ');
        let (api_version, kind, plural) = (words.next()?, words.next()?, words.next()?);
        Some(BuiltIn { api_version, kind, plural, namespaced: words.next()? == "n", short_names: words.collect() })
    })
}

/// Whether kube-apiserver serves this group itself, and not through a CRD.
pub(crate) fn is_built_in(group: &str) -> bool {
    BUILT_IN.lines().any(|line| line.split_once(' ').is_some_and(|(api_version, _)| split(api_version).0 == group))
}

/// The group and the version of an `apiVersion`.
pub(crate) fn split(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
