//! A project of one test's own, as the test sees it: past the proxy. It makes resources as other controllers do.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use sexton_e2e::{LONG_TIMEOUT, wait_within};

use super::lab::{LAB, Session, id};

pub(crate) const BALANCERS: &str = "octavia/lbaas/loadbalancers";

pub(crate) fn fresh_uuid() -> String {
    static ISSUED: AtomicU64 = AtomicU64::new(1);
    format!("00000000-0000-4000-8000-{:012}", ISSUED.fetch_add(1, Ordering::Relaxed))
}

#[derive(Clone)]
pub(crate) struct Project {
    session: Session,
    pub(crate) network: String,
    pub(crate) subnet: String,
}

impl Deref for Project {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Project {
    /// Its user is only a member.
    pub(crate) fn open() -> Self {
        let name = fresh_uuid();
        let project = id(&LAB.admin.create("keystone/projects", json!({"name": name})));
        LAB.admin.add_user(&name, &project, "member");
        let session = Session::log_in(&name);
        let (network, subnet) = session.network("127.1.0.0/24", json!({}));
        let router =
            id(&session.create("neutron/routers", json!({"external_gateway_info": {"network_id": LAB.public}})));
        session.call("PUT", &format!("neutron/routers/{router}/add_router_interface"), json!({"subnet_id": subnet}));
        Self { session, network, subnet }
    }

    pub(crate) fn all(&self) -> BTreeSet<String> {
        let lists = [BALANCERS, "neutron/floatingips", "neutron/security-groups", "cinder/volumes"];
        let all = lists.into_iter().flat_map(|list| self.list(list));
        all.filter(|each| each["name"] != "default").map(|each| id(&each)).collect()
    }

    pub(crate) async fn until_status(&self, path: &str, status: &str) {
        let has_status = |found: Value| found["status"] == status || found["provisioning_status"] == status;
        wait_within(LONG_TIMEOUT, &format!("{path} is {status}"), async || has_status(self.get(path))).await;
    }

    /// The port of a server, which is all that Neutron knows of one.
    pub(crate) fn server(&self) -> Value {
        let port = json!({"network_id": self.network, "device_id": fresh_uuid(), "device_owner": "compute:nova"});
        self.create("neutron/ports", port)
    }

    pub(crate) fn port_with(&self, address: &str) -> String {
        format!("neutron/ports/{}", id(&self.list(&format!("neutron/ports?fixed_ips=ip_address={address}"))[0]))
    }

    /// The first of `names` is its name, and each is a tag. Returns its id and that of its port.
    pub(crate) async fn balancer(&self, names: &[&str], member: Option<&str>) -> (String, String) {
        let members = Vec::from_iter(member.map(|address| json!({"address": address, "protocol_port": 30000})));
        let pool = json!({"name": "nodes", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": members});
        let listeners =
            Vec::from_iter(member.map(|_| json!({"protocol": "TCP", "protocol_port": 80, "default_pool": pool})));
        let made = self.create(
            BALANCERS,
            json!({"name": names[0], "tags": names, "vip_subnet_id": self.subnet, "listeners": listeners}),
        );
        self.until_status(&format!("{BALANCERS}/{}", id(&made)), "ACTIVE").await;
        (id(&made), made["vip_port_id"].as_str().unwrap().into())
    }

    pub(crate) fn address(&self, service: &str, port: Option<&str>) -> String {
        let description = format!("Floating IP for Kubernetes external service default/{service} from cluster lab");
        let address = json!({"floating_network_id": LAB.public, "port_id": port, "description": description});
        id(&self.create("neutron/floatingips", address))
    }

    pub(crate) fn group_fields(service: &str) -> Value {
        let description = format!("Security Group for default/{service} Service LoadBalancer in cluster lab");
        json!({"name": format!("lb-sg-{}-default-{service}", fresh_uuid()), "description": description})
    }

    /// The security group of a Service, on these ports.
    pub(crate) fn group(&self, service: &str, ports: &[&str]) -> String {
        let group = id(&self.create("neutron/security-groups", Self::group_fields(service)));
        for port in ports {
            let mut groups = self.get(port)["security_groups"].take();
            groups.as_array_mut().unwrap().push(json!(group));
            self.call("PUT", port, json!({"port": {"security_groups": groups}}));
        }
        group
    }

    pub(crate) async fn volume(&self, cluster: &str, mut fields: Value) -> String {
        (fields["name"], fields["size"]) = (json!(format!("pvc-{}", fresh_uuid())), json!(1));
        fields["description"] = json!("Created by OpenStack Cinder CSI driver");
        fields["metadata"] = json!({"cinder.csi.openstack.org/cluster": cluster});
        let volume = id(&self.create("cinder/volumes", fields));
        self.until_status(&format!("cinder/volumes/{volume}"), "available").await;
        volume
    }
}
