//! Claims get volumes, and a volume goes only when its policy says so.

use serde_json::json;

use crate::support::{CLAIMS, Fate, VOLUMES, World};

#[tokio::test]
async fn each_reclaim_policy_is_carried_out_as_it_stands_at_the_end() {
    let mut world = World::with_storage().await;
    world.run(&[]);
    let (mut names, mut ids) = (Vec::new(), Vec::new());
    let claims = [
        ("scratch", "delete"),
        ("kept", "retain"),
        ("rescued", "delete"),
        ("condemned", "retain"),
        ("shared", "delete"),
    ];
    for (claim, class) in claims {
        names.push(world.claim(claim, class).await);
        ids.push(world.until_bound(claim).await);
    }
    let mut spec = world.get(VOLUMES, &names[0]).await["spec"].take();
    assert_eq!((&spec["csi"]["driver"], &spec["capacity"]["storage"]), (&json!("ebs.csi.aws.com"), &json!("2Gi")));
    assert!(spec["nodeAffinity"].to_string().contains("us-east-1a"));
    let tags = world.aws.tags(&ids[0]);
    for tag in [
        "sexton/reclaim-policy=Delete",
        "ebs.csi.aws.com/cluster-name=lab",
        "kubernetes.io/created-for/pvc/name=scratch",
    ] {
        assert!(tags.iter().any(|each| each == tag), "{tags:?}");
    }

    world.kill();
    (spec["claimRef"], spec["csi"]["volumeHandle"]) = (json!(null), json!(ids[4]));
    world.post(VOLUMES, json!({"metadata": {"name": "second-holder"}, "spec": spec})).await;
    for (name, policy) in [(&names[2], "Retain"), (&names[3], "Delete")] {
        world.patch(VOLUMES, name, json!({"spec": {"persistentVolumeReclaimPolicy": policy}})).await;
    }
    world.delete(VOLUMES, &names[2]).await;
    for (claim, _) in claims {
        world.delete(CLAIMS, claim).await;
    }
    world.run(&[]);
    for gone in [0, 2, 3] {
        world.until_gone(VOLUMES, &names[gone]).await;
    }
    world.told(&names[4], "VolumeKept", "another PersistentVolume").await;
    world.delete(VOLUMES, &names[1]).await;
    world.until_gone(VOLUMES, &names[1]).await;
    let report = world.report("sweep --delete --delete-volumes --min-age=0s");
    assert_eq!(report.those("held"), [ids[1].clone(), ids[2].clone()].into());
    assert_eq!(world.aws.all(), [1, 2, 4].map(|kept| ids[kept].clone()).into());
}

#[tokio::test]
async fn a_class_that_waits_gets_its_parameters_and_the_selected_nodes_zone() {
    let mut world = World::with_storage().await;
    let parameters = json!({"type": "io2", "iops": "200", "encrypted": "true", "csi.storage.k8s.io/fstype": "xfs"});
    world.class("late", json!({"volumeBindingMode": "WaitForFirstConsumer", "parameters": parameters})).await;
    world.class("odd", json!({"parameters": {"colour": "red"}})).await;
    let node = world.add_node("us-east-1b").await;
    world.run(&[]);
    let name = world.claim("data", "late").await;
    world.claim("refused", "odd").await;
    world.told("refused", "Refused", "colour is not supported").await;
    assert_eq!(world.proxy.writes(), [""; 0]);

    let selecting = |node: &str| json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node}}});
    world.patch(CLAIMS, "data", selecting("lost")).await;
    world.told("data", "ProvisioningFailed", "lost is gone").await;
    assert!(world.get(CLAIMS, "data").await["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_null());
    world.patch(CLAIMS, "data", selecting(&node)).await;
    world.until_bound("data").await;
    let found = ["availabilityZone", "volumeType", "iops", "encrypted"].map(|field| world.aws.volumes(field).concat());
    assert_eq!(found, ["us-east-1b", "io2", "200", "true"]);
    assert_eq!(world.get(VOLUMES, &name).await["spec"]["csi"]["fsType"], "xfs");
}

#[tokio::test]
async fn slow_and_failed_volumes_are_waited_out() {
    let mut world = World::with_storage().await;
    let mut reads = 0;
    world.proxy.script(move |call| match call.action() {
        "CreateVolume" if call.0["ClientToken"].ends_with("-0") => Fate::Refuse("IdempotentParameterMismatch"),
        "CreateVolume" => (reads = 2, Fate::Pass).1,
        "DescribeVolumes" if reads > 0 => (reads -= 1, Fate::Edit(">available<", ">creating<")).1,
        _ => Fate::Pass,
    });
    world.run(&["--controllers=volume"]);
    let name = world.claim("data", "delete").await;
    let id = world.until_bound("data").await;
    assert_eq!(world.proxy.count("CreateVolume"), 2);

    world.proxy.script(|call| if call.is_write() { Fate::Refuse("VolumeInUse") } else { Fate::Pass });
    world.delete(CLAIMS, "data").await;
    world.told(&name, "Waiting", "VolumeInUse").await;
    world.proxy.script(|_| Fate::Edit(">available<", ">deleting<"));
    let reads = world.proxy.count("DescribeVolumes");
    world
        .until("it has seen the volume going, twice", async |world| world.proxy.count("DescribeVolumes") > reads + 1)
        .await;
    assert!(!world.get(VOLUMES, &name).await.is_null());
    world.aws.ask("ec2:DeleteVolume", &[("VolumeId", &id)], "");
    world.until_gone(VOLUMES, &name).await;
}
