//! Values reach the objects, and bad ones are refused.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sexton_e2e::items;

use crate::fixture::Fixture;
use crate::release::{Release, render};

/// Some metrics exist only while something is wrong, so a healthy `/metrics` cannot list them.
const METRICS_SOURCE: &str = include_str!("../../../sexton-controllers/src/status.rs");

fn selects(selector: &Value, object: &Value) -> bool {
    selector.as_object().unwrap().iter().all(|(key, value)| object["metadata"]["labels"][key] == *value)
}

#[tokio::test]
async fn pod_settings_reach_their_deployments() {
    let fixture = Fixture::start().await;
    let image = format!("example.com/sexton@sha256:{}", "0".repeat(64));
    let (repository, digest) = image.split_once('@').unwrap();
    let tolerations = json!([{"key": "dedicated", "operator": "Exists"}]);
    let values = json!({
        "layout": "split",
        "image": {"repository": repository, "digest": digest},
        "extraArgs": ["--v=2"],
        "nodeSelector": {"pool": "system"},
        "tolerations": tolerations,
        "priorityClassName": "high",
        "loops": {
            "namespace": {"enabled": false},
            "resourceQuota": {"replicas": 1, "extraArgs": ["--v=4"], "resources": {"limits": {"memory": "1Gi"}}},
        },
    });
    let release = Release::install(&fixture, values).await;
    let names = ["sexton-garbage-collector", "sexton-resource-quota"];
    assert_eq!(release.names("Deployment"), names);
    assert_eq!(release.names("ClusterRole"), names);
    assert_eq!(release.names("PodDisruptionBudget"), names[..1]);
    for (name, flag, limit) in [(names[0], "--v=2", Value::Null), (names[1], "--v=4", json!("1Gi"))] {
        let template = &release.object("Deployment", name)["spec"]["template"];
        let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
        assert_eq!(container["image"], image);
        assert_eq!(items(&container["args"]).last().unwrap(), flag);
        assert_eq!(container["resources"]["limits"]["memory"], limit);
        assert_eq!((&pod["nodeSelector"]["pool"], &pod["priorityClassName"]), (&json!("system"), &json!("high")));
        assert_eq!(pod["tolerations"], tolerations);
        assert!(selects(&pod["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"], template));
        for service in release.all("Service") {
            assert_eq!(selects(&service["spec"]["selector"], template), service["metadata"]["name"] == name);
        }
    }

    // Shows that Pod Security is really judging the chart.
    let as_root = render(&json!({"podSecurityContext": {"runAsNonRoot": false}})).await.unwrap();
    let error = fixture.apply(&as_root).unwrap_err();
    assert!(error.contains("would violate PodSecurity"), "{error}");
}

#[tokio::test]
async fn alerts_name_metrics_and_jobs_that_exist() {
    let fixture = Fixture::start().await;
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        fixture.define("monitoring.coreos.com", kind).await;
    }
    let on = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let values = json!({"layout": "split", "metrics": {"serviceMonitor": on, "prometheusRule": on}});
    let release = Release::install(&fixture, values).await;
    let resource = release.object("PrometheusRule", "sexton");
    assert!(selects(&on["labels"], resource));

    let (mut alerts, mut jobs) = (Vec::new(), BTreeSet::new());
    for rule in items(&resource["spec"]["groups"][0]["rules"]) {
        let expression = rule["expr"].as_str().unwrap();
        let words = expression.split(|each: char| !each.is_alphanumeric() && !"_-".contains(each));
        let metrics: Vec<_> = words.clone().filter(|word| word.starts_with("sexton_")).collect();
        let exists = |metric| METRICS_SOURCE.contains(&format!("\"{metric}\""));
        assert!(!metrics.is_empty() && metrics.into_iter().all(exists), "{expression}");
        jobs.extend(words.filter(|word| word.starts_with("sexton-")));
        alerts.push(rule["alert"].as_str().unwrap());
    }
    assert_eq!(alerts[..3], ["SextonDeletionStuck", "SextonKindUnsynced", "SextonAPIUnavailable"]);
    assert_eq!(alerts[3..6], ["SextonClusterDown", "SextonWritesRefused", "SextonWorkWaiting"]);
    assert_eq!(alerts[6..], ["SextonCascadeHeld", "SextonNoLeader", "SextonNoLeader", "SextonNoLeader"]);
    let severities = [3, 4, 5].map(|place| &resource["spec"]["groups"][0]["rules"][place]["labels"]["severity"]);
    assert_eq!(severities, ["critical", "warning", "info"]);
    assert_eq!(Vec::from_iter(jobs), release.names("Service"));
    for service in release.all("Service") {
        let monitor = release.object("ServiceMonitor", service["metadata"]["name"].as_str().unwrap());
        assert!(selects(&monitor["spec"]["selector"]["matchLabels"], service) && selects(&on["labels"], monitor));
        assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    }
}

#[tokio::test]
async fn bad_values_are_refused_by_name() {
    let off = json!({"enabled": false});
    let table = [
        (json!({"layout": "both"}), "layout"),
        (json!({"dryrun": true}), "dryrun"),
        (json!({"aws": {"enabled": true, "subnets": ["a"]}}), "aws.clusterName"),
        (json!({"aws": {"enabled": true, "clusterName": "a"}}), "aws.subnets"),
        (json!({"aws": {"enabled": true}, "dryRun": true}), "no dry run"),
        (json!({"openstack": {"enabled": true, "clusterName": "a", "cloudsSecret": "a"}}), "openstack.subnet"),
        (json!({"openstack": {"enabled": true, "clusterName": "a", "subnet": "a"}}), "openstack.cloudsSecret"),
        (json!({"gce": {"enabled": true, "clusterName": "a", "project": "a", "subnet": "a"}}), "gce.nodeTags"),
        (json!({"gce": {"enabled": true, "clusterName": "a", "controllers": ["volume"]}}), "gce.project"),
        (json!({"dryRun": "false"}), "dryRun"),
        (json!({"useServiceAccountCredentials": "false"}), "useServiceAccountCredentials"),
        (json!({"flowSchema": {"priorityLevel": ""}}), "priorityLevel"),
        (json!({"loops": {"deployment": off}}), "deployment"),
        (json!({"loops": {"namespace": {"replicas": 3}}}), "layout=split"),
        (json!({"loops": {"garbageCollector": off, "namespace": off, "resourceQuota": off}}), "every loop"),
        (json!({"metrics": {"service": off, "serviceMonitor": {"enabled": true}}}), "needs metrics.service"),
    ];
    for (values, cause) in table {
        let error = render(&values).await.unwrap_err();
        assert!(error.contains(cause), "{values}: {error}");
    }
}

#[tokio::test]
async fn each_cloud_gets_its_own_credentials() {
    let values = json!({
        "env": [{"name": "HTTPS_PROXY", "value": "only for the controllers"}],
        "aws": {"enabled": true, "clusterName": "a", "subnets": ["a"], "region": "us-east-1"},
        "gce": {"enabled": true, "clusterName": "a", "project": "a", "controllers": ["volume"], "keySecret": "key"},
        // As `--reuse-values` gives it to a release that is older than this key.
        "openstack": {"enabled": true, "clusterName": "a", "subnet": "a", "cloudsSecret": "clouds", "image": null, "env": null},
    });
    let release = Release::install(&Fixture::start().await, values).await;
    let pod = |name| &release.object("Deployment", name)["spec"]["template"]["spec"];
    assert_eq!(pod("sexton-aws")["containers"][0]["env"], json!([{"name": "AWS_REGION", "value": "us-east-1"}]));
    let (container, volume) = (&pod("sexton-openstack")["containers"][0], &pod("sexton-openstack")["volumes"][0]);
    assert_eq!((&container["image"], &container["env"]), (&json!("sexton-openstack:0.1.0"), &Value::Null));
    assert_eq!(container["volumeMounts"][0]["mountPath"], "/etc/openstack");
    assert_eq!(volume["secret"]["secretName"], "clouds");
    let container = &pod("sexton-gce")["containers"][0];
    let key = format!("{}/key.json", container["volumeMounts"][0]["mountPath"].as_str().unwrap());
    assert_eq!(container["env"], json!([{"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": key}]));
}
