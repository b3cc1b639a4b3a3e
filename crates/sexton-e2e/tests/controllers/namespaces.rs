//! Emptying and finalizing namespaces.

use std::sync::{Mutex, mpsc};

use serde_json::{Value, json};
use sexton_e2e::namespaces::{CLEAR, clear_but, conditions, delete, delete_and_wait, held_by, path, waiting_event};
use sexton_e2e::{Api, AuditedCluster, HOLD, Kind, Webhook, shared, wait_for};
use tokio::sync::mpsc::unbounded_channel;

async fn is_untouched(api: &Api, path: &str) -> bool {
    api.get(path).await.is_some_and(|object| object["metadata"]["deletionTimestamp"].is_null())
}

fn pod() -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": "none"}]}})
}

#[tokio::test]
async fn all_content_goes_and_nothing_else() {
    let api = shared().await;
    let (doomed, other) = (api.new_namespace().await, api.new_namespace().await);
    api.define(&Kind::named("Novelty")).await;
    let mut paths = Vec::new();
    for namespace in [&other, &doomed] {
        let event = json!({"involvedObject": {"namespace": namespace}});
        paths.push(api.add(namespace, "Event", "a", event).await);
        paths.push(api.add(namespace, "Pod", "a", pod()).await);
        for (name, finalizer) in [("o", "orphan"), ("f", "foregroundDeletion")] {
            paths.push(api.add(namespace, "ConfigMap", name, held_by(&[finalizer])).await);
        }
        for kind in ["ConfigMap", "Secret", "ServiceAccount", "Role", "ResourceQuota", "Novelty"] {
            paths.push(api.add(namespace, kind, "a", json!({})).await);
        }
    }
    let gone = paths.split_off(paths.len() / 2);
    paths.push(api.add("", "ClusterRole", &doomed, json!({})).await);

    delete_and_wait(&api, &doomed).await;

    for path in gone {
        assert_eq!(api.get(&path).await, None);
    }
    for path in paths {
        assert!(is_untouched(&api, &path).await, "{path}");
    }
}

#[tokio::test]
async fn pods_go_first_and_with_their_grace() {
    let api = shared().await;
    let namespace = api.new_namespace().await;
    let mut running = pod();
    (running["spec"]["nodeName"], running["spec"]["terminationGracePeriodSeconds"]) = (json!("node"), json!(600));
    let pod = api.add(&namespace, "Pod", "slow", running).await;
    let secret = api.add(&namespace, "Secret", "needed", json!({})).await;

    delete(&api, &namespace).await;
    assert_eq!(waiting_event(&api, &namespace).await, "waiting for pods/slow to go");
    assert_eq!(api.get(&pod).await.unwrap()["metadata"]["deletionGracePeriodSeconds"], 600);
    assert!(is_untouched(&api, &secret).await);

    // As the kubelet does.
    assert_eq!(api.send("DELETE", &format!("{pod}?gracePeriodSeconds=0"), &Value::Null).await.status, 200);
    api.wait_for_deletion(&path(&namespace)).await;
    assert_eq!(api.get(&secret).await, None);
}

#[tokio::test]
async fn the_conditions_and_an_event_follow_what_holds_it() {
    let api = shared().await;
    let namespace = api.new_namespace().await;
    let first = api.add(&namespace, "ConfigMap", "first", held_by(&[HOLD])).await;
    let second = api.add(&namespace, "Role", "second", held_by(&[HOLD])).await;
    let holding = |resources: &str, count: u8| {
        clear_but(&[
            &format!("NamespaceContentRemaining=True SomeResourcesRemain: Some resources are remaining: {resources}"),
            &format!(
                "NamespaceFinalizersRemaining=True SomeFinalizersRemain: Some content in the namespace has finalizers \
                 remaining: {HOLD} in {count} resource instances"
            ),
        ])
    };
    let roles = "roles.rbac.authorization.k8s.io has 1 resource instances";

    delete(&api, &namespace).await;
    let both = holding(&format!("configmaps. has 1 resource instances, {roles}"), 2);
    wait_for(both, async || conditions(&api, &namespace).await).await;
    assert_eq!(waiting_event(&api, &namespace).await, format!("waiting for configmaps/first, which is held by {HOLD}"));

    api.remove_finalizers(&first).await;
    wait_for(holding(roles, 1), async || conditions(&api, &namespace).await).await;
    api.remove_finalizers(&second).await;
    api.wait_for_deletion(&path(&namespace)).await;
}

#[tokio::test]
async fn finalizing_keeps_what_belongs_to_others() {
    let api = shared().await;
    for (name, in_spec, in_metadata) in [
        ("kept-by-spec", json!([HOLD]), Value::Null),
        ("kept-by-metadata", Value::Null, json!([HOLD])),
        ("kept-by-both", json!([HOLD]), json!([HOLD])),
    ] {
        let metadata = json!({"finalizers": in_metadata, "labels": {"team": "a"}, "annotations": {"note": "b"}});
        let path = api.add("", "Namespace", name, json!({"metadata": metadata, "spec": {"finalizers": in_spec}})).await;
        let before = api.get(&path).await.unwrap();
        let content = api.add(name, "ConfigMap", "a", json!({})).await;

        delete(&api, name).await;
        wait_for(in_spec, async || api.get(&path).await.unwrap()["spec"]["finalizers"].take()).await;

        let after = api.get(&path).await.unwrap();
        for field in ["finalizers", "labels", "annotations"] {
            assert_eq!(after["metadata"][field], before["metadata"][field], "{name}");
        }
        assert_eq!(conditions(&api, name).await, CLEAR, "{name}");
        assert_eq!(api.get(&content).await, None);
    }
}

#[tokio::test]
async fn a_create_that_lands_after_the_namespace_is_gone_is_removed() {
    let api = shared().await;
    let namespace = api.new_namespace().await;
    let ((arrive, mut arrived), (admit, admitted)) = (unbounded_channel(), mpsc::channel());
    let admitted = Mutex::new(admitted);
    let hold = move || arrive.send(()).is_ok() && admitted.lock().unwrap().recv().is_ok();
    let _webhook = Webhook::on_secrets(&api, &namespace, "CREATE", hold).await;

    let (late, ()) = tokio::join!(api.add(&namespace, "Secret", "late", json!({})), async {
        arrived.recv().await.unwrap();
        delete_and_wait(&api, &namespace).await;
        admit.send(()).unwrap();
    });

    api.wait_for_deletion(&late).await;
}

#[tokio::test]
async fn a_successor_of_the_same_name_is_untouched() {
    let (api, name) = (shared().await, "reborn");
    for _ in 0..5 {
        api.add("", "Namespace", name, json!({})).await;
        let content = api.add(name, "ConfigMap", "a", json!({})).await;
        // Later work on the same watches and queue.
        let canary = api.new_namespace().await;
        api.add(&canary, "ConfigMap", "a", json!({})).await;
        delete_and_wait(&api, &canary).await;

        assert!(is_untouched(&api, &content).await);
        delete_and_wait(&api, name).await;
    }
}

/// One cluster serves both phases, since starting it is most of the cost.
#[tokio::test]
async fn alone_it_finishes_cascades_and_waits_in_silence() {
    let cluster = AuditedCluster::start().await;
    let api = &cluster.api;
    let controllers =
        cluster.run(|options| (options.settings.collect_garbage, options.settings.count_quotas) = (false, false)).await;

    println!("finalizers that are the collector's");
    let namespace = api.new_namespace().await;
    let mut paths = Vec::new();
    for (finalizer, policy) in [("orphan", "Orphan"), ("foregroundDeletion", "Foreground")] {
        let name = policy.to_lowercase();
        paths.push(api.add(&namespace, "ConfigMap", &name, held_by(&[finalizer])).await);
        let under_way = api.add(&namespace, "Secret", &name, json!({})).await;
        api.delete_with(&under_way, policy).await;
        assert_eq!(api.get(&under_way).await.unwrap()["metadata"]["finalizers"], json!([finalizer]));
        paths.push(under_way);
        paths.push(api.add(&namespace, "Role", &name, held_by(&[finalizer, HOLD])).await);
    }
    delete(api, &namespace).await;
    for role in paths.iter().filter(|path| path.contains("/roles/")) {
        wait_for(json!([HOLD]), async || api.get(role).await.unwrap()["metadata"]["finalizers"].take()).await;
        api.remove_finalizers(role).await;
    }
    api.wait_for_deletion(&path(&namespace)).await;
    for path in paths {
        assert_eq!(api.get(&path).await, None);
    }

    println!("no polling");
    let start_waiting = async || {
        let namespace = api.new_namespace().await;
        let holder = api.add(&namespace, "ConfigMap", "holder", held_by(&[HOLD])).await;
        delete(api, &namespace).await;
        waiting_event(api, &namespace).await;
        wait_for(CLEAR.len(), async || conditions(api, &namespace).await.len()).await;
        (namespace, holder)
    };
    let (namespace, holder) = start_waiting().await;
    let about_it = || {
        let requests = cluster.requests();
        let uris = requests.iter().map(|request| format!("{} {}", request["verb"], request["requestURI"]));
        uris.filter(|uri| uri.contains(&namespace)).collect::<Vec<_>>()
    };
    let before = about_it();
    assert!(!before.is_empty());
    // Each takes the seconds until its Event.
    start_waiting().await;
    start_waiting().await;
    assert_eq!(about_it(), before);
    api.remove_finalizers(&holder).await;
    api.wait_for_deletion(&path(&namespace)).await;
    controllers.stop().await.unwrap();
}

#[tokio::test]
async fn a_pod_whose_deletion_stopped_halfway_is_deleted_again() {
    let api = shared().await;
    let namespace = api.new_namespace().await;
    let stuck = api.add(&namespace, "Pod", "a", pod()).await;

    // Admission is asked before each of the server's two writes, so refusing the second stands in for a cut connection.
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "DELETE"], "resources": ["pods"]});
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "validations": [{"expression": "oldObject != null && !has(oldObject.metadata.deletionTimestamp)"}],
    });
    let binding = json!({"policyName": namespace, "validationActions": ["Deny"]});
    let [policies, bindings] = ["policies", "policybindings"]
        .map(|plural| format!("/apis/admissionregistration.k8s.io/v1/validatingadmission{plural}"));
    for (collection, spec) in [(&policies, policy), (&bindings, binding)] {
        api.create(collection, json!({"metadata": {"name": namespace}, "spec": spec})).await;
    }
    let (probe, mut probed) = (format!("{}?dryRun=All", Kind::named("Pod").collection(&namespace)), pod());
    probed["metadata"]["name"] = json!("probe");
    wait_for(422, async || api.send("POST", &probe, &probed).await.status).await;
    assert_eq!(api.send("DELETE", &stuck, &Value::Null).await.status, 422);
    assert_eq!(api.get(&stuck).await.unwrap()["metadata"]["deletionGracePeriodSeconds"], 0);
    api.delete_with(&format!("{bindings}/{namespace}"), "Background").await;

    delete_and_wait(&api, &namespace).await;
    assert_eq!(api.get(&stuck).await, None);
}
