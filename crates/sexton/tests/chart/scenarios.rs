//! Work that takes each kind of request that a loop makes.

use serde_json::{Value, json};
use sexton_e2e::{HOLD, items};

use crate::fixture::Fixture;

pub(crate) const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn reference(owner: &Value, blocks: bool) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid, "blockOwnerDeletion": blocks})
}

pub(crate) fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub(crate) fn owned(name: &str, owner: &Value) -> Value {
    json!({"metadata": {"name": name, "ownerReferences": [reference(owner, true)]}})
}

pub(crate) async fn all(fixture: &Fixture) {
    background(fixture, "first").await;
    foreground(fixture).await;
    orphan(fixture).await;
    repeated_owner(fixture).await;
    misplaced_owner(fixture).await;
    quota(fixture, "first").await;
    namespace(fixture, "first").await;
}

pub(crate) async fn background(fixture: &Fixture, name: &str) {
    let owner = fixture.api.create(MAPS, named(name)).await;
    fixture.api.create(MAPS, owned(&format!("{name}-dependent"), &owner)).await;
    fixture.api.delete_with(&format!("{MAPS}/{name}"), "Background").await;
    fixture.api.wait_for_deletion(&format!("{MAPS}/{name}-dependent")).await;
}

async fn foreground(fixture: &Fixture) {
    let owner = fixture.api.create(MAPS, named("waiting")).await;
    let mut blocker = owned("blocker", &owner);
    blocker["metadata"]["finalizers"] = json!([HOLD]);
    fixture.api.create(MAPS, blocker).await;
    let (owner, blocker) = (format!("{MAPS}/waiting"), format!("{MAPS}/blocker"));
    fixture.api.delete_with(&owner, "Foreground").await;
    fixture
        .api
        .wait_for_object(&blocker, "is being deleted", |map| map["metadata"]["deletionTimestamp"].is_string())
        .await;
    assert!(fixture.api.get_or_null(&owner).await.is_object());
    fixture.api.remove_finalizers(&blocker).await;
    fixture.api.wait_for_deletion(&owner).await;
}

/// The dependent is a Role that grants more than the collector has, so the server checks the patch for escalation.
async fn orphan(fixture: &Fixture) {
    let roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles";
    let mut role = owned("orphan", &fixture.api.create(MAPS, named("parent")).await);
    role["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]);
    fixture.api.create(roles, role).await;
    fixture.api.delete_with(&format!("{MAPS}/parent"), "Orphan").await;
    fixture.api.wait_for_deletion(&format!("{MAPS}/parent")).await;
    let role = fixture.api.get_or_null(&format!("{roles}/orphan")).await;
    assert!(role.is_object() && role["metadata"]["ownerReferences"].is_null(), "{role}");
}

/// OwnerReferencesPermissionEnforcement takes the first of two references to one owner for a newly blocking one.
async fn repeated_owner(fixture: &Fixture) {
    let (stays, goes) = (fixture.api.create(MAPS, named("stays")).await, fixture.api.create(MAPS, named("goes")).await);
    let owners = [reference(&stays, true), reference(&stays, false), reference(&goes, true)];
    fixture.api.create(MAPS, json!({"metadata": {"name": "shared", "ownerReferences": owners}})).await;
    fixture.api.delete_with(&format!("{MAPS}/goes"), "Background").await;
    let pruned = |map: &Value| map["metadata"]["ownerReferences"] == json!(owners[..2]);
    fixture.api.wait_for_object(&format!("{MAPS}/shared"), "loses one owner", pruned).await;
}

async fn misplaced_owner(fixture: &Fixture) {
    let owner = fixture.api.create(MAPS, named("elsewhere")).await;
    fixture.api.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", owned("misplaced", &owner)).await;
    event(fixture, "OwnerRefInvalidNamespace", "misplaced").await;
}

async fn event(fixture: &Fixture, reason: &str, object: &str) {
    fixture.api.wait_for_event(reason, &format!("involvedObject.name={object}")).await;
}

/// Counts a kind that is newer than the process.
pub(crate) async fn quota(fixture: &Fixture, name: &str) {
    let group = format!("{name}.example.com");
    fixture.define(&group, "Widget").await;
    let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": name}});
    fixture.api.create(&format!("/apis/{group}/v1/namespaces/default/widgets"), widget).await;
    let (quotas, count) = ("/api/v1/namespaces/default/resourcequotas", format!("count/widgets.{group}"));
    fixture.api.create(quotas, json!({"metadata": {"name": name}, "spec": {"hard": {&count: "5", "pods": "5"}}})).await;
    let counted = |quota: &Value| quota["status"]["used"] == json!({&count: "1", "pods": "0"});
    fixture.api.wait_for_object(&format!("{quotas}/{name}"), "is counted", counted).await;
}

pub(crate) async fn namespace(fixture: &Fixture, name: &str) {
    let path = format!("/api/v1/namespaces/{name}");
    fixture.api.create("/api/v1/namespaces", named(name)).await;
    fixture.api.create(&format!("{path}/secrets"), named("loose")).await;
    fixture
        .api
        .create(&format!("{path}/configmaps"), json!({"metadata": {"name": "held", "finalizers": [HOLD]}}))
        .await;
    fixture.api.delete_with(&path, "Background").await;
    let held = |condition: &Value| condition["type"] == "NamespaceFinalizersRemaining" && condition["status"] == "True";
    fixture
        .api
        .wait_for_object(&path, "says what holds it", |namespace| items(&namespace["status"]["conditions"]).any(held))
        .await;
    event(fixture, "NamespaceDeletionWaiting", name).await;
    fixture.api.remove_finalizers(&format!("{path}/configmaps/held")).await;
    fixture.api.wait_for_deletion(&path).await;
    assert!(fixture.api.get_or_null(&format!("{path}/secrets/loose")).await.is_null());
}
