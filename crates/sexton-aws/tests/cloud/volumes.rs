//! Claims get the volumes that they ask for.

use serde_json::json;
use sexton_cloud_e2e::Call;

use crate::support::{CLAIMS, Fault, Fixture, VOLUMES};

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
    let id = fixture.until_bound("data").await;
    let tags = fixture.aws.tags(&id);
    for tag in
        ["sexton/reclaim-policy=Delete", "ebs.csi.aws.com/cluster-name=lab", "kubernetes.io/created-for/pvc/name=data"]
    {
        assert!(tags.iter().any(|each| each == tag), "{tags:?}");
    }
    let found =
        ["availabilityZone", "volumeType", "iops", "encrypted"].map(|field| fixture.aws.volumes(field).concat());
    assert_eq!(found, ["us-east-1b", "io2", "200", "true"]);
    let source = json!({"driver": "ebs.csi.aws.com", "fsType": "xfs", "volumeHandle": id});
    assert_eq!(fixture.get(VOLUMES, &name).await["spec"]["csi"], source);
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
