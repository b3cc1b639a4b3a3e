//! The fields that the explainers read. Every source drops all others, so a snapshot gives the answers of its cluster
//! and holds nothing more. Secret and ConfigMap data, environment values and last-applied annotations are not among
//! them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::json::items;

/// Of every kind. A path goes through lists, and `{a,b}` at its end stands for a path to each.
const COMMON: &str = "apiVersion kind
    metadata.{name,namespace,uid,resourceVersion,labels,annotations,ownerReferences,finalizers,managedFields}
    metadata.{creationTimestamp,deletionTimestamp,deletionGracePeriodSeconds}
    status.{phase,failureMessage,error.message} status.conditions.{type,status,reason,message,lastTransitionTime}";

const WORKLOAD: &str = "spec.{replicas,selector.matchLabels} spec.template.{metadata.labels,spec.containers.image}
    status.{readyReplicas,desiredNumberScheduled,numberReady}";

const WEBHOOKS: &str = "webhooks.{name,rules,namespaceSelector,objectSelector,matchPolicy,matchConditions.name}
    webhooks.{failurePolicy,timeoutSeconds,clientConfig.url,clientConfig.service}";

const POLICY: &str = "spec.{matchConstraints,matchConditions.name,paramKind,failurePolicy}";
const BINDING: &str = "spec.{policyName,paramRef,matchResources,validationActions}";

/// By group and kind. `ephemeral.-` keeps only whether the field is there.
const BY_KIND: &[(&str, &str, &str)] = &[
    (
        "",
        "Event",
        "type reason message involvedObject source.component reportingComponent
        lastTimestamp eventTime series.lastObservedTime",
    ),
    ("", "Namespace", "spec.finalizers"),
    ("", "Node", "spec.taints.key status.conditions.lastHeartbeatTime"),
    (
        "",
        "PersistentVolume",
        "spec.{claimRef,persistentVolumeReclaimPolicy,csi.driver,volumeAttributesClassName}
        status.message",
    ),
    (
        "",
        "PersistentVolumeClaim",
        "spec.{volumeName,resources,storageClassName,volumeAttributesClassName,dataSource}
        status.{allocatedResources,currentVolumeAttributesClassName,modifyVolumeStatus}",
    ),
    (
        "",
        "Pod",
        "spec.{nodeName,resources,overhead,activeDeadlineSeconds,priorityClassName}
        spec.affinity.{podAffinity,podAntiAffinity} spec.volumes.{name,persistentVolumeClaim,ephemeral.-}
        spec.containers.{name,resources} spec.initContainers.{name,resources,restartPolicy}
        status.{qosClass,extendedResourceClaimStatus} status.containerStatuses.{name,resources,allocatedResources}
        status.initContainerStatuses.{name,resources,allocatedResources}",
    ),
    ("", "ResourceQuota", "spec status.{hard,used}"),
    ("", "Service", "spec.{type,selector,ports.nodePort,allocateLoadBalancerNodePorts}"),
    ("admissionregistration.k8s.io", "MutatingAdmissionPolicy", POLICY),
    ("admissionregistration.k8s.io", "MutatingAdmissionPolicyBinding", BINDING),
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration", WEBHOOKS),
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy", POLICY),
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding", BINDING),
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration", WEBHOOKS),
    (
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        "spec.{group,names,scope} spec.versions.{name,served,storage}
        spec.conversion.webhook.clientConfig.{url,service}",
    ),
    ("apiregistration.k8s.io", "APIService", "spec.{group,version,service}"),
    ("apps", "DaemonSet", WORKLOAD),
    ("apps", "Deployment", WORKLOAD),
    ("apps", "StatefulSet", WORKLOAD),
    ("batch", "CronJob", ""),
    ("batch", "Job", "spec.{ttlSecondsAfterFinished,managedBy} spec.template.metadata.labels"),
    ("coordination.k8s.io", "Lease", "spec.{holderIdentity,renewTime,leaseDurationSeconds}"),
    ("discovery.k8s.io", "EndpointSlice", "endpoints.conditions.ready"),
    ("gateway.networking.k8s.io", "Gateway", "spec.gatewayClassName"),
    ("policy", "PodDisruptionBudget", "spec.selector status.disruptionsAllowed"),
    ("resource.k8s.io", "DeviceClass", "spec.extendedResourceName"),
    ("resource.k8s.io", "ResourceClaim", "spec.devices.requests status.reservedFor"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot", "spec.source status.readyToUse"),
    ("snapshot.storage.k8s.io", "VolumeSnapshotContent", "spec.{driver,deletionPolicy,volumeSnapshotRef}"),
    (
        "storage.k8s.io",
        "VolumeAttachment",
        "spec.{attacher,nodeName,source.persistentVolumeName}
        status.detachError.message",
    ),
];

/// Of a pod's spec: the names of the objects that it needs.
const POD_NEEDS: &str = "serviceAccountName imagePullSecrets.name volumes.{configMap.name,configMap.optional}
    volumes.{secret.secretName,secret.optional,persistentVolumeClaim.claimName}
    volumes.projected.sources.{configMap.name,configMap.optional,secret.name,secret.optional}
    containers.envFrom.{configMapRef,secretRef} containers.env.valueFrom.{configMapKeyRef,secretKeyRef}
    initContainers.envFrom.{configMapRef,secretRef} initContainers.env.valueFrom.{configMapKeyRef,secretKeyRef}";

/// The kinds that have or make pods, by group and kind, with where the pod is in them.
pub(crate) const POD_HOLDERS: [(&str, &str, &str); 6] = [
    ("apps", "DaemonSet", "/spec/template"),
    ("apps", "Deployment", "/spec/template"),
    ("apps", "StatefulSet", "/spec/template"),
    ("batch", "CronJob", "/spec/jobTemplate/spec/template"),
    ("batch", "Job", "/spec/template"),
    ("", "Pod", ""),
];

const ANNOTATIONS: [&str; 4] = [
    "helm.sh/resource-policy",
    "pv.kubernetes.io/provisioned-by",
    "resource.kubernetes.io/extended-resource-claim",
    "volume.beta.kubernetes.io/storage-class",
];

/// The fields to keep of a map. With none, the whole value is kept.
#[derive(Clone, Default)]
struct Fields(BTreeMap<&'static str, Fields>);

impl Fields {
    /// The paths start where the JSON pointers in `under` lead.
    fn with(mut self, under: &[&'static str], paths: &'static str) -> Self {
        for path in paths.split_whitespace() {
            let (stem, ends) = path.split_once(".{").unwrap_or(("", path));
            for end in ends.trim_end_matches('}').split(',') {
                let steps = under.iter().flat_map(|part| part.split('/')).chain(stem.split('.')).chain(end.split('.'));
                let steps = steps.filter(|step| !step.is_empty());
                steps.fold(&mut self, |fields, step| fields.0.entry(step).or_default());
            }
        }
        self
    }

    fn retain_in(&self, value: &mut Value) {
        match value {
            _ if self.0.is_empty() => {}
            Value::Array(entries) => entries.iter_mut().for_each(|entry| self.retain_in(entry)),
            Value::Object(map) => {
                map.retain(|key, field| self.0.get(&**key).map(|each| each.retain_in(field)).is_some())
            }
            _ => {}
        }
    }
}

static COMMON_FIELDS: LazyLock<Fields> = LazyLock::new(|| Fields::default().with(&[], COMMON));

static FIELDS_BY_KIND: LazyLock<Vec<Fields>> = LazyLock::new(|| {
    let of_kind = |(group, kind, paths): &(&str, &str, &'static str)| {
        let pods = POD_HOLDERS.iter().filter(|holder| (holder.0, holder.1) == (group, kind));
        pods.fold(COMMON_FIELDS.clone().with(&[], paths), |fields, (.., pod)| fields.with(&[pod, "/spec"], POD_NEEDS))
    };
    BY_KIND.iter().map(of_kind).collect()
});

fn position(group: &str, kind: &str) -> Option<usize> {
    BY_KIND.iter().position(|entry| (entry.0, entry.1) == (group, kind))
}

/// Whether more than metadata is read of objects of this kind that are not being deleted.
pub(crate) fn has_own_fields(group: &str, kind: &str) -> bool {
    position(group, kind).is_some()
}

#[cfg(test)]
pub(crate) fn kind_with_plural(group: &str, plural: &str) -> Option<&'static str> {
    BY_KIND
        .iter()
        .find(|entry| entry.0 == group && format!("{}s", entry.1.to_lowercase()) == plural)
        .map(|entry| entry.1)
}

/// Drops all that the explainers do not read.
pub(crate) fn prune(group: &str, kind: &str, object: &mut Value) {
    position(group, kind).map_or(&*COMMON_FIELDS, |position| &FIELDS_BY_KIND[position]).retain_in(object);
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    if let Some(Value::Object(mut annotations)) = metadata.remove("annotations") {
        annotations.retain(|key, _| ANNOTATIONS.contains(&&**key));
        metadata.extend((!annotations.is_empty()).then(|| ("annotations".into(), annotations.into())));
    }
    let managed_fields = metadata.remove("managedFields").unwrap_or_default();
    let finalizer_managers = items(&managed_fields).filter_map(|entry| {
        let finalizers = entry.pointer("/fieldsV1/f:metadata/f:finalizers")?;
        Some(json!({ "manager": entry["manager"], "fieldsV1": { "f:metadata": { "f:finalizers": finalizers } } }))
    });
    let finalizer_managers: Vec<Value> = finalizer_managers.collect();
    metadata.extend((!finalizer_managers.is_empty()).then(|| ("managedFields".into(), finalizer_managers.into())));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_may_be_secret_is_dropped_from_every_kind() {
        let container = json!({"name": "c", "env": [{"name": "A", "value": "hunter2"}], "args": ["hunter2"]});
        let claim = json!({"volumeClaimTemplate": {"metadata": {"annotations": {"a": "hunter2"}}}});
        let pod = json!({"containers": [container], "initContainers": [container], "volumes": [{"ephemeral": claim}]});
        let metadata = json!({
            "name": "kept",
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"},
            "managedFields": [{"manager": "m", "fieldsV1": {"f:data": {"f:hunter2": {}}}}],
        });
        for (group, kind, _) in BY_KIND.iter().chain(&[("", "Secret", ""), ("example.com", "Pod", "")]) {
            // A quota's spec is kept whole.
            let specs = if *kind == "ResourceQuota" {
                vec![json!({})]
            } else {
                vec![pod.clone(), json!({"template": {"spec": pod}})]
            };
            for spec in specs {
                let mut object = json!({"metadata": metadata, "spec": spec, "data": {"a": "hunter2"}, "status": {"token": "hunter2"}});
                prune(group, kind, &mut object);
                assert!(
                    !object.to_string().contains("hunter2") && object["metadata"]["name"] == "kept",
                    "{kind}: {object}"
                );
            }
        }
    }

    #[test]
    fn a_path_goes_through_lists() {
        let mut pod =
            json!({"spec": {"nodeName": "n", "volumes": [{"name": "a", "ephemeral": {"x": 1}}, {"hostPath": {}}]}});
        prune("", "Pod", &mut pod);
        assert_eq!(pod, json!({"spec": {"nodeName": "n", "volumes": [{"name": "a", "ephemeral": {}}, {}]}}));
    }
}
