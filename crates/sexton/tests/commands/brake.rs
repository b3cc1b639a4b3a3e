//! The brake of `sexton run`, with the commands that `why` gives for it.

use serde_json::{Value, json};
use sexton_e2e::{Canary, Home, Process, bare_cluster, kubeconfig_of, wait_for};

use crate::SEXTON;
use crate::fixes::fixes;
use crate::fixture::{Fixture, protected};

const FLAGS: [&str; 2] = ["--max-deleted=4", "--fail-on=data-loss"];

impl Fixture<'_> {
    async fn run(&self, home: &Home, flags: &[&str]) -> Process {
        home.run(&kubeconfig_of(self.cluster), flags).watching().await
    }

    /// Creates five Secrets whose names begin alike.
    async fn family(&self, prefix: &str, owner: &Value) {
        for number in 0..5 {
            self.owned("Secret", &format!("{prefix}-{number}"), &[owner]).await;
        }
    }

    /// How many Secrets with this prefix exist, and how many of those have an owner.
    async fn count(&self, prefix: &str) -> (usize, usize) {
        let all = self.api.list(&format!("/api/v1/namespaces/{}/secrets", self.namespace)).await;
        let family = || {
            all.iter().map(|each| &each["metadata"]).filter(|each| each["name"].as_str().unwrap().starts_with(prefix))
        };
        (family().count(), family().filter(|each| !each["ownerReferences"].is_null()).count())
    }

    fn decide(&self, report: &Value, annotation: &str) {
        let mut commands = fixes(report)
            .filter(|fix| fix["lastResort"] == true && fix["command"].as_str().unwrap().contains(annotation));
        self.paste(&commands.next().unwrap_or_else(|| panic!("{report:#}"))["command"]);
    }
}

#[tokio::test]
async fn a_hold_outlives_a_restart_and_shrinking_and_ends_with_a_rescue() {
    let (cluster, home) = (bare_cluster().await, Home::new(SEXTON));
    let fixture = Fixture::on(&cluster, "shop").await;
    fixture.family("kept", &fixture.owned("ConfigMap", "top", &[]).await).await;
    let mut process = fixture.run(&home, &FLAGS).await;
    fixture.delete("ConfigMap", "top", "Background").await;
    assert!(
        fixture
            .api
            .wait_for_event("CascadeHeld", "involvedObject.kind=Secret")
            .await
            .contains("6 objects, and the limit is 4")
    );
    process.until_metric("sexton_held_cascades", |count| count == 1.0).await;
    fixture.diagnosis("secret/kept-4", "Held", "ConfigMap top").await;

    process.stop().await;
    for number in 0..3 {
        fixture.patch("Secret", &format!("kept-{number}"), json!({"metadata": {"ownerReferences": null}})).await;
    }
    let mut process = fixture.run(&home, &FLAGS).await;
    process.until_metric("sexton_held_cascades", |count| count == 1.0).await;
    Canary::create(&cluster).await.collected().await;
    assert_eq!(fixture.count("kept").await, (5, 2));
    fixture.decide(&fixture.json("why"), "sexton/rescue");
    wait_for((5, 0), async || fixture.count("kept").await).await;
    process.until_metric("sexton_held_cascades", |count| count == 0.0).await;
}

#[tokio::test]
async fn a_release_covers_all_below_it_even_for_the_next_process() {
    let (cluster, home) = (bare_cluster().await, Home::new(SEXTON));
    let fixture = Fixture::on(&cluster, "shop").await;
    let top = fixture.owned("ConfigMap", "top", &[]).await;
    fixture.family("lost", &fixture.held("ConfigMap", "middle", &[&top]).await).await;
    let mut process = fixture.run(&home, &FLAGS).await;
    fixture.delete("ConfigMap", "top", "Foreground").await;
    fixture.decide(&fixture.diagnosis("cm/top", "Held", "ConfigMap top").await, "sexton/confirm-delete");
    fixture
        .api
        .wait_for_object(&fixture.path("ConfigMap", "middle"), "is deleted", |it| {
            !it["metadata"]["deletionTimestamp"].is_null()
        })
        .await;
    process.stop().await;
    // More arrive while no process runs, and the object with the annotation goes.
    let middle = sexton_e2e::owner_reference(&fixture.api.get_or_null(&fixture.path("ConfigMap", "middle")).await);
    fixture.family("lost-later", &middle).await;
    fixture.api.remove_finalizers(&fixture.path("ConfigMap", "middle")).await;
    let _process = fixture.run(&home, &FLAGS).await;
    wait_for((0, 0), async || fixture.count("lost").await).await;
}

#[tokio::test]
async fn a_namespace_with_data_is_held_whole_until_it_is_released() {
    let (cluster, home) = (bare_cluster().await, Home::new(SEXTON));
    let fixture = Fixture::on(&cluster, "shop").await;
    fixture.bound_claim("ledger", json!({})).await;
    fixture.patch("PersistentVolumeClaim", "ledger", json!({"metadata": {"finalizers": null}})).await;
    let mut process = fixture.run(&home, &FLAGS[1..]).await;
    fixture.delete("Namespace", "shop", "Background").await;
    let report = fixture.diagnosis("ns/shop", "Held", "brake").await;
    assert!(
        report.to_string().contains("destroys the data of PersistentVolumeClaim shop/ledger")
            && fixture.exists("ServiceAccount", "default").await
    );

    // Saving the claim releases nothing, even for the next process.
    process.stop().await;
    fixture.delete("PersistentVolumeClaim", "ledger", "Background").await;
    let _process = fixture.run(&home, &FLAGS[1..]).await;
    let says_so = |namespace: &Value| namespace["status"].to_string().contains("broke a rule when it began");
    fixture.api.wait_for_object("/api/v1/namespaces/shop", "is still held", says_so).await;
    assert!(fixture.exists("ServiceAccount", "default").await);
    fixture.decide(&report, "sexton/confirm-delete");
    fixture.api.wait_for_deletion("/api/v1/namespaces/shop").await;
}

#[tokio::test]
async fn a_crd_or_a_namespace_is_not_collected_while_it_holds_what_is_protected() {
    let (cluster, home) = (bare_cluster().await, Home::new(SEXTON));
    let fixture = Fixture::on(&cluster, "shop").await;
    let package = fixture.owned("ClusterRole", "package", &[]).await;
    fixture.define("Widget").await;
    fixture.add("Widget", "precious", json!({"metadata": protected(&[])})).await;
    let containers = [("CustomResourceDefinition", "widgets.example.test"), ("Namespace", "shop")];
    for (kind, name) in containers {
        fixture.patch(kind, name, json!({"metadata": {"ownerReferences": [package]}})).await;
    }
    let _process = fixture.run(&home, &[]).await;
    fixture.delete("ClusterRole", "package", "Background").await;
    for (kind, _) in containers {
        let said = fixture.api.wait_for_event("DeletionProtected", &format!("involvedObject.kind={kind}")).await;
        assert!(said.contains("shop/precious would go with it"), "{said}");
    }
    let report = fixture.diagnosis("crd/widgets.example.test", "Protected", "Widget shop/precious").await;
    fixture.apply(&report, containers[0].0, containers[0].1).await;
    fixture.api.wait_for_deletion("/api/v1/namespaces/shop").await;
}

#[tokio::test]
async fn without_any_flag_both_controllers_keep_what_is_protected() {
    let fixture = Fixture::with_controllers("labelled").await;
    let owner = fixture.owned("ConfigMap", "owner", &[]).await;
    fixture.owned("Secret", "other", &[&owner]).await;
    fixture.add("Secret", "precious", json!({"metadata": protected(&[&owner])})).await;
    fixture.bound_claim("precious", json!({"ownerReferences": [owner]})).await;
    fixture.patch("PersistentVolume", "precious", json!({"metadata": protected(&[])})).await;
    Canary::create(fixture.cluster).await.collected().await;
    fixture.delete("ConfigMap", "owner", "Background").await;
    fixture.api.wait_for_deletion(&fixture.path("Secret", "other")).await;
    fixture.diagnosis("secret/precious", "Protected", "Secret labelled/precious").await;
    fixture.delete("Namespace", "labelled", "Background").await;
    fixture.api.wait_for_deletion(&fixture.path("ServiceAccount", "default")).await;
    let report = fixture.diagnosis("ns/labelled", "Protected", "PersistentVolume precious").await;
    assert!(fixture.exists("Secret", "precious").await && fixture.exists("PersistentVolumeClaim", "precious").await);
    fixture.apply(&report, "Namespace", "labelled").await;
}
