//! An AWS account of one test's own, as the test sees it: past the proxy.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use super::wire::{Call, texts};

/// Tags are written `key=value key=value`.
pub(crate) const OWNED: &str = "kubernetes.io/cluster/lab=owned";

/// cloud-provider-aws's tags for a Service of the default namespace.
pub(crate) fn provider(service: &str) -> String {
    format!("{OWNED} kubernetes.io/service-name=default/{service}")
}

fn next_number() -> u64 {
    static ISSUED: AtomicU64 = AtomicU64::new(1);
    ISSUED.fetch_add(1, Ordering::Relaxed)
}

/// As cloud-provider-aws names a balancer.
fn fresh_name() -> String {
    format!("a{:031x}", next_number())
}

#[derive(Clone)]
pub(crate) struct Account {
    pub(super) id: u64,
    pub(crate) network: String,
    /// In `us-east-1a` and `us-east-1b`.
    pub(crate) subnets: Vec<String>,
    baseline: BTreeSet<String>,
}

impl Account {
    pub(crate) fn open() -> Self {
        let empty = Self { id: next_number(), network: String::new(), subnets: Vec::new(), baseline: BTreeSet::new() };
        let account = empty.in_new_network();
        Self { baseline: account.all(), ..account }
    }

    pub(crate) fn in_new_network(&self) -> Self {
        let network = self.ask("ec2:CreateVpc", &[("CidrBlock", "10.1.0.0/16")], "vpcId").remove(0);
        let subnets = [("10.1.0.0/24", "us-east-1a"), ("10.1.1.0/24", "us-east-1b")].map(|(block, zone)| {
            self.ask(
                "ec2:CreateSubnet",
                &[("VpcId", &network), ("CidrBlock", block), ("AvailabilityZone", zone)],
                "subnetId",
            )
            .remove(0)
        });
        Self { network, subnets: subnets.into(), ..self.clone() }
    }

    /// The text of each element of the reply that has the name `wanted`.
    pub(crate) fn ask(&self, action: &str, fields: &[(&str, &str)], wanted: &str) -> Vec<String> {
        let (status, reply) = Call::new(action, fields.iter().copied()).send(self.id);
        assert_eq!(status, 200, "{action}: {reply}");
        texts(&reply, wanted)
    }

    /// `kind` is EC2's name for it, and empty for ELB's resources.
    pub(crate) fn make(&self, action: &str, kind: &str, tags: &str, fields: &[(&str, &str)], id: &str) -> String {
        let prefix = if kind.is_empty() { "Tags.member" } else { "TagSpecification.1.Tag" };
        let mut more = Vec::new();
        for (place, (key, value)) in (1..).zip(tags.split(' ').filter_map(|tag| tag.split_once('='))) {
            more.extend([(format!("{prefix}.{place}.Key"), key), (format!("{prefix}.{place}.Value"), value)]);
        }
        more.extend((!kind.is_empty() && !tags.is_empty()).then(|| ("TagSpecification.1.ResourceType".into(), kind)));
        let fields: Vec<_> = fields.iter().copied().chain(more.iter().map(|(name, value)| (&**name, *value))).collect();
        self.ask(action, &fields, id).remove(0)
    }

    /// The ids of all that a controller can make, and that was not there at first.
    pub(crate) fn all(&self) -> BTreeSet<String> {
        let lists = [
            ("ec2:DescribeAddresses", "allocationId"),
            ("ec2:DescribeSecurityGroups", "groupId"),
            ("elb:DescribeLoadBalancers", "LoadBalancerArn"),
            ("elb:DescribeTargetGroups", "TargetGroupArn"),
            ("classic:DescribeLoadBalancers", "LoadBalancerName"),
        ];
        let ids = lists.into_iter().flat_map(|(action, id)| self.ask(action, &[], id));
        ids.chain(self.volumes("volumeId")).filter(|id| !self.baseline.contains(id)).collect()
    }

    /// A field of each of the cluster's volumes, which the instances' own disks are not.
    pub(crate) fn volumes(&self, field: &str) -> Vec<String> {
        self.ask(
            "ec2:DescribeVolumes",
            &[("Filter.1.Name", "tag-key"), ("Filter.1.Value.1", "kubernetes.io/cluster/lab")],
            field,
        )
    }

    /// Those whose id holds `part`.
    pub(crate) fn those(&self, part: &str) -> Vec<String> {
        self.all().into_iter().filter(|id| id.contains(part)).collect()
    }

    pub(crate) fn tags(&self, id: &str) -> Vec<String> {
        let (action, fields, names) = match id.starts_with("arn:") {
            true => ("elb:DescribeTags", vec![("ResourceArns.member.1", id)], ["Key", "Value"]),
            false => {
                ("ec2:DescribeTags", vec![("Filter.1.Name", "resource-id"), ("Filter.1.Value.1", id)], ["key", "value"])
            }
        };
        let [keys, values] = names.map(|name| self.ask(action, &fields, name));
        keys.iter().zip(values).map(|(key, value)| format!("{key}={value}")).collect()
    }

    pub(crate) fn instance(&self, tags: &str) -> String {
        let fields =
            [("ImageId", "ami-12345678"), ("MinCount", "1"), ("MaxCount", "1"), ("SubnetId", &self.subnets[0])];
        self.make("ec2:RunInstances", "instance", tags, &fields, "instanceId")
    }

    pub(crate) fn address(&self, tags: &str) -> String {
        self.make("ec2:AllocateAddress", "elastic-ip", tags, &[], "allocationId")
    }

    pub(crate) fn volume(&self, tags: &str) -> String {
        self.make("ec2:CreateVolume", "volume", tags, &[("AvailabilityZone", "us-east-1a"), ("Size", "2")], "volumeId")
    }

    pub(crate) fn security_group(&self, tags: &str, name: &str, description: &str) -> String {
        let fields = [("GroupName", name), ("GroupDescription", description), ("VpcId", &self.network)];
        self.make("ec2:CreateSecurityGroup", "security-group", tags, &fields, "groupId")
    }

    /// A rule of `group` that names `other`. `direction` is `Ingress` or `Egress`.
    pub(crate) fn admit(&self, direction: &str, group: &str, other: &str) {
        let rule = [("IpProtocol", "tcp"), ("FromPort", "1"), ("ToPort", "2"), ("Groups.1.GroupId", other)];
        let rule = rule.map(|(name, value)| (format!("IpPermissions.1.{name}"), value));
        let fields: Vec<_> = rule.iter().map(|(name, value)| (&**name, *value)).chain([("GroupId", group)]).collect();
        self.ask(&format!("ec2:AuthorizeSecurityGroup{direction}"), &fields, "");
    }

    pub(crate) fn balancer(&self, tags: &str, security_group: Option<&str>) -> String {
        let name = fresh_name();
        let mut fields = vec![("Name", &*name), ("Type", "network"), ("Subnets.member.1", &self.subnets[0])];
        fields.extend(security_group.map(|id| ("SecurityGroups.member.1", id)));
        self.make("elb:CreateLoadBalancer", "", tags, &fields, "LoadBalancerArn")
    }

    pub(crate) fn protect(&self, balancer: &str, on: bool) {
        let (key, value) = ("deletion_protection.enabled", on.to_string());
        let fields =
            [("LoadBalancerArn", balancer), ("Attributes.member.1.Key", key), ("Attributes.member.1.Value", &value)];
        self.ask("elb:ModifyLoadBalancerAttributes", &fields, "");
    }

    /// `target` is an instance's id or an IP address.
    pub(crate) fn target_group(&self, tags: &str, behind: Option<&str>, target: Option<&str>) -> String {
        let (name, kind) = (fresh_name(), if target.is_some_and(|id| id.contains('.')) { "ip" } else { "instance" });
        let fields =
            [("Name", &*name), ("Protocol", "TCP"), ("Port", "30000"), ("VpcId", &self.network), ("TargetType", kind)];
        let group = self.make("elb:CreateTargetGroup", "", tags, &fields, "TargetGroupArn");
        if let Some(balancer) = behind {
            let forward =
                [("DefaultActions.member.1.Type", "forward"), ("DefaultActions.member.1.TargetGroupArn", &group)];
            let listener = [("LoadBalancerArn", balancer), ("Protocol", "TCP"), ("Port", "80")];
            self.ask("elb:CreateListener", &[&listener[..], &forward].concat(), "");
        }
        if let Some(target) = target {
            self.ask("elb:RegisterTargets", &[("TargetGroupArn", &group), ("Targets.member.1.Id", target)], "");
        }
        group
    }

    /// A classic balancer and its security group, as cloud-provider-aws makes them.
    pub(crate) fn classic(&self, service: &str) -> [String; 2] {
        let name = fresh_name();
        let description = format!("Security group for Kubernetes ELB {name} (default/{service})");
        let group = self.security_group(OWNED, &format!("k8s-elb-{name}"), &description);
        let fields = [
            ("LoadBalancerName", &*name),
            ("Listeners.member.1.Protocol", "TCP"),
            ("Listeners.member.1.LoadBalancerPort", "80"),
            ("Listeners.member.1.InstancePort", "30000"),
            ("Subnets.member.1", &self.subnets[0]),
            ("SecurityGroups.member.1", &group),
        ];
        self.make("classic:CreateLoadBalancer", "", &provider(service), &fields, "DNSName");
        [name, group]
    }

    /// For each listener of each balancer: `port -> node port [instances]`, sorted.
    pub(crate) fn routes(&self) -> Vec<String> {
        // The controller may delete what was just listed.
        let read = |action: &str, field: &str, id: &str, wanted: &str| {
            texts(&Call::new(action, [(field, id)]).send(self.id).1, wanted)
        };
        let mut routes = Vec::new();
        for balancer in self.those(":loadbalancer/") {
            let listeners = Call::new("elb:DescribeListeners", [("LoadBalancerArn", &*balancer)]).send(self.id).1;
            for (port, group) in texts(&listeners, "Port").into_iter().zip(texts(&listeners, "TargetGroupArn")) {
                let node_port = read("elb:DescribeTargetGroups", "TargetGroupArns.member.1", &group, "Port").concat();
                let instances = BTreeSet::from_iter(read("elb:DescribeTargetHealth", "TargetGroupArn", &group, "Id"));
                routes.push(format!("{port} -> {node_port} {instances:?}"));
            }
        }
        routes.sort();
        routes
    }
}
