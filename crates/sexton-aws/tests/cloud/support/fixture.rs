//! A cluster named `lab` with two nodes, its account, and the controller between them.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use rustix::process::Pid;
use serde_json::{Value, json};
use sexton_e2e::{Api, LONG_TIMEOUT, Process, wait_within};
use sexton_testenv::{Builder, Cluster};

use super::{Account, OWNED, Proxy};

pub(crate) const SERVICES: &str = "/api/v1/namespaces/default/services";
pub(crate) const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
pub(crate) const VOLUMES: &str = "/api/v1/persistentvolumes";

pub(crate) struct Fixture {
    controller: Option<(Process, Vec<String>)>,
    pub(crate) proxy: Proxy,
    pub(crate) aws: Account,
    pub(crate) cluster: Cluster,
    pub(crate) api: Api,
    /// Their instances' ids, which are their names too. Both are in `us-east-1a`.
    pub(crate) nodes: Vec<String>,
}

/// What `sweep` or `teardown` said.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) status: i32,
    pub(crate) output: String,
    pub(crate) log: String,
}

impl Report {
    pub(crate) fn verdicts(&self) -> BTreeMap<String, String> {
        let report: Value = serde_json::from_str(&self.output).unwrap_or_else(|_| panic!("{self:?}"));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        report["resources"].as_array().unwrap().iter().map(|row| (text(&row["id"]), text(&row["verdict"]))).collect()
    }

    pub(crate) fn those(&self, verdict: &str) -> BTreeSet<String> {
        self.verdicts().into_iter().filter(|(_, each)| each == verdict).map(|(id, _)| id).collect()
    }

    #[track_caller]
    pub(crate) fn assert_refused(&self, words: &str) {
        assert!(self.status == 1 && self.output.is_empty() && self.log.contains(words), "{self:?}");
    }
}

impl Fixture {
    pub(crate) async fn start() -> Self {
        Self::on(Cluster::builder().without_controllers()).await
    }

    /// With the controllers that bind and protect volumes, and the classes `delete` and `retain`.
    pub(crate) async fn with_storage() -> Self {
        let fixture = Self::on(Cluster::builder().workloads()).await;
        fixture.class("delete", json!({})).await;
        fixture.class("retain", json!({"reclaimPolicy": "Retain"})).await;
        fixture
    }

    async fn on(builder: Builder) -> Self {
        let (aws, cluster) = (Account::open(), builder.start().await.unwrap());
        let (proxy, api) = (Proxy::start(aws.id), Api::new(&cluster));
        let mut fixture = Self { controller: None, proxy, aws, cluster, api, nodes: Vec::new() };
        for _ in 0..2 {
            let node = fixture.add_node("us-east-1a").await;
            fixture.nodes.push(node);
        }
        fixture
    }

    pub(crate) async fn add_node(&self, zone: &str) -> String {
        let id = self.aws.instance(OWNED);
        self.api
            .create(
                "/api/v1/nodes",
                json!({"metadata": {"name": id}, "spec": {"providerID": format!("aws:///{zone}/{id}")}}),
            )
            .await;
        id
    }

    /// `sexton-aws` in an environment that leads to the proxy and to no real account or cluster.
    pub(crate) fn command(&self, policies: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sexton-aws"));
        command.env_clear().env("HOME", self.cluster.folder()).env("KUBECONFIG", self.cluster.kubeconfig());
        command
            .env("AWS_ENDPOINT_URL", format!("http://{}", self.proxy.address))
            .env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("AWS_ACCESS_KEY_ID", policies).env("AWS_SECRET_ACCESS_KEY", "dummy").env("AWS_REGION", "us-east-1");
        command
    }

    /// Runs `sweep` or `teardown`, whose report is JSON unless `words` choose.
    pub(crate) fn report(&self, words: &str) -> Report {
        let mut command = self.command(if words.contains("--delete") { "read+delete" } else { "read" });
        command.args(words.split(' ')).arg("--cluster-name=lab").args((!words.contains(" -o")).then_some("-ojson"));
        let (output, text) = (command.output().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        Report { status: output.status.code().unwrap(), output: text(output.stdout), log: text(output.stderr) }
    }

    /// Starts the controller. `flags` override the defaults.
    pub(crate) fn run(&mut self, flags: &[&str]) {
        let mut command = self.command("run");
        command.args(["run", "--cluster-name=lab", "--leader-elect=false", "--http-address=127.0.0.1:0", "-v=3"]);
        let mut proxy = self.proxy.state();
        let process = Process::spawn(command.arg(format!("--subnets={}", self.aws.subnets.join(","))).args(flags));
        proxy.controller = Pid::from_raw(process.id().cast_signed());
        self.controller = Some((process, flags.iter().map(ToString::to_string).collect()));
    }

    pub(crate) fn kill(&mut self) {
        self.proxy.state().controller = None;
        self.controller = None;
    }

    pub(crate) fn controller(&mut self) -> &mut Process {
        &mut self.controller.as_mut().unwrap().0
    }

    /// Waits, and starts the controller again whenever the proxy has killed it.
    pub(crate) async fn until(&mut self, what: &str, condition: impl AsyncFn(&Self) -> bool) {
        wait_within(LONG_TIMEOUT, what, async || {
            let is_dead = self.proxy.state().controller.is_none();
            if let Some((_, flags)) = self.controller.take_if(|_| is_dead) {
                self.run(&flags.iter().map(String::as_str).collect::<Vec<_>>());
            }
            condition(self).await
        })
        .await;
    }

    /// Null if there is no such object.
    pub(crate) async fn get(&self, collection: &str, name: &str) -> Value {
        self.api.get_or_null(format!("{collection}/{name}").trim_end_matches('/')).await
    }

    pub(crate) async fn patch(&self, collection: &str, name: &str, patch: Value) -> Value {
        self.api.patch(&format!("{collection}/{name}"), patch).await
    }

    pub(crate) async fn delete(&self, collection: &str, name: &str) {
        self.api.delete(&format!("{collection}/{name}")).await;
    }

    pub(crate) async fn cluster_uid(&self) -> String {
        self.get("/api/v1/namespaces", "kube-system").await["metadata"]["uid"].as_str().unwrap().into()
    }

    /// Waits for an Event of ours on the object of this name.
    pub(crate) async fn wait_for_event(&mut self, name: &str, reason: &str, words: &str) {
        let query =
            format!("/api/v1/events?fieldSelector=source=sexton-aws,involvedObject.name={name},reason={reason}");
        let has_words = async |fixture: &Self| fixture.get(&query, "").await["items"].to_string().contains(words);
        self.until(&format!("{name} has the Event {reason}: {words}"), has_words).await;
    }

    /// A Service of our class on port 80, unless `spec` says otherwise.
    pub(crate) async fn service(&self, name: &str, annotations: Value, spec: Value) -> Value {
        let mut all = json!({"type": "LoadBalancer", "loadBalancerClass": "sexton/nlb", "ports": [{"port": 80}]});
        all.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        self.api.create(SERVICES, json!({"metadata": {"name": name, "annotations": annotations}, "spec": all})).await
    }

    /// Whether the account has one balancer, which the Service announces and which leads each port to `nodes`.
    pub(crate) async fn serves(&self, name: &str, nodes: &[String]) -> bool {
        let (service, nodes) = (self.get(SERVICES, name).await, BTreeSet::from_iter(nodes));
        let ports = service["spec"]["ports"].as_array().unwrap().iter();
        let routes: BTreeSet<String> =
            ports.map(|port| format!("{} -> {} {nodes:?}", port["port"], port["nodePort"])).collect();
        json!(self.aws.ask("elb:DescribeLoadBalancers", &[], "DNSName"))
            == json!([service["status"]["loadBalancer"]["ingress"][0]["hostname"]])
            && self.aws.those(":targetgroup/").len() == routes.len()
            && self.aws.routes() == Vec::from_iter(routes)
    }

    pub(crate) async fn until_served(&mut self, name: &str) {
        self.until("the Service is served", async |fixture| fixture.serves(name, &fixture.nodes).await).await;
    }

    pub(crate) async fn until_gone(&mut self, collection: &str, name: &str) {
        self.until(&format!("{name} is gone"), async |fixture| fixture.get(collection, name).await.is_null()).await;
    }

    pub(crate) async fn class(&self, name: &str, mut class: Value) {
        (class["metadata"], class["provisioner"]) = (json!({"name": name}), json!("sexton/ebs"));
        self.api.create("/apis/storage.k8s.io/v1/storageclasses", class).await;
    }

    /// Gives the name that the claim's PersistentVolume must get.
    pub(crate) async fn claim(&self, name: &str, class: &str) -> String {
        let size = json!({"requests": {"storage": "1500Mi"}});
        let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": size});
        let claim = self.api.create(CLAIMS, json!({"metadata": {"name": name}, "spec": spec})).await;
        format!("pvc-{}", claim["metadata"]["uid"].as_str().unwrap())
    }

    /// Gives the id of the claim's volume, once it is bound and our finalizer is off.
    pub(crate) async fn until_bound(&mut self, name: &str) -> String {
        let is_bound = |claim: Value| {
            claim["status"]["phase"] == "Bound" && !claim["metadata"]["finalizers"].to_string().contains("sexton")
        };
        self.until("the claim is bound", async |fixture| is_bound(fixture.get(CLAIMS, name).await)).await;
        let volume = self.get(VOLUMES, self.get(CLAIMS, name).await["spec"]["volumeName"].as_str().unwrap()).await;
        volume["spec"]["csi"]["volumeHandle"].as_str().unwrap().into()
    }
}
