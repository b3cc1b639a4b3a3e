//! The lab, a project in it, and the proxy in front of both.

mod backend;
mod lab;
mod project;

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use sexton_cloud_e2e::{Proxy, TestCloud};

use self::backend::Services;
pub(crate) use self::lab::{LAB, PASSWORD, address, id};
pub(crate) use self::project::{BALANCERS, Project, fresh_uuid};

pub(crate) type Fixture = sexton_cloud_e2e::Fixture<OpenStack>;

pub(crate) struct OpenStack {
    pub(crate) proxy: Proxy<Services>,
    pub(crate) project: Project,
}

impl TestCloud for OpenStack {
    const NAME: &str = "openstack";
    const CLASS: &str = "sexton/octavia";
    const PROVISIONER: &str = "sexton/cinder";
    const ZONE: &str = "nova";
    const PUBLIC: [&str; 2] = ["sexton/scheme", "internet-facing"];
    const RESOURCES_OF_A_SERVICE: usize = 2;
    const WRITES_OF_A_SERVICE: usize = 2;

    type Backend = Services;

    fn open() -> Self {
        Self { proxy: Proxy::start(Services::default()), project: Project::open() }
    }

    fn proxy(&self) -> &Proxy<Services> {
        &self.proxy
    }

    fn program(&self, _: &str) -> Command {
        let (mut command, name) = (Command::new(env!("CARGO_BIN_EXE_sexton-openstack")), &self.project.name);
        command.env_clear().env("OS_USERNAME", name).env("OS_PROJECT_NAME", name).env("OS_PASSWORD", PASSWORD);
        let urls = [
            ("OS_AUTH_URL", "keystone"),
            ("OS_NETWORK_ENDPOINT_OVERRIDE", "neutron"),
            ("OS_LOAD_BALANCER_ENDPOINT_OVERRIDE", "octavia"),
            ("OS_BLOCK_STORAGE_ENDPOINT_OVERRIDE", "cinder"),
        ];
        command.envs(urls.map(|(variable, service)| (variable, format!("http://{}/{service}", self.proxy.address))));
        command
    }

    fn flags(&self, command: &str, _: &str) -> Vec<String> {
        match command {
            "run" => vec![format!("--subnet={}", self.project.subnet), format!("--floating-network={}", LAB.public)],
            "teardown" => vec![format!("--project={}", self.project.project)],
            _ => Vec::new(),
        }
    }

    fn chart_values(&self) -> Value {
        json!({"subnet": self.project.subnet, "floatingNetwork": LAB.public, "cloudsSecret": "clouds"})
    }

    fn add_server(&self, zone: &str) -> Value {
        let port = self.project.server();
        let (address, server) = (&port["fixed_ips"][0]["ip_address"], port["device_id"].as_str().unwrap());
        json!({
            "metadata": {"name": address, "labels": {"topology.cinder.csi.openstack.org/zone": zone}},
            "spec": {"providerID": format!("openstack:///{server}")},
            "status": {"addresses": [{"type": "InternalIP", "address": address}]},
        })
    }

    fn remove_server(&self, node: &str) {
        LAB.admin.call("DELETE", &self.project.port_with(node), Value::Null);
    }

    fn all(&self) -> BTreeSet<String> {
        self.project.all()
    }

    fn routes_to(&self, service: &Value, nodes: &[String]) -> bool {
        let (project, published) = (&self.project, &service["status"]["loadBalancer"]["ingress"][0]["ip"]);
        let [balancer] = &project.list(BALANCERS)[..] else { return false };
        let addresses = project.list("neutron/floatingips");
        let floating = addresses.iter().find(|address| address["port_id"] == balancer["vip_port_id"]);
        let address = floating.map_or(&balancer["vip_address"], |address| &address["floating_ip_address"]);
        if balancer["provisioning_status"] != "ACTIVE" || address != published {
            return false;
        }
        let mut found = BTreeSet::new();
        for listener in project.list("octavia/lbaas/listeners") {
            let pool = listener["default_pool_id"].as_str().unwrap_or("none");
            found.extend(project.list(&format!("octavia/lbaas/pools/{pool}/members")).iter().map(|member| {
                json!([listener["protocol"], listener["protocol_port"], member["address"], member["protocol_port"]])
                    .to_string()
            }));
        }
        let ports = service["spec"]["ports"].as_array().unwrap();
        let route = |port: &Value, node| json!([port["protocol"], port["port"], node, port["nodePort"]]).to_string();
        found == ports.iter().flat_map(|port| nodes.iter().map(move |node| route(port, node))).collect()
            && balancer["pools"].as_array().unwrap().len() == ports.len()
    }
}
