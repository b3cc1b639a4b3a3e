//! Kubeconfigs and exec plugins, as JSON.

use serde_json::{Value, json};
use sexton_testenv::Cluster;

/// The administrator's kubeconfig, which has one cluster, one user and one context.
pub fn kubeconfig_of(cluster: &Cluster) -> Value {
    serde_json::from_slice(&std::fs::read(cluster.kubeconfig()).unwrap()).unwrap()
}

pub fn with_user(mut kubeconfig: Value, user: Value) -> Value {
    kubeconfig["users"][0]["user"] = user;
    kubeconfig
}

/// A user whose exec plugin is a shell script.
pub fn exec_user(script: &str) -> Value {
    json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "IfAvailable",
        "command": "sh",
        "args": ["-c", script],
    }})
}

/// What an exec plugin prints.
pub fn credential(status: Value) -> String {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}).to_string()
}
