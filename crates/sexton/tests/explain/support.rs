//! A namespace to arrange objects in, and the commands' answers about it.

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sexton_testenv::Cluster;
use tokio::sync::OnceCell;

/// Only ends a test that would hang.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) const HOLD: &str = "example.test/hold";

pub(crate) async fn bare_cluster() -> Cluster {
    Cluster::builder().without_controllers().start().await.unwrap()
}

pub(crate) async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub(crate) struct Scene<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) namespace: &'static str,
    client: kube::Client,
}

impl<'a> Scene<'a> {
    /// On the shared cluster, for a test that breaks nothing outside its namespace.
    pub(crate) async fn new(namespace: &'static str) -> Self {
        static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
        Self::on(CLUSTER.get_or_init(bare_cluster).await, namespace).await
    }

    pub(crate) async fn on(cluster: &'a Cluster, namespace: &'static str) -> Self {
        let scene = Self { cluster, namespace, client: cluster.client() };
        scene.add("Namespace", namespace, json!({})).await;
        scene.add("ServiceAccount", "default", json!({})).await;
        scene
    }

    fn path(&self, kind: &str, name: &str) -> (&'static str, String) {
        let (version, namespaced) = match kind {
            "Namespace" | "Node" | "PersistentVolume" => ("v1", false),
            "APIService" => ("apiregistration.k8s.io/v1", false),
            "ClusterRole" => ("rbac.authorization.k8s.io/v1", false),
            "Role" | "RoleBinding" => ("rbac.authorization.k8s.io/v1", true),
            "CustomResourceDefinition" => ("apiextensions.k8s.io/v1", false),
            "ValidatingWebhookConfiguration" => ("admissionregistration.k8s.io/v1", false),
            "Widget" => ("example.test/v1", true),
            _ => ("v1", true),
        };
        let root = if version == "v1" { "api" } else { "apis" };
        let scope = if namespaced { format!("namespaces/{}/", self.namespace) } else { String::new() };
        (version, format!("/{root}/{version}/{scope}{}s{name}", kind.to_lowercase()))
    }

    pub(crate) async fn send(&self, method: &str, kind: &str, tail: &str, body: Value) -> kube::Result<Value> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(self.path(kind, tail).1);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        self.client.request(request.header("content-type", content_type).body(body).unwrap()).await
    }

    /// Creates an object, and gives a blocking owner reference to it.
    pub(crate) async fn add(&self, kind: &str, name: &str, mut fields: Value) -> Value {
        let version = self.path(kind, "").0;
        (fields["apiVersion"], fields["kind"]) = (version.into(), kind.into());
        fields["metadata"]["name"] = name.into();
        let made = self.send("POST", kind, "?fieldManager=backup-operator", fields).await.unwrap();
        let uid = &made["metadata"]["uid"];
        json!({"apiVersion": version, "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": true})
    }

    pub(crate) async fn owned(&self, kind: &str, name: &str, owners: &[&Value]) -> Value {
        self.add(kind, name, json!({"metadata": {"ownerReferences": owners}})).await
    }

    pub(crate) async fn held(&self, kind: &str, name: &str, owners: &[&Value]) -> Value {
        self.add(kind, name, json!({"metadata": {"ownerReferences": owners, "finalizers": [HOLD]}})).await
    }

    pub(crate) async fn patch(&self, kind: &str, name: &str, changes: Value) {
        self.send("PATCH", kind, &format!("/{name}"), changes).await.unwrap();
    }

    pub(crate) async fn delete(&self, kind: &str, name: &str, policy: &str) {
        self.send("DELETE", kind, &format!("/{name}?propagationPolicy={policy}"), Value::Null).await.unwrap();
    }

    pub(crate) async fn exists(&self, kind: &str, name: &str) -> bool {
        self.send("GET", kind, &format!("/{name}"), Value::Null).await.is_ok()
    }

    /// A program that can find this cluster and its kubectl, and no other.
    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let folders = format!("{}:/usr/bin:/bin", self.cluster.kubectl().parent().unwrap().display());
        let mut command = Command::new(program);
        command.env_clear().env("PATH", folders).env("HOME", self.cluster.folder());
        command.env("KUBECONFIG", self.cluster.kubeconfig());
        command
    }

    /// `line` is split at spaces, and run in the scene's namespace.
    pub(crate) fn sexton(&self, line: &str) -> Output {
        let mut command = self.command(env!("CARGO_BIN_EXE_sexton"));
        command.args(line.split(' ')).args(["-n", self.namespace]).output().unwrap()
    }

    pub(crate) fn text(&self, line: &str) -> String {
        let output = self.sexton(line);
        assert!(!output.stdout.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} -o json"))).unwrap()
    }

    pub(crate) fn paste(&self, command: &Value) {
        let output = self.command("bash").args(["-c", command.as_str().unwrap()]).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

/// The text at each of these JSON pointers, joined, for each entry of a list.
pub(crate) fn rows(list: &Value, pointers: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let row = |entry: &Value| pointers.iter().filter_map(|each| entry.pointer(each)).map(text).collect::<Vec<_>>();
    list.as_array().unwrap().iter().map(|entry| row(entry).join(" ")).collect()
}

pub(crate) fn claim(volume: Option<&str>) -> Value {
    json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": volume}})
}
