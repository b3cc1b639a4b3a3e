//! One OpenStack for all tests of this process. It ends when the process does.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};
use sexton_cloud_e2e::http::{Reply, Request};

pub(crate) const PASSWORD: &str = "lab";

/// Each service with its type in the catalog, and the path of its API.
const SERVICES: [[&str; 3]; 4] = [
    ["keystone", "identity", "/v3"],
    ["neutron", "network", "/v2.0"],
    ["cinder", "block-storage", "/v3"],
    ["octavia", "load-balancer", "/v2"],
];

static RUNNING: LazyLock<(BTreeMap<String, String>, Child)> = LazyLock::new(|| {
    let (temporary, pins) = (Path::new(env!("CARGO_TARGET_TMPDIR")), include_str!("../../lab/requirements.txt"));
    let arguments = Vec::from_iter(["--no-deps", "--no-compile"].into_iter().chain(pins.lines()));
    let mut command = Command::new(sexton_cloud_e2e::python_with(&temporary.join("openstack"), &arguments));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab.py")).env_clear();
    command.env("PATH", std::env::var_os("PATH").unwrap()).env("PYTHONPYCACHEPREFIX", temporary.join("pycache"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().expect("OpenStack did not start");
    (serde_json::from_str(&line.unwrap()).unwrap(), child)
});

pub(crate) fn address(service: &str) -> &'static str {
    &RUNNING.0[service]
}

pub(crate) struct Lab {
    pub(crate) admin: Session,
    /// The id of the external network.
    pub(crate) public: String,
}

pub(crate) static LAB: LazyLock<Lab> = LazyLock::new(|| {
    let admin = Session::log_in("admin");
    for [name, kind, path] in SERVICES {
        let service = admin.create("keystone/services", json!({"name": name, "type": kind}));
        let url = format!("http://{}{}", address(name), if path == "/v3" { path } else { "" });
        for interface in ["public", "internal"] {
            let endpoint =
                json!({"service_id": id(&service), "region_id": "RegionOne", "interface": interface, "url": url});
            admin.create("keystone/endpoints", endpoint);
        }
    }
    let (public, _) = admin.network("127.2.0.0/24", json!({"router:external": true}));
    Lab { admin, public }
});

pub(crate) fn id(resource: &Value) -> String {
    resource["id"].as_str().unwrap().into()
}

/// A user in the project of the same name. Each path begins with its service's name.
#[derive(Clone, Default)]
pub(crate) struct Session {
    pub(crate) name: String,
    pub(crate) user: String,
    pub(crate) project: String,
    token: String,
}

impl Session {
    pub(crate) fn log_in(name: &str) -> Self {
        let project = json!({"name": name, "domain": {"id": "default"}});
        let user = json!({"name": name, "domain": {"id": "default"}, "password": PASSWORD});
        let login = json!({"auth": {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}}});
        let reply = Self::default().send("POST", "keystone/auth/tokens", login);
        let (token, body) = (reply.headers["x-subject-token"].clone(), &reply.body.parse::<Value>().unwrap()["token"]);
        Self { name: name.into(), user: id(&body["user"]), project: id(&body["project"]), token }
    }

    fn send(&self, method: &str, path: &str, body: Value) -> Reply {
        let (service, path) = path.split_once('/').unwrap();
        let [.., prefix] = SERVICES.into_iter().find(|[name, ..]| *name == service).unwrap();
        let headers =
            [("x-auth-token", &*self.token), ("content-type", "application/json"), ("accept", "application/json")];
        let request = Request {
            method: method.into(),
            target: format!("{prefix}/{path}"),
            headers: headers.map(|(name, value)| (name.into(), value.into())).into(),
            body: if body.is_null() { String::new() } else { body.to_string() },
        };
        request.send(address(service))
    }

    /// Null if the reply is empty, or if a `GET` finds nothing.
    pub(crate) fn call(&self, method: &str, path: &str, body: Value) -> Value {
        match self.send(method, path, body) {
            Reply { status: 200..300, body, .. } => body.parse().unwrap_or_default(),
            Reply { status: 404, .. } if method == "GET" => Value::Null,
            reply => panic!("{method} {path}: {reply:?}"),
        }
    }

    /// What the reply has under its one key, apart from links.
    pub(crate) fn get(&self, path: &str) -> Value {
        let reply = self.call("GET", path, Value::Null);
        let content = reply.as_object().into_iter().flatten().find(|(key, _)| !key.ends_with("links"));
        content.map(|(_, content)| content.clone()).unwrap_or_default()
    }

    pub(crate) fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).as_array().cloned().unwrap_or_default()
    }

    pub(crate) fn create(&self, collection: &str, fields: Value) -> Value {
        let kind = collection.rsplit('/').next().unwrap().trim_end_matches('s').replace('-', "_");
        self.call("POST", collection, json!({&kind: fields}))[&kind].take()
    }

    /// The ids of a network and its subnet. Ranges are on loopback, so that no address of the cloud leads elsewhere.
    pub(crate) fn network(&self, range: &str, fields: Value) -> (String, String) {
        let network = id(&self.create("neutron/networks", fields));
        let subnet = json!({"network_id": network, "cidr": range, "ip_version": 4, "enable_dhcp": false});
        (network, id(&self.create("neutron/subnets", subnet)))
    }

    /// Makes a user, and gives it one role in a project.
    pub(crate) fn add_user(&self, name: &str, project: &str, role: &str) {
        let user = id(&self.create("keystone/users", json!({"name": name, "password": PASSWORD})));
        let role = id(&self.list(&format!("keystone/roles?name={role}"))[0]);
        self.call("PUT", &format!("keystone/projects/{project}/users/{user}/roles/{role}"), Value::Null);
    }
}
