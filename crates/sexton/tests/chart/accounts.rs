//! `--use-service-account-credentials`, with kube-controller-manager's accounts and their bootstrap roles.

use serde_json::{Value, json};
use sexton_e2e::items;
use sexton_e2e::{Canary, Home, Process, kubeconfig_of, wait_until, with_user};
use sexton_runtime::{Call, Client, Tasks};

use crate::SEXTON;
use crate::fixture::Fixture;
use crate::scenarios::{self, MAPS, named};

const FLAG: &str = "--use-service-account-credentials";
const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";
pub(crate) const COLLECTOR: &str = "/api/v1/namespaces/kube-system/serviceaccounts/generic-garbage-collector";

/// A client certificate with kube-controller-manager's own role, which can delete next to nothing.
pub(crate) async fn manager_kubeconfig(fixture: &Fixture) -> Value {
    let user = fixture.cluster.user("system:kube-controller-manager", &[]).await.unwrap();
    serde_json::from_slice(&std::fs::read(user.kubeconfig()).unwrap()).unwrap()
}

async fn start(home: &Home, kubeconfig: &Value, flags: &[&str]) -> Process {
    home.run(kubeconfig, &[&[FLAG, "--v=9"], flags].concat()).watching().await
}

async fn grant(fixture: &Fixture, name: &str, rules: Value) {
    fixture.api.grant(name, "limited", rules).await;
}

/// The administrator's certificate, acting as a user whom `grant` gives rights.
fn impersonating(fixture: &Fixture) -> Value {
    let mut user = kubeconfig_of(&fixture.cluster)["users"][0]["user"].take();
    user["as"] = "limited".into();
    with_user(kubeconfig_of(&fixture.cluster), user)
}

fn marked(name: &str, mut object: Value) -> Value {
    object["metadata"] = json!({"name": name, "labels": {"team": "a"}, "annotations": {"note": "kept"}});
    object
}

fn assert_still_marked(object: &Value) {
    let metadata = &object["metadata"];
    assert!(metadata["labels"]["team"] == "a" && metadata["annotations"]["note"] == "kept", "{object}");
}

#[tokio::test]
async fn every_loop_works_under_the_managers_own_role() {
    let (fixture, home) = (Fixture::start().await, Home::new(SEXTON));
    let mut sexton = start(&home, &manager_kubeconfig(&fixture).await, &[]).await;
    scenarios::all(&fixture).await;

    let quotas = "/api/v1/namespaces/default/resourcequotas";
    fixture.api.create(quotas, marked("marked", json!({"spec": {"hard": {"pods": "1", "secrets": "1"}}}))).await;
    let quota = format!("{quotas}/marked");
    fixture.api.wait_for_object(&quota, "is counted", |quota| quota["status"]["used"]["secrets"] == "0").await;
    fixture.api.patch(&quota, json!({"spec": {"hard": {"secrets": null}}})).await;
    let status = json!({"hard": {"pods": "1"}, "used": {"pods": "0"}});
    fixture.api.wait_for_object(&quota, "loses a limit", |quota| quota["status"] == status).await;
    assert_still_marked(&fixture.api.get_or_null(&quota).await);

    let namespace = "/api/v1/namespaces/marked";
    fixture
        .api
        .create("/api/v1/namespaces", marked("marked", json!({"spec": {"finalizers": ["example.com/hold"]}})))
        .await;
    let held = json!({"metadata": {"name": "held", "finalizers": ["example.com/hold"]}});
    fixture.api.create(&format!("{namespace}/configmaps"), held).await;
    fixture.api.delete_with(namespace, "Background").await;
    fixture
        .api
        .wait_for_object(namespace, "has conditions", |namespace| namespace["status"]["conditions"].is_array())
        .await;
    fixture.api.remove_finalizers(&format!("{namespace}/configmaps/held")).await;
    let released = |namespace: &Value| namespace["spec"]["finalizers"] == json!(["example.com/hold"]);
    fixture.api.wait_for_object(namespace, "is finalized", released).await;
    assert_still_marked(&fixture.api.get_or_null(namespace).await);

    assert_eq!(sexton.metric(r#"sexton_requests_total{verb="PUT",code="403"}"#).await, 0.0);
    assert_eq!(sexton.lines_with("got a token").len(), 3);
    // Every JSON web token begins so.
    assert!(!sexton.log().contains("eyJ"));
}

#[tokio::test]
async fn a_kind_that_is_not_served_is_confirmed_without_the_right_to_get_its_definition() {
    let (fixture, home) = (Fixture::start().await, Home::new(SEXTON));
    fixture.define("example.com", "Widget").await;
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";
    let mut versions = fixture.api.get_or_null(crd).await["spec"]["versions"].take();
    versions[0]["served"] = false.into();
    fixture.api.patch(crd, json!({"spec": {"versions": versions}})).await;
    fixture.api.wait_for_deletion("/apis/example.com/v1").await;
    let _sexton = start(&home, &manager_kubeconfig(&fixture).await, &[]).await;
    fixture.api.create("/api/v1/namespaces", named("doomed")).await;
    fixture.api.delete_with("/api/v1/namespaces/doomed", "Background").await;
    fixture.api.wait_for_deletion("/api/v1/namespaces/doomed").await;
}

#[tokio::test]
async fn claims_and_volumes_are_protected_and_released_by_updates() {
    let builder =
        sexton_testenv::Cluster::builder().api_server_flag("--disable-admission-plugins=StorageObjectInUseProtection");
    let (fixture, home) = (Fixture::start_from(builder).await, Home::new(SEXTON));
    let mut sexton =
        start(&home, &manager_kubeconfig(&fixture).await, &["--controllers=pvc-protection,pv-protection"]).await;
    let (claims, volumes) = ("/api/v1/namespaces/default/persistentvolumeclaims", "/api/v1/persistentvolumes");
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    let spec = json!({"accessModes": modes, "resources": {"requests": size}});
    let uid = fixture.api.create(claims, marked("data", json!({"spec": spec}))).await["metadata"]["uid"].take();
    let claim = json!({"namespace": "default", "name": "data", "uid": uid});
    let spec = json!({"accessModes": modes, "capacity": size, "hostPath": {"path": "/data"}, "claimRef": claim});
    fixture.api.create(volumes, marked("data", json!({"spec": spec}))).await;
    let (claim, volume) = (format!("{claims}/data"), format!("{volumes}/data"));
    for path in [&claim, &volume] {
        fixture
            .api
            .wait_for_object(path, "is protected", |object| items(&object["metadata"]["finalizers"]).count() == 1)
            .await;
        assert_still_marked(&fixture.api.get_or_null(path).await);
    }

    fixture.api.patch(&format!("{volume}/status"), json!({"status": {"phase": "Bound"}})).await;
    for path in [&volume, &claim] {
        fixture.api.delete_with(path, "Background").await;
    }
    fixture.api.wait_for_deletion(&claim).await;
    fixture.api.wait_for_deletion(&volume).await;
    assert_eq!(sexton.replies("403").await, 0.0);
}

#[tokio::test]
async fn without_a_token_nothing_is_deleted_until_one_is_granted() {
    let (fixture, home) = (Fixture::start().await, Home::new(SEXTON));
    let create = |resource| json!([{"apiGroups": [""], "resources": [resource], "verbs": ["create"]}]);
    // Each refused deletion has an Event, and only the requests for a token are to be refused.
    grant(&fixture, "events", create("events")).await;
    // Enough to do the work itself, which it must not.
    let verbs = ["get", "list", "watch", "delete", "patch"];
    grant(&fixture, "work", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}])).await;
    let mut sexton = start(&home, &impersonating(&fixture), &[]).await;
    let canaries = futures::future::join_all((0..30).map(async |_| Canary::create(&fixture.cluster).await)).await;
    let line = sexton.logged("cannot act as the ServiceAccount kube-system/generic-garbage-collector").await;
    assert!(line.contains("serviceaccounts/token") && line.contains("(HTTP 403)"), "{line}");
    wait_until("the deletions have been tried again", async || sexton.lines_with("cannot delete").len() >= 90).await;
    assert!(sexton.replies("403").await < 15.0);

    grant(&fixture, "tokens", create("serviceaccounts/token")).await;
    sexton.logged("it does not exist, and cannot be created").await;
    assert_eq!(items(&fixture.api.get_or_null(MAPS).await["items"]).count(), canaries.len());
    grant(&fixture, "accounts", create("serviceaccounts")).await;
    for canary in canaries {
        canary.collected().await;
    }
}

#[tokio::test]
async fn a_revoked_token_is_replaced_and_no_write_fails_for_it() {
    let (fixture, home) = (Fixture::start().await, Home::new(SEXTON));
    // It may not delete, so this also shows that the account does not impersonate it.
    let reads = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]});
    let resources = ["serviceaccounts", "serviceaccounts/token"];
    grant(&fixture, "tokens", json!([reads, {"apiGroups": [""], "resources": resources, "verbs": ["create"]}])).await;
    let mut sexton = start(&home, &impersonating(&fixture), &[]).await;
    Canary::create(&fixture.cluster).await.collected().await;
    fixture.api.delete_with(COLLECTOR, "Background").await;
    // The server remembers for some seconds that the token was good.
    wait_until("the account is made again", async || {
        Canary::create(&fixture.cluster).await.collected().await;
        fixture.api.get_or_null(COLLECTOR).await.is_object()
    })
    .await;
    assert!(sexton.replies("401").await > 0.0);
    assert_eq!(sexton.lines_with("cannot delete"), [""; 0]);
}

#[tokio::test]
async fn a_dry_run_creates_no_account() {
    let (fixture, home) = (Fixture::start().await, Home::new(SEXTON));
    let canary = Canary::create(&fixture.cluster).await;
    let mut sexton = start(&home, &kubeconfig_of(&fixture.cluster), &["--dry-run"]).await;
    let line = sexton.logged("it does not exist, and a dry run does not create it").await;
    assert!(line.contains("(HTTP 424)"), "{line}");
    assert_eq!(items(&fixture.api.get_or_null(ACCOUNTS).await["items"]).count(), 0);

    fixture.api.create(ACCOUNTS, named("generic-garbage-collector")).await;
    assert!(sexton.logged("would delete").await.contains(&canary.name()));
}

#[tokio::test]
async fn a_write_whose_deadline_passes_while_its_token_is_fetched_is_not_sent() {
    let (fixture, tasks) = (Fixture::start().await, Tasks::new());
    let client = Client::new(fixture.cluster.config().into(), &tasks).await.unwrap();
    let (account, path) = (client.service_account("generic-garbage-collector", true), format!("{MAPS}/spared"));
    fixture.api.create(MAPS, named("spared")).await;
    let late = Call::new("DELETE", &path).not_after(tokio::time::Instant::now());
    assert!(account.send(late).await.unwrap_err().to_string().contains("deadline passed"));
    assert!(fixture.api.get_or_null(COLLECTOR).await.is_object() && fixture.api.get_or_null(&path).await.is_object());
}
