//! The stand-in for GCE, behind the proxy.

mod discovery;
mod makers;
mod metadata;
mod stand_in;
mod store;

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use sexton_cloud_e2e::{Proxy, TestCloud};
use sexton_e2e::items;

pub(crate) use self::makers::Maker;
use self::metadata::Metadata;
use self::stand_in::StandIn;
use self::store::path_of;

pub(crate) type Fixture = sexton_cloud_e2e::Fixture<Gce>;

pub(crate) const PROJECT: &str = "projects/mine";
pub(crate) const NETWORK: &str = "projects/mine/global/networks/vpc";
pub(crate) const SUBNET: &str = "projects/mine/regions/east/subnetworks/nodes";

pub(crate) struct Gce {
    pub(crate) proxy: Proxy<StandIn>,
    pub(crate) metadata: Proxy<Metadata>,
}

impl Gce {
    /// Makes a resource past the proxy, and returns its path. `collection` may leave out the project `mine`.
    pub(crate) fn insert(&self, collection: &str, fields: Value) -> String {
        let collection =
            if collection.starts_with("projects/") { collection.into() } else { format!("{PROJECT}/{collection}") };
        self.proxy
            .state()
            .store
            .insert(&collection, fields.clone())
            .unwrap_or_else(|failure| panic!("{fields}: {failure:?}"))
    }

    pub(crate) fn read(&self, path: &str) -> Value {
        self.proxy.state().store.get(path)
    }

    /// The resources whose path holds `part`.
    pub(crate) fn those(&self, part: &str) -> Vec<Value> {
        let store = &self.proxy.state().store;
        store.paths().filter(|path| path.contains(part)).map(|path| store.get(path)).collect()
    }

    pub(crate) fn add_member(&self, group: &str, instance: &str) {
        self.proxy.state().store.set_member(group, instance, true).unwrap();
    }

    /// Returns its Node. `more` has further fields of the instance.
    pub(crate) fn instance(&self, zone: &str, tag: &str, more: Value) -> Value {
        let number = self.proxy.state().store.next_number();
        let (name, address) = (format!("node-{number}"), format!("127.1.0.{number}"));
        let interface = json!({"network": NETWORK, "subnetwork": SUBNET, "networkIP": address});
        let mut fields = json!({"name": name, "status": "RUNNING", "tags": {"items": [tag, "ssh"]}, "networkInterfaces": [interface]});
        fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.insert(&format!("zones/{zone}/instances"), fields);
        json!({
            "metadata": {"name": name},
            "spec": {"providerID": format!("gce://mine/{zone}/{name}")},
            "status": {"addresses": [{"type": "InternalIP", "address": address}]},
        })
    }
}

impl TestCloud for Gce {
    const NAME: &str = "gce";
    const CLASS: &str = "sexton/gce";
    const PROVISIONER: &str = "sexton/pd";
    const ZONE: &str = "east-a";
    const PUBLIC: [&str; 2] = ["sexton/scheme", "internet-facing"];
    const RESOURCES_OF_A_SERVICE: usize = 8;
    const WRITES_OF_A_SERVICE: usize = 9;

    type Backend = StandIn;

    fn open() -> Self {
        let gce = Self { proxy: Proxy::start(StandIn::default()), metadata: Proxy::start(Metadata) };
        gce.insert("global/networks", json!({"name": "vpc"}));
        gce.insert("regions/east/subnetworks", json!({"name": "nodes", "network": NETWORK}));
        gce
    }

    fn proxy(&self) -> &Proxy<StandIn> {
        &self.proxy
    }

    fn program(&self, policies: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sexton-gce"));
        let roles = if policies == "run" { "read+run" } else { policies };
        command.env_clear().env("GCE_METADATA_HOST", format!("{}/{roles}", self.metadata.address));
        command.env("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", format!("http://{}/compute/v1/", self.proxy.address));
        command
    }

    fn flags(&self, command: &str, _: &str) -> Vec<String> {
        let of_run =
            [format!("--subnet={SUBNET}"), "--node-tags=lab-node".into()].into_iter().filter(|_| command == "run");
        of_run.chain(["--project=mine".into()]).collect()
    }

    fn chart_values(&self) -> Value {
        json!({"project": "mine", "subnet": SUBNET, "nodeTags": ["lab-node"]})
    }

    fn add_server(&self, zone: &str) -> Value {
        self.instance(zone, "lab-node", json!({}))
    }

    fn remove_server(&self, node: &str) {
        let store = &mut self.proxy.state().store;
        let path = store.paths().find(|path| path.ends_with(&format!("/instances/{node}"))).unwrap().clone();
        store.delete(&path).unwrap();
    }

    fn all(&self) -> BTreeSet<String> {
        let is_given = |path: &str| path.contains("/instances/") || path.contains("networks/");
        self.proxy.state().store.paths().filter(|path| !is_given(path)).cloned().collect()
    }

    /// A port counts if a rule forwards it, and a firewall admits it for that address.
    fn routes_to(&self, service: &Value, nodes: &[String]) -> bool {
        let (store, ip) = (&self.proxy.state().store, &service["status"]["loadBalancer"]["ingress"][0]["ip"]);
        let those = |part| Vec::from_iter(store.paths().filter(|path| path.contains(part)).map(|path| store.get(path)));
        let (rules, mut firewalls, mut found) = (those("/forwardingRules/"), those("/firewalls/"), BTreeSet::new());
        firewalls
            .retain(|firewall| firewall["destinationRanges"][0] == format!("{}/32", ip.as_str().unwrap_or_default()));
        for rule in &rules {
            let protocol = rule["IPProtocol"].as_str().unwrap();
            let allowed = firewalls.iter().flat_map(|firewall| items(&firewall["allowed"]));
            let opened = allowed
                .filter(|each| each["IPProtocol"] == protocol.to_lowercase())
                .flat_map(|each| items(&each["ports"]));
            let backend_service = store.get(path_of(&rule["backendService"]));
            let members = Vec::from_iter(
                items(&backend_service["backends"]).flat_map(|each| store.members(path_of(&each["group"]))),
            );
            for port in opened.filter(|port| items(&rule["ports"]).any(|each| each == *port)) {
                let route = |member: &String| {
                    format!("{protocol} {} {}", port.as_str().unwrap(), member.rsplit('/').next().unwrap())
                };
                found.extend(members.iter().map(route));
            }
        }
        let route = |port: &Value, node| format!("{} {} {node}", port["protocol"].as_str().unwrap(), port["port"]);
        rules.iter().all(|rule| rule["IPAddress"] == *ip)
            && found
                == items(&service["spec"]["ports"])
                    .flat_map(|port| nodes.iter().map(move |node| route(port, node)))
                    .collect()
    }
}
