//! `sweep` and `teardown` delete what the other controllers leak, and hold whatever they cannot prove.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sexton_cloud_e2e::{Call, Fault, Report, TestCloud, VOLUMES};

use crate::support::{Fixture, LAB, Project, fresh_uuid, id};

const DELETE: &str = "sweep --min-age=0s --delete";
const DELETE_ALL: &str = "sweep --min-age=0s --delete --delete-volumes --delete-addresses";
const GONE: &str = "kube_service_lab_default_gone";

/// A PersistentVolume with one of the driver's volumes proves that the cluster has this name.
async fn prove_name(fixture: &Fixture, name: &str) -> String {
    let volume = fixture.project.volume(name, json!({})).await;
    let csi = json!({"driver": "cinder.csi.openstack.org", "volumeHandle": volume});
    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "csi": csi});
    fixture.api.create(VOLUMES, json!({"metadata": {"name": name}, "spec": spec})).await;
    volume
}

#[tokio::test]
async fn leaks_go_in_order_and_everything_in_use_stays() {
    let fixture = Fixture::start().await;
    let (project, node) = (&fixture.project, Some(&*fixture.nodes[0]));
    let (node_port, stranger) = (project.port_with(&fixture.nodes[0]), project.server());
    fixture.service("web", json!({}), json!({"loadBalancerClass": null})).await;
    let (leaked, port) = project.balancer(&[GONE], node).await;
    let (of_ingress, _) = project.balancer(&["kube_ingress_lab_default_gone"], None).await;
    let (shared, _) = project.balancer(&["kube_service_lab_default_first", "kube_service_lab_default_web"], None).await;
    let (namesakes, _) =
        project.balancer(&["kube_service_lab_default_theirs"], stranger["fixed_ips"][0]["ip_address"].as_str()).await;
    let (address, loose, moved) = (
        project.address("gone", Some(&port)),
        project.address("kept", None),
        project.address("moved", Some(&id(&stranger))),
    );
    let (group, named) = (project.group("gone", &[&node_port]), project.group("named", &[]));
    let on_stranger = project.group("elsewhere", &[&format!("neutron/ports/{}", id(&stranger))]);
    let own = id(&project.create("neutron/security-groups", json!({"name": "own"})));
    let rule = json!({"security_group_id": own, "direction": "ingress", "remote_group_id": named});
    project.create("neutron/security-group-rules", rule);

    let (data, reserved, saved) = (
        project.volume("lab", json!({})).await,
        project.volume("lab", json!({})).await,
        project.volume("lab", json!({})).await,
    );
    project.call("POST", &format!("cinder/volumes/{reserved}/action"), json!({"os-reserve": {}}));
    let snapshot = id(&project.create("cinder/snapshots", json!({"volume_id": saved})));
    project.until_status(&format!("cinder/snapshots/{snapshot}"), "available").await;
    let restored = project.volume("lab", json!({"snapshot_id": snapshot})).await;
    project.volume("other", json!({})).await;

    let unproved = fixture.report("sweep --min-age=0s");
    assert_eq!(unproved.those("leaked"), [leaked.clone(), address.clone()].into(), "{unproved:?}");
    let (in_use, before) = (prove_name(&fixture, "lab").await, fixture.all());
    fixture.proxy.state().page_size = Some(2);
    fixture.report(DELETE).assert_has(&[
        (&shared, "live", "its owner exists"),
        (&in_use, "live", "PersistentVolume lab has it"),
        (&namesakes, "held", "no node of this cluster"),
        (&moved, "held", "no load balancer's"),
        (&named, "held", "a rule of the security group"),
        (&on_stranger, "held", "no node of this cluster"),
        (&reserved, "held", "its status is attaching"),
        (&saved, "held", "it has snapshots"),
        (&restored, "held", "restored"),
        (&loose, "leaked", "needs --delete-addresses"),
        (&data, "leaked", ""),
    ]);
    assert_eq!(&before - &fixture.all(), [leaked, of_ingress, address, group].into());
    assert_eq!(project.get(&node_port)["security_groups"].as_array().unwrap().len(), 1, "it keeps its default group");
    let mut order = fixture.proxy.writes();
    order.dedup();
    assert_eq!(order, ["DELETE floatingips", "DELETE loadbalancers", "PUT ports", "DELETE security-groups"]);
    assert_eq!(fixture.report(DELETE_ALL).those("deleted"), [loose, data].into());
}

#[tokio::test]
async fn what_is_loose_under_the_default_name_needs_the_users_word() {
    let fixture = Fixture::start().await;
    prove_name(&fixture, "kubernetes").await;
    let volume = fixture.project.volume("kubernetes", json!({})).await;
    let sweep = format!("{DELETE_ALL} --volume-cluster-name=kubernetes");
    fixture.report(&sweep).assert_has(&[(&volume, "held", "--only-cluster")]);
    fixture.report(&format!("{sweep} --only-cluster")).assert_has(&[(&volume, "deleted", "")]);
}

#[tokio::test]
async fn an_address_that_is_put_to_use_at_the_last_moment_stays() {
    let fixture = Fixture::start().await;
    prove_name(&fixture, "lab").await;
    let (project, address) = (fixture.project.clone(), fixture.project.address("gone", None));
    let (path, change) =
        (format!("neutron/floatingips/{address}"), json!({"floatingip": {"port_id": id(&project.server())}}));
    fixture.proxy.script(move |call| {
        if call.is_write() {
            project.call("PUT", &path, change.clone());
        }
        Fault::Pass
    });
    fixture.report(DELETE_ALL).assert_has(&[(&address, "held", "has changed since it was read")]);
    assert!(fixture.all().contains(&address));
}

#[tokio::test]
async fn an_admin_sees_one_project_on_every_page() {
    let (fixture, neighbour) = (Fixture::start().await, Project::open());
    let theirs = BTreeSet::from([neighbour.balancer(&[GONE], None).await.0, neighbour.group("gone", &[])]);
    let mut ours = BTreeSet::from([fixture.project.group("gone", &[])]);
    for _ in 0..2 {
        ours.insert(fixture.project.balancer(&[GONE], None).await.0);
    }
    let admin = fresh_uuid();
    LAB.admin.add_user(&admin, &fixture.project.project, "admin");
    fixture.proxy.state().page_size = Some(1);
    let mut teardown = fixture.command("");
    teardown.env("OS_USERNAME", admin).args(["teardown", "--cluster-name=lab", "--delete", "-ojson"]);
    Report::of(&mut teardown).assert_refused("needs --project");
    let report = Report::of(teardown.args(["--project", &fixture.project.project]));
    assert_eq!((BTreeSet::from_iter(report.verdicts().into_keys()), fixture.all()), (ours, [].into()), "{report:?}");
    assert_eq!(neighbour.all(), theirs);
}

/// `SEXTON_RESOURCES` overrides how many there are.
#[tokio::test]
async fn a_sweeps_calls_grow_with_pages() {
    const PAGE_SIZE: usize = 50;
    let count = std::env::var("SEXTON_RESOURCES").map_or(100, |count| count.parse().unwrap());
    let fixture = Fixture::start().await;
    let (project, unlimited) = (&fixture.project, json!({"quota": {"security_group": -1, "security_group_rule": -1}}));
    LAB.admin.call("PUT", &format!("neutron/quotas/{}", project.project), unlimited);
    prove_name(&fixture, "lab").await;
    for batch in Vec::from_iter((1..count).map(|_| Project::group_fields("gone"))).chunks(10) {
        project.call("POST", "neutron/security-groups", json!({"security_groups": Value::from(batch)}));
    }
    fixture.proxy.state().page_size = Some(PAGE_SIZE);
    assert_eq!(fixture.report("sweep --min-age=0s").verdicts().len(), count);
    let calls = fixture.proxy.take_calls().len();
    println!("{count} resources take {calls} calls");
    assert!(calls <= 8 + count / PAGE_SIZE, "{calls}");
}

#[tokio::test]
async fn an_address_stays_for_a_service_that_asked_to_keep_it() {
    let fixture = Fixture::start().await;
    let (keep, plain) = (json!({"loadbalancer.openstack.org/keep-floatingip": "true"}), json!({}));
    for (name, annotations) in [("keeps", keep), ("plain", plain)] {
        fixture.service(name, annotations, json!({"type": "ClusterIP", "loadBalancerClass": null})).await;
    }
    prove_name(&fixture, "lab").await;
    let [kept, left] = ["keeps", "plain"].map(|service| fixture.project.address(service, None));
    let report = fixture.report("sweep --min-age=0s --delete --delete-addresses");
    report.assert_has(&[(&kept, "live", ""), (&left, "deleted", "")]);
}
