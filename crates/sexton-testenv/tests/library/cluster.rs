//! Starting and stopping the servers.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use kube::api::WatchParams;
use serde_json::{Value, json};
use sexton_e2e::Scratch;
use sexton_testenv::{Cluster, Error};
use tokio::sync::OnceCell;

fn crd(plural: &str, kind: &str) -> Value {
    // More than `kubectl apply` can take.
    let schema = json!({"openAPIV3Schema": {"type": "object", "description": "x".repeat(300 * 1024)}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.test")},
        "spec": {
            "group": "example.test",
            "scope": "Namespaced",
            "names": {"plural": plural, "kind": kind},
            "versions": [
                {"name": "v1", "served": true, "storage": true, "schema": schema},
                {"name": "v1beta1", "served": false, "storage": false, "schema": schema},
            ],
        },
    })
}

fn file_with(crds: &[Value]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"kind": "List", "items": crds}).to_string()).unwrap();
    file
}

/// Each test that uses it has a runtime of its own, and the one that starts it may end first.
async fn shared() -> &'static Cluster {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    let start = || async {
        let crds = file_with(&[crd("widgets", "Widget")]);
        Cluster::builder().crd_path(crds.path()).start().await.unwrap()
    };
    CLUSTER.get_or_init(start).await
}

#[track_caller]
fn kubectl(cluster: &Cluster, arguments: &str) -> String {
    let mut kubectl = Command::new(cluster.kubectl());
    kubectl.env("KUBECONFIG", cluster.kubeconfig()).env("KUBECACHEDIR", cluster.folder().join("cache"));
    let output = kubectl.current_dir(cluster.folder()).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The `/proc` folders of the servers, which run in the cluster's folder.
fn servers(cluster: &Cluster) -> Vec<PathBuf> {
    let folder = cluster.folder().canonicalize().unwrap();
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let is_server = |process: &Path| ["etcd", "kube-apiserver"].contains(&name_of(process).as_str());
    processes
        .filter(|process| process.join("cwd").read_link().is_ok_and(|cwd| cwd == folder) && is_server(process))
        .collect()
}

fn name_of(process: &Path) -> String {
    fs::read_to_string(process.join("comm")).unwrap_or_default().trim().to_owned()
}

#[tokio::test]
async fn crds_are_served_from_the_start() {
    let resources = shared().await.client().list_api_group_resources("example.test/v1").await.unwrap().resources;
    assert_eq!(resources[0].kind, "Widget");
}

#[tokio::test]
async fn service_accounts_get_tokens_and_rbac_judges_them() {
    let cluster = shared().await;
    kubectl(cluster, "create serviceaccount robot");
    let mut config = cluster.config();
    config.auth_info = Default::default();
    config.auth_info.token = Some(kubectl(cluster, "create token robot").into());

    let error = Api::<Namespace>::all(config.try_into().unwrap()).get("default").await.unwrap_err();
    let kube::Error::Api(status) = error else { panic!("{error}") };
    assert_eq!(status.code, 403);
    assert!(status.message.contains("system:serviceaccount:default:robot"), "{}", status.message);
}

#[tokio::test]
async fn other_users_reach_neither_etcd_nor_the_credentials() {
    let cluster = shared().await;
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(cluster.folder()), 0o700);
    for secret in
        [cluster.kubeconfig(), &cluster.folder().join("serving.key"), &cluster.folder().join("service-account.key")]
    {
        assert_eq!(mode(secret), 0o600, "{secret:?}");
    }
    assert!(cluster.folder().join("etcd-client:0").metadata().unwrap().file_type().is_socket());

    let etcd = servers(cluster).into_iter().find(|process| name_of(process) == "etcd").unwrap();
    let tcp = ["net/tcp", "net/tcp6"].map(|table| fs::read_to_string(etcd.join(table)).unwrap_or_default()).concat();
    let tcp_sockets: Vec<_> = tcp
        .lines()
        .filter_map(|line| line.split_whitespace().nth(9))
        .map(|inode| format!("socket:[{inode}]"))
        .collect();
    assert!(tcp_sockets.len() > 2, "the table lacks even kube-apiserver's sockets");
    for descriptor in etcd.join("fd").read_dir().unwrap().flatten().filter_map(|entry| entry.path().read_link().ok()) {
        assert!(!tcp_sockets.contains(&descriptor.display().to_string()), "etcd has a TCP socket");
    }
}

#[test]
fn a_cluster_in_a_static_ends_with_its_process() {
    let scratch = Scratch::new();
    let mut one_test = scratch.command(std::env::current_exe().unwrap());
    let output = one_test.args(["--exact", "cluster::crds_are_served_from_the_start"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
    scratch.assert_nothing_is_left();
}

#[tokio::test]
async fn stop_is_not_held_up_by_a_watch_and_leaves_nothing() {
    let cluster = Cluster::start().await.unwrap();
    let namespaces = Api::<Namespace>::all(cluster.client());
    let _watch = namespaces.watch(&WatchParams::default(), "0").await.unwrap();
    let (servers, folder) = (servers(&cluster), cluster.folder().to_owned());
    assert_eq!(servers.len(), 2);

    cluster.stop().await.unwrap();
    assert!(!servers.iter().chain([&folder]).any(|path| path.exists()));
}

#[test]
fn a_cluster_outlives_its_runtime_and_a_drop_leaves_nothing() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // Spawned, so that the servers' parent is a thread that ends.
    let cluster = runtime.block_on(runtime.spawn(Cluster::start())).unwrap().unwrap();
    drop(runtime);

    let uid = kubectl(&cluster, "create configmap owner -o=jsonpath={.metadata.uid}");
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid});
    let child =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "child", "ownerReferences": [owner]}});
    fs::write(cluster.folder().join("child.json"), child.to_string()).unwrap();
    kubectl(&cluster, "create -f child.json");
    kubectl(&cluster, "delete configmap owner");
    kubectl(&cluster, "wait --for=delete secret/child --timeout=60s");

    let (servers, folder) = (servers(&cluster), cluster.folder().to_owned());
    assert_eq!(servers.len(), 2);
    drop(cluster);
    assert!(!servers.iter().chain([&folder]).any(|path| path.exists()));
}

#[tokio::test]
async fn a_failed_start_quotes_the_server() {
    let error = Cluster::builder().without_controllers().api_server_flag("--no-such-flag").start().await.unwrap_err();
    assert!(matches!(&error, Error::Exited { server, .. } if server == "kube-apiserver"), "{error}");
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");
}

#[tokio::test]
async fn the_port_is_the_clusters_to_choose() {
    let error = Cluster::builder().api_server_flag("--secure-port=6443").start().await.unwrap_err();
    assert!(matches!(error, Error::ReservedFlag { flag: "--secure-port", .. }), "{error}");
}

#[tokio::test]
async fn a_crd_that_can_never_be_established_fails_the_start() {
    let crds = file_with(&[crd("widgets", "Widget"), crd("gadgets", "Widget")]);
    let error = Cluster::builder().without_controllers().crd_path(crds.path()).start().await.unwrap_err();
    assert!(matches!(&error, Error::Crd { path, .. } if path == crds.path()), "{error}");
    assert!(error.to_string().contains("already in use"), "{error}");
}
