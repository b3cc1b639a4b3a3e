//! What a pod uses, as kube-controller-manager 1.34 works it out.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::evaluator::{is_compute, is_extended};
use crate::model::{Detail, Name, Object, ObjectMeta, Quantity, ResourceList, ScopeFacts, Usage};

/// An object for [`Shape::Pod`](crate::Shape::Pod).
#[derive(Deserialize)]
pub struct Pod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: ResourceList,
    active_deadline_seconds: Option<i64>,
    priority_class_name: Option<Name>,
    affinity: Affinities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Name,
    resources: Resources,
    restart_policy: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: ResourceList,
    limits: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinities {
    pod_affinity: Affinity,
    pod_anti_affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<Term>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WeightedTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WeightedTerm {
    pod_affinity_term: Term,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    namespaces: Vec<IgnoredAny>,
    namespace_selector: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Name,
    qos_class: Option<Name>,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    extended_resource_claim_status: Option<ClaimStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimStatus {
    resource_claim_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Name,
    reason: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: Name,
    resources: Option<Resources>,
    allocated_resources: ResourceList,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Requests,
    Limits,
}

impl Resources {
    fn side(&self, side: Side) -> &ResourceList {
        if side == Side::Requests { &self.requests } else { &self.limits }
    }
}

fn add(total: &mut ResourceList, more: &ResourceList) {
    more.iter().for_each(|(name, amount)| *total.entry(name.clone()).or_default() += *amount);
}

fn raise(peak: &mut ResourceList, other: &ResourceList) {
    for (name, amount) in other {
        if peak.get(name) < Some(amount) {
            peak.insert(name.clone(), *amount);
        }
    }
}

impl Pod {
    /// During a resize a container is charged the most of what it asks for and what it has.
    fn of_running(&self, container: &Container, side: Side) -> ResourceList {
        let mut amounts = container.resources.side(side).clone();
        let mut statuses = self.status.container_statuses.iter().chain(&self.status.init_container_statuses);
        let Some(status) = statuses.find(|status| status.name == container.name) else { return amounts };
        let Some(actual) = &status.resources else { return amounts };
        let resize = self.status.conditions.iter().find(|condition| condition.r#type == "PodResizePending");
        if resize.is_some_and(|condition| condition.reason == "Infeasible") {
            amounts.clear();
        }
        raise(&mut amounts, actual.side(side));
        if side == Side::Requests {
            raise(&mut amounts, &status.allocated_resources);
        }
        amounts
    }

    fn total(&self, side: Side) -> ResourceList {
        let (mut total, mut sidecars, mut peak_of_init) =
            (ResourceList::new(), ResourceList::new(), ResourceList::new());
        self.spec.containers.iter().for_each(|container| add(&mut total, &self.of_running(container, side)));
        for container in &self.spec.init_containers {
            if container.restart_policy.as_deref() == Some("Always") {
                let amounts = self.of_running(container, side);
                add(&mut total, &amounts);
                add(&mut sidecars, &amounts);
            } else {
                // It runs beside the sidecars that started before it.
                let mut amounts = container.resources.side(side).clone();
                add(&mut amounts, &sidecars);
                raise(&mut peak_of_init, &amounts);
            }
        }
        raise(&mut total, &peak_of_init);
        let pod_level =
            self.spec.resources.side(side).iter().filter(|(name, _)| is_compute(name) && *name != "ephemeral-storage");
        total.extend(pod_level.map(|(name, amount)| (name.clone(), *amount)));
        for (name, overhead) in &self.spec.overhead {
            // No limit plus overhead is still no limit.
            if side == Side::Requests || total.get(name).is_some_and(|limit| !limit.is_zero()) {
                *total.entry(name.clone()).or_default() += *overhead;
            }
        }
        total
    }

    fn scope_facts(&self) -> ScopeFacts {
        let Spec { containers, init_containers, resources, affinity, .. } = &self.spec;
        let all = containers.iter().chain(init_containers).map(|container| &container.resources).chain([resources]);
        let mut asked = all.flat_map(|resources| resources.requests.iter().chain(&resources.limits));
        let mut asks_nothing =
            || !asked.any(|(name, amount)| matches!(name.as_str(), "cpu" | "memory") && !amount.is_zero());
        let mut terms = [&affinity.pod_affinity, &affinity.pod_anti_affinity].into_iter().flat_map(|each| {
            each.required.iter().chain(each.preferred.iter().map(|weighted| &weighted.pod_affinity_term))
        });
        ScopeFacts::Pod {
            terminating: self.spec.active_deadline_seconds.is_some_and(|seconds| seconds >= 0),
            best_effort: self.status.qos_class.as_ref().map_or_else(&mut asks_nothing, |class| class == "BestEffort"),
            cross_namespace_affinity: terms
                .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some()),
            priority_class: self.spec.priority_class_name.clone().filter(|name| !name.is_empty()),
            device_claim: (self.status.extended_resource_claim_status.as_ref())
                .map(|status| Box::new(status.resource_claim_name.clone())),
        }
    }

    fn amounts(&self) -> Box<[(Name, Quantity)]> {
        if matches!(self.status.phase.as_str(), "Succeeded" | "Failed") {
            return Box::default();
        }
        let named = |prefix: &'static str| move |(name, amount)| (smol_str::format_smolstr!("{prefix}.{name}"), amount);
        let requests = self.total(Side::Requests).into_iter().filter(|(name, _)| is_compute(name) || is_extended(name));
        let limits = self.total(Side::Limits).into_iter().filter(|(name, _)| is_compute(name));
        requests.map(named("requests")).chain(limits.map(named("limits"))).chain([("pods".into(), 1.into())]).collect()
    }
}

impl From<Pod> for Object {
    fn from(pod: Pod) -> Self {
        let usage = Usage {
            amounts: pod.amounts(),
            scope_facts: pod.scope_facts(),
            expires_at: pod.metadata.outlives_grace_at(),
        };
        pod.metadata.with(Some(Detail::Usage(usage)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cpu(name: &str, request: &str) -> Value {
        json!({ "name": name, "resources": { "requests": { "cpu": request } } })
    }

    #[test]
    fn a_pod_is_charged_for_its_peak() {
        let mut sidecar = cpu("sidecar", "2");
        sidecar["restartPolicy"] = "Always".into();
        let shrinking = json!([{ "name": "main", "resources": { "requests": { "cpu": "3" } }, "allocatedResources": { "cpu": "2" } }]);
        let infeasible = json!([{ "type": "PodResizePending", "reason": "Infeasible" }]);
        let limited = json!([{ "resources": { "limits": { "memory": "1Gi" } } }]);
        let table = [
            (json!({ "containers": [cpu("a", "1"), cpu("b", "500m")] }), json!({}), "requests.cpu=1500m pods=1"),
            (
                json!({ "containers": [cpu("a", "1")], "initContainers": [cpu("i", "4"), sidecar] }),
                json!({}),
                "requests.cpu=4 pods=1",
            ),
            (
                json!({ "containers": [cpu("a", "1")], "initContainers": [sidecar, cpu("i", "4")] }),
                json!({}),
                "requests.cpu=6 pods=1",
            ),
            (
                json!({ "containers": [cpu("a", "1")], "resources": { "requests": { "cpu": "7" } } }),
                json!({}),
                "requests.cpu=7 pods=1",
            ),
            (
                json!({ "containers": [cpu("main", "1")] }),
                json!({ "containerStatuses": shrinking }),
                "requests.cpu=3 pods=1",
            ),
            (
                json!({ "containers": [cpu("main", "9")] }),
                json!({ "containerStatuses": shrinking }),
                "requests.cpu=9 pods=1",
            ),
            (
                json!({ "containers": [cpu("main", "9")] }),
                json!({ "containerStatuses": shrinking, "conditions": infeasible }),
                "requests.cpu=3 pods=1",
            ),
            (
                json!({ "containers": limited, "overhead": { "cpu": "5m", "memory": "1Gi" } }),
                json!({}),
                "requests.cpu=5m requests.memory=1Gi limits.memory=2Gi pods=1",
            ),
            (json!({ "containers": [cpu("a", "1")] }), json!({ "phase": "Failed" }), ""),
        ];
        for (spec, status, expected) in table {
            let pod: Pod =
                serde_json::from_value(json!({ "metadata": { "name": "p" }, "spec": spec, "status": status })).unwrap();
            let amounts: Vec<_> = pod.amounts().iter().map(|(name, amount)| format!("{name}={amount}")).collect();
            assert_eq!(amounts.join(" "), expected, "{spec} {status}");
        }
    }
}
