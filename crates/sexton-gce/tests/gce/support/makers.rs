//! Makes resources with the names, descriptions and links that cloud-provider-gcp, ingress-gce and the disk drivers give.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Fixture, Gce, NETWORK, PROJECT};

fn hash(text: &str) -> String {
    Sha256::digest(text)[..8]
        .iter()
        .map(|byte| char::from(b"0123456789abcdefghijklmnopqrstuvwxyz"[usize::from(byte % 36)]))
        .collect()
}

fn about(key: &str, name: &str) -> String {
    json!({key: format!("default/{name}")}).to_string()
}

/// The controllers of one cluster. Each method returns what belongs to that one object.
pub(crate) struct Maker<'a> {
    gce: &'a Gce,
    pub(crate) id: &'static str,
    pub(crate) uid: String,
    pub(crate) tag: &'static str,
    pub(crate) nodes: Vec<String>,
    /// What all its Services and Ingresses use.
    pub(crate) shared: BTreeSet<String>,
}

impl<'a> Maker<'a> {
    pub(crate) async fn of_lab(fixture: &'a Fixture) -> Self {
        let (id, path) = ("0123456789abcdef", "/api/v1/namespaces/kube-system/configmaps");
        fixture
            .api
            .create(path, json!({"metadata": {"name": "ingress-uid"}, "data": {"uid": id, "provider-uid": id}}))
            .await;
        Self::new(fixture, id, &fixture.cluster_uid, "lab-node", fixture.nodes.clone())
    }

    pub(crate) fn of_neighbour(gce: &'a Gce) -> Self {
        let node = gce.instance("east-a", "next-node", json!({}))["metadata"]["name"].as_str().unwrap().into();
        Self::new(gce, "fedcba9876543210", "the-neighbours-uid", "next-node", vec![node])
    }

    fn new(gce: &'a Gce, id: &'static str, uid: &str, tag: &'static str, nodes: Vec<String>) -> Self {
        let mut maker = Self { gce, id, uid: uid.into(), tag, nodes, shared: BTreeSet::new() };
        let (group, l4) = (
            gce.insert("zones/east-a/instanceGroups", json!({"name": format!("k8s-ig--{id}")})),
            maker.l4("l4-shared-hc"),
        );
        maker.nodes.iter().for_each(|node| gce.add_member(&group, node));
        let firewalls = [
            format!("k8s-{id}-node-http-hc"),
            format!("k8s-{id}-node-hc"),
            format!("k8s-fw-l7--{id}"),
            format!("{l4}-fw"),
        ];
        let checks = [
            ("httpHealthChecks", format!("k8s-{id}-node")),
            ("healthChecks", format!("k8s-{id}-node")),
            ("healthChecks", l4),
        ];
        let checks =
            checks.map(|(collection, name)| gce.insert(&format!("global/{collection}"), json!({"name": name})));
        maker.shared =
            firewalls.map(|name| maker.firewall(&name, "")).into_iter().chain(checks).chain([group]).collect();
        maker
    }

    fn l4(&self, rest: &str) -> String {
        format!("k8s2-{}-{rest}", hash(&self.uid))
    }

    fn shared_path(&self, part: &str) -> &String {
        self.shared.iter().find(|path| path.contains(part)).unwrap()
    }

    fn firewall(&self, name: &str, description: &str) -> String {
        let fields = json!({"name": name, "description": description, "network": NETWORK, "targetTags": [self.tag]});
        self.gce.insert("global/firewalls", fields)
    }

    /// The name that cloud-provider-gcp gives for the Service with this UID.
    pub(crate) fn short_uid(uid: &str) -> String {
        format!("a{:0<31.31}", uid.replace('-', ""))
    }

    pub(crate) fn address(&self, name: &str, uid: &str) -> String {
        let fields = json!({"name": Self::short_uid(uid), "description": about("kubernetes.io/service-name", name)});
        self.gce.insert("regions/east/addresses", fields)
    }

    /// With an address that a failed step has kept.
    pub(crate) fn external(&self, name: &str, uid: &str, is_local: bool) -> BTreeSet<String> {
        let (a, description) = (Self::short_uid(uid), about("kubernetes.io/service-name", name));
        let mut made = BTreeSet::from(
            [format!("k8s-fw-{a}"), format!("k8s-fw-{a}-deny")].map(|name| self.firewall(&name, &description)),
        );
        let mut check = self.shared_path("/httpHealthChecks/").clone();
        if is_local {
            let own = json!({"kubernetes.io/service-name": a}).to_string();
            check = self.gce.insert("global/httpHealthChecks", json!({"name": a, "description": own}));
            made.extend([check.clone(), self.firewall(&format!("k8s-{a}-http-hc"), &description)]);
        }
        let instances =
            Vec::from_iter(self.nodes.iter().map(|node| format!("{PROJECT}/zones/east-a/instances/{node}")));
        let pool = json!({"name": a, "description": description, "instances": instances, "healthChecks": [check]});
        let (pool, address) = (self.gce.insert("regions/east/targetPools", pool), self.address(name, uid));
        let rule =
            json!({"name": a, "description": description, "target": pool, "IPAddress": address, "portRange": "80-80"});
        made.extend([self.gce.insert("regions/east/forwardingRules", rule), pool, address]);
        made
    }

    fn backend_service(&self, scope: &str, name: &str, description: &str, group: &str, check: &str) -> String {
        let fields =
            json!({"name": name, "description": description, "backends": [{"group": group}], "healthChecks": [check]});
        self.gce.insert(&format!("{scope}/backendServices"), fields)
    }

    pub(crate) fn internal(&self, name: &str, uid: &str) -> BTreeSet<String> {
        let (a, description) = (Self::short_uid(uid), about("kubernetes.io/service-name", name));
        let check = self.gce.insert("global/healthChecks", json!({"name": a, "description": description}));
        let service =
            self.backend_service("regions/east", &a, &description, self.shared_path("/instanceGroups/"), &check);
        let rule = json!({"name": a, "description": description, "backendService": service, "loadBalancingScheme": "INTERNAL"});
        let rule = self.gce.insert("regions/east/forwardingRules", rule);
        [
            rule,
            service,
            check,
            self.firewall(&format!("k8s-fw-{a}"), &description),
            self.firewall(&format!("{a}-hc"), ""),
        ]
        .into()
    }

    pub(crate) fn endpoint_group(&self, name: &str, service: &str) -> String {
        let description =
            json!({"cluster-uid": self.uid, "namespace": "default", "service-name": service, "port": "80"});
        let group = self.gce.insert(
            "zones/east-a/networkEndpointGroups",
            json!({"name": name, "description": description.to_string()}),
        );
        self.gce.add_member(&group, &self.nodes[0]);
        group
    }

    /// ingress-gce's load balancer for a Service.
    pub(crate) fn subsetted(&self, name: &str) -> BTreeSet<String> {
        let base = self.l4(&format!("default-{name}-{}", hash(&format!("{};default;{name}", hash(&self.uid)))));
        let (description, group) = (about("networking.gke.io/service-name", name), self.endpoint_group(&base, name));
        let service =
            self.backend_service("regions/east", &base, &description, &group, self.shared_path("/healthChecks/k8s2"));
        let rule =
            json!({"name": base.replace("k8s2", "k8s2-tcp"), "description": description, "backendService": service});
        [self.gce.insert("regions/east/forwardingRules", rule), service, group, self.firewall(&base, &description)]
            .into()
    }

    /// An Ingress's backend for one Service. The backend service comes first.
    pub(crate) fn backend(&self, service: &str) -> [String; 3] {
        let name = format!("k8s1-{:.8}-default-{service}-80-0a1b2c3d", self.id);
        let check = json!({"name": name, "description": "Default kubernetes L7 Loadbalancing health check for NEG."});
        let (group, check) = (self.endpoint_group(&name, service), self.gce.insert("global/healthChecks", check));
        [
            self.backend_service("global", &name, &about("kubernetes.io/service-name", service), &group, &check),
            check,
            group,
        ]
    }

    pub(crate) fn ingress(&self, name: &str, backend_service: &str, is_old: bool) -> BTreeSet<String> {
        let (cluster, description) = (hash(&self.uid), about("kubernetes.io/ingress-name", name));
        let named = |new: &str, old: &str| match is_old {
            true => format!("k8s-{old}-default-{name}--{}", self.id),
            false => format!("k8s2-{new}-{cluster}-default-{name}-{}", hash(&format!("{};default;{name}", self.uid))),
        };
        let insert = |collection: &str, fields| self.gce.insert(&format!("global/{collection}"), fields);
        let certificate = if is_old {
            format!("k8s-ssl-{}-0a--{}", hash(name), self.id)
        } else {
            format!("k8s2-cr-{cluster}-{}-0a", hash(name))
        };
        let certificate = insert("sslCertificates", json!({"name": certificate}));
        let map = insert("urlMaps", json!({"name": named("um", "um"), "defaultService": backend_service}));
        let address = insert("addresses", json!({"name": named("fr", "fw")}));
        let http =
            insert("targetHttpProxies", json!({"name": named("tp", "tp"), "description": description, "urlMap": map}));
        let https = json!({"name": named("ts", "tps"), "description": description, "urlMap": map, "sslCertificates": [certificate]});
        let https = insert("targetHttpsProxies", https);
        let rules = [(named("fr", "fw"), &http), (named("fs", "fws"), &https)].map(|(name, proxy)| {
            insert(
                "forwardingRules",
                json!({"name": name, "description": description, "target": proxy, "IPAddress": address}),
            )
        });
        rules.into_iter().chain([certificate, map, address, http, https]).collect()
    }

    /// `more` has further fields, such as labels.
    pub(crate) fn disk(&self, claim_uid: &str, mut more: Value) -> String {
        let name = format!("pvc-{claim_uid:0>36}");
        let description =
            json!({"kubernetes.io/created-for/pv/name": name, "storage.gke.io/created-by": "pd.csi.storage.gke.io"});
        more["name"] = name.into();
        more.as_object_mut().unwrap().entry("description").or_insert(description.to_string().into());
        self.gce.insert("zones/east-a/disks", more)
    }

    pub(crate) fn labels(&self) -> Value {
        json!({"labels": {"goog-k8s-cluster-name": self.tag, "goog-k8s-cluster-location": "east"}})
    }

    /// One of each, for objects called `name` and a UID that begins with these hexadecimal digits.
    pub(crate) fn one_of_each(&self, name: &str, digits: &str) -> BTreeSet<String> {
        let backend = self.backend(name);
        let sets = [
            self.external(name, &format!("{digits}1"), false),
            self.external(name, &format!("{digits}2"), true),
            self.internal(name, &format!("{digits}3")),
            self.subsetted(name),
            self.ingress(name, &backend[0], false),
            self.ingress(name, &backend[0], true),
        ];
        sets.into_iter().flatten().chain(backend).collect()
    }
}
