//! The monitor alone, with its alerts and its dashboard.

use serde_json::{Value, json};
use sexton_e2e::{HOLD, items};

use crate::fixture::Fixture;
use crate::release::Release;

const RUNBOOKS: &str = include_str!("../../../../docs/runbooks.md");

#[tokio::test]
async fn the_monitor_only_reads_and_its_alerts_and_panels_name_what_it_exports() {
    let fixture = Fixture::start().await;
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        fixture.define("monitoring.coreos.com", kind).await;
    }
    let (on, off) = (json!({"enabled": true}), json!({"enabled": false}));
    let (env, tolerations) = (json!([{"name": "NO_PROXY", "value": "*"}]), json!([{"operator": "Exists"}]));
    let values = json!({
        "loops": {"garbageCollector": off, "namespace": off, "resourceQuota": off},
        "monitor": {"enabled": true, "olderThan": "0s", "ignore": ["name=ignored"], "dashboard": on, "tolerations": tolerations},
        "metrics": {"serviceMonitor": on, "prometheusRule": on},
        "env": env,
        "serviceAccountAnnotations": {"example.test/role": "reader"},
    });
    let release = Release::install(&fixture, values).await;
    assert_eq!(release.names("Deployment"), ["sexton-monitor"]);
    let pod = &release.object("Deployment", "sexton-monitor")["spec"]["template"]["spec"];
    assert_eq!((&pod["containers"][0]["env"], &pod["tolerations"]), (&env, &tolerations));
    assert_eq!(
        release.object("ServiceAccount", "sexton-monitor")["metadata"]["annotations"]["example.test/role"],
        "reader"
    );
    let mut verbs = release
        .all("ClusterRole")
        .chain(release.all("Role"))
        .flat_map(|role| items(&role["rules"]))
        .flat_map(|rule| items(&rule["verbs"]));
    assert!(verbs.all(|verb| ["get", "list", "watch"].contains(&verb.as_str().unwrap())));

    let owners = json!([{"apiVersion": "v1", "kind": "Secret", "name": "gone", "uid": "1"}]);
    fixture.api.add("default", "Secret", "dangling", json!({"metadata": {"ownerReferences": owners}})).await;
    for name in ["held", "ignored"] {
        fixture
            .api
            .delete(&fixture.api.add("", "Namespace", name, json!({"metadata": {"finalizers": [HOLD]}})).await)
            .await;
    }
    let mut replica = release.start(&fixture).await.remove(0);
    replica.process.until_metric("sexton_findings", |count| count == 1.0).await;
    assert_eq!(replica.process.metric("sexton_stuck_objects").await, 1.0);
    replica.assert_never_refused().await;

    let (_, page) = replica.process.page("/metrics").await;
    let alerts = Vec::from_iter(items(&release.object("PrometheusRule", "sexton")["spec"]["groups"][0]["rules"]));
    let dashboard: Value =
        serde_json::from_str(release.object("ConfigMap", "sexton-dashboard")["data"]["sexton.json"].as_str().unwrap())
            .unwrap();
    let queries =
        items(&dashboard["panels"]).map(|panel| &panel["targets"][0]).chain(alerts[alerts.len() - 3..].iter().copied());
    let words = queries
        .flat_map(|query| query["expr"].as_str().unwrap().split(|each: char| !each.is_alphanumeric() && each != '_'));
    // The other two exist only while a kind or an API is broken.
    let metrics = Vec::from_iter(words.filter(|word| {
        word.starts_with("sexton_") && !["sexton_kind_unsynced", "sexton_api_unavailable"].contains(word)
    }));
    assert!(metrics.len() > 9 && metrics.iter().all(|metric| page.contains(&format!("\n{metric}{{"))), "{metrics:?}");
    for alert in alerts {
        let name = alert["alert"].as_str().unwrap();
        assert_eq!(alert["annotations"]["runbook_url"], format!("docs/runbooks.md#{}", name.to_lowercase()));
        assert!(RUNBOOKS.contains(&format!("\n## {name}\n")), "{name}");
    }
}
