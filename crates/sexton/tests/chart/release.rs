//! The chart's objects, and processes that stand in for its pods.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::site::{NAMESPACE, Site, items, outcome};
use crate::support::{Home, Process, kubeconfig_of, wait_until, with_user};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

pub(crate) async fn render(values: &Value) -> Result<String, String> {
    let home = Home::new();
    home.write("values.json", values.to_string());
    let mut helm = home.command(sexton_testenv::helm().await.unwrap());
    helm.args(["template", "sexton", CHART, "--namespace", NAMESPACE, "--values=values.json"]);
    outcome(helm.output().unwrap())
}

/// The objects as the server stores them.
pub(crate) struct Release(Vec<Value>);

impl Release {
    pub(crate) async fn install(site: &Site, values: Value) -> Self {
        Self(site.apply(&render(&values).await.unwrap()).unwrap())
    }

    pub(crate) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub(crate) fn names(&self, kind: &str) -> Vec<&str> {
        self.all(kind).map(|object| object["metadata"]["name"].as_str().unwrap()).collect()
    }

    pub(crate) fn object(&self, kind: &str, name: &str) -> &Value {
        self.all(kind).find(|object| object["metadata"]["name"] == name).unwrap()
    }

    pub(crate) fn args(&self, deployment: &str) -> Vec<&str> {
        let container = &self.object("Deployment", deployment)["spec"]["template"]["spec"]["containers"][0];
        items(&container["args"]).filter_map(Value::as_str).collect()
    }

    /// One ready replica of each Deployment.
    pub(crate) async fn start(&self, site: &Site) -> Vec<Replica> {
        futures::future::join_all(self.all("Deployment").map(|deployment| Replica::start(site, deployment))).await
    }
}

pub(crate) struct Replica {
    pub(crate) deployment: String,
    pub(crate) process: Process,
    address: String,
    _home: Home,
}

impl Replica {
    async fn start(site: &Site, deployment: &Value) -> Self {
        let pod = &deployment["spec"]["template"]["spec"];
        let (account, container) = (pod["serviceAccountName"].as_str().unwrap(), &pod["containers"][0]);
        let is_bound = async || {
            site.allows(account, "list pods").await || site.allows(account, "delete leases.coordination.k8s.io").await
        };
        wait_until("the binding takes effect", is_bound).await;
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
        let user = json!({"token": site.post(&path, json!({"spec": {}})).await["status"]["token"]});
        let home = Home::new();
        home.write("config", with_user(kubeconfig_of(&site.cluster), user).to_string());

        let args: Vec<_> = items(&container["args"]).map(|arg| arg.as_str().unwrap()).collect();
        assert!(args.contains(&&*format!("--http-address=:{}", container["ports"][0]["containerPort"])), "{args:?}");
        let mut command = home.command(env!("CARGO_BIN_EXE_sexton"));
        let mut process =
            Process::spawn(command.args(args).args(["--http-address=127.0.0.1:0", "--kubeconfig=config"]));
        let line = process.logged("serving health and metrics").await;
        let address = line.split_once("address=").unwrap().1.trim().into();
        let name = deployment["metadata"]["name"].as_str().unwrap();
        let replica = Self { deployment: name.into(), process, address, _home: home };
        for probe in ["livenessProbe", "readinessProbe"] {
            let path = container[probe]["httpGet"]["path"].as_str().unwrap();
            wait_until(&format!("the {probe} passes"), async || replica.page(path).await.is_some()).await;
        }
        replica
    }

    /// The body, if the status is 200.
    async fn page(&self, path: &str) -> Option<String> {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).await.unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.address).as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1) == Some("200")).then(|| body.into())
    }

    pub(crate) async fn metrics(&self) -> String {
        self.page("/metrics").await.unwrap()
    }

    pub(crate) async fn leads(&self) -> bool {
        self.metrics().await.lines().any(|line| line == "sexton_leader 1")
    }

    pub(crate) async fn assert_never_refused(&self) {
        let metrics = self.metrics().await;
        assert!(metrics.contains(r#"code="200""#) && !metrics.contains(r#"code="403""#), "{metrics}");
    }
}
