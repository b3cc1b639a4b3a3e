//! A cluster named `lab` with two nodes, its cloud, and the controller between them.

use std::ops::Deref;
use std::process::Command;

use rustix::process::Pid;
use serde_json::{Value, json};
use sexton_e2e::{Api, LONG_TIMEOUT, Process, wait_within};
use sexton_testenv::{Builder, Cluster};

use crate::{Report, TestCloud};

pub const NODES: &str = "/api/v1/nodes";
pub const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
pub const VOLUMES: &str = "/api/v1/persistentvolumes";

pub struct Fixture<C> {
    controller: Option<(Process, Vec<String>)>,
    cloud: C,
    pub cluster: Cluster,
    pub cluster_uid: String,
    pub api: Api,
    pub nodes: Vec<String>,
}

impl<C> Deref for Fixture<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.cloud
    }
}

impl<C: TestCloud> Fixture<C> {
    pub async fn start() -> Self {
        Self::on(Cluster::builder().without_controllers()).await
    }

    /// With the controllers that bind and protect volumes, and the classes `delete` and `retain`.
    pub async fn with_storage() -> Self {
        let fixture = Self::on(Cluster::builder().workloads()).await;
        fixture.class("delete", json!({})).await;
        fixture.class("retain", json!({"reclaimPolicy": "Retain"})).await;
        fixture
    }

    async fn on(builder: Builder) -> Self {
        let (cloud, cluster) = (C::open(), builder.start().await.unwrap());
        let api = Api::new(&cluster);
        let system = api.get_or_null("/api/v1/namespaces/kube-system").await;
        let cluster_uid = system["metadata"]["uid"].as_str().unwrap().into();
        let mut fixture = Self { controller: None, cloud, cluster, cluster_uid, api, nodes: Vec::new() };
        fixture.nodes = vec![fixture.add_node(C::ZONE).await, fixture.add_node(C::ZONE).await];
        fixture
    }

    pub async fn add_node(&self, zone: &str) -> String {
        self.api.create(NODES, self.add_server(zone)).await["metadata"]["name"].as_str().unwrap().into()
    }

    /// The program, for this cluster and its cloud. See [`TestCloud::program`] for `policies`.
    pub fn command(&self, policies: &str) -> Command {
        let mut command = self.program(policies);
        command.env("HOME", self.cluster.folder()).env("KUBECONFIG", self.cluster.kubeconfig());
        command
    }

    fn sweep_command(&self, words: &str) -> Command {
        let mut command = self.command(if words.contains("--delete") { "read+delete" } else { "read" });
        command.args(words.split(' ')).args((!words.contains("--cluster-name")).then_some("--cluster-name=lab"));
        command.args(self.flags(words.split(' ').next().unwrap(), &self.cluster_uid));
        command.args((!words.contains(" -o")).then_some("-ojson"));
        command
    }

    /// Runs `sweep` or `teardown`, whose report is JSON unless `words` choose.
    pub fn report(&self, words: &str) -> Report {
        Report::of(&mut self.sweep_command(words))
    }

    /// The same, for a run that the proxy may kill. Returns the exit code, which is then `None`.
    pub async fn report_or_die(&self, words: &str) -> Option<i32> {
        self.spawn(&mut self.sweep_command(words)).exit_code().await
    }

    fn spawn(&self, command: &mut Command) -> Process {
        let mut proxy = self.proxy().state();
        let process = Process::spawn(command);
        proxy.victim = Pid::from_raw(process.id().cast_signed());
        process
    }

    /// Starts the controller. `flags` override the defaults.
    pub fn run(&mut self, flags: &[&str]) {
        let mut command = self.command("run");
        command.args(["run", "--cluster-name=lab", "--leader-elect=false", "--http-address=127.0.0.1:0", "-v=3"]);
        let process = self.spawn(command.args(self.flags("run", &self.cluster_uid)).args(flags));
        self.controller = Some((process, flags.iter().map(ToString::to_string).collect()));
    }

    pub fn kill(&mut self) {
        self.proxy().state().victim = None;
        self.controller = None;
    }

    /// A Service with a public address of its own.
    pub async fn public_service(&self, name: &str) -> Value {
        self.service(name, json!({C::PUBLIC[0]: C::PUBLIC[1]}), json!({})).await
    }

    pub fn controller(&mut self) -> &mut Process {
        &mut self.controller.as_mut().unwrap().0
    }

    /// Waits, and starts the controller again whenever the proxy has killed it.
    pub async fn until(&mut self, what: &str, condition: impl AsyncFn(&Self) -> bool) {
        wait_within(LONG_TIMEOUT, what, async || {
            let is_dead = self.proxy().state().victim.is_none();
            if let Some((_, flags)) = self.controller.take_if(|_| is_dead) {
                self.run(&flags.iter().map(String::as_str).collect::<Vec<_>>());
            }
            condition(self).await
        })
        .await;
    }

    /// Null if there is no such object.
    pub async fn get(&self, collection: &str, name: &str) -> Value {
        self.api.get_or_null(format!("{collection}/{name}").trim_end_matches('/')).await
    }

    pub async fn patch(&self, collection: &str, name: &str, patch: Value) -> Value {
        self.api.patch(&format!("{collection}/{name}"), patch).await
    }

    pub async fn delete(&self, collection: &str, name: &str) {
        self.api.delete(&format!("{collection}/{name}")).await;
    }

    /// Waits for an Event of ours on the object of this name.
    pub async fn wait_for_event(&mut self, name: &str, reason: &str, words: &str) {
        let query = format!(
            "/api/v1/events?fieldSelector=source=sexton-{},involvedObject.name={name},reason={reason}",
            C::NAME
        );
        let has_words = async |fixture: &Self| fixture.get(&query, "").await["items"].to_string().contains(words);
        self.until(&format!("{name} has the Event {reason}: {words}"), has_words).await;
    }

    /// A Service of our class on port 80, unless `spec` says otherwise.
    pub async fn service(&self, name: &str, annotations: Value, spec: Value) -> Value {
        let mut all = json!({"type": "LoadBalancer", "loadBalancerClass": C::CLASS, "ports": [{"port": 80}]});
        all.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        self.api.create(SERVICES, json!({"metadata": {"name": name, "annotations": annotations}, "spec": all})).await
    }

    pub async fn serves(&self, name: &str, nodes: &[String]) -> bool {
        self.cloud.routes_to(&self.get(SERVICES, name).await, nodes)
    }

    pub async fn until_served(&mut self, name: &str) {
        self.until("the Service is served", async |fixture| fixture.serves(name, &fixture.nodes).await).await;
    }

    pub async fn until_gone(&mut self, collection: &str, name: &str) {
        self.until(&format!("{name} is gone"), async |fixture| fixture.get(collection, name).await.is_null()).await;
    }

    pub async fn class(&self, name: &str, mut class: Value) {
        (class["metadata"], class["provisioner"]) = (json!({"name": name}), json!(C::PROVISIONER));
        self.api.create("/apis/storage.k8s.io/v1/storageclasses", class).await;
    }

    /// Gives the name that the claim's PersistentVolume must get.
    pub async fn claim(&self, name: &str, class: &str) -> String {
        let size = json!({"requests": {"storage": "1500Mi"}});
        let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": size});
        let claim = self.api.create(CLAIMS, json!({"metadata": {"name": name}, "spec": spec})).await;
        format!("pvc-{}", claim["metadata"]["uid"].as_str().unwrap())
    }

    /// Gives the id of the claim's volume, once it is bound and our finalizer is off.
    pub async fn until_bound(&mut self, name: &str) -> String {
        let is_bound = |claim: Value| {
            claim["status"]["phase"] == "Bound" && !claim["metadata"]["finalizers"].to_string().contains("sexton")
        };
        self.until("the claim is bound", async |fixture| is_bound(fixture.get(CLAIMS, name).await)).await;
        let volume = self.get(VOLUMES, self.get(CLAIMS, name).await["spec"]["volumeName"].as_str().unwrap()).await;
        volume["spec"]["csi"]["volumeHandle"].as_str().unwrap().into()
    }
}
