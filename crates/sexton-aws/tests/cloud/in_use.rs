//! Any sign of use wins over any tag, and the other makers' leaks are found.

use serde_json::json;
use sexton_cloud_e2e::TestCloud;
use sexton_e2e::Kind;

use crate::support::{Account, Fixture, OWNED, SERVICES, provider};

const DELETE: &str = "sweep --delete --delete-volumes --min-age=0s";
const INGRESSES: &str = "/apis/networking.k8s.io/v1/namespaces/default/ingresses";

fn stack(kind: &str, name: &str) -> String {
    format!("elbv2.k8s.aws/cluster=lab {kind}.k8s.aws/stack={name}")
}

async fn announce(fixture: &Fixture, collection: &str, name: &str, balancer: &str) {
    let host = fixture.aws.ask("elb:DescribeLoadBalancers", &[("LoadBalancerArns.member.1", balancer)], "DNSName");
    let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": host[0]}]}}});
    fixture.patch(collection, &format!("{name}/status"), status).await;
}

fn interface(aws: &Account, tags: &str, description: &str) -> String {
    let fields = [("SubnetId", &*aws.subnets[0]), ("Description", description)];
    aws.make("ec2:CreateNetworkInterface", "network-interface", tags, &fields, "networkInterfaceId")
}

#[tokio::test]
async fn what_the_cluster_names_stays_and_what_an_owner_has_left_goes() {
    let fixture = Fixture::start().await;
    let aws = &fixture.aws;
    let (grouped, former) =
        (aws.balancer(&stack("ingress", "shop"), None), aws.balancer(&stack("ingress", "default/web"), None));
    let backend = json!({"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}});
    fixture.api.create(INGRESSES, json!({"metadata": {"name": "web"}, "spec": backend})).await;
    announce(&fixture, INGRESSES, "web", &grouped).await;

    let renamed = aws.balancer(&provider("gone"), None);
    fixture.service("new-name", json!({}), json!({"loadBalancerClass": null})).await;
    announce(&fixture, SERVICES, "new-name", &renamed).await;

    let of_node_port = aws.balancer(&stack("service", "default/ports"), None);
    let annotations = json!({"service.beta.kubernetes.io/aws-load-balancer-type": "nlb-ip"});
    fixture.service("ports", annotations, json!({"type": "NodePort", "loadBalancerClass": null})).await;

    let bound = aws.balancer(&stack("service", "default/gone"), None);
    let (kind, group) =
        (Kind::in_group("eks.amazonaws.com", "TargetGroupBinding"), aws.target_group("", Some(&bound), None));
    fixture.api.create_crd(&kind).await;
    fixture.api.wait_for_status(&kind.collection("default"), 200).await;
    fixture.api.create(&kind.collection("default"), json!({
        "apiVersion": kind.api_version(), "kind": kind.name, "metadata": {"name": "own"}, "spec": {"targetGroupARN": group},
    })).await;

    fixture.report(DELETE).assert_has(&[
        (&grouped, "live", "the status of Ingress default/web names it"),
        (&former, "deleted", "its owner has moved"),
        (&renamed, "live", "the status of Service default/new-name names it"),
        (&of_node_port, "live", "its owner exists"),
        (&bound, "held", "TargetGroupBinding default/own names it"),
    ]);
}

#[tokio::test]
async fn what_the_cloud_shows_in_use_stays_through_a_sweep_and_a_teardown() {
    let fixture = Fixture::start().await;
    let (aws, gone) = (&fixture.aws, &provider("gone"));
    let (to_address, to_stranger) = (aws.balancer(gone, None), aws.balancer(&provider("other"), None));
    aws.target_group("", Some(&to_address), Some("10.1.0.9"));
    aws.target_group("", Some(&to_stranger), Some(&aws.instance("")));

    let of_driver = format!("{OWNED} CSIVolumeName=pvc-gone");
    let snapshot = aws.ask("ec2:CreateSnapshot", &[("VolumeId", &aws.volume(""))], "snapshotId").remove(0);
    let source = [("AvailabilityZone", "us-east-1a"), ("SnapshotId", &snapshot)];
    let restored = aws.make("ec2:CreateVolume", "volume", &of_driver, &source, "volumeId");

    let address = aws.address(&format!("{OWNED} sexton/cluster-uid={} sexton/owner-uid=gone", fixture.cluster_uid));
    let own = interface(aws, "", "a firewall");
    aws.ask("ec2:AssociateAddress", &[("AllocationId", &address), ("NetworkInterfaceId", &own)], "");

    let behind_nlb = aws.balancer(&stack("ingress", "default/gone"), None);
    let fields =
        [("Name", "chain"), ("TargetType", "alb"), ("Protocol", "TCP"), ("Port", "80"), ("VpcId", &aws.network)];
    let chain = aws.ask("elb:CreateTargetGroup", &fields, "TargetGroupArn").remove(0);
    aws.ask("elb:RegisterTargets", &[("TargetGroupArn", &chain), ("Targets.member.1.Id", &behind_nlb)], "");

    let rows = [
        (&behind_nlb, "held", "uses it"),
        (&to_address, "held", "healthy IP target"),
        (&to_stranger, "held", "no node of this cluster"),
        (&restored, "held", "restored"),
        (&address, "held", "a network interface has it"),
    ];
    fixture.report(DELETE).assert_has(&rows);
    fixture.nodes.iter().for_each(|node| fixture.remove_server(node));
    fixture.report("teardown --delete --delete-volumes").assert_has(&rows);
    assert_eq!(fixture.proxy.writes(), [""; 0]);
}

#[tokio::test]
async fn an_eks_cluster_lives_without_nodes_and_a_teardown_names_what_it_leaves() {
    let fixture = Fixture::start().await;
    let aws = &fixture.aws;
    fixture.nodes.iter().for_each(|node| fixture.remove_server(node));
    let (leak, installers) = (aws.balancer(&provider("web"), None), aws.security_group(OWNED, "nodes", "-"));
    let control_plane = interface(aws, "", "Amazon EKS lab");
    fixture.report("teardown --delete").assert_refused("EKS control plane");
    aws.ask("ec2:DeleteNetworkInterface", &[("NetworkInterfaceId", &control_plane)], "");
    let of_auto_mode = aws.instance("eks:eks-cluster-name=lab");
    fixture.report("teardown --delete").assert_refused(&of_auto_mode);
    fixture.remove_server(&of_auto_mode);
    let volumes = ["eks:eks-cluster-name=lab", "ebs.csi.aws.com/cluster-name=lab"].map(|tag| aws.volume(tag));
    let unmarked = |id| (id, "held", "has no controller's marks");
    let rows = [(&leak, "deleted", ""), unmarked(&installers), unmarked(&volumes[0]), unmarked(&volumes[1])];
    fixture.report("teardown --delete").assert_has(&rows);
}

#[tokio::test]
async fn the_cni_auto_mode_and_the_old_plugins_leak_too() {
    let fixture = Fixture::start().await;
    let aws = &fixture.aws;
    let of_cni = |instance: &str, cluster: &str| {
        let tags = format!("node.k8s.amazonaws.com/instance_id={instance} cluster.k8s.amazonaws.com/name={cluster}");
        interface(aws, &tags, &format!("aws-K8S-{instance}"))
    };
    let ended = aws.instance(OWNED);
    fixture.remove_server(&ended);
    let (leaked, warm, neighbours) = (of_cni(&ended, "lab"), of_cni(&fixture.nodes[0], "lab"), of_cni("i-0", "other"));
    let in_tree = aws.volume(&format!("{OWNED} kubernetes.io/created-for/pv/name=pvc-gone"));
    let of_auto_mode = aws.balancer("eks:eks-cluster-name=lab service.eks.amazonaws.com/stack=default/gone", None);

    let (nodes, name) = (aws.security_group(OWNED, "nodes", "-"), "a0123456789abcdef0123456789abcde");
    let shared = aws.security_group(&format!("{OWNED} kubernetes.io/cluster/other=shared"), "shared", "-");
    let of_nlb = format!("kubernetes.io/rule/nlb/client={name}");
    for (group, port, description) in [(&nodes, "30080", &*of_nlb), (&nodes, "22", "ssh"), (&shared, "30081", &of_nlb)]
    {
        let rule = [
            ("GroupId", &**group),
            ("IpPermissions.1.IpProtocol", "tcp"),
            ("IpPermissions.1.FromPort", port),
            ("IpPermissions.1.ToPort", port),
            ("IpPermissions.1.IpRanges.1.CidrIp", "10.0.0.0/8"),
            ("IpPermissions.1.IpRanges.1.Description", description),
        ];
        aws.ask("ec2:AuthorizeSecurityGroupIngress", &rule, "");
    }
    let rule = format!("{nodes}:tcp:30080-30080:10.0.0.0/8");

    let report = fixture.report(DELETE);
    assert_eq!(report.those("deleted"), [leaked, in_tree, of_auto_mode, rule].into(), "{report:?}");
    assert_eq!((report.those("live"), report.verdicts().get(&neighbours)), ([warm].into(), None));
    assert_eq!(aws.ask("ec2:DescribeSecurityGroups", &[("GroupId.1", &nodes)], "description"), ["ssh"]);
}

#[tokio::test]
async fn run_leaves_an_address_that_someone_took_and_refuses_another_region() {
    let mut fixture = Fixture::start().await;
    let uid = fixture.service("web", json!({}), json!({})).await["metadata"]["uid"].as_str().unwrap().to_owned();
    let address =
        fixture.aws.address(&format!("{OWNED} sexton/cluster-uid={} sexton/owner-uid={uid}", fixture.cluster_uid));
    let own = interface(&fixture.aws, "", "a firewall");
    fixture.aws.ask("ec2:AssociateAddress", &[("AllocationId", &address), ("NetworkInterfaceId", &own)], "");
    fixture.run(&[]);
    fixture.until_served("web").await;
    fixture.delete(SERVICES, "web").await;
    fixture.until_gone(SERVICES, "web").await;
    assert!(fixture.aws.all().contains(&address));

    fixture.kill();
    for node in fixture.api.list("/api/v1/nodes").await {
        fixture.delete("/api/v1/nodes", node["metadata"]["name"].as_str().unwrap()).await;
    }
    let elsewhere = json!({"spec": {"providerID": "aws:///eu-west-1a/i-0123456789abcdef0"}});
    fixture.api.add("", "Node", "elsewhere", elsewhere).await;
    fixture.run(&["--controllers=*,-service"]);
    fixture.controller().logged("check the account and the region").await;
    assert_eq!(fixture.controller().exit_code().await, Some(1));
}
