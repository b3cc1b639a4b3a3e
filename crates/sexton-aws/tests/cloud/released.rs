//! What version 0.1.0 made, tagged and named stays ours.

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{CLAIMS, Fixture, OWNED, SERVICES, VOLUMES};

#[tokio::test]
async fn a_load_balancer_and_a_volume_with_the_released_tags_are_kept_and_then_deleted() {
    let mut fixture = Fixture::with_storage().await;
    let ours = |uid: &str| format!("{OWNED} sexton/cluster-uid={} sexton/owner-uid={uid}", fixture.cluster_uid);
    let service = fixture.service("web", json!({}), json!({})).await;
    fixture.patch(SERVICES, "web", json!({"metadata": {"finalizers": ["sexton/load-balancer"]}})).await;
    let (uid, node_port) =
        (service["metadata"]["uid"].as_str().unwrap(), service["spec"]["ports"][0]["nodePort"].to_string());
    let (aws, tags) = (fixture.aws.clone(), format!("{} kubernetes.io/service-name=default/web", ours(uid)));
    let digest = |text: &str| String::from_iter(Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")));
    let name = format!("sexton-{}", digest(uid));

    let guard = aws.security_group(&tags, &name, "Clients of a load balancer of Sexton");
    let fields = [
        ("Name", &*name),
        ("Type", "network"),
        ("Scheme", "internal"),
        ("Subnets.member.1", &aws.subnets[0]),
        ("SecurityGroups.member.1", &guard),
    ];
    let balancer = aws.make("elb:CreateLoadBalancer", "", &tags, &fields, "LoadBalancerArn");
    let group_name = format!("{name}-{:.8}", digest(&format!("TCP {node_port} 0")));
    let fields = [("Name", &*group_name), ("Protocol", "TCP"), ("Port", &node_port), ("VpcId", &aws.network)];
    let group = aws.make("elb:CreateTargetGroup", "", &tags, &fields, "TargetGroupArn");
    let listener = [
        ("LoadBalancerArn", &*balancer),
        ("Protocol", "TCP"),
        ("Port", "80"),
        ("DefaultActions.member.1.Type", "forward"),
        ("DefaultActions.member.1.TargetGroupArn", &group),
    ];
    aws.make("elb:CreateListener", "", &tags, &listener, "ListenerArn");

    let volume = fixture.claim("data", "delete").await;
    let disk = aws.volume(&format!("{} sexton/reclaim-policy=Delete", ours(&volume["pvc-".len()..])));
    fixture.patch(CLAIMS, "data", json!({"metadata": {"finalizers": ["sexton/volume"]}})).await;

    let before = aws.all();
    fixture.run(&[]);
    fixture.until_served("web").await;
    assert_eq!((fixture.until_bound("data").await, aws.all()), (disk, before));
    let fields = ["HealthCheckIntervalSeconds", "HealthyThresholdCount", "UnhealthyThresholdCount"];
    let checks = || fields.map(|field| aws.ask("elb:DescribeTargetGroups", &[], field).concat());
    fixture.until("its health checks are quick", async |_| checks() == ["10", "2", "2"]).await;
    assert!(fixture.proxy.writes().iter().all(|action| !action.starts_with("Create") && !action.starts_with("Delete")));

    fixture.delete(SERVICES, "web").await;
    fixture.delete(CLAIMS, "data").await;
    fixture.until_gone(SERVICES, "web").await;
    fixture.until_gone(VOLUMES, &volume).await;
    assert_eq!(aws.all(), [].into());
}
