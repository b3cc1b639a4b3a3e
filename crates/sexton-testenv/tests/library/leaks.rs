//! A process is left as it was found. `SEXTON_ROUNDS=100` gives the long form.
//!
//! Each test runs itself again, alone in a process with a temporary folder of its own.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;
use std::{env, fs};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use rustix::process::Signal;
use sexton_e2e::{Scratch, wait_for};
use sexton_testenv::Cluster;

const IN_OWN_PROCESS: &str = "SEXTON_TEST_IN_OWN_PROCESS";

/// Runs `body` in a new process, checks that this leaves nothing, and gives `check` its status and its output.
fn in_own_process(body: impl Future<Output = ()>, check: impl FnOnce(ExitStatus, &str) -> bool) {
    if env::var_os(IN_OWN_PROCESS).is_some() {
        // Idle threads of the blocking pool are no leak, and need not be waited for.
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        return runtime.enable_all().thread_keep_alive(Duration::from_millis(1)).build().unwrap().block_on(body);
    }
    let (scratch, thread) = (Scratch::new(), std::thread::current());
    let mut test = scratch.command(env::current_exe().unwrap());
    let output =
        test.args(["--exact", thread.name().unwrap(), "--nocapture"]).env(IN_OWN_PROCESS, "1").output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(check(output.status, &printed), "{}: {printed}", output.status);
    scratch.assert_nothing_is_left();
}

fn passed(status: ExitStatus, printed: &str) -> bool {
    status.success() && printed.contains(" 1 passed")
}

fn rounds() -> usize {
    env::var("SEXTON_ROUNDS").map_or(3, |rounds| rounds.parse().expect("SEXTON_ROUNDS is a number"))
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path())
}

/// The `/proc` folders of this process's children, those that are not reaped included.
fn children() -> BTreeSet<PathBuf> {
    let ours = format!("\nPPid:\t{}\n", std::process::id());
    let is_ours = |process: &PathBuf| fs::read_to_string(process.join("status")).is_ok_and(|text| text.contains(&ours));
    entries("/proc").filter(is_ours).collect()
}

/// All but etcd's data, which grows by itself.
fn files(folder: PathBuf) -> BTreeSet<PathBuf> {
    let folders = entries(&folder).filter(|path| path.is_dir() && !path.ends_with("etcd"));
    folders.flat_map(files).chain(entries(&folder)).collect()
}

#[derive(Debug, PartialEq)]
struct Resources {
    descriptors: usize,
    threads: usize,
    children: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
}

fn resources() -> Resources {
    let (descriptors, threads) = (entries("/proc/self/fd").count(), entries("/proc/self/task").count());
    Resources { descriptors, threads, children: children(), files: files(env::temp_dir()) }
}

/// Each open descriptor with what it refers to, apart from the one that reads them.
fn descriptors() -> BTreeSet<(PathBuf, PathBuf)> {
    let with_target = |descriptor: PathBuf| Some((descriptor.clone(), descriptor.read_link().ok()?));
    entries("/proc/self/fd").filter_map(with_target).filter(|(_, target)| !target.starts_with("/proc")).collect()
}

fn etcd_connections() -> usize {
    let is_etcd = |process: &PathBuf| fs::read_to_string(process.join("comm")).unwrap() == "etcd\n";
    let etcd = children().into_iter().find(is_etcd).unwrap();
    let held: BTreeSet<_> = entries(etcd.join("fd")).filter_map(|descriptor| descriptor.read_link().ok()).collect();
    // The columns are the state, of which 03 is "connected", and the inode.
    let is_connection = |line: &&str| {
        let columns: Vec<_> = line.split_whitespace().collect();
        columns.len() > 6 && columns[5] == "03" && held.contains(Path::new(&format!("socket:[{}]", columns[6])))
    };
    String::from_utf8_lossy(&fs::read(etcd.join("net/unix")).unwrap()).lines().filter(is_connection).count()
}

/// Watches on config maps, each of which has delivered an event.
async fn open_watches(client: kube::Client) -> Vec<impl Sized> {
    let maps = Api::<ConfigMap>::default_namespaced(client);
    let mut map = ConfigMap::default();
    map.metadata.generate_name = Some("watched-".into());
    maps.create(&Default::default(), &map).await.unwrap();
    let mut watches = Vec::new();
    for _ in 0..5 {
        let mut watch = maps.watch(&Default::default(), "0").await.unwrap().boxed();
        watch.next().await.unwrap().unwrap();
        watches.push(watch);
    }
    watches
}

#[test]
fn clusters_come_and_go() {
    let body = async {
        let before = resources();
        for _ in 0..rounds() {
            let cluster = Cluster::start().await.unwrap();
            let _watches = open_watches(cluster.client()).await;
            let during = resources();
            assert!(during.descriptors > before.descriptors && during.threads > before.threads, "{during:?}");
            assert!(during.children != before.children && during.files != before.files, "{during:?}");
            cluster.stop().await.unwrap();
        }
        wait_for(before, async || resources()).await;
    };
    in_own_process(body, passed);
}

#[test]
fn api_servers_come_and_go_on_one_etcd() {
    let body = async {
        // With the first server stopped, every connection to etcd is an added server's.
        let cluster = Cluster::builder().without_controllers().start().await.unwrap();
        cluster.api_server().stop();
        wait_for(0, async || etcd_connections()).await;
        let (before, open_before) = (resources(), descriptors());
        for _ in 0..rounds() {
            let server = cluster.add_api_server().await.unwrap();
            let _watches = open_watches(server.client()).await;
            assert!(etcd_connections() > 0);
            drop(server);
            wait_for(0, async || etcd_connections()).await;
        }
        // A connection to the first server may have closed only after the count, so look for new descriptors instead.
        wait_for(BTreeSet::new(), async || &descriptors() - &open_before).await;
        let counted = before.descriptors;
        wait_for(before, async || Resources { descriptors: counted, ..resources() }).await;
        cluster.stop().await.unwrap();
    };
    in_own_process(body, passed);
}

#[test]
fn a_panic_leaves_nothing() {
    let body = async {
        let cluster = Cluster::start().await.unwrap();
        let _watches = open_watches(cluster.client()).await;
        panic!("giving up");
    };
    in_own_process(body, |status, printed| status.code() == Some(101) && printed.contains("giving up"));
}

#[test]
fn an_abort_leaves_nothing() {
    let body = async {
        let _cluster = Cluster::start().await.unwrap();
        eprintln!("giving up");
        std::process::abort();
    };
    in_own_process(body, |status, printed| {
        status.signal() == Some(Signal::ABORT.as_raw()) && printed.contains("giving up")
    });
}
