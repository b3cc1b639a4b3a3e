//! Work that takes each kind of request that a loop makes.

use serde_json::{Value, json};

use crate::site::{Site, items};

pub(crate) const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const HOLD: &str = "example.com/hold";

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

pub(crate) async fn all(site: &Site) {
    background(site, "first").await;
    foreground(site).await;
    orphan(site).await;
    repeated_owner(site).await;
    misplaced_owner(site).await;
    quota(site, "first").await;
    namespace(site, "first").await;
}

pub(crate) async fn background(site: &Site, name: &str) {
    let owner = site.post(MAPS, named(name)).await;
    site.post(MAPS, owned(&format!("{name}-dependent"), &owner)).await;
    site.delete(&format!("{MAPS}/{name}"), "Background").await;
    site.gone(&format!("{MAPS}/{name}-dependent")).await;
}

async fn foreground(site: &Site) {
    let owner = site.post(MAPS, named("waiting")).await;
    let mut blocker = owned("blocker", &owner);
    blocker["metadata"]["finalizers"] = json!([HOLD]);
    site.post(MAPS, blocker).await;
    let (owner, blocker) = (format!("{MAPS}/waiting"), format!("{MAPS}/blocker"));
    site.delete(&owner, "Foreground").await;
    site.until(&blocker, "is being deleted", |map| map["metadata"]["deletionTimestamp"].is_string()).await;
    assert!(site.get(&owner).await.is_object());
    site.drop_finalizers(&blocker).await;
    site.gone(&owner).await;
}

/// The dependent is a Role that grants more than the collector has, so the server checks the patch for escalation.
async fn orphan(site: &Site) {
    let roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles";
    let mut role = owned("orphan", &site.post(MAPS, named("parent")).await);
    role["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]);
    site.post(roles, role).await;
    site.delete(&format!("{MAPS}/parent"), "Orphan").await;
    site.gone(&format!("{MAPS}/parent")).await;
    let role = site.get(&format!("{roles}/orphan")).await;
    assert!(role.is_object() && role["metadata"]["ownerReferences"].is_null(), "{role}");
}

/// OwnerReferencesPermissionEnforcement takes the first of two references to one owner for a newly blocking one.
async fn repeated_owner(site: &Site) {
    let (stays, goes) = (site.post(MAPS, named("stays")).await, site.post(MAPS, named("goes")).await);
    let owners = [reference(&stays, true), reference(&stays, false), reference(&goes, true)];
    site.post(MAPS, json!({"metadata": {"name": "shared", "ownerReferences": owners}})).await;
    site.delete(&format!("{MAPS}/goes"), "Background").await;
    let pruned = |map: &Value| map["metadata"]["ownerReferences"] == json!(owners[..2]);
    site.until(&format!("{MAPS}/shared"), "loses one owner", pruned).await;
}

async fn misplaced_owner(site: &Site) {
    let owner = site.post(MAPS, named("elsewhere")).await;
    site.post("/apis/rbac.authorization.k8s.io/v1/clusterroles", owned("misplaced", &owner)).await;
    event(site, "OwnerRefInvalidNamespace", "misplaced").await;
}

async fn event(site: &Site, reason: &str, object: &str) {
    let path = format!("/api/v1/events?fieldSelector=reason%3D{reason},involvedObject.name%3D{object}");
    site.until(&path, "has an Event", |list| items(&list["items"]).count() > 0).await;
}

/// Counts a kind that is newer than the process.
pub(crate) async fn quota(site: &Site, name: &str) {
    let group = format!("{name}.example.com");
    site.define(&group, "Widget").await;
    let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": name}});
    site.post(&format!("/apis/{group}/v1/namespaces/default/widgets"), widget).await;
    let (quotas, count) = ("/api/v1/namespaces/default/resourcequotas", format!("count/widgets.{group}"));
    site.post(quotas, json!({"metadata": {"name": name}, "spec": {"hard": {&count: "5", "pods": "5"}}})).await;
    let counted = |quota: &Value| quota["status"]["used"] == json!({&count: "1", "pods": "0"});
    site.until(&format!("{quotas}/{name}"), "is counted", counted).await;
}

pub(crate) async fn namespace(site: &Site, name: &str) {
    let path = format!("/api/v1/namespaces/{name}");
    site.post("/api/v1/namespaces", named(name)).await;
    site.post(&format!("{path}/secrets"), named("loose")).await;
    site.post(&format!("{path}/configmaps"), json!({"metadata": {"name": "held", "finalizers": [HOLD]}})).await;
    site.delete(&path, "Background").await;
    let held = |condition: &Value| condition["type"] == "NamespaceFinalizersRemaining" && condition["status"] == "True";
    site.until(&path, "says what holds it", |namespace| items(&namespace["status"]["conditions"]).any(held)).await;
    event(site, "NamespaceDeletionWaiting", name).await;
    site.drop_finalizers(&format!("{path}/configmaps/held")).await;
    site.gone(&path).await;
    assert!(site.get(&format!("{path}/secrets/loose")).await.is_null());
}
