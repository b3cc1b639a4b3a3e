//! A user's files, and an environment that leads to no others.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use sexton_testenv::Cluster;

use crate::{Process, kubeconfig_of};

/// A temporary folder that is both `HOME` and the working directory.
pub struct Home {
    folder: tempfile::TempDir,
    sexton: &'static str,
}

impl Home {
    /// `sexton` is the path of the binary, which cargo gives only to the tests of its own crate.
    pub fn new(sexton: &'static str) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), sexton }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces the file in one step, since a running process may be reading it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path("partial"), content).unwrap();
        std::fs::rename(self.path("partial"), self.path(name)).unwrap();
    }

    /// Inherits only `PATH`, so no real kubeconfig, cluster or proxy can be found.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.folder.path()).current_dir(self.folder.path());
        command
    }

    /// `sexton run`, not yet started. `flags` override the defaults.
    pub fn sexton(&self, flags: &[&str]) -> Command {
        let mut command = self.command(self.sexton);
        command.args(["run", "--leader-elect=false", "--http-address=127.0.0.1:0"]).args(flags);
        command
    }

    /// Saves `kubeconfig` as `config`, and starts `sexton run` on it.
    pub fn run(&self, kubeconfig: &Value, flags: &[&str]) -> Process {
        self.write("config", kubeconfig.to_string());
        Process::spawn(self.sexton(&["--kubeconfig=config"]).args(flags))
    }

    /// Starts `sexton run` on the kubeconfigs in the folder `clusters`.
    pub fn run_on_folder(&self, flags: &[&str]) -> Process {
        std::fs::create_dir_all(self.path("clusters")).unwrap();
        Process::spawn(self.sexton(&["--clusters-from-dir=clusters"]).args(flags))
    }

    pub fn add_cluster(&self, name: &str, cluster: &Cluster) {
        self.write(&format!("clusters/{name}.yaml"), kubeconfig_of(cluster).to_string());
    }

    pub fn remove_cluster(&self, name: &str) {
        std::fs::remove_file(self.path(&format!("clusters/{name}.yaml"))).unwrap();
    }
}
