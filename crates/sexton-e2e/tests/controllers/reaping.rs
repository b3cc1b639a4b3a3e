//! What the collection of pods and the expiry of Jobs do that kube-controller-manager does not.

use serde_json::{Value, json};
use sexton_e2e::{AuditedCluster, HOLD, owner_reference};

fn pod_spec() -> Value {
    json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]})
}

fn expired_job(metadata: Value) -> Value {
    let at = "2020-01-01T00:00:00Z";
    let conditions =
        ["FailureTarget", "Failed"].map(|each| json!({"type": each, "status": "True", "lastTransitionTime": at}));
    let spec = json!({"ttlSecondsAfterFinished": 0, "template": {"spec": pod_spec()}});
    json!({"metadata": metadata, "spec": spec, "status": {"startTime": at, "conditions": conditions}})
}

#[tokio::test]
async fn the_label_is_honoured_and_a_held_pod_is_deleted_once_as_upstreams_accounts() {
    let cluster = AuditedCluster::start().await;
    let (api, protected) = (&cluster.api, json!({"labels": {"sexton/protect": "true"}}));
    let finished = async |name: &str, metadata: Value| {
        api.add(
            "default",
            "Pod",
            name,
            json!({"metadata": metadata, "spec": pod_spec(), "status": {"phase": "Succeeded"}}),
        )
        .await
    };
    let held = finished("a-held", json!({"finalizers": [HOLD]})).await;
    let (labelled, plain) = (finished("b-labelled", protected.clone()).await, finished("c-plain", json!({})).await);
    let newest = finished("d-newest", json!({})).await;
    let labelled_job = api.add("default", "Job", "labelled", expired_job(protected.clone())).await;
    let parent = api.add("default", "Job", "parent", expired_job(json!({}))).await;
    let mut child = json!({"metadata": protected, "spec": pod_spec()});
    child["metadata"]["ownerReferences"] = json!([owner_reference(&api.get_or_null(&parent).await)]);
    api.add("default", "Pod", "child", child).await;
    let plain_job = api.add("default", "Job", "plain", expired_job(json!({}))).await;

    let controllers = cluster.run(|options| {
        options.use_service_account_credentials = true;
        let settings = &mut options.settings;
        (settings.collect_pods, settings.expire_jobs, settings.terminated_pod_gc_threshold) = (true, true, 1);
    });
    let controllers = controllers.await;
    api.wait_for_deletion(&plain).await;
    api.wait_for_deletion(&plain_job).await;
    let message = api.wait_for_event("DeletionProtected", "involvedObject.name=parent").await;
    assert!(message.contains("pods child would go with it"), "{message}");
    api.wait_for_event("PodCollectionWaiting", "involvedObject.name=b-labelled").await;
    for kept in [&labelled, &newest, &labelled_job, &parent] {
        assert!(api.get(kept).await.unwrap()["metadata"]["deletionTimestamp"].is_null(), "{kept}");
    }

    api.patch(&held, json!({"metadata": {"labels": {"changed": "again"}}})).await;
    for released in [&labelled, &labelled_job] {
        api.patch(released, json!({"metadata": {"labels": null}})).await;
        api.wait_for_deletion(released).await;
    }
    let report = controllers.report().await.unwrap();
    let of_pods = report.deletions.iter().filter(|(kind, ..)| kind.plural == "pods");
    assert_eq!(of_pods.map(|(.., count)| count).sum::<u64>(), 3);
    controllers.stop().await.unwrap();
}
