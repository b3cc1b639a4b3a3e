//! `sexton envtest`, under a suite that starts its servers as envtest does. The suite is this program, run again.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use rustix::process::{Signal, getpid, kill_process};
use serde_json::{Value, json};
use sexton_e2e::{Api, Environment, HOLD, Kind, Scratch, owner_reference, wait_until};

use crate::SEXTON;

const IN_SUITE: &str = "SEXTON_TEST_IN_SUITE";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn is_suite() -> bool {
    std::env::var_os(IN_SUITE).is_some()
}

/// Runs the calling test again as the last words of `command`. Returns the exit code and all output.
fn run_suite(scratch: &Scratch, mut command: Command) -> (Option<i32>, String) {
    let test = std::thread::current().name().unwrap().to_owned();
    command.arg(std::env::current_exe().unwrap()).args(["--exact", "--nocapture", &test]).env(IN_SUITE, "");
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(text.contains("running 1 test"), "{text}");
    assert_nothing_is_left(scratch);
    (output.status.code(), text)
}

/// It blocks on a runtime of its own, which this thread cannot.
fn assert_nothing_is_left(scratch: &Scratch) {
    std::thread::scope(|scope| drop(scope.spawn(|| scratch.assert_nothing_is_left())));
}

fn run_under(flags: &[&str]) -> (Option<i32>, String) {
    let scratch = Scratch::new();
    let mut command = scratch.command(SEXTON);
    command.arg("envtest").args(flags).arg("--").env("USE_EXISTING_CLUSTER", "true");
    run_suite(&scratch, command)
}

async fn real_binaries() -> PathBuf {
    let cluster = sexton_testenv::Cluster::builder().without_controllers().shared().await.unwrap();
    cluster.kubectl().read_link().unwrap().parent().unwrap().into()
}

fn folder(scratch: &Scratch, assets: &Path, flags: &[&str]) -> Result<PathBuf, String> {
    let mut command = scratch.command(SEXTON);
    command.env("XDG_CACHE_HOME", scratch.folder.path().join("the user's cache")).env("KUBEBUILDER_ASSETS", assets);
    let output =
        command.args(["envtest", "--offline"]).args(flags).env("HOME", scratch.folder.path()).output().unwrap();
    let [path, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(path.trim_end().into()) } else { Err(error) }
}

/// As a Makefile would: no `sexton` is above the suite.
async fn run_with_folder() -> (Option<i32>, String) {
    let scratch = Scratch::new();
    let mut command = scratch.command("env");
    command.env("KUBEBUILDER_ASSETS", folder(&scratch, &real_binaries().await, &[]).unwrap());
    run_suite(&scratch, command)
}

async fn create_map(api: &Api, name: &str, metadata: Value) -> Value {
    api.get(&api.add("default", "ConfigMap", name, json!({ "metadata": metadata })).await).await.unwrap()
}

#[tokio::test]
async fn each_environment_has_its_own_cluster_and_flags_and_deletion_works() {
    if !is_suite() {
        let (code, output) = run_with_folder().await;
        return assert_eq!(code, Some(0), "{output}");
    }
    // A relative path, and no line break at the end.
    fs::write("tokens.csv", "ann-token,ann,1").unwrap();
    let flags = [
        "--token-auth-file",
        "tokens.csv",
        "--runtime-config=batch/v1=false",
        "--feature-gates=kube:APIResponseCompression=false",
    ];
    let (first, second) = tokio::join!(Environment::start(&flags), Environment::start(&[]));
    let (api, other) = (first.api(), second.api());
    assert_eq!([api.get("/apis/batch/v1").await.is_some(), other.get("/apis/batch/v1").await.is_some()], [false, true]);
    let mut ann = first.config.clone();
    ann.auth_info = serde_json::from_value(json!({ "token": "ann-token" })).unwrap();
    assert_eq!(Api::from(kube::Client::try_from(ann).unwrap()).send("GET", MAPS, &Value::Null).await.status, 403);

    let owner = create_map(&api, "owner", json!({})).await;
    create_map(&api, "child", json!({ "ownerReferences": [owner_reference(&owner)] })).await;
    assert!(other.list(MAPS).await.is_empty());
    // It names no resourceVersion, and stays open through the stop.
    let maps = kube::Api::<ConfigMap>::default_namespaced(first.config.clone().try_into().unwrap());
    let mut watch = maps.watch(&Default::default(), "").await.unwrap().boxed();
    assert!(matches!(watch.next().await, Some(Ok(kube::core::WatchEvent::Added(_)))));
    api.delete(&format!("{MAPS}/owner")).await;
    api.wait_for_deletion(&format!("{MAPS}/child")).await;

    let namespace = other.new_namespace().await;
    other.add(&namespace, "ServiceAccount", "default", json!({})).await;
    other.delete(&format!("/api/v1/namespaces/{namespace}")).await;
    other.wait_for_deletion(&format!("/api/v1/namespaces/{namespace}")).await;
    assert_eq!(other.get("/api/v1/namespaces/default/serviceaccounts/default").await, None);
    first.stop().await;
    second.stop().await;
}

#[tokio::test]
async fn sigkill_of_the_test_leaves_no_process_and_no_folder() {
    if !is_suite() {
        let (code, output) = run_with_folder().await;
        return assert_eq!(code, None, "{output}");
    }
    let _environment = Environment::start(&[]).await;
    kill_process(getpid(), Signal::KILL).unwrap();
}

#[tokio::test]
async fn sigkill_of_a_wrapper_ends_its_server_and_fails_the_check_for_leaks() {
    if !is_suite() {
        let (code, output) = run_under(&["--fail-on-leak"]);
        return assert!(code == Some(3) && output.contains("it was killed before it could be asked"), "{output}");
    }
    let mut environment = Environment::start(&[]).await;
    environment.servers.iter_mut().for_each(|server| server.child.kill().unwrap());
    let address = environment.config.cluster_url.authority().unwrap().to_string();
    wait_until("the server has gone", async || std::net::TcpStream::connect(&address).is_err()).await;
    let temporary = || std::env::temp_dir().read_dir().unwrap().count();
    wait_until("the folders have gone", async || temporary() == 0).await;
}

#[tokio::test]
async fn a_test_that_dies_is_told_what_its_cluster_knew() {
    if !is_suite() {
        let (code, output) = run_under(&[]);
        assert_eq!(code, Some(2), "{output}");
        let expected = [
            "configmaps/fixture in default: its owners are gone: ConfigMap/made-up(1)",
            "Still being deleted:\n  ConfigMap default/held",
            HOLD,
            r"ConfigMap/held in default: Broken: it went \u{1b}[2Jwrong",
        ];
        return assert!(expected.iter().all(|part| output.contains(part)), "{output}");
    }
    assert_eq!(std::env::var_os("USE_EXISTING_CLUSTER"), None);
    let environment = Environment::start(&[]).await;
    let api = environment.api();
    create_map(&api, "held", json!({ "finalizers": [HOLD] })).await;
    api.delete(&format!("{MAPS}/held")).await;
    let about = json!({ "kind": "ConfigMap", "namespace": "default", "name": "held" });
    let event =
        json!({ "type": "Warning", "reason": "Broken", "message": "it went \x1b[2Jwrong", "involvedObject": about });
    api.add("default", "Event", "broken", event).await;
    let made_up = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "made-up", "uid": "1" }]);
    let fixture =
        api.add("default", "ConfigMap", "fixture", json!({ "metadata": { "ownerReferences": made_up } })).await;
    api.wait_for_deletion(&fixture).await;
    // As Go does after a panic, without stopping anything.
    std::process::exit(2);
}

#[tokio::test]
async fn leaks_are_named_but_not_what_is_on_its_way_out_or_was_always_there() {
    if !is_suite() {
        let (code, output) =
            run_under(&["--fail-on-leak", "--workloads", "--simulate-node", "--controllers=*,serviceaccount"]);
        let named: Vec<&str> = output.lines().skip_while(|line| !line.contains("objects are left")).skip(1).collect();
        return assert_eq!((code, named), (Some(3), vec!["  default: deployments.apps/left"]), "{output}");
    }
    let environment = Environment::start(&[]).await;
    let (api, labels) = (environment.api(), json!({ "app": "web" }));
    let pod =
        json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "main", "image": "none" }] } });
    let doomed = api.new_namespace().await;
    for namespace in ["default", &doomed] {
        let deployment = json!({ "spec": { "selector": { "matchLabels": labels }, "template": pod } });
        let path = api.add(namespace, "Deployment", "left", deployment).await;
        api.wait_for_object(&path, "it is available", |found| found["status"]["availableReplicas"] == 1).await;
    }
    // Only kube-controller-manager releases a Job's pods, so it must outlive the test.
    let mut task = pod.clone();
    (task["spec"]["restartPolicy"], task["metadata"]["annotations"]) =
        ("Never".into(), json!({ "sexton/outcome": "run" }));
    let job = api.add(&doomed, "Job", "active", json!({ "spec": { "template": task } })).await;
    api.wait_for_object(&job, "it is active", |found| found["status"]["active"] == 1).await;
    let widget = Kind::named("Widget");
    api.define(&widget).await;
    api.delete(&format!("/api/v1/namespaces/{doomed}")).await;
    api.delete(&widget.crd_path()).await;
    assert!(std::env::var("GODEBUG").unwrap().contains("sextonrun="));
    environment.stop().await;
}

#[tokio::test]
async fn its_own_folder_stands_for_the_binaries_behind_it() {
    let scratch = Scratch::new();
    let first = folder(&scratch, &real_binaries().await, &[]).unwrap();
    assert_eq!(folder(&scratch, &first, &[]), Ok(first.clone()));
    let other = folder(&scratch, &first, &["--controllers=none"]).unwrap();
    assert!(other != first && folder(&scratch, &other, &[]) == Ok(first.clone()));
    let message = folder(&scratch, &first, &["--kubernetes-version=1.99"]).unwrap_err();
    assert!(message.contains("Kubernetes 1.99 is not cached"), "{message}");
    assert!(folder(&scratch, &first, &["--controllers=typo"]).unwrap_err().contains("unknown controller"));

    // envtest tries again after a start that fails, so that is no leak.
    let mut retried = scratch.command(SEXTON);
    retried.args([
        "envtest",
        "--fail-on-leak",
        "--",
        "sh",
        "-c",
        r#""$KUBEBUILDER_ASSETS/kube-apiserver" --no-such-flag; true"#,
    ]);
    assert_eq!(retried.output().unwrap().status.code(), Some(0));
    let mut refused = scratch.command(first.join("kube-apiserver"));
    let output = refused.arg("--no-such-flag").output().unwrap();
    assert!(
        output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("unknown flag"),
        "{output:?}"
    );
    assert_nothing_is_left(&scratch);
}
