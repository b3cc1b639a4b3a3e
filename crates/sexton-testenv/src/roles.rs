//! Gives aggregated ClusterRoles their rules. Without it, `admin`, `edit` and `view` allow nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use sexton_runtime::internal::{Requeue, Trigger, WorkQueue};
use sexton_runtime::{Backoff, Caches, Call, Collection};

use crate::api::Api;
use crate::json::{Json, items, name, selects};

const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(10));
/// Roles come in bursts, such as the seventy of a new cluster.
const BATCH_TIME: Duration = Duration::from_millis(25);
const DEFAULT_ROLES: [&str; 3] = ["admin", "edit", "view"];

fn cluster_roles() -> Collection {
    Collection::new("rbac.authorization.k8s.io", "v1", "clusterroles")
}

pub(crate) async fn run(caches: Caches) {
    let cache = caches.watch::<Json>(cluster_roles());
    let triggers = cache.changes().map(|_| Trigger::Object { key: String::new(), object: None, is_managed: true });
    let reconcile = async |_: &str, _, (): &mut ()| {
        tokio::time::sleep(BATCH_TIME).await;
        let all = cache.all();
        let mut roles: Vec<&Value> = all.iter().map(|role| &**role).collect();
        roles.sort_by_key(|role| name(role));
        let mut requeue = Requeue::Never;
        for role in roles.iter().filter(|role| is_aggregated(role)) {
            let rules = rules_of(role, &roles);
            if rules.iter().copied().eq(items(&role["rules"])) {
                continue;
            }
            let patch =
                json!({ "metadata": { "resourceVersion": role["metadata"]["resourceVersion"] }, "rules": rules });
            let call = Call::new("PATCH", cluster_roles().path("", name(role)));
            if caches.client().send(call.body("application/merge-patch+json", patch.to_string())).await.is_err() {
                requeue = Requeue::Failed;
            }
        }
        requeue
    };
    WorkQueue::new(1, RETRY, RETRY).run(triggers, |_| {}, reconcile).await;
}

fn is_aggregated(role: &Value) -> bool {
    role["aggregationRule"].is_object()
}

/// The distinct rules of the plain roles that `role` selects, directly or through other aggregated roles.
fn rules_of<'a>(role: &'a Value, roles: &[&'a Value]) -> Vec<&'a Value> {
    let (mut rules, mut seen, mut unread) = (Vec::new(), BTreeSet::from([name(role)]), vec![role]);
    while let Some(next) = unread.pop() {
        for selector in items(&next["aggregationRule"]["clusterRoleSelectors"]) {
            for selected in roles.iter().filter(|each| selects(selector, each) && seen.insert(name(each))) {
                if is_aggregated(selected) {
                    unread.push(selected);
                    continue;
                }
                for rule in items(&selected["rules"]) {
                    if !rules.contains(&rule) {
                        rules.push(rule);
                    }
                }
            }
        }
    }
    rules
}

/// Fails until each default role has the rules that Kubernetes ships for it.
pub(crate) async fn check_aggregated(api: &Api) -> Result<(), String> {
    let read = async |role: String| match api.get(&cluster_roles().path("", &role)).await {
        // A flag may have turned RBAC off.
        Err(error) if error.is_not_found() => Ok(Value::Null),
        outcome => outcome.map_err(|error| error.to_string()),
    };
    let mut expected = Vec::new();
    for role in DEFAULT_ROLES.into_iter().rev() {
        expected.extend(items(&read(format!("system:aggregate-to-{role}")).await?["rules"]).cloned());
        let found = read(role.into()).await?;
        if !expected.iter().all(|rule| items(&found["rules"]).any(|each| each == rule)) {
            return Err(format!("the ClusterRole {role} lacks its rules"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_pass_through_aggregated_roles_once_even_in_a_cycle() {
        let role = |name: &str, label: &str, selects: Option<&str>, rules: &[&str]| {
            let rule = selects.map(|to| json!({ "clusterRoleSelectors": [{ "matchLabels": { "to": to } }] }));
            json!({ "metadata": { "name": name, "labels": { "to": label } }, "aggregationRule": rule, "rules": rules })
        };
        let roles = [
            role("admin", "edit", Some("admin"), &["stale"]),
            role("edit", "admin", Some("edit"), &["stale"]),
            role("empty", "", Some("nothing"), &["stale"]),
            role("for-admin", "admin", None, &["grant", "read"]),
            role("for-edit", "edit", None, &["read", "write"]),
        ];
        let all = Vec::from_iter(&roles);
        let table: [&[&str]; 3] = [&["grant", "read", "write"], &["read", "write", "grant"], &[]];
        for (role, expected) in roles.iter().zip(table) {
            assert_eq!(rules_of(role, &all), expected, "{}", name(role));
        }
    }
}
