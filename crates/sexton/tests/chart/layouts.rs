//! Each layout does all of its work with the RBAC that it is given, and is given no more.

use serde_json::json;
use sexton_e2e::wait_until;

use crate::fixture::{Fixture, NAMESPACE};
use crate::release::Release;
use crate::scenarios::{self, MAPS, named, owned};

const COLLECTOR: &str = "sexton-garbage-collector";
const NAMESPACES: &str = "sexton-namespace";
const QUOTA: &str = "sexton-resource-quota";

const LEASES: &str = "leases.coordination.k8s.io";

async fn holder(fixture: &Fixture, lease: &str) -> String {
    let lease =
        fixture.api.get_or_null(&format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{lease}")).await;
    lease["spec"]["holderIdentity"].as_str().unwrap().into()
}

async fn works_and_hands_over(fixture: &Fixture, release: &Release) {
    let mut leaders = release.start(fixture).await;
    for leader in &mut leaders {
        wait_until("the first replica leads", async || leader.leads().await).await;
    }
    let mut standbys = release.start(fixture).await;
    scenarios::all(fixture).await;

    for (leader, standby) in leaders.iter_mut().zip(&mut standbys) {
        leader.assert_never_refused().await;
        assert!(!standby.leads().await);
        let first = holder(fixture, &leader.deployment).await;
        leader.process.stop().await;
        assert_ne!(holder(fixture, &leader.deployment).await, first, "the Lease is released");
        wait_until("the standby leads", async || standby.leads().await).await;
    }
    scenarios::background(fixture, "second").await;
    scenarios::quota(fixture, "second").await;
    scenarios::namespace(fixture, "second").await;
    for standby in &mut standbys {
        standby.assert_never_refused().await;
    }
}

#[tokio::test]
async fn one_deployment_runs_every_loop() {
    let fixture = Fixture::start().await;
    let release = Release::install(&fixture, json!({})).await;
    assert_eq!(release.names("Deployment"), ["sexton"]);
    let spec = &release.object("Deployment", "sexton")["spec"];
    let container = &spec["template"]["spec"]["containers"][0];
    assert_eq!(spec["replicas"], 2);
    assert_eq!(container["image"], concat!("sexton:", env!("CARGO_PKG_VERSION")));
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);

    works_and_hands_over(&fixture, &release).await;
    for request in ["create pods", "update secrets", &format!("update {LEASES} other")] {
        assert!(!fixture.allows("sexton", request).await, "{request}");
    }
}

#[tokio::test]
async fn each_loop_runs_alone_with_only_its_own_rights() {
    let fixture = Fixture::start().await;
    let release = Release::install(&fixture, json!({"layout": "split"})).await;
    let accounts = [COLLECTOR, NAMESPACES, QUOTA];
    assert_eq!(release.names("Deployment"), accounts);
    works_and_hands_over(&fixture, &release).await;

    // RBAC's wildcard covers subresources, so the collector's `patch` cannot leave out the statuses.
    let table: [(&str, &[&str]); 10] = [
        ("get secrets", &[COLLECTOR, NAMESPACES]),
        ("delete pods", &[COLLECTOR, NAMESPACES]),
        ("create events", &[COLLECTOR, NAMESPACES, QUOTA]),
        ("patch pods", &[COLLECTOR]),
        ("update pods/finalizers", &[COLLECTOR]),
        ("update namespaces/finalize", &[NAMESPACES]),
        ("patch namespaces/status", &[COLLECTOR, NAMESPACES]),
        ("patch resourcequotas/status", &[COLLECTOR, QUOTA]),
        ("create pods", &[]),
        ("update secrets", &[]),
    ];
    for account in accounts {
        for (request, allowed) in table {
            assert_eq!(fixture.allows(account, request).await, allowed.contains(&account), "{account}: {request}");
        }
        let may_create = fixture.allows_in("kube-system", account, &format!("create {LEASES}")).await;
        assert_eq!(may_create, account == COLLECTOR, "{account}: Leases in kube-system");
        for lease in accounts {
            let allowed = fixture.allows(account, &format!("update {LEASES} {lease}")).await;
            assert_eq!(allowed, lease == account, "{account}: the Lease {lease}");
        }
    }
}

#[tokio::test]
async fn a_dry_run_can_only_read() {
    let fixture = Fixture::start().await;
    let release = Release::install(&fixture, json!({"dryRun": true, "useServiceAccountCredentials": true})).await;
    assert_eq!(release.object("Deployment", "sexton")["spec"]["replicas"], 1);
    assert!(["Role", "PodDisruptionBudget", "FlowSchema"].iter().all(|kind| release.names(kind).is_empty()));
    let rules = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]},
        {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["get"]},
        {"apiGroups": ["apiregistration.k8s.io"], "resources": ["apiservices"], "verbs": ["get"]},
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get"]},
    ]);
    assert_eq!(release.object("ClusterRole", "sexton")["rules"], rules);

    let mut replica = release.start(&fixture).await.remove(0);
    fixture.api.create(MAPS, owned("spared", &fixture.api.create(MAPS, named("owner")).await)).await;
    fixture.api.delete_with(&format!("{MAPS}/owner"), "Background").await;
    replica.process.logged("spared").await;
    replica.assert_never_refused().await;
    assert!(fixture.api.get_or_null(&format!("{MAPS}/spared")).await.is_object());
}

#[tokio::test]
async fn a_dry_run_that_checks_admission_has_the_rights_to_write() {
    let fixture = Fixture::start().await;
    let working = Release::install(&fixture, json!({})).await;
    let mut values = json!({"dryRun": true, "dryRunChecksAdmission": true});
    let checking = Release::install(&fixture, values.clone()).await;
    assert_eq!(checking.object("ClusterRole", "sexton")["rules"], working.object("ClusterRole", "sexton")["rules"]);
    assert!(checking.args("sexton").contains(&"--dry-run=true"));

    values["useServiceAccountCredentials"] = true.into();
    let checking = Release::install(&fixture, values).await;
    assert!(checking.args("sexton").contains(&"--use-service-account-credentials=true"));
    let rules = checking.object("Role", "sexton-loops")["rules"].to_string();
    assert!(rules.contains(r#""serviceaccounts/token""#) && !rules.contains(r#""serviceaccounts""#), "{rules}");
}

#[tokio::test]
async fn with_the_usual_accounts_a_loop_keeps_only_reads_and_its_token() {
    let fixture = Fixture::start().await;
    let release = Release::install(&fixture, json!({"layout": "split", "useServiceAccountCredentials": true})).await;
    let mut replicas = release.start(&fixture).await;
    scenarios::all(&fixture).await;
    for replica in &mut replicas {
        replica.assert_never_refused().await;
    }

    let theirs = ["generic-garbage-collector", "namespace-controller", "resourcequota-controller", "default"];
    for (account, own) in [COLLECTOR, NAMESPACES, QUOTA].into_iter().zip(theirs) {
        for request in ["get secrets", "delete pods", "patch resourcequotas/status", "update namespaces/finalize"] {
            assert!(!fixture.allows(account, request).await, "{account}: {request}");
        }
        for other in theirs {
            let request = format!("create serviceaccounts/token {other}");
            assert_eq!(fixture.allows_in("kube-system", account, &request).await, other == own, "{account}: {request}");
        }
    }
}
