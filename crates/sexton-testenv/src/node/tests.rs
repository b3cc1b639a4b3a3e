use std::sync::Arc;

use serde_json::{Value, json};

use super::step::{Kind, Step, World, Write};
use super::{NAME, Options, pod, storage};
use crate::json::{items, name, text};

struct Objects(Vec<(Kind, Value)>);

impl World for Objects {
    fn get(&self, kind: Kind, _: &str, wanted: &str) -> Option<Arc<Value>> {
        self.all(kind).into_iter().find(|object| name(object) == wanted)
    }

    fn all(&self, kind: Kind) -> Vec<Arc<Value>> {
        self.0.iter().filter(|each| each.0 == kind).map(|each| Arc::new(each.1.clone())).collect()
    }

    fn next_address(&self) -> u32 {
        0
    }
}

fn merged(mut object: Value, patch: &Value) -> Value {
    let Some(fields) = patch.as_object() else { return patch.clone() };
    for (field, value) in fields {
        object[field] = merged(object[field].take(), value);
    }
    object
}

/// Carries out up to four steps, and says what each did.
fn life_of(changes: Value, world: &Objects) -> String {
    let mut pod = json!({
        "metadata": { "name": "web", "namespace": "shop" },
        "spec": { "schedulerName": "default-scheduler", "restartPolicy": "Always", "containers": [{ "name": "main" }] },
        "status": { "phase": "Pending" },
    });
    pod = merged(pod, &changes);
    let mut said = Vec::new();
    while said.len() < 4 {
        let now = jiff::Timestamp::from_second(said.len() as i64).unwrap();
        let (delay, write) = match pod::next(&pod, world, Options { finishes_other_pods: true }, now) {
            Step::Now(write) | Step::Blocked(Some(write)) => (String::new(), write),
            Step::After { delay, write, .. } if delay.is_zero() => (String::new(), write),
            Step::After { delay, write, .. } => (format!("{delay:?} "), write),
            _ => break,
        };
        let (patch, words) = match write.method {
            "POST" => (json!({ "spec": { "nodeName": NAME } }), "bind".into()),
            "DELETE" => (json!({ "metadata": { "deletionGracePeriodSeconds": 0 } }), "remove".into()),
            _ => (write.body.clone(), summary(&write.body["status"])),
        };
        pod = merged(pod, &patch);
        said.push(delay + &words);
    }
    said.join(", ")
}

fn summary(status: &Value) -> String {
    let waiting = &status["containerStatuses"][0]["state"]["waiting"];
    let is_ready = items(&status["conditions"]).any(|each| each["type"] == "Ready" && each["status"] == "True");
    let words = [&status["conditions"][0]["message"], &waiting["message"], &waiting["reason"]];
    let words = words.into_iter().find_map(Value::as_str).or(is_ready.then_some("ready"));
    words.unwrap_or(text(&status["phase"])).into()
}

#[test]
fn a_pod_lives_as_its_spec_and_its_annotations_say() {
    let annotated = |annotations: Value, policy: &str| json!({ "metadata": { "annotations": annotations }, "spec": { "nodeName": NAME, "restartPolicy": policy } });
    let deleted = |node: &str, delay: &str| {
        let annotations = json!({ "sexton/stop-delay": delay });
        let metadata =
            json!({ "deletionTimestamp": "t", "deletionGracePeriodSeconds": 30, "annotations": annotations });
        json!({ "metadata": metadata, "spec": { "nodeName": node } })
    };
    let of_job =
        json!({ "metadata": { "ownerReferences": [{ "kind": "Job" }] }, "spec": { "restartPolicy": "Never" } });
    let terms = json!({ "nodeSelectorTerms": [{ "matchFields": [{ "operator": "In", "values": ["other"] }] }] });
    let pinned = json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } });
    let table = [
        (json!({}), "bind, ready"),
        (json!({ "spec": { "restartPolicy": "Never", "initContainers": [{ "name": "first" }] } }), "bind, ready"),
        (of_job, "bind, ready, Succeeded"),
        (json!({ "spec": { "nodeName": "other" } }), ""),
        (json!({ "spec": { "schedulerName": "volcano" } }), ""),
        (json!({ "spec": { "schedulingGates": [{ "name": "wait" }] } }), ""),
        (json!({ "spec": { "readinessGates": [{ "conditionType": "Balanced" }] } }), "bind, Running"),
        (json!({ "spec": { "affinity": pinned } }), "the pod asks for another node than sexton-node"),
        (
            json!({ "spec": { "volumes": [{ "persistentVolumeClaim": { "claimName": "data" } }] } }),
            "the claim data does not exist",
        ),
        (annotated(json!({ "sexton/outcome": "unready" }), "Always"), "Running"),
        (annotated(json!({ "sexton/outcome": "fail" }), "Never"), "Running, Failed"),
        (annotated(json!({ "sexton/outcome": "succeed", "sexton/run-time": "1m" }), "Never"), "ready, 60s Succeeded"),
        (annotated(json!({ "sexton/start-delay": "1.5s" }), "Always"), "ContainerCreating, 1.5s ready"),
        (
            annotated(json!({ "sexton/outcome": "fail" }), "OnFailure"),
            "Running, CrashLoopBackOff, 200ms CrashLoopBackOff, 400ms CrashLoopBackOff",
        ),
        (
            annotated(json!({ "sexton/outcome": "crash" }), "Always"),
            "sexton/outcome must be run, unready, succeed or fail, not \"crash\"",
        ),
        (
            annotated(json!({ "sexton/run-time": "-2s" }), "Always"),
            "sexton/run-time must be a duration such as 2s, not \"-2s\"",
        ),
        (deleted(NAME, "0"), "Failed, remove"),
        (deleted(NAME, "1h"), "30s Failed, remove"),
        (deleted("other", "1h"), "remove"),
    ];
    for (changes, expected) in table {
        assert_eq!(life_of(changes.clone(), &Objects(Vec::new())), expected, "{changes}");
    }
    let cordoned = json!({ "metadata": { "name": NAME }, "spec": { "unschedulable": true } });
    assert_eq!(life_of(json!({}), &Objects(vec![(Kind::Node, cordoned)])), "the node sexton-node is cordoned");
}

fn describe(step: Step) -> String {
    let words = |write: Write| {
        let target = write.path.rsplit_once("persistent").unwrap().1.to_owned();
        format!("{} {target} {}", write.method, text(&write.body["status"]["phase"])).trim().to_owned()
    };
    match step {
        Step::Now(write) => words(write),
        Step::IfClaimIsGone { write, .. } => format!("if gone, {}", words(write)),
        other => format!("{other:?}"),
    }
}

fn claim(spec: Value) -> Value {
    let wants = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "2Gi" } } });
    json!({ "metadata": { "name": "data", "namespace": "shop", "uid": "1" }, "spec": merged(wants, &spec) })
}

fn volume(name: &str, size: &str, changes: Value) -> (Kind, Value) {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "capacity": { "storage": size } });
    (Kind::Volume, merged(json!({ "metadata": { "name": name }, "spec": spec }), &changes))
}

fn reserved(uid: &str) -> Value {
    json!({ "spec": { "claimRef": { "namespace": "shop", "name": "data", "uid": uid } } })
}

#[test]
fn a_claim_gets_the_smallest_volume_that_fits_or_a_new_one() {
    let late = (Kind::Class, json!({ "metadata": { "name": "late" }, "volumeBindingMode": "WaitForFirstConsumer" }));
    let mounts = json!({ "volumes": [{ "persistentVolumeClaim": { "claimName": "data" } }] });
    let user = (Kind::Pod, json!({ "metadata": { "namespace": "shop" }, "spec": mounts }));
    let sizes = [("small", "1Gi"), ("large", "1Ti"), ("right", "3G")].map(|(name, size)| volume(name, size, json!({})));
    let table = [
        (json!({}), vec![], "POST volumes"),
        (json!({}), sizes.to_vec(), "PATCH volumes/right"),
        (json!({ "storageClassName": "fast" }), sizes.to_vec(), "POST volumes"),
        (json!({ "accessModes": ["ReadWriteMany"] }), sizes.to_vec(), "POST volumes"),
        (json!({ "volumeName": "large" }), sizes.to_vec(), "PATCH volumes/large"),
        (json!({ "volumeName": "absent" }), sizes.to_vec(), "Blocked(None)"),
        (json!({ "selector": { "matchLabels": { "a": "b" } } }), sizes.to_vec(), "Blocked(None)"),
        (json!({ "storageClassName": "" }), vec![], "Blocked(None)"),
        (json!({ "storageClassName": "late" }), vec![late.clone()], "Blocked(None)"),
        (json!({ "storageClassName": "late" }), vec![late, user], "POST volumes"),
        (json!({}), vec![volume("of-namesake", "2Gi", reserved("0"))], "POST volumes"),
        (json!({}), vec![volume("own", "2Gi", reserved("1"))], "PATCH volumeclaims/data"),
        (
            json!({ "volumeName": "own" }),
            vec![volume("own", "2Gi", reserved("1"))],
            "PATCH volumeclaims/data/status Bound",
        ),
    ];
    for (spec, objects, expected) in table {
        assert_eq!(describe(storage::next_for_claim(&claim(spec.clone()), &Objects(objects))), expected, "{spec}");
    }
}

#[test]
fn only_a_volume_that_the_node_made_is_deleted_and_only_after_its_claim() {
    let released = |maker: &str, policy: &str| {
        let metadata = json!({ "annotations": { "pv.kubernetes.io/provisioned-by": maker } });
        let spec = json!({ "persistentVolumeReclaimPolicy": policy });
        merged(reserved("0"), &json!({ "metadata": metadata, "spec": spec, "status": { "phase": "Released" } }))
    };
    let table = [
        (json!({}), "PATCH volumes/own/status Available"),
        (reserved("1"), "PATCH volumes/own/status Bound"),
        (reserved("0"), "if gone, PATCH volumes/own/status Released"),
        (released("simulated.sexton", "Delete"), "if gone, DELETE volumes/own"),
        (released("simulated.sexton", "Retain"), "Done"),
        (released("ebs.csi.aws.com", "Delete"), "Done"),
    ];
    let world = Objects(vec![(Kind::Claim, claim(json!({ "volumeName": "own" })))]);
    for (changes, expected) in table {
        assert_eq!(describe(storage::next_for_volume(&volume("own", "2Gi", changes).1, &world)), expected);
    }
}

#[test]
fn a_delete_is_pinned_to_the_state_that_it_was_decided_on() {
    let pins = json!({ "uid": "1", "resourceVersion": "7" });
    assert_eq!(Write::delete(Kind::Volume, &json!({ "metadata": pins })).body["preconditions"], pins);
}
