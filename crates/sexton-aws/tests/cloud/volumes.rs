//! Claims get volumes, and a volume goes only when its policy says so.

use serde_json::json;

use crate::support::{CLAIMS, Fault, Fixture, VOLUMES};

#[tokio::test]
async fn each_reclaim_policy_is_carried_out_as_it_stands_at_the_end() {
    let mut fixture = Fixture::with_storage().await;
    fixture.run(&[]);
    let (mut names, mut ids) = (Vec::new(), Vec::new());
    let claims = [
        ("scratch", "delete"),
        ("kept", "retain"),
        ("rescued", "delete"),
        ("condemned", "retain"),
        ("shared", "delete"),
    ];
    for (claim, class) in claims {
        names.push(fixture.claim(claim, class).await);
        ids.push(fixture.until_bound(claim).await);
    }
    let mut spec = fixture.get(VOLUMES, &names[0]).await["spec"].take();
    assert_eq!((&spec["csi"]["driver"], &spec["capacity"]["storage"]), (&json!("ebs.csi.aws.com"), &json!("2Gi")));
    assert!(spec["nodeAffinity"].to_string().contains("us-east-1a"));
    let tags = fixture.aws.tags(&ids[0]);
    for tag in [
        "sexton/reclaim-policy=Delete",
        "ebs.csi.aws.com/cluster-name=lab",
        "kubernetes.io/created-for/pvc/name=scratch",
    ] {
        assert!(tags.iter().any(|each| each == tag), "{tags:?}");
    }

    fixture.kill();
    (spec["claimRef"], spec["csi"]["volumeHandle"]) = (json!(null), json!(ids[4]));
    fixture.api.create(VOLUMES, json!({"metadata": {"name": "second-holder"}, "spec": spec})).await;
    for (name, policy) in [(&names[2], "Retain"), (&names[3], "Delete")] {
        fixture.patch(VOLUMES, name, json!({"spec": {"persistentVolumeReclaimPolicy": policy}})).await;
    }
    fixture.delete(VOLUMES, &names[2]).await;
    for (claim, _) in claims {
        fixture.delete(CLAIMS, claim).await;
    }
    fixture.run(&[]);
    for gone in [0, 2, 3] {
        fixture.until_gone(VOLUMES, &names[gone]).await;
    }
    fixture.wait_for_event(&names[4], "VolumeKept", "another PersistentVolume").await;
    fixture.delete(VOLUMES, &names[1]).await;
    fixture.until_gone(VOLUMES, &names[1]).await;
    let report = fixture.report("sweep --delete --delete-volumes --min-age=0s");
    assert_eq!(report.those("held"), [ids[1].clone(), ids[2].clone()].into());
    assert_eq!(fixture.aws.all(), [1, 2, 4].map(|kept| ids[kept].clone()).into());
}

#[tokio::test]
async fn a_class_that_waits_gets_its_parameters_and_the_selected_nodes_zone() {
    let mut fixture = Fixture::with_storage().await;
    let parameters = json!({"type": "io2", "iops": "200", "encrypted": "true", "csi.storage.k8s.io/fstype": "xfs"});
    fixture.class("late", json!({"volumeBindingMode": "WaitForFirstConsumer", "parameters": parameters})).await;
    fixture.class("odd", json!({"parameters": {"colour": "red"}})).await;
    let node = fixture.add_node("us-east-1b").await;
    fixture.run(&[]);
    let name = fixture.claim("data", "late").await;
    fixture.claim("refused", "odd").await;
    fixture.wait_for_event("refused", "Refused", "colour is not supported").await;
    assert_eq!(fixture.proxy.writes(), [""; 0]);

    let selecting = |node: &str| json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node}}});
    fixture.patch(CLAIMS, "data", selecting("lost")).await;
    fixture.wait_for_event("data", "ProvisioningFailed", "lost is gone").await;
    assert!(
        fixture.get(CLAIMS, "data").await["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_null()
    );
    fixture.patch(CLAIMS, "data", selecting(&node)).await;
    fixture.until_bound("data").await;
    let found =
        ["availabilityZone", "volumeType", "iops", "encrypted"].map(|field| fixture.aws.volumes(field).concat());
    assert_eq!(found, ["us-east-1b", "io2", "200", "true"]);
    assert_eq!(fixture.get(VOLUMES, &name).await["spec"]["csi"]["fsType"], "xfs");
}

#[tokio::test]
async fn slow_and_failed_volumes_are_waited_out() {
    let mut fixture = Fixture::with_storage().await;
    let mut reads = 0;
    fixture.proxy.script(move |call| match call.action() {
        "CreateVolume" if call.0["ClientToken"].ends_with("-0") => Fault::Refuse("IdempotentParameterMismatch"),
        "CreateVolume" => (reads = 2, Fault::Pass).1,
        "DescribeVolumes" if reads > 0 => (reads -= 1, Fault::Edit(">available<", ">creating<")).1,
        _ => Fault::Pass,
    });
    fixture.run(&["--controllers=volume"]);
    let name = fixture.claim("data", "delete").await;
    let id = fixture.until_bound("data").await;
    assert_eq!(fixture.proxy.count("CreateVolume"), 2);

    fixture.proxy.script(|call| if call.is_write() { Fault::Refuse("VolumeInUse") } else { Fault::Pass });
    fixture.delete(CLAIMS, "data").await;
    fixture.wait_for_event(&name, "Waiting", "VolumeInUse").await;
    fixture.proxy.script(|_| Fault::Edit(">available<", ">deleting<"));
    let reads = fixture.proxy.count("DescribeVolumes");
    fixture
        .until("it has seen the volume going, twice", async |fixture| {
            fixture.proxy.count("DescribeVolumes") > reads + 1
        })
        .await;
    assert!(!fixture.get(VOLUMES, &name).await.is_null());
    fixture.aws.ask("ec2:DeleteVolume", &[("VolumeId", &id)], "");
    fixture.until_gone(VOLUMES, &name).await;
}
