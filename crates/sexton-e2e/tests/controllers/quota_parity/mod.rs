//! The same objects and quotas get the same status from us and from kube-controller-manager, to the letter.

mod cases;

use futures::future::join_all;
use serde_json::{Value, json};
use sexton_e2e::quotas::{amounts, status};
use sexton_e2e::{Api, AuditedCluster, Kind, shared, wait_until};

use self::cases::{Case, cases};

/// Every case has a quota on all of these.
const NAMES: &str = "pods count/pods cpu memory ephemeral-storage requests.cpu requests.memory \
    requests.ephemeral-storage limits.cpu limits.memory limits.ephemeral-storage hugepages-2Mi requests.hugepages-2Mi \
    requests.example.test/gpu services count/services services.nodeports services.loadbalancers \
    persistentvolumeclaims count/persistentvolumeclaims requests.storage \
    gold.storageclass.storage.k8s.io/requests.storage gold.storageclass.storage.k8s.io/persistentvolumeclaims \
    iron.storageclass.storage.k8s.io/requests.storage count/resourceclaims.resource.k8s.io \
    gpu.deviceclass.resource.k8s.io/devices nic.deviceclass.resource.k8s.io/devices configmaps count/configmaps \
    secrets count/secrets replicationcontrollers resourcequotas count/resourcequotas count/serviceaccounts \
    count/roles.rbac.authorization.k8s.io count/deployments.apps count/gauges.gauge.example.test";

/// And on these, most of which nothing measures.
const ODD_NAMES: &str = "example.test/gpu limits.example.test/gpu requests.kubernetes.io/native count/nothings \
    count/nothings.example.test count/events count/events.events.k8s.io count/nodes count/namespaces count/bindings \
    count/clusterroles.rbac.authorization.k8s.io count/deployments count/Pods count/pods.v1 \
    gold.storageclass.storage.k8s.io/other requests.example.test/a.deviceclass.resource.k8s.io";

fn hard(names: &str) -> Value {
    names.split_whitespace().map(|name| (name, "1Pi")).collect()
}

/// The specs of quotas with scopes, by name.
fn scoped_quotas() -> Vec<(String, Value)> {
    // The server allows only some of its own names beside a scope, but any `count/`.
    let anywhere = "count/pods count/persistentvolumeclaims count/secrets requests.example.test/gpu";
    let hard_for = |scope| match scope {
        "BestEffort" => hard(&format!("{anywhere} pods")),
        "VolumeAttributesClass" => hard(&format!("{anywhere} persistentvolumeclaims requests.storage")),
        _ => hard(&format!("{anywhere} pods cpu limits.memory")),
    };
    let mut quotas = Vec::new();
    let plain = ["Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "CrossNamespacePodAffinity"];
    let classes = ["PriorityClass", "VolumeAttributesClass"];
    for scope in plain.into_iter().chain(classes) {
        quotas.push((scope.to_lowercase(), json!({"hard": hard_for(scope), "scopes": [scope]})));
        let operators =
            if plain.contains(&scope) { &["Exists"][..] } else { &["Exists", "DoesNotExist", "In", "NotIn"] };
        for operator in operators {
            let values = operator.ends_with("In").then_some(["high"]);
            let selector = json!({"matchExpressions": [{"scopeName": scope, "operator": operator, "values": values}]});
            let spec = json!({"hard": hard_for(scope), "scopeSelector": selector});
            quotas.push((format!("{scope}-{operator}").to_lowercase(), spec));
        }
    }
    let selector = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "Exists"}]});
    let scopes = ["NotTerminating", "NotBestEffort"];
    quotas.push(("several".to_owned(), json!({"hard": hard("pods cpu"), "scopes": scopes, "scopeSelector": selector})));
    quotas
}

/// The objects come first, so that admission charges for none and each figure is a controller's.
async fn set_up(api: &Api, cases: &[Case]) {
    api.define(&Kind::named("Gauge")).await;
    for (name, value) in [("high", 2), ("low", 1)] {
        let class = json!({"metadata": {"name": name}, "value": value});
        api.create("/apis/scheduling.k8s.io/v1/priorityclasses", class).await;
    }
    let overhead = json!({"podFixed": amounts("cpu=50m memory=16Mi")});
    let class = json!({"metadata": {"name": "heavy"}, "handler": "heavy", "overhead": overhead});
    api.create("/apis/node.k8s.io/v1/runtimeclasses", class).await;
    for case in cases {
        api.add("", "Namespace", case.name, json!({})).await;
        for (position, (kind, object)) in case.objects.iter().enumerate() {
            let path = api.add(case.name, kind, &format!("o{position}"), object.clone()).await;
            // No kubelet ends a pod that has a node.
            if object["spec"]["nodeName"].is_string() {
                api.delete_with(&path, "Background").await;
            }
        }
        let all = ("all".to_owned(), json!({"hard": hard(&format!("{NAMES} {ODD_NAMES}"))}));
        let scoped = if case.name == "scopes" { scoped_quotas() } else { Vec::new() };
        for (name, spec) in scoped.into_iter().chain([all]) {
            api.add(case.name, "ResourceQuota", &name, json!({"spec": spec})).await;
        }
    }
}

async fn differences(ours: &Api, theirs: &Api, namespace: &str, expected: &str) -> Vec<String> {
    let (quotas, mut found) = (Kind::named("ResourceQuota"), Vec::new());
    for quota in theirs.list(&quotas.collection(namespace)).await {
        let name = quota["metadata"]["name"].as_str().unwrap();
        let (ours, theirs) = (status(ours, &quotas.path(namespace, name)).await, &quota["status"]);
        if theirs["used"].is_null() || ours["hard"] != theirs["hard"] {
            found.push(format!("{namespace}/{name} is not counted on both sides"));
            continue;
        }
        let expected = amounts(if name == "all" { expected } else { "" });
        for entry in theirs["hard"].as_object().unwrap().keys() {
            let (ours, theirs) = (&ours["used"][entry], &theirs["used"][entry]);
            if ours != theirs || expected.get(entry).is_some_and(|expected| expected != theirs) {
                found.push(format!(
                    "{namespace}/{name} {entry}: ours {ours}, theirs {theirs}, table {}",
                    expected[entry]
                ));
            }
        }
    }
    found
}

async fn agree(ours: &Api, theirs: &Api, expected: &[(&str, &str)]) {
    wait_until("both to agree", async || {
        let each = expected.iter().map(|(namespace, used)| differences(ours, theirs, namespace, used));
        let found = join_all(each).await.concat();
        found.is_empty().then_some(()).ok_or_else(|| found.join("\n"))
    })
    .await;
}

#[tokio::test]
async fn everything_is_counted_as_upstream_counts_it() {
    let (ours, cluster) = tokio::join!(shared(), AuditedCluster::start());
    let (theirs, cases) = (&cluster.api, cases());
    tokio::join!(set_up(&ours, &cases), set_up(theirs, &cases));
    let _upstream = cluster.run_controller_manager("resourcequota-controller");
    agree(&ours, theirs, &cases.iter().map(|case| (case.name, case.used)).collect::<Vec<_>>()).await;

    println!("changes that admission does not give back");
    let growing = json!([cases::running("c0", "cpu=5", "cpu=5")]);
    let changes = [
        ("compute", "Pod", "/status", json!({"status": {"phase": "Succeeded"}}), "pods=1 count/pods=2 cpu=1"),
        ("shrinking", "Pod", "/status", json!({"status": {"containerStatuses": growing}}), "cpu=5"),
        (
            "expanding",
            "PersistentVolumeClaim",
            "/status",
            json!({"status": {"allocatedResources": null}}),
            "requests.storage=5Gi",
        ),
        ("services", "Service", "", json!({"spec": {"type": "ClusterIP"}}), "services.nodeports=3"),
    ];
    for (namespace, kind, part, patch, _) in &changes {
        for api in [&ours, theirs] {
            api.patch(&format!("{}{part}", Kind::named(kind).path(namespace, "o0")), patch.clone()).await;
        }
    }
    agree(&ours, theirs, &changes.map(|(namespace, .., used)| (namespace, used))).await;
}
