//! The server's protobuf gives the same records and errors as its JSON.

use futures::StreamExt;
use serde_json::{Value, json};
use sexton_core::internal::protobuf::Schema;
use sexton_core::internal::{ACCEPT_METADATA_LIST, ACCEPT_PROTOBUF_METADATA, Encoded, Packer, read_object};
use sexton_core::{Object, Resource, Shape};
use sexton_e2e::{Api, HOLD, Kind, bare_cluster};
use sexton_runtime::{Caches, Call, Change, Client, Tasks};

const POD_SHAPES: &[Shape] = &[Shape::Pod, Shape::Mounts, Shape::PodLife];
const LONG_AGO: &str = "2020-01-02T03:04:05Z";

fn resources(cpu: &str) -> Value {
    json!({"requests": {"cpu": cpu, "memory": "1Mi"}, "limits": {"cpu": "90", "memory": "1Gi"}})
}

fn pods() -> Vec<Value> {
    let container = |name: &str, cpu: &str| json!({"name": name, "image": "none", "resources": resources(cpu)});
    let pod = |mut spec: Value, status: Value| {
        spec["containers"] = json!([container("a", "1"), container("b", "250m")]);
        json!({"spec": spec, "status": status})
    };
    let mut sidecar = container("sidecar", "2");
    sidecar["restartPolicy"] = "Always".into();
    let resized = |name: &str, cpu: &str, allocated: &str| json!([{"name": name, "resources": resources(cpu), "allocatedResources": {"cpu": allocated}}]);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let volumes = json!([
        {"name": "kept", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "scratch", "emptyDir": {}},
        {"name": "own", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}},
    ]);
    let (required, preferred) =
        ("requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution");
    let by_name = json!({"podAffinity": {required: [{"topologyKey": "zone", "namespaces": ["other"]}]}});
    let term = json!({"weight": 1, "podAffinityTerm": {"topologyKey": "zone", "namespaceSelector": {}}});
    let infeasible = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    vec![
        pod(json!({"nodeName": "n", "volumes": volumes, "activeDeadlineSeconds": 5, "affinity": by_name}), Value::Null),
        pod(
            json!({"affinity": {"podAntiAffinity": {preferred: [term]}}, "resources": {"requests": {"cpu": "7"}}}),
            Value::Null,
        ),
        pod(
            json!({"initContainers": [sidecar, container("first", "4")], "priorityClassName": "system-node-critical"}),
            json!({"containerStatuses": resized("a", "3", "9"), "initContainerStatuses": resized("sidecar", "5", "1")}),
        ),
        pod(json!({}), json!({"containerStatuses": resized("a", "100m", "200m"), "conditions": infeasible})),
        pod(json!({"runtimeClassName": "heavy"}), Value::Null),
        pod(json!({}), json!({"phase": "Failed", "reason": "Evicted"})),
    ]
}

/// Between them, they set the fields that are read.
fn samples() -> Vec<(Kind, &'static [Shape], Vec<Value>)> {
    let ports = json!([{"name": "a", "port": 1, "nodePort": 30_001}, {"name": "b", "port": 2}]);
    let service = json!({"spec": {"type": "LoadBalancer", "ports": ports, "allocateLoadBalancerNodePorts": false}});
    let selector =
        json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["a", "b"]}]});
    let quota = json!({
        "spec": {"hard": {"cpu": "1500m", "pods": "3"}, "scopes": ["NotBestEffort"], "scopeSelector": selector},
        "status": {"hard": {"cpu": "1"}, "used": {"cpu": "0", "pods": "1k"}},
    });
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    let claim = json!({
        "spec": {"accessModes": modes, "resources": {"requests": size}, "storageClassName": "fast", "volumeAttributesClassName": "a"},
        "status": {
            "allocatedResources": {"storage": "2Gi"},
            "currentVolumeAttributesClassName": "b",
            "modifyVolumeStatus": {"targetVolumeAttributesClassName": "c", "status": "Pending"},
        },
    });
    let classless = json!({"spec": {"accessModes": modes, "resources": {"requests": size}, "storageClassName": ""}});
    let volume = json!({"status": {"phase": "Bound"}, "spec": {
        "accessModes": modes, "capacity": size, "hostPath": {"path": "/none"}, "persistentVolumeReclaimPolicy": "Recycle",
        "claimRef": {"namespace": "space", "name": "data", "uid": "u"},
    }});
    let node = |ready: &str| {
        let taint = json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"});
        json!({"spec": {"taints": [taint]}, "status": {"conditions": [{"type": "Ready", "status": ready}]}})
    };
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}});
    let ends =
        ["FailureTarget", "Failed"].map(|each| json!({"type": each, "status": "True", "lastTransitionTime": LONG_AGO}));
    let job = |ttl: Option<u32>| {
        let status = json!({"startTime": LONG_AGO, "conditions": ends});
        json!({"spec": {"ttlSecondsAfterFinished": ttl, "template": template}, "status": status})
    };
    vec![
        (Kind::named("Pod"), POD_SHAPES, pods()),
        (Kind::named("Service"), &[Shape::Service], vec![service]),
        (Kind::named("ResourceQuota"), &[Shape::Quota], vec![quota]),
        (Kind::named("PersistentVolumeClaim"), &[Shape::VolumeClaim], vec![claim, classless]),
        (Kind::named("PersistentVolume"), &[Shape::Volume], vec![volume]),
        (Kind::named("Node"), &[Shape::Node], vec![node("True"), node("False")]),
        (Kind::named("Job"), &[Shape::Expiry], vec![job(None), job(Some(0)), job(Some(300))]),
        (Kind::named("Widget"), &[], vec![json!({})]),
    ]
}

fn metadata() -> Value {
    let owner = |uid: &str| json!({"apiVersion": "example.test/v1", "kind": "Owner", "name": "é", "uid": uid});
    let mut owners = [owner("a"), owner("f47ac10b-58cc-4372-a567-0e02b2c3d479"), owner("c")];
    (owners[1]["controller"], owners[1]["blockOwnerDeletion"]) = (true.into(), false.into());
    json!({
        "ownerReferences": owners,
        "finalizers": [HOLD, "orphan"],
        "labels": {"empty": "", "sexton/protect": "true"},
        "annotations": {"sexton/confirm-delete": "a", "sexton/rescue": "c"},
    })
}

async fn list(client: &Client, kind: &Kind, shape: Shape, schema: Option<Schema>) -> Vec<Object> {
    let call = Call::new("GET", kind.collection("default"));
    let call = if shape == Shape::Metadata { call.accept(ACCEPT_METADATA_LIST) } else { call };
    let decode = |encoded: Encoded| {
        assert_eq!(matches!(encoded, Encoded::Protobuf(..)), schema.is_some(), "{} as {shape:?}", kind.name);
        read_object(shape, encoded)
    };
    client.page_with(call, schema, decode).await.unwrap().0
}

#[tokio::test]
async fn lists_watches_and_errors_are_the_same_in_both() {
    let (cluster, tasks) = (bare_cluster().await, Tasks::new());
    let (api, client) = (Api::new(&cluster), Client::new(cluster.config().into(), &tasks).await.unwrap());
    let caches = Caches::new(client.clone(), &tasks, Default::default());
    api.define(&Kind::named("Widget")).await;
    let class = json!({"metadata": {"name": "heavy"}, "handler": "heavy", "overhead": {"podFixed": {"cpu": "5m"}}});
    api.create("/apis/node.k8s.io/v1/runtimeclasses", class).await;

    for (kind, shapes, objects) in samples() {
        let mut paths = Vec::new();
        for (number, mut object) in objects.into_iter().enumerate() {
            object["metadata"] = metadata();
            paths.push(api.add("default", &kind.name, &format!("sample-{number}"), object).await);
        }
        let mut resource = Resource::default();
        (resource.group, resource.version, resource.plural) =
            (kind.group.as_str().into(), "v1".into(), kind.plural().into());
        let mut watches = Vec::new();
        for &shape in shapes.iter().chain(&[Shape::Metadata]) {
            let in_json = list(&client, &kind, shape, None).await;
            assert_eq!(list(&client, &kind, shape, Some(Schema::of(shape).unwrap())).await, in_json);
            assert!(in_json.len() >= paths.len());
            let mut changes = sexton_controllers::watch(&caches, &Packer::default(), &resource, shape).changes();
            assert!(matches!(changes.next().await, Some(Change::Listed(_))));
            watches.push((shape, changes));
        }

        api.delete(&paths[0]).await;
        for (shape, mut changes) in watches {
            let deleting = list(&client, &kind, shape, None).await.into_iter().find(|each| each.deleted_at.is_some());
            let deleting = deleting.unwrap();
            loop {
                let change = changes.next().await.unwrap();
                let Change::Applied(record) = change else { panic!("{change:?}") };
                if *record.resource_version() == deleting.resource_version {
                    break assert_eq!(*record.unpack(), deleting);
                }
            }
        }

        let stale = json!({"preconditions": {"uid": "another"}}).to_string();
        let missing = Call::new("DELETE", kind.path("default", "missing"));
        for (call, code) in [(missing, 404), (Call::new("DELETE", &paths[0]).body("application/json", stale), 409)] {
            let in_json = client.send(call.clone()).await.unwrap_err();
            assert_eq!(client.send(call.accept(ACCEPT_PROTOBUF_METADATA)).await.unwrap_err(), in_json);
            assert!(
                in_json.status().is_some_and(|status| status.code == code && status.subject.is_some()),
                "{in_json}"
            );
        }
    }
}
