//! The real kube-controller-manager, to compare with.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::{env, thread};

use sexton_testenv::Cluster;

/// Killed on drop.
pub(crate) struct Upstream {
    process: Child,
    log: PathBuf,
}

impl Upstream {
    pub(super) fn start(cluster: &Cluster, controller: &str) -> Self {
        let folder = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from).unwrap_or_default();
        let program = folder.join("kube-controller-manager");
        assert!(program.is_file(), "set KUBEBUILDER_ASSETS to a folder that also has kube-controller-manager");
        let log = cluster.folder().join("kube-controller-manager.log");
        let process = Command::new(program)
            .arg(format!("--kubeconfig={}", cluster.kubeconfig().display()))
            .arg(format!("--controllers={controller}"))
            .args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000"])
            // Only a resync shows it that a pod has outlived its grace.
            .arg("--resource-quota-sync-period=1s")
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        Self { process, log }
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        if thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            log.lines().rev().take(5).for_each(|line| eprintln!("kube-controller-manager: {line}"));
        }
    }
}
