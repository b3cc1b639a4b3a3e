//! Services and claims get what they ask for, follow changes, and leave nothing.

use serde_json::{Value, json};
use sexton_cloud_e2e::{CLAIMS, NODES, SERVICES, TestCloud, VOLUMES};

use crate::support::{BALANCERS, Fixture, LAB, fresh_uuid, id};

fn column(fixture: &Fixture, list: &str, field: &str) -> Value {
    fixture.project.list(list).iter().map(|each| each[field].clone()).collect()
}

#[tokio::test]
async fn a_load_balancer_follows_its_service_and_the_nodes() {
    let mut fixture = Fixture::start().await;
    fixture.run(&[]);
    let ports = json!([{"name": "t", "port": 53}, {"name": "u", "port": 53, "protocol": "UDP"}]);
    fixture.service("web", json!({}), json!({"ports": ports, "loadBalancerSourceRanges": ["10.2.3.4/16"]})).await;
    fixture.until_served("web").await;
    assert_eq!(column(&fixture, "octavia/lbaas/listeners", "allowed_cidrs"), json!([["10.2.0.0/16"], ["10.2.0.0/16"]]));
    assert_eq!(fixture.proxy.writes(), ["POST loadbalancers"]);

    fixture.delete(NODES, &fixture.nodes[0]).await;
    fixture.nodes[0] = fixture.add_node("nova").await;
    let ports = json!([{"name": "t", "port": 53}, {"name": "w", "port": 80}]);
    let spec = json!({"ports": ports, "externalTrafficPolicy": "Local", "loadBalancerSourceRanges": null});
    let annotations = json!({"sexton/scheme": "internet-facing"});
    let changed = fixture.patch(SERVICES, "web", json!({"metadata": {"annotations": annotations}, "spec": spec})).await;
    fixture.until("it is public", async |fixture| fixture.all().len() == 2).await;
    fixture.until_served("web").await;
    assert_eq!(column(&fixture, "octavia/lbaas/listeners", "allowed_cidrs"), json!([null, null]));
    assert_eq!(column(&fixture, "octavia/lbaas/healthmonitors", "url_path"), json!(["/healthz", "/healthz"]));
    let members = format!("octavia/lbaas/pools/{}/members", id(&fixture.project.list("octavia/lbaas/pools")[0]));
    assert_eq!(column(&fixture, &members, "monitor_port")[0], changed["spec"]["healthCheckNodePort"]);

    fixture.patch(SERVICES, "web", json!({"spec": {"type": "ClusterIP"}})).await;
    fixture.wait_for_event("web", "DeletedLoadBalancer", "Nothing").await;
    assert_eq!((fixture.all(), fixture.proxy.count("POST loadbalancers")), ([].into(), 1));
    fixture.controller().stop().await;
}

#[tokio::test]
async fn a_double_is_removed_and_an_address_that_someone_took_stays() {
    let mut fixture = Fixture::start().await;
    fixture.run(&[]);
    fixture.public_service("web").await;
    fixture.until_served("web").await;
    fixture.kill();
    let (project, before) = (fixture.project.clone(), fixture.all());
    let tags = column(&fixture, BALANCERS, "tags")[0].take();
    project.create(BALANCERS, json!({"tags": tags, "vip_subnet_id": project.subnet}));
    fixture.proxy.state().page_size = Some(1);
    fixture.run(&[]);
    fixture.until("the first is left", async |fixture| fixture.all() == before).await;

    fixture.kill();
    let address = id(&project.list("neutron/floatingips")[0]);
    let change = json!({"floatingip": {"port_id": id(&project.server())}});
    project.call("PUT", &format!("neutron/floatingips/{address}"), change);
    fixture.delete(SERVICES, "web").await;
    fixture.run(&[]);
    fixture.until_gone(SERVICES, "web").await;
    assert_eq!(fixture.all(), [address].into());
}

#[tokio::test]
async fn a_volume_that_fails_or_has_a_snapshot_is_an_event() {
    let mut fixture = Fixture::with_storage().await;
    let (project, broken) = (fixture.project.clone(), fresh_uuid());
    let kind = json!({"name": broken, "extra_specs": {"volume_backend_name": "missing"}});
    LAB.admin.call("POST", "cinder/types", json!({"volume_type": kind}));
    fixture.class("broken", json!({"parameters": {"type": broken}})).await;
    fixture.run(&[]);
    fixture.claim("failed", "broken").await;
    fixture.wait_for_event("failed", "ProvisioningFailed", "could not make the volume").await;
    fixture.delete(CLAIMS, "failed").await;
    fixture.until_gone(CLAIMS, "failed").await;
    assert_eq!(fixture.all(), [].into());

    let name = fixture.claim("data", "delete").await;
    let volume = fixture.until_bound("data").await;
    let source = json!({"driver": "cinder.csi.openstack.org", "fsType": "ext4", "volumeHandle": volume});
    assert_eq!(fixture.get(VOLUMES, &name).await["spec"]["csi"], source);
    let snapshot =
        format!("cinder/snapshots/{}", id(&project.create("cinder/snapshots", json!({"volume_id": volume}))));
    project.until_status(&snapshot, "available").await;
    fixture.delete(CLAIMS, "data").await;
    fixture.wait_for_event(&name, "Waiting", "has snapshots").await;
    project.call("DELETE", &snapshot, Value::Null);
    fixture.until_gone(VOLUMES, &name).await;
    assert_eq!(fixture.all(), [].into());
}
