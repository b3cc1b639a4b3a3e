//! What `sexton guard` warns of and refuses, on a real API server.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sexton_e2e::{ControllerManager, Home, Kind, Process, bare_cluster, kubeconfig_of, wait_until};

use crate::SEXTON;
use crate::fixture::{Fixture, protected};

pub(crate) struct Guard {
    pub(crate) process: Process,
    pub(crate) home: Home,
    pub(crate) url: String,
}

/// Writes a new certificate and its key, and gives the certificate.
pub(crate) fn issue_certificate(home: &Home) -> String {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    home.write("tls.crt", identity.cert.pem());
    home.write("tls.key", identity.signing_key.serialize_pem());
    identity.cert.pem()
}

impl Guard {
    pub(crate) async fn start(fixture: &Fixture<'_>, flags: &str) -> Self {
        Self::start_with(fixture, &kubeconfig_of(fixture.cluster), flags).await
    }

    /// Returns once the API server sends it every DELETE.
    pub(crate) async fn start_with(fixture: &Fixture<'_>, kubeconfig: &Value, flags: &str) -> Self {
        let home = Home::new(SEXTON);
        home.write("config", kubeconfig.to_string());
        let certificate = issue_certificate(&home);
        let usual = "guard --kubeconfig=config --http-address=127.0.0.1:0 --webhook-address=127.0.0.1:0 --tls-cert-file=tls.crt --tls-private-key-file=tls.key";
        let mut process = Process::spawn(home.command(SEXTON).args(usual.split(' ').chain(flags.split_whitespace())));
        let line = process.logged("serving reviews").await;
        let address = line.split_once("address").unwrap().1.trim_matches(|character: char| !character.is_ascii_digit());
        let url = format!("https://{address}/validate");
        process.until_readyz_is(200).await;
        let guard = Self { process, home, url };
        guard.register(fixture, &certificate).await;
        guard
    }

    pub(crate) async fn register(&self, fixture: &Fixture<'_>, certificate: &str) {
        let hook = json!({
            "name": "guard.example.test",
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["DELETE"]}],
            "failurePolicy": "Ignore",
            "timeoutSeconds": 3,
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": self.url, "caBundle": BASE64_STANDARD.encode(certificate)},
        });
        match fixture.exists("ValidatingWebhookConfiguration", "guard").await {
            true => fixture.patch("ValidatingWebhookConfiguration", "guard", json!({"webhooks": [hook]})).await,
            false => drop(fixture.add("ValidatingWebhookConfiguration", "guard", json!({"webhooks": [hook]})).await),
        }
        fixture.until_dry_run_says("sa/default", "this deletes 1 object").await;
    }
}

impl Fixture<'_> {
    /// Also shows that the guard's watches have caught up.
    pub(crate) async fn until_dry_run_says(&self, target: &str, words: &str) -> String {
        wait_until(words, async || {
            let (Ok(said) | Err(said)) = self.kubectl(&format!("delete {target} --dry-run=server"));
            if said.contains(words) { Ok(said) } else { Err(said) }
        })
        .await
    }

    /// Runs the command at the end of a refusal.
    fn follow(&self, refusal: &str) {
        self.paste(&json!(refusal[refusal.rfind("kubectl ").unwrap_or_else(|| panic!("{refusal}"))..]));
    }
}

#[tokio::test]
async fn a_cascade_is_refused_at_its_root_until_the_label_is_off() {
    let cluster = bare_cluster().await;
    let (fixture, _collector) =
        (Fixture::on(&cluster, "shop").await, ControllerManager::start(&cluster, "garbagecollector", &[]));
    let _guard = Guard::start(&fixture, "--mode=enforce").await;
    let top = fixture.owned("ConfigMap", "top", &[]).await;
    let middle = fixture.owned("Secret", "middle", &[&top]).await;
    fixture.bound_claim("ledger", json!({"ownerReferences": [middle]})).await;
    fixture.patch("PersistentVolume", "ledger", json!({"metadata": protected(&[])})).await;
    fixture.define("Widget").await;
    fixture.add("Widget", "precious", json!({"metadata": protected(&[])})).await;
    let (words, target) =
        ("PersistentVolumeClaim shop/ledger, whose volume is protected, through Secret shop/middle", "cm/top");
    fixture.until_dry_run_says(target, words).await;
    fixture.until_dry_run_says("crd/widgets.example.test", "Widget shop/precious, which is protected").await;
    for target in ["ns/shop", "widget/precious", "cm/top --cascade=foreground", "pvc/ledger"] {
        assert!(
            fixture.kubectl(&format!("delete {target} --wait=false")).is_err_and(|said| said.contains("protected")),
            "{target}"
        );
    }
    assert!(!fixture.send_to_collection("DELETE", "ConfigMap").await.is_success());
    assert!(fixture.kubectl("delete cm/top --cascade=orphan --dry-run=server").is_ok());

    fixture.follow(&fixture.kubectl("delete cm/top").unwrap_err());
    assert!(
        fixture.kubectl("delete cm/top").unwrap().contains("destroys the data of PersistentVolumeClaim shop/ledger")
    );
    fixture.api.wait_for_deletion(&fixture.path("Secret", "middle")).await;
}

#[tokio::test]
async fn why_offers_to_take_the_label_off_and_never_to_turn_the_guard_off() {
    let cluster = bare_cluster().await;
    let fixture = Fixture::on(&cluster, "shop").await;
    let middle = fixture.owned("ConfigMap", "middle", &[&fixture.owned("ConfigMap", "top", &[]).await]).await;
    fixture.add("Secret", "precious", json!({"metadata": protected(&[&middle])})).await;
    fixture.delete("ConfigMap", "top", "Background").await;
    let _guard = Guard::start(&fixture, "--mode=enforce").await;
    let _collector = ControllerManager::start(&cluster, "garbagecollector", &[]);
    let report = fixture.diagnosis("cm/middle", "Protected", "Secret shop/precious").await;
    assert!(!report.to_string().contains("matchConditions"), "{report:#}");
    fixture.apply(&report, "Secret", "precious").await;

    // A Service's label reaches its slices, which must still follow its pods.
    let labels =
        json!({"sexton/protect": "true", "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"});
    let slice = json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4", "metadata": {"name": "web", "labels": labels}});
    fixture.paste(&json!(format!("echo '{slice}' | kubectl -n shop create -f -")));
    assert_eq!(fixture.kubectl("delete endpointslice/web"), Ok(String::new()));
}

#[tokio::test]
async fn the_other_rules_judge_only_the_start_of_a_cascade() {
    let cluster = bare_cluster().await;
    let (fixture, _collector) =
        (Fixture::on(&cluster, "shop").await, ControllerManager::start(&cluster, "garbagecollector", &[]));
    let _guard =
        Guard::start(&fixture, "--mode=enforce --fail-on=data-loss --max-deleted=3 --exempt-group=robots").await;
    let top = fixture.owned("ConfigMap", "top", &[]).await;
    let middle = fixture.owned("Secret", "middle", &[&top]).await;
    for name in ["a", "b", "c"] {
        fixture.owned("ConfigMap", name, &[&middle]).await;
    }
    fixture.bound_claim("ledger", json!({"ownerReferences": [middle]})).await;
    fixture
        .until_dry_run_says("cm/top", "ledger, through Secret shop/middle; this deletes 6 objects, and the limit is 3")
        .await;
    assert!(
        fixture.kubectl("delete cm/top --dry-run=server --as=bot --as-group=robots --as-group=system:masters").is_ok()
    );

    // The collector here is the administrator, and so not exempt by name.
    fixture.follow(&fixture.kubectl("delete cm/top").unwrap_err());
    assert_eq!(fixture.kubectl("delete cm/top"), Ok(String::new()));
    fixture
        .api
        .wait_for_object(&fixture.path("PersistentVolumeClaim", "ledger"), "is deleted", |it| {
            !it["metadata"]["deletionTimestamp"].is_null()
        })
        .await;
}

#[tokio::test]
async fn by_default_it_only_warns_and_names_what_the_caller_may_see() {
    let cluster = bare_cluster().await;
    let fixture = Fixture::on(&cluster, "shop").await;
    let _guard = Guard::start(&fixture, "").await;
    let tenant = fixture.owned("ClusterRole", "tenant", &[]).await;
    fixture.add("Secret", "merger-plans", json!({"metadata": protected(&[&tenant])})).await;
    let rules = json!([{"apiGroups": [Kind::named("ClusterRole").group], "resources": ["clusterroles"], "verbs": ["get", "delete"]}]);
    fixture.api.grant("deleter", "ann", rules).await;
    fixture.until_dry_run_says("clusterrole/tenant", "merger-plans").await;
    let said = fixture.until_dry_run_says("clusterrole/tenant --as=ann", "this deletes 1 protected object").await;
    assert!(
        said.contains("2 objects (1 ClusterRole, 1 Secret)") && !said.contains("merger") && !said.contains("shop"),
        "{said}"
    );
    assert!(fixture.kubectl("delete clusterrole/tenant").unwrap().contains("which is protected"));
    assert_eq!(fixture.kubectl("delete sa/default"), Ok(String::new()));
}
