//! Services and claims get what they ask for, follow changes, and leave nothing.

use serde_json::json;
use sexton_cloud_e2e::{CLAIMS, Call, Fault, NODES, SERVICES, TestCloud, VOLUMES};

use crate::support::{Fixture, NETWORK};

#[tokio::test]
async fn a_load_balancer_follows_its_service_and_the_nodes() {
    let mut fixture = Fixture::start().await;
    fixture.api.create(NODES, fixture.instance("east-a", "untagged", json!({}))).await;
    fixture.run(&[]);
    let ports = json!([{"name": "t", "port": 53}, {"name": "u", "port": 53, "protocol": "UDP"}]);
    fixture.service("web", json!({}), json!({"ports": ports, "loadBalancerSourceRanges": ["10.2.3.4/16"]})).await;
    fixture.until_served("web").await;
    let field = |fixture: &Fixture, part, field: &str| fixture.those(part)[0][field].take();
    assert_eq!(field(&fixture, "-clients", "sourceRanges"), json!(["10.2.0.0/16"]));
    assert_eq!(field(&fixture, "-others", "destinationRanges"), field(&fixture, "-clients", "destinationRanges"));
    assert_eq!(field(&fixture, "/forwardingRules/", "loadBalancingScheme"), "INTERNAL");
    assert_eq!(fixture.proxy.writes()[fixture.proxy.writes().len() - 2..], ["forwardingRules.insert"; 2]);

    fixture.proxy.take_calls();
    let near = fixture.add_node("east-a").await;
    fixture.nodes.push(near);
    fixture.until_served("web").await;
    assert_eq!(fixture.proxy.writes(), ["networkEndpointGroups.attachNetworkEndpoints"]);

    for node in std::mem::take(&mut fixture.nodes) {
        fixture.delete(NODES, &node).await;
    }
    fixture.nodes = vec![fixture.add_node("east-b").await];
    let spec = json!({"ports": [{"port": 80}], "externalTrafficPolicy": "Local", "loadBalancerSourceRanges": null});
    let annotations = json!({"sexton/scheme": "internet-facing"});
    let changed = fixture.patch(SERVICES, "web", json!({"metadata": {"annotations": annotations}, "spec": spec})).await;
    fixture.until_served("web").await;
    fixture.until("the old parts have gone", async |fixture| fixture.all().len() == 8).await;
    assert_eq!(field(&fixture, "/addresses/", "addressType"), "EXTERNAL");
    assert_eq!(field(&fixture, "-clients", "sourceRanges"), json!(["0.0.0.0/0"]));
    assert_eq!(field(&fixture, "/healthChecks/", "httpHealthCheck")["port"], changed["spec"]["healthCheckNodePort"]);

    fixture.patch(SERVICES, "web", json!({"spec": {"type": "ClusterIP"}})).await;
    fixture.wait_for_event("web", "DeletedLoadBalancer", "Nothing").await;
    assert_eq!(fixture.all(), [].into());
    fixture.controller().stop().await;
}

#[tokio::test]
async fn a_finalizer_waits_for_an_operation_that_has_outlived_the_controller() {
    let mut fixture = Fixture::with_storage().await;
    fixture.proxy.script(|call| if call.action().ends_with("insert") { Fault::KillAfter } else { Fault::Pass });
    fixture.run(&["--controllers=service,volume"]);
    for (kills, collection) in [(1, SERVICES), (2, CLAIMS)] {
        fixture.proxy.state().is_frozen = true;
        match collection {
            SERVICES => drop(fixture.public_service("it").await),
            _ => drop(fixture.claim("it", "delete").await),
        }
        sexton_e2e::wait_until("it is killed", async || fixture.proxy.state().kills == kills).await;
        fixture.delete(collection, "it").await;
        fixture.proxy.take_calls();
        fixture
            .until("it has looked three times", async |fixture| {
                fixture.proxy.count("globalOperations.aggregatedList") >= 3
            })
            .await;
        assert!(fixture.all().is_empty() && !fixture.get(collection, "it").await.is_null());
        fixture.proxy.state().is_frozen = false;
        fixture.until_gone(collection, "it").await;
        assert_eq!((fixture.all(), fixture.proxy.writes().len()), ([].into(), 1));
    }
}

#[tokio::test]
async fn in_a_shared_vpc_the_firewalls_are_the_host_projects_and_nothing_opens_without_them() {
    let mut fixture = Fixture::start().await;
    let network = fixture.insert("projects/host/global/networks", json!({"name": "vpc"}));
    let subnet = fixture.insert("projects/host/regions/east/subnetworks", json!({"name": "nodes", "network": network}));
    let node = fixture.instance(
        "east-a",
        "lab-node",
        json!({"networkInterfaces": [{"network": network, "subnetwork": subnet}]}),
    );
    fixture.nodes = vec![fixture.api.create(NODES, node).await["metadata"]["name"].as_str().unwrap().into()];
    fixture
        .proxy
        .script(|call| if call.action() == "firewalls.insert" { Fault::Refuse("forbidden") } else { Fault::Pass });
    fixture.run(&["--subnet", &subnet]);
    fixture.public_service("web").await;
    fixture.wait_for_event("web", "SyncLoadBalancerFailed", "forbidden").await;
    assert_eq!(fixture.proxy.count("forwardingRules.insert"), 0);
    fixture.proxy.script(|_| Fault::Pass);
    fixture.until_served("web").await;
    assert_eq!(fixture.those("projects/host/global/firewalls").len(), 3);
    assert!(fixture.those("sexton-").iter().all(|part| !part.to_string().contains(NETWORK)));
    fixture.delete(SERVICES, "web").await;
    fixture.until_gone(SERVICES, "web").await;
    assert_eq!(fixture.all(), [].into());
}

#[tokio::test]
async fn a_disk_gets_its_parameters_and_stays_while_it_is_attached() {
    let mut fixture = Fixture::with_storage().await;
    fixture.class("fast", json!({"parameters": {"type": "pd-ssd"}})).await;
    fixture.run(&[]);
    let name = fixture.claim("data", "fast").await;
    let path = fixture.until_bound("data").await;
    let (disk, spec) = (fixture.read(&path), fixture.get(VOLUMES, &name).await["spec"].take());
    assert!(disk["type"].as_str().unwrap().ends_with("zones/east-a/diskTypes/pd-ssd") && disk["sizeGb"] == "2");
    assert!(
        spec["csi"]["driver"] == "pd.csi.storage.gke.io"
            && spec["nodeAffinity"].to_string().contains("topology.gke.io/zone")
    );

    let user = fixture.instance("east-a", "other", json!({"disks": [{"source": path}]}));
    fixture.delete(CLAIMS, "data").await;
    fixture.wait_for_event(&name, "Waiting", "IN_USE").await;
    fixture.remove_server(user["metadata"]["name"].as_str().unwrap());
    fixture.until_gone(VOLUMES, &name).await;
    assert_eq!(fixture.all(), [].into());
}
