//! The same seeded pods, nodes and Jobs under kube-controller-manager's collection of pods and expiry of Jobs, and ours.
//!
//! All seeds share one run on each side, because a missing node is waited for 40 s. The threshold is compared apart
//! from the rules for nodes, since together their outcome depends on which comes first.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use sexton_e2e::{Api, AuditedCluster, ControllerManager, HOLD, Kind, LONG_TIMEOUT, items, wait_within};

const NODES: [(&str, &str, bool); 4] =
    [("ready", "True", false), ("tainted", "True", true), ("down", "Unknown", false), ("out", "False", true)];
const OBJECTS_PER_SEED: usize = 6;
/// A pod that must go: it is the first over the threshold, and is on the first of the nodes.
const CANARY: &str = "canary";

/// Gives the number of finished pods.
async fn build(api: &Api, nodes: &[&str]) -> usize {
    for (name, ready, is_tainted) in NODES {
        let taints = Vec::from_iter(
            is_tainted.then(|| json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"})),
        );
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        api.add("", "Node", name, json!({"spec": {"taints": taints}, "status": status})).await;
    }
    let spec = |node: &str| json!({"nodeName": node, "restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]});
    api.add(
        "default",
        "Pod",
        CANARY,
        json!({"spec": spec(nodes[0]), "status": {"phase": "Failed", "reason": "Evicted"}}),
    )
    .await;
    let mut finished = 1;
    for seed in crate::seeds() {
        let mut random = Rng::with_seed(seed);
        // In the order of creation, so that it does not matter in which second a pod is made.
        for name in (0..OBJECTS_PER_SEED).map(|index| format!("s{seed:08}-{index}")) {
            let metadata = json!({"finalizers": Vec::from_iter((random.u8(..3) == 0).then_some(HOLD))});
            let node = *random.choice(nodes).unwrap();
            let phase = random.choice(["Pending", "Running", "Succeeded", "Failed"]).unwrap();
            let status = json!({"phase": phase, "reason": (phase == "Failed" && random.bool()).then_some("Evicted")});
            let pod = api
                .add("default", "Pod", &name, json!({"metadata": metadata, "spec": spec(node), "status": status}))
                .await;
            if random.bool() {
                api.delete(&pod).await;
            }
            finished += usize::from(matches!(phase, "Succeeded" | "Failed") && api.get(&pod).await.is_some());

            let ttl = random.choice([None, Some(0), Some(3600), Some(i32::MAX)]).unwrap();
            let job = json!({"spec": {"ttlSecondsAfterFinished": ttl, "template": {"spec": spec("")}}, "status": job_status(&mut random)});
            api.add("default", "Job", &name, job).await;
        }
    }
    finished
}

fn job_status(random: &mut Rng) -> Value {
    const LONG_AGO: &str = "2020-01-01T00:00:00Z";
    let types: &[&str] = random
        .choice([&[][..], &["SuccessCriteriaMet"], &["SuccessCriteriaMet", "Complete"], &["FailureTarget", "Failed"]])
        .unwrap();
    let conditions = Vec::from_iter(
        types.iter().map(|each| json!({"type": each, "status": "True", "lastTransitionTime": LONG_AGO})),
    );
    json!({"startTime": LONG_AGO, "completionTime": types.contains(&"Complete").then_some(LONG_AGO), "conditions": conditions})
}

async fn state(api: &Api) -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for kind in ["Pod", "Job"] {
        for object in api.list(&Kind::named(kind).collection("default")).await {
            let (metadata, status) = (&object["metadata"], &object["status"]);
            let conditions =
                items(&status["conditions"]).map(|each| json!([each["type"], each["reason"], each["message"]]));
            let facts = [
                &metadata["deletionGracePeriodSeconds"],
                &metadata["finalizers"],
                &status["phase"],
                &status["observedGeneration"],
            ];
            all.insert(format!("{kind} {}", metadata["name"]), json!([facts, Vec::from_iter(conditions)]));
        }
    }
    all
}

#[tokio::test]
async fn upstream_and_sexton_force_the_same_pods_off_their_nodes() {
    compare(&["vanished", "", "ready", "tainted", "down", "out"], |_| 0).await;
}

#[tokio::test]
async fn upstream_and_sexton_keep_the_same_finished_pods() {
    compare(&["ready", "down"], |finished| finished / 2).await;
}

async fn compare(nodes: &[&str], threshold: fn(usize) -> usize) {
    let (upstream, sexton) = tokio::join!(AuditedCluster::start(), AuditedCluster::start());
    let (finished, _) = tokio::join!(build(&upstream.api, nodes), build(&sexton.api, nodes));
    let (before, threshold) = (state(&sexton.api).await, threshold(finished));
    let flag = format!("--terminated-pod-gc-threshold={threshold}");
    let _upstream = ControllerManager::start(&upstream.cluster, "podgc,ttl-after-finished", &[&flag]);
    let controllers = sexton.run(|options| {
        let settings = &mut options.settings;
        (settings.collect_garbage, settings.collect_pods, settings.expire_jobs) = (false, true, true);
        settings.terminated_pod_gc_threshold = threshold;
    });
    let _controllers = controllers.await;

    let after = wait_within(LONG_TIMEOUT, "both have reaped the same", async || {
        let (theirs, ours) = tokio::join!(state(&upstream.api), state(&sexton.api));
        let is_over = !theirs.keys().any(|name| name.contains(CANARY));
        let differences = Vec::from_iter(
            before.keys().map(|name| (name, theirs.get(name), ours.get(name))).filter(|each| each.1 != each.2),
        );
        if is_over && differences.is_empty() { Ok(ours.clone()) } else { Err(format!("{differences:?}")) }
    })
    .await;
    let changed = before.iter().filter(|(name, state)| after.get(*name) != Some(state)).count();
    assert!(changed > 1 && changed < before.len(), "{changed} of {}", before.len());
    println!("{} pods and Jobs, of which both changed or deleted the same {changed}", before.len());
}
