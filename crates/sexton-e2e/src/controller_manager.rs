//! The real kube-controller-manager, to compare with.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;

use sexton_testenv::Cluster;

/// Kills its process group once its input ends, which even a SIGKILL of the test brings about.
const WATCHDOG: &str = "read -r _; kill -s KILL 0";

/// Killed on drop, or with the test's process.
pub struct ControllerManager {
    process: Child,
    watchdog: Child,
    log: PathBuf,
}

impl ControllerManager {
    /// Runs the controllers that a `--controllers` value names, as the administrator.
    pub fn start(cluster: &Cluster, controller: &str, flags: &[&str]) -> Self {
        // The link leads to the folder that the cluster's own programs came from.
        let program = fs::read_link(cluster.kubectl()).unwrap().with_file_name("kube-controller-manager");
        assert!(program.is_file(), "{} is missing", program.display());
        let watchdog =
            Command::new("/bin/sh").args(["-c", WATCHDOG]).stdin(Stdio::piped()).process_group(0).spawn().unwrap();
        let log = cluster.folder().join("kube-controller-manager.log");
        let process = Command::new(program)
            .arg(format!("--kubeconfig={}", cluster.kubeconfig().display()))
            .arg(format!("--controllers={controller}"))
            .args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000"])
            // Only a resync shows it that a pod has outlived its grace.
            .arg("--resource-quota-sync-period=1s")
            .args(flags)
            .stderr(File::create(&log).unwrap())
            .process_group(watchdog.id().try_into().unwrap())
            .spawn()
            .unwrap();
        Self { process, watchdog, log }
    }
}

impl Drop for ControllerManager {
    fn drop(&mut self) {
        // Waiting closes its input.
        _ = self.watchdog.wait();
        _ = self.process.wait();
        if thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            log.lines().rev().take(5).for_each(|line| eprintln!("kube-controller-manager: {line}"));
        }
    }
}
