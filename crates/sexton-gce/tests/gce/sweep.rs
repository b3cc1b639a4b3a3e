//! `sweep` deletes what it can prove to be this cluster's leak, and nothing else.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sexton_cloud_e2e::{Call, Fault, TestCloud, VOLUMES};
use sexton_e2e::Kind;

use crate::support::{Fixture, Maker, PROJECT};

const DELETE: &str = "sweep --min-age=0s --delete --delete-volumes";

async fn foreign_service(fixture: &Fixture, name: &str) -> String {
    fixture.service(name, json!({}), json!({"loadBalancerClass": null})).await["metadata"]["uid"]
        .as_str()
        .unwrap()
        .into()
}

async fn ingress(fixture: &Fixture, name: &str, annotations: Value) {
    let spec = json!({"defaultBackend": {"service": {"name": name, "port": {"number": 80}}}});
    let ingress = json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec});
    fixture.api.create("/apis/networking.k8s.io/v1/namespaces/default/ingresses", ingress).await;
}

#[tokio::test]
async fn of_two_clusters_in_one_project_only_this_ones_leaks_go() {
    let fixture = Fixture::start().await;
    let (lab, neighbour) = (Maker::of_lab(&fixture).await, Maker::of_neighbour(&fixture));
    let theirs = &(&neighbour.one_of_each("gone", "b") | &neighbour.one_of_each("web", "c")) | &neighbour.shared;
    let (mut leaks, backend) = (lab.one_of_each("gone", "d"), lab.backend("web"));
    // It has a live Ingress's backend, which that Ingress's annotation names.
    leaks.extend(lab.ingress("twin", &backend[0], false));
    leaks.extend(lab.external("web", "e", false));
    ingress(&fixture, "web", json!({"ingress.kubernetes.io/backends": backend[0].rsplit('/').next()})).await;
    let live = [
        lab.external("web", &foreign_service(&fixture, "web").await, true),
        lab.internal("inner", &foreign_service(&fixture, "inner").await),
        lab.subsetted("web"),
        lab.ingress("web", &backend[0], false),
        lab.ingress("web", &backend[0], true),
        lab.shared.clone(),
        backend.into(),
    ];
    let live: BTreeSet<String> = live.into_iter().flatten().collect();

    fixture.proxy.state().page_size = Some(3);
    let report = fixture.report("sweep --min-age=0s");
    assert_eq!((report.those("leaked"), &report.those("live") | &report.those("held")), (leaks.clone(), live.clone()));
    assert!(
        report.log.contains(&format!("--cluster-uid={} --cluster-id={} --node-tags=lab-node\n", lab.uid, lab.id)),
        "{report:?}"
    );
    fixture.report(&format!("{DELETE} --only-cluster")).assert_refused("--only-cluster seems to be untrue");
    assert_eq!(fixture.proxy.writes(), [""; 0]);

    let report = fixture.report(DELETE);
    assert_eq!((report.status, report.those("deleted"), fixture.all()), (0, leaks, &live | &theirs), "{report:?}");
}

#[tokio::test]
async fn after_a_crash_at_any_write_the_next_sweep_proves_and_finishes_the_rest() {
    let fixture = Fixture::start().await;
    let (mut lab, neighbour) = (Maker::of_lab(&fixture).await, Maker::of_neighbour(&fixture));
    let theirs = &neighbour.one_of_each("gone", "b") | &neighbour.shared;
    let mut leaks = &lab.one_of_each("gone", "d") | &lab.shared;
    // The firewalls of this one prove nothing, because another instance has their tag too.
    lab.tag = "ssh";
    leaks.extend(lab.external("plain", "f", false));

    fixture.proxy.script(|call| if call.is_write() { Fault::KillAfter } else { Fault::Pass });
    let mut crashes = 0;
    while fixture.report_or_die(DELETE).await.is_none() {
        crashes += 1;
        assert!(crashes <= 2 * leaks.len(), "{:?}", fixture.proxy.writes());
    }
    assert_eq!((fixture.all(), crashes >= leaks.len()), (theirs, true));
}

#[tokio::test]
async fn what_cannot_be_proved_is_held_until_the_user_says_that_there_is_one_cluster() {
    let fixture = Fixture::start().await;
    let lab = Maker::of_lab(&fixture).await;
    let (lone, asked_for, unlabelled) = (lab.address("gone", "1"), lab.address("gone", "2"), lab.disk("1", json!({})));
    let spec = json!({"loadBalancerClass": null, "loadBalancerIP": fixture.read(&asked_for)["address"]});
    fixture.service("heir", json!({}), spec).await;
    let cut = fixture.insert("global/urlMaps", json!({"name": format!("k8s-um-{}--{:.6}0", "x".repeat(47), lab.id)}));
    let rows = [(&asked_for, "live", "Service default/heir names it"), (&cut, "held", "")];
    let report = fixture.report(DELETE);
    report.assert_has(&[(&lone, "held", "--only-cluster"), (&unlabelled, "held", "--only-cluster"), rows[0], rows[1]]);
    let report = fixture.report(&format!("{DELETE} --only-cluster"));
    report.assert_has(&[(&lone, "deleted", ""), (&unlabelled, "deleted", ""), rows[0], rows[1]]);

    fixture.instance("east-a", "other", json!({"disks": [{"source": lab.disk("2", json!({}))}]}));
    fixture.report(&format!("{DELETE} --only-cluster")).assert_refused("is no node, but has the disk");
}

#[tokio::test]
async fn any_sign_of_use_wins() {
    let fixture = Fixture::start().await;
    let lab = Maker::of_lab(&fixture).await;
    let find = |made: &BTreeSet<String>, part: &str| made.iter().find(|path| path.contains(part)).unwrap().clone();
    let (published, routed, cloned) =
        (lab.internal("published", "1"), lab.internal("routed", "2"), lab.subsetted("cloned"));
    let attachment = json!({"name": "own", "targetService": find(&published, "/forwardingRules/")});
    fixture.insert("regions/east/serviceAttachments", attachment);
    let next_hop = &fixture.read(&find(&routed, "/forwardingRules/"))["IPAddress"];
    fixture.insert("global/routes", json!({"name": "own", "nextHopIlb": next_hop}));
    let stranger = fixture.instance("east-a", "other", json!({}));
    fixture.add_member(&find(&cloned, "/networkEndpointGroups/"), stranger["metadata"]["name"].as_str().unwrap());

    let standalone = lab.endpoint_group(&format!("k8s1-{:.8}-default-gone-80-0a1b2c3d", lab.id), "gone");
    fixture.insert(
        "global/backendServices",
        json!({"name": standalone.rsplit('/').next(), "backends": [{"group": standalone}]}),
    );
    let (kind, recorded) =
        (Kind::in_group("networking.gke.io", "ServiceNetworkEndpointGroup"), lab.endpoint_group("chosen", "gone"));
    fixture.api.define(&kind).await;
    let record = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": {"name": "chosen"}});
    fixture.api.create(&kind.collection("default"), record).await;
    let of_router = lab.address("gone", "3");
    fixture.insert("regions/east/routers", json!({"name": "own", "nats": [{"name": "nat", "natIps": [of_router]}]}));
    foreign_service(&fixture, "any").await;

    fixture.report(&format!("{DELETE} --only-cluster")).assert_has(&[
        (&find(&published, "/forwardingRules/"), "held", "serviceAttachments/own uses it"),
        (&find(&routed, "/forwardingRules/"), "held", "routes/own uses it"),
        (&find(&cloned, "/forwardingRules/"), "held", "no node of this cluster"),
        (&standalone, "held", "uses it"),
        (&recorded, "live", ""),
        (&of_router, "held", "routers/own uses it"),
    ]);
    assert_eq!(fixture.proxy.writes(), [""; 0]);
}

#[tokio::test]
async fn a_disk_goes_only_with_a_drivers_description_and_labels_that_are_this_clusters() {
    let fixture = Fixture::start().await;
    let (lab, neighbour) = (Maker::of_lab(&fixture).await, Maker::of_neighbour(&fixture));
    let with = |field: &str, value: Value| {
        let mut fields = lab.labels();
        fields[field] = value;
        fields
    };
    let own = lab.disk(&fixture.claim("data", "other").await["pvc-".len()..], lab.labels());
    let (leaked, attached, in_tree) =
        (lab.disk("1", lab.labels()), lab.disk("2", lab.labels()), lab.disk("3", lab.labels()));
    let plain = lab.disk("4", with("description", json!("Disk created by GCE-PD CSI Driver")));
    let restored = lab.disk("5", with("sourceSnapshot", json!(format!("{PROJECT}/global/snapshots/backup"))));
    lab.disk("6", with("description", json!("Made by hand")));
    fixture.instance("east-a", "other", json!({"disks": [{"source": attached}]}));
    // That this cluster uses one of the neighbour's disks does not make the others its own.
    let (_, borrowed) = (neighbour.disk("7", neighbour.labels()), neighbour.disk("8", neighbour.labels()));
    let sources = [
        json!({"gcePersistentDisk": {"pdName": in_tree.rsplit('/').next()}}),
        json!({"csi": {"driver": "pd.csi.storage.gke.io", "volumeHandle": borrowed.replace("east-a", "UNSPECIFIED")}}),
    ];
    for mut spec in sources {
        (spec["capacity"], spec["accessModes"]) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
        fixture.api.create(VOLUMES, json!({"metadata": {"generateName": "pv-"}, "spec": spec})).await;
    }
    let (before, report) = (fixture.all(), fixture.report(DELETE));
    report.assert_has(&[
        (&own, "live", ""),
        (&in_tree, "live", ""),
        (&attached, "held", "uses it"),
        (&restored, "held", "restored"),
    ]);
    assert_eq!(&(&before - &fixture.all()) - &lab.shared, [leaked, plain].into());
    assert!(report.log.contains("--disk-cluster=east/lab-node"));
}

#[tokio::test]
async fn a_namesake_that_is_made_at_the_last_moment_stays() {
    let fixture = Fixture::start().await;
    let lab = Maker::of_lab(&fixture).await;
    foreign_service(&fixture, "any").await;
    let (address, disk) = (lab.address("gone", "1"), lab.disk("1", json!({})));
    let ids = [&address, &disk].map(|path| format!(r#""id":{}"#, fixture.read(path)["id"]).leak());
    // The listing shows each with the id of an earlier resource of its name.
    let [of_address, of_disk] = ids.map(|id| &*id);
    fixture.proxy.script(move |call| match call.action() {
        "addresses.aggregatedList" => Fault::Edit(of_address, r#""id":"999999""#),
        "disks.aggregatedList" => Fault::Edit(of_disk, r#""id":"999999""#),
        _ => Fault::Pass,
    });
    assert_eq!(fixture.report(&format!("{DELETE} --only-cluster")).status, 0);
    assert!(fixture.all().is_superset(&[address, disk].into()));
}
