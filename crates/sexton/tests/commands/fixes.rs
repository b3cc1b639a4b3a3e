//! Deletions that get stuck beside running controllers, and that the commands of `why` have to end.

use serde_json::{Value, json};
use sexton_e2e::{HOLD, closed_port, items, wait_until};
use sexton_testenv::Cluster;

use crate::fixture::{Fixture, claim, kind_named};

impl Fixture<'static> {
    /// On a cluster with controllers, for a test that breaks nothing outside its namespace.
    pub(crate) async fn with_controllers(namespace: &'static str) -> Self {
        let cluster = Cluster::builder().shared().await.unwrap();
        let fixture = Self { cluster, namespace, api: sexton_e2e::Api::new(cluster) };
        fixture.add("Namespace", namespace, json!({})).await;
        wait_until("the default account", async || fixture.exists("ServiceAccount", "default").await).await;
        fixture
    }
}

impl Fixture<'_> {
    /// Waits until `why` reports this cause with these words, and gives the report.
    pub(crate) async fn diagnosis(&self, target: &str, cause: &str, words: &str) -> Value {
        wait_until(&format!("{cause}: {words}"), async || {
            let report = self.json(&format!("why {target}"));
            let fits = |each: &Value| each["cause"] == cause && each["message"].as_str().unwrap().contains(words);
            if items(&report["causes"]).any(fits) { Ok(report) } else { Err(self.text(&format!("why {target}"))) }
        })
        .await
    }

    /// Runs every command of a report in order, and waits for the object to go.
    pub(crate) async fn apply(&self, report: &Value, kind: &str, name: &str) {
        assert!(self.exists(kind, name).await, "{kind} {name} was not stuck");
        fixes(report).for_each(|fix| self.paste(&fix["command"]));
        self.api.wait_for_deletion(&self.path(kind, name)).await;
    }

    /// Creates an object with this finalizer, and deletes it.
    pub(crate) async fn stuck(&self, kind: &str, name: &str, finalizer: &str, mut fields: Value) -> Value {
        fields["metadata"]["finalizers"] = json!([finalizer]);
        let reference = self.add(kind, name, fields).await;
        self.delete(kind, name, "Background").await;
        reference
    }

    pub(crate) async fn define(&self, kind: &str) {
        self.api.create_crd(&kind_named(kind)).await;
        self.api.wait_for_status(&kind_named(kind).collection("default"), 200).await;
    }

    pub(crate) async fn bound_claim(&self, name: &str, metadata: Value) -> Value {
        let mut fields = claim(Some(name));
        fields["metadata"] = metadata;
        let (claim, mut volume) = (self.add("PersistentVolumeClaim", name, fields).await, volume(name));
        volume["spec"]["claimRef"] = json!({"namespace": self.namespace, "name": name, "uid": claim["uid"]});
        volume["status"] = json!({"phase": "Bound"});
        self.add("PersistentVolume", name, volume).await;
        claim
    }

    pub(crate) async fn warn(&self, mut about: Value, reason: &str, message: &str) {
        let is_namespaced = kind_named(about["kind"].as_str().unwrap()).namespaced;
        about["namespace"] = if is_namespaced { self.namespace } else { "" }.into();
        let event = json!({"type": "Warning", "reason": reason, "message": message, "involvedObject": about});
        self.api
            .add(
                if is_namespaced { self.namespace } else { "default" },
                "Event",
                &format!("{}.1", self.namespace),
                event,
            )
            .await;
    }

    pub(crate) async fn deployment(&self, name: &str, replicas: u32) {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod("")["spec"]});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
        self.add(
            "Deployment",
            name,
            json!({"spec": spec, "status": {"replicas": replicas, "readyReplicas": replicas}}),
        )
        .await;
    }
}

pub(crate) fn fixes(report: &Value) -> impl Iterator<Item = &Value> {
    items(&report["causes"]).chain(items(&report["findings"])).flat_map(|each| items(&each["fixes"]))
}

/// The effects or the commands of the last resorts, one on each line.
pub(crate) fn last_resorts(report: &Value, field: &str) -> String {
    fixes(report)
        .filter(|fix| fix["lastResort"] == true)
        .map(|fix| format!("{}\n", fix[field].as_str().unwrap()))
        .collect()
}

pub(crate) fn pod(node: &str) -> Value {
    json!({"spec": {"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": "none"}]}})
}

pub(crate) fn volume(name: &str) -> Value {
    let csi = json!({"driver": "disks.example.test", "volumeHandle": name});
    json!({"spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "persistentVolumeReclaimPolicy": "Delete", "csi": csi}})
}

#[tokio::test]
async fn a_last_resort_names_the_data_that_it_destroys() {
    let fixture = Fixture::with_controllers("losses").await;
    let database = fixture.held("ConfigMap", "database", &[]).await;
    let middle = fixture.owned("Secret", "middle", &[&database]).await;
    fixture.bound_claim("ledger", json!({"ownerReferences": [middle]})).await;
    fixture.delete("ConfigMap", "database", "Background").await;
    let report = fixture.diagnosis("cm/database", "Finalizer", HOLD).await;
    let effect = last_resorts(&report, "effect");
    assert!(
        effect.contains("2 dependents") && effect.contains("destroys the data of PersistentVolumeClaim losses/ledger"),
        "{effect}"
    );
    fixture.apply(&report, "PersistentVolumeClaim", "ledger").await;
}

#[tokio::test]
async fn several_finalizers_come_off_in_any_order_and_of_any_kind() {
    let fixture = Fixture::with_controllers("several").await;
    fixture.define("Thing.several.test").await;
    for kind in ["ConfigMap", "Thing.several.test"] {
        fixture
            .add(kind, "held", json!({"metadata": {"finalizers": ["a.test/one", "a.test/two", "a.test/three"]}}))
            .await;
    }
    let mut namespace = fixture.api.get("/api/v1/namespaces/several").await.unwrap();
    namespace["spec"]["finalizers"] = json!(["a.test/spec", "kubernetes"]);
    fixture.api.send_ok("PUT", "/api/v1/namespaces/several/finalize", namespace).await;
    fixture.delete("Namespace", "several", "Background").await;
    for kind in ["ConfigMap", "Thing.several.test"] {
        fixture
            .api
            .wait_for_object(&fixture.path(kind, "held"), "is deleted", |it| {
                !it["metadata"]["deletionTimestamp"].is_null()
            })
            .await;
    }
    let report = fixture.diagnosis("ns/several", "Finalizer", "a.test/spec").await;
    assert_eq!(last_resorts(&report, "command").lines().count(), 7);
    fixture.apply(&report, "Namespace", "several").await;
}

#[tokio::test]
async fn a_tool_that_wrote_a_finalizer_is_no_controller_and_a_controller_is_found() {
    let fixture = Fixture::with_controllers("authors").await;
    fixture.deployment("archiver", 1).await;
    for (name, flag) in [("by-operator", "--field-manager=archiver"), ("by-hand", "")] {
        fixture.owned("Secret", name, &[]).await;
        let patch = json!({"metadata": {"finalizers": ["a.test/b"]}});
        fixture.paste(&json!(format!("kubectl -n authors patch secret/{name} -p '{patch}' {flag}")));
        fixture.delete("Secret", name, "Background").await;
    }
    fixture.diagnosis("secret/by-operator", "ControllerRuns", "Deployment authors/archiver has 1 ready pod").await;
    let report =
        fixture.diagnosis("secret/by-hand", "Finalizer", "written with kubectl-patch, which will not remove it").await;
    fixture.apply(&report, "Secret", "by-hand").await;
}

#[tokio::test]
async fn an_object_whose_namespace_has_gone_can_still_be_released() {
    let fixture = Fixture::with_controllers("forced").await;
    fixture.stuck("ConfigMap", "held", HOLD, json!({})).await;
    fixture.delete("Namespace", "forced", "Background").await;
    fixture.paste(&json!(
        r#"echo '{"metadata":{"name":"forced"}}' | kubectl replace --raw /api/v1/namespaces/forced/finalize -f -"#
    ));
    fixture.api.wait_for_deletion("/api/v1/namespaces/forced").await;
    fixture.diagnosis("ns/forced", "NamespaceGone", "has gone, but has left").await;
    let report = fixture.diagnosis("cm/held", "NamespaceGone", "forced").await;
    fixture.apply(&report, "ConfigMap", "held").await;
}

#[tokio::test]
async fn a_reference_to_a_restored_owner_is_repaired() {
    let fixture = Fixture::new("restored").await;
    let mut earlier = fixture.owned("ConfigMap", "database", &[]).await;
    earlier["uid"] = "before-the-restore".into();
    fixture.owned("Secret", "password", &[&earlier]).await;
    let report = fixture.diagnosis("secret/password", "ReplacedOwner", "before-the-restore").await;
    fixes(&report).for_each(|fix| fixture.paste(&fix["command"]));
    fixture.diagnosis("secret/password", "Owner", "keeps it alive").await;
}

#[tokio::test]
async fn a_volume_is_followed_to_its_attachment_and_that_to_its_node() {
    let (fixture, finalizer) = (Fixture::with_controllers("attached").await, "external-attacher/disks-example-test");
    let spec = json!({"attacher": "disks.example.test", "nodeName": "removed", "source": {"persistentVolumeName": "attached"}});
    let status = json!({"attached": true, "detachError": {"message": "no such instance"}});
    fixture.stuck("VolumeAttachment", "csi-1", finalizer, json!({"spec": spec, "status": status})).await;
    fixture.stuck("PersistentVolume", "attached", finalizer, volume("attached")).await;
    fixture.diagnosis("pv/attached", "Condition", "no such instance").await;
    let report = fixture.diagnosis("pv/attached", "LostNode", "removed").await;
    fixture.apply(&report, "PersistentVolume", "attached").await;
}

#[tokio::test]
async fn a_pod_on_a_lost_node_is_forced_out() {
    let fixture = Fixture::new("lost").await;
    fixture.add("Pod", "web", pod("nowhere")).await;
    fixture.delete("Pod", "web", "Background").await;
    fixture.apply(&fixture.diagnosis("pod/web", "LostNode", "nowhere").await, "Pod", "web").await;
}

#[tokio::test]
async fn a_job_is_told_what_its_timer_does() {
    let fixture = Fixture::new("timers").await;
    let mut template = pod("");
    template["spec"]["restartPolicy"] = "Never".into();
    fixture.add("Job", "report", json!({"spec": {"ttlSecondsAfterFinished": 60, "template": template}})).await;
    fixture.diagnosis("job/report", "TimeToLive", "has not begun").await;
    let time = "2020-01-01T00:00:00Z";
    let conditions =
        ["FailureTarget", "Failed"].map(|r#type| json!({"type": r#type, "status": "True", "lastTransitionTime": time}));
    fixture
        .api
        .patch(
            &(fixture.path("Job", "report") + "/status"),
            json!({"status": {"startTime": time, "conditions": conditions}}),
        )
        .await;
    fixture.apply(&fixture.diagnosis("job/report", "TimeToLive", "ended").await, "Job", "report").await;
}

#[tokio::test]
async fn a_target_that_cannot_be_converted_is_read_at_its_stored_version() {
    let (cluster, (address, _socket)) = (sexton_e2e::bare_cluster().await, closed_port());
    let (fixture, kind) = (Fixture::on(&cluster, "shop").await, kind_named("Widget"));
    fixture.api.define(&kind).await;
    fixture.stuck("Widget", "orders", HOLD, json!({})).await;
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{address}")}});
    fixture
        .api
        .patch(&kind.crd_path(), json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}))
        .await;
    let report = fixture.diagnosis("widget/orders", "ConversionWebhook", &address.to_string()).await;
    assert!(last_resorts(&report, "command").contains(HOLD));
    fixes(&report).for_each(|fix| fixture.paste(&fix["command"]));
    assert!(!fixture.exists("Widget", "orders").await);
}
