//! A namespace to arrange objects in, and the commands' answers about it.

use std::process::{Command, Output};

use serde_json::{Value, json};
use sexton_e2e::{Api, HOLD, Kind, Response, owner_reference};
use sexton_testenv::Cluster;

use crate::SEXTON;

pub(crate) struct Fixture<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) namespace: &'static str,
    pub(crate) api: Api,
}

impl<'a> Fixture<'a> {
    /// On the shared cluster, for a test that breaks nothing outside its namespace.
    pub(crate) async fn new(namespace: &'static str) -> Self {
        Self::on(Cluster::builder().without_controllers().shared().await.unwrap(), namespace).await
    }

    pub(crate) async fn on(cluster: &'a Cluster, namespace: &'static str) -> Self {
        let fixture = Self { cluster, namespace, api: Api::new(cluster) };
        fixture.add("Namespace", namespace, json!({})).await;
        fixture.add("ServiceAccount", "default", json!({})).await;
        fixture
    }

    pub(crate) fn path(&self, kind: &str, name: &str) -> String {
        kind_named(kind).path(self.namespace, name)
    }

    /// A request without a body for all objects of a kind.
    pub(crate) async fn send_to_collection(&self, method: &str, kind: &str) -> Response {
        self.api.send(method, &kind_named(kind).collection(self.namespace), &Value::Null).await
    }

    /// Creates an object with its status, and gives a blocking owner reference to it.
    pub(crate) async fn add(&self, kind: &str, name: &str, mut fields: Value) -> Value {
        let (kind, status) = (kind_named(kind), fields["status"].clone());
        (fields["apiVersion"], fields["kind"]) = (json!(kind.api_version()), json!(kind.name));
        fields["metadata"]["name"] = name.into();
        let collection = format!("{}?fieldManager=backup-operator", kind.collection(self.namespace));
        let created = self.api.create(&collection, fields).await;
        if !status.is_null() && created["status"] != status {
            self.api.patch(&format!("{}/status", kind.path(self.namespace, name)), json!({"status": status})).await;
        }
        owner_reference(&created)
    }

    pub(crate) async fn owned(&self, kind: &str, name: &str, owners: &[&Value]) -> Value {
        self.add(kind, name, json!({"metadata": {"ownerReferences": owners}})).await
    }

    pub(crate) async fn held(&self, kind: &str, name: &str, owners: &[&Value]) -> Value {
        self.add(kind, name, json!({"metadata": {"ownerReferences": owners, "finalizers": [HOLD]}})).await
    }

    pub(crate) async fn patch(&self, kind: &str, name: &str, changes: Value) {
        self.api.patch(&self.path(kind, name), changes).await;
    }

    pub(crate) async fn delete(&self, kind: &str, name: &str, policy: &str) {
        self.api.delete_with(&self.path(kind, name), policy).await;
    }

    pub(crate) async fn exists(&self, kind: &str, name: &str) -> bool {
        self.api.get(&self.path(kind, name)).await.is_some()
    }

    /// A program that can find this cluster and its kubectl, and no other.
    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let folders = format!("{}:/usr/bin:/bin", self.cluster.kubectl().parent().unwrap().display());
        let mut command = Command::new(program);
        command.env_clear().env("PATH", folders).env("HOME", self.cluster.folder());
        command.env("KUBECONFIG", self.cluster.kubeconfig());
        command
    }

    /// `line` is split at spaces, and run in the fixture's namespace.
    pub(crate) fn sexton(&self, line: &str) -> Output {
        let mut command = self.command(SEXTON);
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

    /// `line` is split at spaces. It gives kubectl's complaints and warnings, as an error if it failed.
    pub(crate) fn kubectl(&self, line: &str) -> Result<String, String> {
        let output = self.command("kubectl").args(["-n", self.namespace]).args(line.split(' ')).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        if output.status.success() { Ok(said) } else { Err(said) }
    }

    pub(crate) fn paste(&self, command: &Value) {
        let output = self.command("bash").args(["-c", command.as_str().unwrap()]).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

/// A custom kind is given as `Kind.group`.
pub(crate) fn kind_named(name: &str) -> Kind {
    match name.split_once('.') {
        Some((kind, group)) => Kind::in_group(group, kind),
        None if name == "Widget" => Kind::in_group("example.test", name),
        None => Kind::named(name),
    }
}

/// The text at each of these JSON pointers, joined, for each entry of a list.
pub(crate) fn rows(list: &Value, pointers: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let row = |entry: &Value| pointers.iter().filter_map(|each| entry.pointer(each)).map(text).collect::<Vec<_>>();
    list.as_array().unwrap().iter().map(|entry| row(entry).join(" ")).collect()
}

/// The metadata of a protected object.
pub(crate) fn protected(owners: &[&Value]) -> Value {
    json!({"labels": {"sexton/protect": "true"}, "ownerReferences": owners})
}

pub(crate) fn claim(volume: Option<&str>) -> Value {
    json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": volume}})
}
