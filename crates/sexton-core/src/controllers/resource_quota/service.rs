//! What a Service uses.

use serde::Deserialize;

use super::decode::with_usage;
use crate::model::{Name, Object, ObjectMeta, ScopeFacts};

/// An object for [`Shape::Service`](crate::Shape::Service).
#[derive(Deserialize)]
pub struct Service {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    r#type: Name,
    ports: Vec<Port>,
    allocate_load_balancer_node_ports: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    node_port: i64,
}

impl From<Service> for Object {
    fn from(Service { metadata, spec }: Service) -> Self {
        let balancer = spec.r#type == "LoadBalancer";
        let allocates =
            spec.r#type == "NodePort" || (balancer && spec.allocate_load_balancer_node_ports != Some(false));
        let node_ports: i64 =
            spec.ports.iter().map(|port| i64::from(allocates || (balancer && port.node_port != 0))).sum();
        let amounts = [("services.nodeports", node_ports), ("services.loadbalancers", balancer.into())];
        with_usage(metadata, amounts.map(|(name, count)| (name.into(), count.into())), ScopeFacts::None)
    }
}
