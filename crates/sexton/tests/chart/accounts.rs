//! `--use-service-account-credentials`, with kube-controller-manager's accounts and their bootstrap roles.

use serde_json::{Value, json};
use sexton_runtime::{Call, Client, Tasks};

use crate::scenarios::{self, MAPS, named};
use crate::site::{Site, items};
use crate::support::{Canary, Home, Process, kubeconfig_of, wait_until, with_user};

const FLAG: &str = "--use-service-account-credentials";
const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";
pub(crate) const COLLECTOR: &str = "/api/v1/namespaces/kube-system/serviceaccounts/generic-garbage-collector";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// A client certificate with kube-controller-manager's own role, which can delete next to nothing.
pub(crate) async fn manager_kubeconfig(site: &Site) -> Value {
    let user = site.cluster.user("system:kube-controller-manager", &[]).await.unwrap();
    serde_json::from_slice(&std::fs::read(user.kubeconfig()).unwrap()).unwrap()
}

async fn start(home: &Home, kubeconfig: &Value, flags: &[&str]) -> Process {
    home.run(kubeconfig, &[&[FLAG, "--v=9"], flags].concat()).watching().await
}

async fn grant(site: &Site, name: &str, rules: Value) {
    site.post(&format!("{RBAC}/clusterroles"), json!({"metadata": {"name": name}, "rules": rules})).await;
    let (role, subjects) = (json!({"kind": "ClusterRole", "name": name}), json!([{"kind": "User", "name": "limited"}]));
    let binding = json!({"metadata": {"name": name}, "roleRef": role, "subjects": subjects});
    site.post(&format!("{RBAC}/clusterrolebindings"), binding).await;
}

/// The administrator's certificate, acting as a user whom `grant` gives rights.
fn impersonating(site: &Site) -> Value {
    let mut user = kubeconfig_of(&site.cluster)["users"][0]["user"].take();
    user["as"] = "limited".into();
    with_user(kubeconfig_of(&site.cluster), user)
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
    let (site, home) = (Site::start().await, Home::new());
    let mut sexton = start(&home, &manager_kubeconfig(&site).await, &[]).await;
    scenarios::all(&site).await;

    let quotas = "/api/v1/namespaces/default/resourcequotas";
    site.post(quotas, marked("marked", json!({"spec": {"hard": {"pods": "1", "secrets": "1"}}}))).await;
    let quota = format!("{quotas}/marked");
    site.until(&quota, "is counted", |quota| quota["status"]["used"]["secrets"] == "0").await;
    site.send("PATCH", &quota, Some(json!({"spec": {"hard": {"secrets": null}}}))).await.unwrap();
    let status = json!({"hard": {"pods": "1"}, "used": {"pods": "0"}});
    site.until(&quota, "loses a limit", |quota| quota["status"] == status).await;
    assert_still_marked(&site.get(&quota).await);

    let namespace = "/api/v1/namespaces/marked";
    site.post("/api/v1/namespaces", marked("marked", json!({"spec": {"finalizers": ["example.com/hold"]}}))).await;
    let held = json!({"metadata": {"name": "held", "finalizers": ["example.com/hold"]}});
    site.post(&format!("{namespace}/configmaps"), held).await;
    site.delete(namespace, "Background").await;
    site.until(namespace, "has conditions", |namespace| namespace["status"]["conditions"].is_array()).await;
    site.drop_finalizers(&format!("{namespace}/configmaps/held")).await;
    let released = |namespace: &Value| namespace["spec"]["finalizers"] == json!(["example.com/hold"]);
    site.until(namespace, "is finalized", released).await;
    assert_still_marked(&site.get(namespace).await);

    assert_eq!(sexton.metric(r#"sexton_requests_total{verb="PUT",code="403"}"#).await, 0.0);
    assert_eq!(sexton.lines_with("got a token").len(), 3);
    // Every JSON web token begins so.
    assert!(!sexton.log().contains("eyJ"));
}

#[tokio::test]
async fn a_kind_that_is_not_served_is_confirmed_without_the_right_to_get_its_definition() {
    let (site, home) = (Site::start().await, Home::new());
    site.define("example.com", "Widget").await;
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";
    let mut versions = site.get(crd).await["spec"]["versions"].take();
    versions[0]["served"] = false.into();
    site.send("PATCH", crd, Some(json!({"spec": {"versions": versions}}))).await.unwrap();
    site.gone("/apis/example.com/v1").await;
    let _sexton = start(&home, &manager_kubeconfig(&site).await, &[]).await;
    site.post("/api/v1/namespaces", named("doomed")).await;
    site.delete("/api/v1/namespaces/doomed", "Background").await;
    site.gone("/api/v1/namespaces/doomed").await;
}

#[tokio::test]
async fn claims_and_volumes_are_protected_and_released_by_updates() {
    let builder =
        sexton_testenv::Cluster::builder().api_server_flag("--disable-admission-plugins=StorageObjectInUseProtection");
    let (site, home) = (Site::start_from(builder).await, Home::new());
    let mut sexton =
        start(&home, &manager_kubeconfig(&site).await, &["--controllers=pvc-protection,pv-protection"]).await;
    let (claims, volumes) = ("/api/v1/namespaces/default/persistentvolumeclaims", "/api/v1/persistentvolumes");
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    let spec = json!({"accessModes": modes, "resources": {"requests": size}});
    let uid = site.post(claims, marked("data", json!({"spec": spec}))).await["metadata"]["uid"].take();
    let claim = json!({"namespace": "default", "name": "data", "uid": uid});
    let spec = json!({"accessModes": modes, "capacity": size, "hostPath": {"path": "/data"}, "claimRef": claim});
    site.post(volumes, marked("data", json!({"spec": spec}))).await;
    let (claim, volume) = (format!("{claims}/data"), format!("{volumes}/data"));
    for path in [&claim, &volume] {
        site.until(path, "is protected", |object| items(&object["metadata"]["finalizers"]).count() == 1).await;
        assert_still_marked(&site.get(path).await);
    }

    site.send("PATCH", &format!("{volume}/status"), Some(json!({"status": {"phase": "Bound"}}))).await.unwrap();
    for path in [&volume, &claim] {
        site.delete(path, "Background").await;
    }
    site.gone(&claim).await;
    site.gone(&volume).await;
    assert_eq!(sexton.replies("403").await, 0.0);
}

#[tokio::test]
async fn without_a_token_nothing_is_deleted_until_one_is_granted() {
    let (site, home) = (Site::start().await, Home::new());
    let create = |resource| json!([{"apiGroups": [""], "resources": [resource], "verbs": ["create"]}]);
    // Each refused deletion has an Event, and only the requests for a token are to be refused.
    grant(&site, "events", create("events")).await;
    // Enough to do the work itself, which it must not.
    let verbs = ["get", "list", "watch", "delete", "patch"];
    grant(&site, "work", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}])).await;
    let mut sexton = start(&home, &impersonating(&site), &[]).await;
    let canaries =
        futures::future::join_all((0..30).map(async |_| Canary::release(&site.cluster.client()).await)).await;
    let line = sexton.logged("cannot act as the ServiceAccount kube-system/generic-garbage-collector").await;
    assert!(line.contains("serviceaccounts/token") && line.contains("(HTTP 403)"), "{line}");
    wait_until("the deletions have been tried again", async || sexton.lines_with("cannot delete").len() >= 90).await;
    assert!(sexton.replies("403").await < 15.0);

    grant(&site, "tokens", create("serviceaccounts/token")).await;
    sexton.logged("it does not exist, and cannot be created").await;
    assert_eq!(items(&site.get(MAPS).await["items"]).count(), canaries.len());
    grant(&site, "accounts", create("serviceaccounts")).await;
    for canary in canaries {
        canary.collected().await;
    }
}

#[tokio::test]
async fn a_revoked_token_is_replaced_and_no_write_fails_for_it() {
    let (site, home) = (Site::start().await, Home::new());
    // It may not delete, so this also shows that the account does not impersonate it.
    let reads = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]});
    let resources = ["serviceaccounts", "serviceaccounts/token"];
    grant(&site, "tokens", json!([reads, {"apiGroups": [""], "resources": resources, "verbs": ["create"]}])).await;
    let mut sexton = start(&home, &impersonating(&site), &[]).await;
    let client = site.cluster.client();
    Canary::release(&client).await.collected().await;
    site.delete(COLLECTOR, "Background").await;
    // The server remembers for some seconds that the token was good.
    wait_until("the account is made again", async || {
        Canary::release(&client).await.collected().await;
        site.get(COLLECTOR).await.is_object()
    })
    .await;
    assert!(sexton.replies("401").await > 0.0);
    assert_eq!(sexton.lines_with("cannot delete"), [""; 0]);
}

#[tokio::test]
async fn a_dry_run_creates_no_account() {
    let (site, home) = (Site::start().await, Home::new());
    let canary = Canary::release(&site.cluster.client()).await;
    let mut sexton = start(&home, &kubeconfig_of(&site.cluster), &["--dry-run"]).await;
    let line = sexton.logged("it does not exist, and a dry run does not create it").await;
    assert!(line.contains("(HTTP 424)"), "{line}");
    assert_eq!(items(&site.get(ACCOUNTS).await["items"]).count(), 0);

    site.post(ACCOUNTS, named("generic-garbage-collector")).await;
    assert!(sexton.logged("would delete").await.contains(&canary.name()));
}

#[tokio::test]
async fn a_write_whose_deadline_passes_while_its_token_is_fetched_is_not_sent() {
    let (site, tasks) = (Site::start().await, Tasks::new());
    let client = Client::new(site.cluster.config().into(), &tasks).await.unwrap();
    let (account, path) = (client.service_account("generic-garbage-collector", true), format!("{MAPS}/spared"));
    site.post(MAPS, named("spared")).await;
    let late = Call::new("DELETE", &path).not_after(tokio::time::Instant::now());
    assert!(account.send(late).await.unwrap_err().to_string().contains("deadline passed"));
    assert!(site.get(COLLECTOR).await.is_object() && site.get(&path).await.is_object());
}
