//! The objects that both controllers count.

use serde_json::{Value, json};
use sexton_e2e::quotas::amounts;

/// A kind, and an object's fields.
type Object = (&'static str, Value);

pub(super) struct Case {
    /// Also its namespace.
    pub(super) name: &'static str,
    pub(super) objects: Vec<Object>,
    /// Some entries of `used`, to show that the case exercises what it means to.
    pub(super) used: &'static str,
}

fn case(name: &'static str, used: &'static str, objects: impl Into<Vec<Object>>) -> Case {
    Case { name, objects: objects.into(), used }
}

fn resources(requests: &str, limits: &str) -> Value {
    json!({"requests": amounts(requests), "limits": amounts(limits)})
}

fn container(name: &str, requests: &str, limits: &str) -> Value {
    json!({"name": name, "image": "none", "resources": resources(requests, limits)})
}

fn sidecar(name: &str, requests: &str, limits: &str) -> Value {
    let mut container = container(name, requests, limits);
    container["restartPolicy"] = json!("Always");
    container
}

/// A container's status: what it has, as requests and as limits, and what the node has set aside.
pub(super) fn running(name: &str, actual: &str, allocated: &str) -> Value {
    json!({"name": name, "resources": resources(actual, actual), "allocatedResources": amounts(allocated)})
}

/// With the requests and limits of each container, and the rest of the spec.
fn pod(containers: &[(&str, &str)], mut spec: Value) -> Object {
    let each = containers.iter().enumerate();
    spec["containers"] = each.map(|(at, (requests, limits))| container(&format!("c{at}"), requests, limits)).collect();
    ("Pod", json!({"spec": spec}))
}

fn small_pod(spec: Value) -> Object {
    pod(&[("cpu=1", "memory=1Gi")], spec)
}

fn with((kind, mut object): Object, field: &str, value: Value) -> Object {
    object[field] = value;
    (kind, object)
}

fn resizing(wanted: &str, status: Value, pending: Option<&str>) -> Object {
    let conditions = pending.map(|reason| json!([{"type": "PodResizePending", "status": "True", "reason": reason}]));
    with(
        pod(&[(wanted, wanted)], json!({})),
        "status",
        json!({"containerStatuses": [status], "conditions": conditions}),
    )
}

fn service(mut spec: Value, node_port: Option<u16>) -> Object {
    spec["ports"] = json!([{"name": "a", "port": 1, "nodePort": node_port}, {"name": "b", "port": 2}]);
    ("Service", json!({"spec": spec}))
}

fn claim(size: &str, mut spec: Value) -> Object {
    (spec["accessModes"], spec["resources"]) = (json!(["ReadWriteOnce"]), json!({"requests": {"storage": size}}));
    ("PersistentVolumeClaim", json!({"spec": spec}))
}

fn devices(requests: Value) -> Object {
    ("ResourceClaim", json!({"spec": {"devices": {"requests": requests}}}))
}

pub(super) fn cases() -> Vec<Case> {
    [counts(), pods(), resizes(), claims(), vec![scopes()]].into_iter().flatten().collect()
}

fn counts() -> Vec<Case> {
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": small_pod(json!({})).1["spec"]});
    let mut objects =
        ["ConfigMap", "Secret", "Secret", "ServiceAccount", "Role", "Gauge"].map(|kind| (kind, json!({}))).to_vec();
    objects.push(("ReplicationController", json!({"spec": {"template": template}})));
    objects.push(("Event", json!({"involvedObject": {"namespace": "counts"}})));
    let frugal = json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false});
    let services = [
        service(json!({"type": "NodePort"}), None),
        service(json!({"type": "LoadBalancer"}), None),
        service(frugal.clone(), None),
        // From the band that the server hands out last.
        service(frugal, Some(30001)),
        service(json!({}), None),
        service(json!({"type": "ExternalName", "externalName": "example.test"}), None),
    ];
    vec![
        case(
            "counts",
            "secrets=2 resourcequotas=1 replicationcontrollers=1 count/gauges.gauge.example.test=1",
            objects,
        ),
        case("services", "services=6 services.nodeports=5 services.loadbalancers=3", services),
    ]
}

fn pods() -> Vec<Case> {
    let none = || json!({});
    let first = ("cpu=250m memory=512Mi ephemeral-storage=1G", "cpu=1.5 memory=1Gi ephemeral-storage=2500M");
    let init = json!({"initContainers": [container("i", "cpu=3 memory=1Mi", "cpu=4"), container("j", "cpu=2", "")]});
    let sidecars =
        [sidecar("s", "cpu=2 memory=1Gi", "cpu=2"), container("i", "cpu=4", "cpu=5"), sidecar("t", "cpu=500m", "")];
    let heavy = json!({"runtimeClassName": "heavy"});
    let whole = resources("cpu=3 memory=2Gi hugepages-2Mi=8Mi", "cpu=4 memory=4Gi hugepages-2Mi=8Mi");
    let special = "memory=1Gi hugepages-2Mi=6Mi example.test/gpu=2";
    let leaving = |grace: u32| small_pod(json!({"nodeName": "node", "terminationGracePeriodSeconds": grace}));
    let finished = |phase| with(small_pod(none()), "status", json!({"phase": phase}));
    vec![
        case("compute", "cpu=1251m memory=1536Mi", [pod(&[first, ("cpu=0.0001", "")], none()), small_pod(none())]),
        case("exponents", "memory=3e6", [pod(&[("memory=1e6", ""), ("memory=2e6", "")], none())]),
        case("init", "cpu=3 memory=1Gi limits.cpu=4", [small_pod(init)]),
        case("sidecars", "cpu=6 memory=2Gi limits.cpu=7", [small_pod(json!({"initContainers": sidecars}))]),
        case("overhead", "cpu=1050m limits.cpu=0 limits.memory=1040Mi", [small_pod(heavy.clone())]),
        case("overhead-on-zero", "cpu=50m", [pod(&[("", "cpu=0")], heavy)]),
        case(
            "pod-level",
            "cpu=3050m limits.memory=4112Mi",
            [small_pod(json!({"resources": whole, "runtimeClassName": "heavy"}))],
        ),
        case("special", "hugepages-2Mi=12Mi requests.example.test/gpu=4", [pod(&[("", special); 2], none())]),
        case("finished", "pods=1 count/pods=3 cpu=1", ["Succeeded", "Failed", "Running"].map(finished)),
        case("leaving", "pods=1 count/pods=2 cpu=1", [leaving(1), leaving(3600)]),
    ]
}

fn resizes() -> Vec<Case> {
    let status = || running("c0", "cpu=2", "cpu=3");
    let init = json!({"initContainers": [container("i", "cpu=1", ""), sidecar("s", "cpu=1", "cpu=1")]});
    let init_status =
        json!({"initContainerStatuses": [running("i", "cpu=20", "cpu=20"), running("s", "cpu=4", "cpu=4")]});
    vec![
        case("shrinking", "cpu=3 limits.cpu=2", [resizing("cpu=1", status(), None)]),
        case("deferred", "cpu=9 limits.cpu=9", [resizing("cpu=9", status(), Some("Deferred"))]),
        case("infeasible", "cpu=3 limits.cpu=2", [resizing("cpu=9 memory=1Gi", status(), Some("Infeasible"))]),
        case(
            "only-allocated",
            "cpu=1",
            [resizing("cpu=1", json!({"name": "c0", "allocatedResources": {"cpu": "3"}}), None)],
        ),
        case("resized-sidecar", "cpu=5", [with(small_pod(init), "status", init_status)]),
    ]
}

fn claims() -> Vec<Case> {
    let class = |name| json!({"storageClassName": name});
    let beta = json!({"annotations": {"volume.beta.kubernetes.io/storage-class": "iron"}});
    let allocated = |size| json!({"allocatedResources": {"storage": size}});
    let some = |name, class, count| json!({"name": name, "deviceClassName": class, "count": count});
    let exactly = |name, count| json!({"name": name, "exactly": {"deviceClassName": "gpu", "count": count}});
    let all = json!([{"name": "a", "exactly": {"deviceClassName": "nic", "allocationMode": "All"}}]);
    let first = json!({"name": "a", "firstAvailable": [some("a", "gpu", 2), some("b", "gpu", 5), some("c", "nic", 1)]});
    vec![
        case(
            "classes",
            "requests.storage=15Gi gold.storageclass.storage.k8s.io/requests.storage=1Gi \
             iron.storageclass.storage.k8s.io/requests.storage=2Gi",
            [
                claim("1Gi", class("gold")),
                with(claim("2Gi", json!({})), "metadata", beta),
                claim("4Gi", class("")),
                claim("8Gi", json!({})),
            ],
        ),
        case("fractions", "requests.storage=4", [claim("1100m", json!({})), claim("1100m", json!({}))]),
        case(
            "expanding",
            "requests.storage=7Gi",
            [
                with(claim("1Gi", class("gold")), "status", allocated("3Gi")),
                with(claim("4Gi", class("gold")), "status", allocated("2Gi")),
            ],
        ),
        case(
            "devices",
            "gpu.deviceclass.resource.k8s.io/devices=11 nic.deviceclass.resource.k8s.io/devices=33",
            [
                devices(json!([exactly("a", 2), exactly("b", 3)])),
                devices(all),
                devices(json!([first, exactly("b", 1)])),
            ],
        ),
    ]
}

/// Each object has its own power of two, so that a sum shows which were selected.
fn scopes() -> Case {
    let term = |field: &str, value| json!({"topologyKey": "zone", field: value});
    let required = |term| json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    let weighted = json!({"weight": 1, "podAffinityTerm": term("namespaceSelector", json!({}))});
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [weighted]});
    let specs = [
        json!({}),
        json!({"activeDeadlineSeconds": 60}),
        json!({"priorityClassName": "high"}),
        json!({"priorityClassName": "low"}),
        json!({"priorityClassName": "high", "activeDeadlineSeconds": 60}),
        json!({"affinity": {"podAffinity": required(term("namespaces", json!(["other"])))}}),
        json!({"affinity": {"podAntiAffinity": preferred}}),
        json!({"affinity": {"podAffinity": required(term("labelSelector", json!({})))}}),
    ];
    let sized = |(at, spec)| pod(&[(&format!("cpu={}", 1 << at), "")], spec);
    let mut objects: Vec<_> = specs.into_iter().enumerate().map(sized).collect();
    let class = |name| json!({"volumeAttributesClassName": name});
    let modifying = json!({"modifyVolumeStatus": {"targetVolumeAttributesClassName": "high", "status": "Pending"}});
    objects.extend([
        pod(&[("", "")], json!({})),
        pod(&[("", "example.test/gpu=1")], json!({})),
        pod(&[("", "")], json!({"resources": resources("cpu=256", "")})),
        claim("1Gi", json!({})),
        claim("2Gi", class("high")),
        claim("4Gi", class("low")),
        with(claim("8Gi", class("low")), "status", json!({"currentVolumeAttributesClassName": "high"})),
        with(claim("16Gi", json!({})), "status", modifying),
        ("Secret", json!({})),
    ]);
    case("scopes", "pods=11 cpu=511 requests.storage=31Gi", objects)
}
