use serde_json::json;
use sexton_cloud::decide::from_json;
use sexton_cloud::decide::owner::Owner;
use sexton_cloud::decide::resource::Kind;

use super::*;

/// The ids of those that are held, among one of each shape. The cluster's PersistentVolume has the volume `used`.
fn held(names: [&str; 2], is_teardown: bool, only_cluster: bool, used: Option<Detail>) -> String {
    let made = |kind: Kind, id: &str, servers: &[&str]| Resource {
        owners: vec![Owner::LoadBalancers],
        network: Some("home".into()),
        servers: servers.iter().map(ToString::to_string).collect(),
        ..Resource::new(kind, id)
    };
    let mut resources = vec![
        made(LOAD_BALANCER, "serving", &["node"]),
        made(LOAD_BALANCER, "empty", &[]),
        Resource { network: Some("far".into()), ..made(LOAD_BALANCER, "far", &["node"]) },
        Detail { ports: ["port".into()].into(), ..Detail::default() }.store(made(ADDRESS, "on-port", &[])),
        made(ADDRESS, "loose", &[]),
        made(SECURITY_GROUP, "on-node", &["node"]),
        made(SECURITY_GROUP, "group", &[]),
        made(VOLUME, "volume", &[]),
        Resource { is_made_by_sexton: true, cluster_uid: Some("this".into()), ..made(VOLUME, "sextons", &[]) },
    ];
    resources.extend(used.map(|detail| detail.store(made(VOLUME, "used", &[]))));
    let mut view = ClusterView { uid: "this".into(), ..ClusterView::default() };
    view.owners.add_volume(&from_json(json!({"spec": {"cinder": {"volumeID": "used"}}}), json!({})));
    let (networks, args) = (["home".into()].into(), SweepArgs { only_cluster, ..SweepArgs::default() });
    hold_unproved(&mut resources, (!is_teardown).then_some((&view, &networks)), names, &args);
    assert!(resources.iter().all(|each| each.needs_flag.is_some() == (each.id == "loose")));
    let held = resources.into_iter().filter(|each| each.hold.is_some() && each.id != "used");
    held.map(|each| each.id).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_name_counts_only_once_the_cluster_uses_something_that_has_it() {
    let (own, copy) = (|| Some(Detail::default()), Some(Detail { has_borrowed_marks: true, ..Detail::default() }));
    let (lab, default, unproved) = (["lab"; 2], [DEFAULT_NAME; 2], "empty far loose on-node group volume");
    let table = [
        (lab, false, false, own(), "far"),
        (lab, false, false, None, unproved),
        (lab, false, true, None, unproved),
        (lab, false, false, copy, unproved),
        (["lab", "disks"], false, false, own(), "empty far loose on-node group"),
        (default, false, false, own(), "far loose group volume"),
        (default, false, true, own(), "far"),
        (lab, true, false, None, ""),
        (default, true, false, None, "loose group volume sextons"),
        (default, true, true, None, ""),
    ];
    for (row, (names, is_teardown, only_cluster, used, expected)) in table.into_iter().enumerate() {
        assert_eq!(held(names, is_teardown, only_cluster, used), expected, "row {row}");
    }
}
