//! The mock of AWS, and the proxy in front of it.

mod account;
mod backend;
mod moto;
mod wire;

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
pub(crate) use sexton_cloud_e2e::{CLAIMS, Fault, SERVICES, VOLUMES};
use sexton_cloud_e2e::{Proxy, TestCloud};

pub(crate) use self::account::{Account, OWNED, provider};
use self::backend::Moto;

pub(crate) type Fixture = sexton_cloud_e2e::Fixture<Aws>;

pub(crate) struct Aws {
    pub(crate) proxy: Proxy<Moto>,
    pub(crate) aws: Account,
}

impl TestCloud for Aws {
    const NAME: &str = "aws";
    const CLASS: &str = "sexton/nlb";
    const PROVISIONER: &str = "sexton/ebs";
    const ZONE: &str = "us-east-1a";
    const PUBLIC: [&str; 2] = ["sexton/elastic-ips", "allocate"];
    const RESOURCES_OF_A_SERVICE: usize = 5;
    const WRITES_OF_A_SERVICE: usize = 8;

    type Backend = Moto;

    fn open() -> Self {
        let aws = Account::open();
        Self { proxy: Proxy::start(Moto::new(aws.id)), aws }
    }

    fn proxy(&self) -> &Proxy<Moto> {
        &self.proxy
    }

    fn program(&self, policies: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sexton-aws"));
        command.env_clear().env("AWS_ENDPOINT_URL", format!("http://{}", self.proxy.address));
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_REGION", "us-east-1");
        command.env("AWS_ACCESS_KEY_ID", policies).env("AWS_SECRET_ACCESS_KEY", "dummy");
        command
    }

    fn flags(&self, command: &str, _: &str) -> Vec<String> {
        Vec::from_iter((command == "run").then(|| format!("--subnets={}", self.aws.subnets.join(","))))
    }

    fn chart_values(&self) -> Value {
        json!({"region": "us-east-1", "subnets": self.aws.subnets})
    }

    fn add_server(&self, zone: &str) -> Value {
        let id = self.aws.instance(OWNED);
        json!({"metadata": {"name": id}, "spec": {"providerID": format!("aws:///{zone}/{id}")}})
    }

    fn remove_server(&self, node: &str) {
        self.aws.ask("ec2:TerminateInstances", &[("InstanceId.1", node)], "");
    }

    fn all(&self) -> BTreeSet<String> {
        self.aws.all()
    }

    fn routes_to(&self, service: &Value, nodes: &[String]) -> bool {
        let (ports, nodes) = (service["spec"]["ports"].as_array().unwrap().iter(), BTreeSet::from_iter(nodes));
        let routes: BTreeSet<String> =
            ports.map(|port| format!("{} -> {} {nodes:?}", port["port"], port["nodePort"])).collect();
        json!(self.aws.ask("elb:DescribeLoadBalancers", &[], "DNSName"))
            == json!([service["status"]["loadBalancer"]["ingress"][0]["hostname"]])
            && self.aws.those(":targetgroup/").len() == routes.len()
            && self.aws.routes() == Vec::from_iter(routes)
    }
}
