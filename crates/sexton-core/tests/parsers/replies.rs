//! Objects and lists, in every shape.

use std::sync::Arc;

use serde_json::{Value, json};
use sexton_core::wire::{decode_reply, encode_request};
use sexton_core::{Edit, Object, Propagation, Reason, Reply, Request, Shape};
use sexton_sim::for_mangled;

fn object(spec: Value, status: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "K", "name": "o", "uid": "u", "blockOwnerDeletion": true});
    json!({"spec": spec, "status": status, "metadata": {
        "name": "n",
        "namespace": "space",
        "uid": "f47ac10b-58cc-4372-a567-0e02b2c3d479",
        "resourceVersion": "7",
        "ownerReferences": [owner],
        "finalizers": ["orphan"],
        "deletionTimestamp": "2024-01-02T03:04:05Z",
        "deletionGracePeriodSeconds": 30,
        "annotations": {"volume.beta.kubernetes.io/storage-class": "fast"},
    }})
}

fn samples() -> [(Shape, Value); 8] {
    let amounts = json!({"cpu": "250m", "memory": "1.5Gi", "storage": "1e3", "example.com/gpu": "2"});
    let resources = json!({"requests": amounts, "limits": amounts});
    let containers =
        json!([{"name": "a", "resources": resources, "restartPolicy": "Always"}, {"resources": resources}]);
    let conditions = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible", "message": "m"}]);
    let pod = json!({"containers": containers, "initContainers": containers, "overhead": amounts});
    let statuses = json!([{"name": "a", "resources": resources, "allocatedResources": amounts}]);
    let scopes = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]});
    let device = json!({"deviceClassName": "gpu", "allocationMode": "ExactCount", "count": 2});
    [
        (Shape::Metadata, json!({}), json!({})),
        (Shape::ApiService, json!({"service": {"name": "s"}}), json!({})),
        (Shape::Namespace, json!({"finalizers": ["kubernetes"]}), json!({"conditions": conditions})),
        (Shape::Quota, json!({"hard": amounts, "scopeSelector": scopes}), json!({"hard": amounts, "used": amounts})),
        (Shape::Pod, pod, json!({"phase": "Running", "conditions": conditions, "containerStatuses": statuses})),
        (Shape::Service, json!({"type": "LoadBalancer", "ports": [{"nodePort": 30000}]}), json!({})),
        (Shape::VolumeClaim, json!({"resources": resources}), json!({"allocatedResources": amounts})),
        (
            Shape::DeviceClaim,
            json!({"devices": {"requests": [{"exactly": device}, {"firstAvailable": [device]}]}}),
            json!({}),
        ),
    ]
    .map(|(shape, spec, status)| (shape, object(spec, status)))
}

/// The body of a write.
fn written(object: &Arc<Object>, edit: Edit) -> Value {
    let request = Request::Write { resource: Arc::default(), object: object.clone(), edit, reason: Reason::Orphaned };
    serde_json::from_str(&encode_request(&request).unwrap().body.unwrap().1).unwrap()
}

#[test]
fn any_list_is_a_page_or_a_failure() {
    for (shape, object) in samples() {
        let (resource, namespace) = Default::default();
        let request = Request::List { resource, namespace, shape, limit: 1, resume: None };
        let valid = json!({"metadata": {"continue": "next"}, "items": [object]}).to_string();
        let (mut pages, mut failures) = (0, 0);
        for_mangled(&[&valid], 3_000, |bytes| match decode_reply(&request, bytes) {
            Reply::Page { objects, .. } => {
                pages += 1;
                for object in &objects {
                    assert!(written(object, Edit::Delete(Propagation::Background))["preconditions"].is_object());
                    assert_eq!(written(object, Edit::Finalize(Vec::new()))["spec"], json!({"finalizers": []}));
                    assert!(written(object, Edit::QuotaUsage(Default::default()))["status"].is_object());
                }
            }
            Reply::Failed(failure) => {
                failures += 1;
                assert_eq!((failure.status, failure.subject), (Some(502), None));
            }
            other => panic!("{other:?}"),
        });
        assert!(pages > 50 && failures > 50, "{shape:?}: {pages} pages, {failures} failures");
    }
}

#[test]
fn references_and_preconditions_are_written_as_they_were_read() {
    let (resource, namespace, name) = Default::default();
    let (request, mut read) = (Request::Get { resource, namespace, name }, 0);
    for_mangled(&[&object(json!({}), json!({})).to_string()], 10_000, |bytes| {
        let Reply::Object(before) = decode_reply(&request, bytes) else { return };
        let mut patch = written(&before, Edit::Owners(before.owners.to_vec()));
        patch["metadata"]["name"] = "n".into();
        let Reply::Object(after) = decode_reply(&request, patch.to_string().as_bytes()) else { panic!("{patch}") };
        assert_eq!((&after.owners, &after.uid), (&before.owners, &before.uid));
        assert_eq!(after.resource_version, before.resource_version);
        read += 1;
    });
    assert!(read > 200, "{read}");
}
